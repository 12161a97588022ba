"""Which resource owns a service, and what a resource may do to one that it finds."""
