"""What a call to a gateway can raise, besides the errors of `client.errors`."""

from pulumi_skyserve.client.errors import RefusedError


class GoneError(RefusedError):
    """The gateway's machine is sure that it has no such gateway any more."""
