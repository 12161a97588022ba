"""Bringing one version into service, as a list of steps."""
