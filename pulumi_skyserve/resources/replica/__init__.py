"""The resource behind `Replica`."""
