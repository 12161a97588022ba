"""Keeping secrets out of text."""
