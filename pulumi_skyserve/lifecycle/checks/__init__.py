"""Checking a version: sending requests, running commands and judging the results."""
