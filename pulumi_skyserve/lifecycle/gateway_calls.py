"""Calls to a service's gateways. Their client is imported late, since most programs have none."""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from pulumi_skyserve import background
from pulumi_skyserve.client.errors import UnreachableError
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.gateway.errors import GoneError
from pulumi_skyserve.model import gateway
from pulumi_skyserve.model.gateway import Contents

if TYPE_CHECKING:
    from pulumi_skyserve.gateway import client

Gateway: TypeAlias = "client.Gateway"
Result = TypeVar("Result")
#: By the gateway's address.
Failures = Mapping[str, SkyServeError]


def on_each(
    addresses: Iterable[str], action: Callable[[Gateway], Result]
) -> tuple[dict[str, Result], dict[str, SkyServeError]]:
    """Do something on all these gateways at once. Return the results, and the failures."""
    parsed = [gateway.parse_address(each) for each in addresses]
    if not parsed:
        return {}, {}
    from pulumi_skyserve.gateway import client

    results, failures = client.attempt_each(parsed, action)
    return {str(k): v for k, v in results.items()}, {str(k): v for k, v in failures.items()}


def contents(each: Gateway) -> Contents:
    from pulumi_skyserve.gateway import client

    described = each.describe()
    url = client.url(each.address.host, described.settings)
    return Contents(described.routes, described.keys, url)


class SharedContents(background.Calls[str, Contents]):
    """What each gateway had when a run first asked. A write must ask again."""

    def __init__(self) -> None:
        super().__init__(_contents_at)

    def read(
        self, addresses: Iterable[str], seconds: float
    ) -> tuple[dict[str, Contents], dict[str, SkyServeError]]:
        addresses, found, failures = list(addresses), {}, {}
        self.begin(addresses)
        for address in addresses:
            try:
                found[address] = self.result(address, seconds)
            except SkyServeError as error:
                failures[address] = error
            except TimeoutError:
                failures[address] = UnreachableError(f"it did not answer within {seconds:g} s.")
        return found, failures


def _contents_at(address: str) -> Contents:
    found, failures = on_each([address], contents)
    if failures and not isinstance(failures[address], GoneError):
        raise failures[address]
    return found.get(address, Contents())
