"""`Replica`."""
