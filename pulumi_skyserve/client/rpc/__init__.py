"""The gRPC calls that the local controller and SkyPilot's skylet both answer."""
