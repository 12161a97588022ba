"""A service's revisions: which of them serves, and how to bring one back."""
