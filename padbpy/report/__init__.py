"""The hang report, as text and as JSON."""
