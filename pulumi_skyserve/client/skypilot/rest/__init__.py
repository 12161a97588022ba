"""The http:// and https:// transport, which calls a SkyPilot API server."""
