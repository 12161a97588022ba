"""The gRPC services that the local controller answers."""
