"""The agent: it follows the controllers, configures Envoy, and keeps Envoy running."""
