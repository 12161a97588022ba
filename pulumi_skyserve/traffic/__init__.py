"""The load balancer, which spreads HTTP requests over replicas on this machine."""
