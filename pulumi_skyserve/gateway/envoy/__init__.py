"""All that knows of Envoy: its configuration, how that reaches it, and its process."""
