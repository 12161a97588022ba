"""Real SkyPilot with no cloud, confined to this machine. See docs/contributing/lab.md."""

from tests.lab.lab import TRANSPORTS, Lab

__all__ = ["TRANSPORTS", "Lab"]
