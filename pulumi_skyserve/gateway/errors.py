"""What a call to a gateway can raise, besides the errors of `client.errors`."""

from collections.abc import Mapping

from pulumi_skyserve.client.errors import RefusedError, UnreachableError
from pulumi_skyserve.errors import SkyServeError


class GoneError(RefusedError):
    """The gateway's machine is sure that it has no such gateway any more."""


def joined(failures: Mapping[str, SkyServeError], advice: str = "") -> SkyServeError:
    """One error for the failures of several gateways, which are by their addresses."""
    lines = [f"Gateway {address}: {error}" for address, error in failures.items()]
    is_unreachable = all(isinstance(each, UnreachableError) for each in failures.values())
    kind = UnreachableError if is_unreachable else SkyServeError
    return kind("\n".join([*lines, advice]).strip())
