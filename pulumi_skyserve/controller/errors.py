"""The controller's errors. Each becomes a gRPC status, and its text reaches the user."""

import grpc

from pulumi_skyserve.errors import SkyServeError


class RefusalError(SkyServeError):
    def __init__(
        self, message: str, code: grpc.StatusCode = grpc.StatusCode.FAILED_PRECONDITION
    ) -> None:
        super().__init__(message)
        self.code = code


class StoreError(SkyServeError):
    """The database can't be opened or written. Its contents are unchanged."""
