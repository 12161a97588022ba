"""The resource behind `Gateway`."""
