"""The resource managers that come with padbpy. They use only its public modules."""
