"""Translates between our form of a task and SkyPilot's, in both directions."""
