"""The `exporter` command."""

import contextlib
import json
import os
import re
from collections.abc import Sequence

import click
import msgspec

from pulumi_skyserve.cli import lookup
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.metrics import settings
from pulumi_skyserve.pricing import prices
from pulumi_skyserve.task.document import present

#: In `NAME=URL` either side may have an equals sign, so the split is made before the scheme.
_SOURCE_SEPARATOR = re.compile(r"=(?=https?://)", re.IGNORECASE)


@click.command()
@click.option(
    "--listen",
    default=f"{settings.HOST}:{settings.PORT}",
    show_default=True,
    metavar="HOST:PORT",
    help="Where to listen. 0.0.0.0 is every interface, and port 0 any free one.",
)
@lookup.scope_options
@click.option(
    "--service",
    "services",
    multiple=True,
    metavar="NAME",
    help="Watch this service or pool. Repeatable. Default: all.",
)
@click.option(
    "--gateway",
    "gateways",
    multiple=True,
    metavar="ADDRESS",
    help="Watch this gateway, besides those that the services name. Repeatable.",
)
@click.option(
    "--gpu-source",
    "sources",
    multiple=True,
    metavar="NAME[=URL]",
    help="Federate a cluster's Prometheus at /gpu-metrics. Repeatable. A bare NAME takes its URL "
    f"from the JSON object in ${settings.SOURCES_VARIABLE}.",
)
@click.option(
    "--gpu-price",
    "gpu_prices",
    multiple=True,
    metavar="NAME=DOLLARS",
    help="An hour's price of one GPU, which wins over the catalog. Repeatable.",
)
@click.option(
    "--price-catalog",
    metavar="FOLDER|URL|off",
    help=f"Where prices come from. Default: ${prices.VARIABLE}, else SkyPilot's catalog.",
)
def exporter(
    listen: str,
    scope: lookup.Scope,
    services: tuple[str, ...],
    gateways: tuple[str, ...],
    sources: tuple[str, ...],
    gpu_prices: tuple[str, ...],
    price_catalog: str | None,
) -> None:
    """Serve Prometheus metrics, in the foreground."""
    from pulumi_skyserve.metrics import server  # Other commands need no HTTP server.

    host, port = _host_and_port(listen)
    watched = [scope.ref(name) for name in services] or scope.of_stack()
    addresses = {each.address for each in watched or [scope.ref("")]}
    if len(addresses) > 1:
        raise SkyServeError(
            f"These run on several controllers ({', '.join(sorted(map(str, addresses)))}). Start "
            "an exporter for each, and name its services with --service."
        )
    config = dict(scope.stack.config if scope.stack else {})
    config |= present({"gpu_prices": _gpu_prices(gpu_prices), "price_catalog": price_catalog})
    names = tuple(each.name for each in watched)
    gateways += tuple(where for each in watched for where in each.options().gateways)
    server.serve(
        settings.Settings(
            addresses.pop(), names, host, port, _sources(sources), prices=config, gateways=gateways
        )
    )


def _gpu_prices(words: Sequence[str]) -> str | None:
    """Return the prices as the config `skyserve:gpu_prices` has them."""
    text = json.dumps(dict(word.rpartition("=")[::2] for word in words))
    with contextlib.suppress(SkyServeError):
        if "" not in prices.Prices.read({"gpu_prices": text, "price_catalog": "off"}).own:
            return text if words else None
    raise SkyServeError("--gpu-price takes a name and dollars an hour, such as H100=2.5.")


def _host_and_port(listen: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[(.+)\]|([^:]*)):([0-9]{1,5})", listen)
    if not match or int(match[3]) > 65535:
        raise SkyServeError("--listen takes HOST:PORT, such as 127.0.0.1:9464 or [::1]:9464.")
    return match[1] or match[2] or settings.HOST, int(match[3])


def _sources(words: Sequence[str]) -> dict[str, str]:
    found = {}
    for position, word in enumerate(words, 1):
        name, *given = _SOURCE_SEPARATOR.split(word, maxsplit=1)
        url = given[0] if given else _from_environment().get(name)
        # The word may be a mistyped URL with a password, so errors give only its position.
        if not isinstance(url, str):
            raise SkyServeError(
                f"--gpu-source number {position} has no URL. Use NAME=http://HOST:PORT, or put "
                f"the URL under that name in {settings.SOURCES_VARIABLE}."
            )
        if name in found:
            raise SkyServeError(f"--gpu-source number {position} repeats a name. Rename it.")
        found[name] = url
    return found


def _from_environment() -> dict[str, object]:
    try:
        return msgspec.json.decode(os.environ.get(settings.SOURCES_VARIABLE) or "{}", type=dict)
    except (msgspec.DecodeError, UnicodeError):
        raise SkyServeError(
            f'{settings.SOURCES_VARIABLE} must be a JSON object, such as {{"east": "https://..."}}.'
        ) from None
