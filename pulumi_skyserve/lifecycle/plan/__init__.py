"""Deciding what a change will do, and describing it to the user."""
