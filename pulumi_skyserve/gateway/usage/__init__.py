"""A gateway's usage records: who sent which requests, and which replicas ran meanwhile."""
