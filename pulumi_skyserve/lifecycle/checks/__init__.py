"""Trying a version: requests and commands, and what is made of their results."""
