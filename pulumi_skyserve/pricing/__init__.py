"""What a task costs, by SkyPilot's price catalog or the stack's own prices."""
