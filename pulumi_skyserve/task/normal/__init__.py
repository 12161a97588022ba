"""The normal form of each part of a task."""
