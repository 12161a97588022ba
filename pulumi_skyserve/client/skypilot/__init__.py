"""The transports to real SkyPilot, the translation of tasks for it, and what they all share."""
