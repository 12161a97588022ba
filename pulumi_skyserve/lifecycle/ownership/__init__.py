"""Whose a service is, and what a resource may do to one that it finds."""
