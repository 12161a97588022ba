"""The package's version. Raising it replaces a running local controller and load balancer."""

VERSION = "0.2.0"
