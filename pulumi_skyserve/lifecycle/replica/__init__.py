"""The `Replica` resource, which is attached to one live replica."""
