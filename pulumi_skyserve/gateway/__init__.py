"""The gateway: Envoy, the agent that configures it, and the client that talks to that agent."""
