"""Judging a new version by a share of real traffic."""
