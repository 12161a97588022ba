"""The transport to the local controller, and the starting and stopping of its daemon."""
