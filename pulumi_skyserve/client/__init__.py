"""One interface to every kind of controller. Start at `connect` and `interface`."""
