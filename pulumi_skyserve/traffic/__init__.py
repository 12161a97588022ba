"""The load balancer: a process of its own, which spreads HTTP requests over local replicas."""
