"""The grpc:// transport, which calls the skylet on the machine of a SkyServe controller."""
