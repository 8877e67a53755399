"""What several resource managers share."""
