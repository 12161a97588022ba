"""Which machine SkyPilot's optimizer picks on one cloud, and what it costs. It does no I/O."""

import dataclasses
import functools
import re
from collections.abc import Iterable
from typing import NamedTuple

from pulumi_skyserve.pricing.catalog import Catalog, Row, UnpricedError
from pulumi_skyserve.task.errors import printable
from pulumi_skyserve.task.normal.accelerators import Accelerator

#: The machines that a task without an accelerator may get. On any other cloud it may get any.
_GENERAL_PURPOSE = {
    "aws": r"[mrc](6id?|7i)\..*",
    "azure": r"Standard_([DE]\d+s_v5|F\d+s_v2)(_Promo)?",
    "gcp": r"n[24]-(standard|highmem|highcpu)-.*",
}
_DEFAULT_CPUS = {"lambda": "30+", "fluidstack": "6+"}
_GIGABYTES_PER_CPU = 4

#: On GCP these accelerators come with machines of their own, by their count.
_GCP_HOSTS: dict[tuple[str, float], tuple[str, ...]] = {
    **{("A100", n): (f"a2-highgpu-{n}g",) for n in (1, 2, 4, 8)},
    **{("A100-80GB", n): (f"a2-ultragpu-{n}g",) for n in (1, 2, 4, 8)},
    **{("H100", n): (f"a3-highgpu-{n}g",) for n in (1, 2, 4, 8)},
    **{("L4", n): (f"g2-standard-{12 * n}",) for n in (2, 4, 8)},
    **{("RTXPRO6000", n): (f"g4-standard-{48 * n}",) for n in (1, 2, 4, 8)},
    ("L4", 1): tuple(f"g2-standard-{cpus}" for cpus in (4, 8, 12, 16, 32)),
    ("A100", 16): ("a2-megagpu-16g",),
    ("H100-MEGA", 8): ("a3-megagpu-8g",),
    ("H200", 8): ("a3-ultragpu-8g",),
    ("B200", 8): ("a4-highgpu-8g",),
}
#: The others are attached to one of these.
_GCP_N1 = r"n1-(standard|highmem|highcpu)-.*"


@dataclasses.dataclass(frozen=True)
class Request:
    """What one candidate of a task asks of a machine."""

    accelerator: Accelerator | None = None
    machine: str | None = None
    #: These two are spelled as in a task, such as `4+`.
    cpus: str | None = None
    memory: str | None = None
    region: str | None = None
    zone: str | None = None
    spot: bool = False


class Offer(NamedTuple):
    dollars: float
    cloud: str
    machine: str
    region: str
    #: How many accelerators it has.
    gpus: float


@functools.lru_cache(maxsize=1024)
def cheapest(catalog: Catalog, cloud: str, request: Request) -> Offer | None:
    """None if the cloud doesn't offer such a machine. Raises if the catalog leaves it in doubt."""
    attached = _attached(request) if cloud == "gcp" else None
    if attached:
        offers = _gcp_offers(catalog, attached, request)
    else:
        rows = _in_location(_machines(catalog, cloud, request), request)
        offers = [
            _offer(cloud, row.machine, request, row)
            for row in rows
            if row.price(request.spot) is not None
        ]
    return min(offers, default=None)


def _offer(cloud: str, machine: str, request: Request, *rows: Row) -> Offer:
    """The sum of these rows. SkyPilot tries one priced at 0 first, and its cloud bills for it."""
    prices, first = [row.price(request.spot) or 0 for row in rows], rows[0]
    if not all(prices) or first.gpus is None:
        lack = "no AcceleratorCount" if all(prices) else "a price of 0"
        raise UnpricedError(
            printable(f"the catalog of {cloud} has {lack} for {machine} in {first.region}")
        )
    return Offer(sum(prices), cloud, machine, first.region, first.gpus)


def _machines(catalog: Catalog, cloud: str, request: Request) -> list[Row]:
    if request.machine:
        return catalog.machines(request.machine.__eq__)
    if request.accelerator:
        rows = catalog.with_accelerator(request.accelerator.name, request.accelerator.number)
        return _of_size(rows, request.cpus, request.memory)
    cpus = request.cpus or (None if request.memory else _DEFAULT_CPUS.get(cloud, "8+"))
    rows = catalog.machines(re.compile(_GENERAL_PURPOSE.get(cloud, ".*")).fullmatch)
    fitting = _of_size(rows, cpus, request.memory or f"{_GIGABYTES_PER_CPU}x")
    return _of_cheapest_machine(_in_location(fitting, request))


def _attached(request: Request) -> Accelerator | None:
    implied = (Accelerator(*key) for key, hosts in _GCP_HOSTS.items() if request.machine in hosts)
    return request.accelerator or next(implied, None)


def _gcp_offers(catalog: Catalog, attached: Accelerator, request: Request) -> list[Offer]:
    """The price is that of the accelerators and their host, in a zone that has both."""
    rows = _in_location(catalog.with_accelerator(attached.name, attached.number), request)
    priced = [row for row in rows if row.price(request.spot) is not None]
    if attached.name.startswith("tpu"):  # Its host comes with it.
        return [_offer("gcp", attached.name, request, row) for row in priced]
    hosts = {(host.region, host.zone): host for host in _gcp_hosts(catalog, attached, request)}
    offers = []
    for row in priced:
        host = hosts.get((row.region, row.zone))
        if host and host.price(request.spot) is not None:
            offers.append(_offer("gcp", host.machine, request, row, host))
    return offers


def _gcp_hosts(catalog: Catalog, attached: Accelerator, request: Request) -> list[Row]:
    if request.machine:
        return catalog.machines(request.machine.__eq__)
    if own := _GCP_HOSTS.get((attached.name, attached.number)):
        rows = _of_size(catalog.machines(own.__contains__), request.cpus, request.memory)
        return _of_cheapest_machine(rows)
    cpus = request.cpus or (None if request.memory else f"{_n1_cpus(attached)}+")
    memory = request.memory or f"{_GIGABYTES_PER_CPU * _amount(cpus or '0')}+"
    rows = catalog.machines(re.compile(_GCP_N1).fullmatch)
    return _of_cheapest_machine(_of_size(rows, cpus, memory))


def _n1_cpus(attached: Accelerator) -> float:
    if (attached.name, attached.number) == ("T4", 4):
        return 48
    return attached.number * (4 if attached.name in ("K80", "T4") else 8)


def _of_cheapest_machine(rows: list[Row]) -> list[Row]:
    """SkyPilot picks such a machine by its on-demand price, even for a spot replica."""
    priced = (row for row in rows if row.on_demand is not None)
    best = min(priced, key=lambda row: row.on_demand or 0, default=None)
    return [row for row in rows if best and row.machine == best.machine]


def _in_location(rows: list[Row], request: Request) -> list[Row]:
    """AWS's catalog has its zones' ids and not their names, so there a zone counts as a region."""
    region, zone = (request.region or "").lower(), (request.zone or "").lower()
    in_region = [row for row in rows if region in ("", row.region.lower())]
    in_zone = [row for row in in_region if zone in ("", row.zone.lower())]
    return in_zone or [r for r in in_region if "-az" in r.zone and zone.startswith(r.region)]


def _of_size(rows: Iterable[Row], cpus: str | None, memory: str | None) -> list[Row]:
    return [
        row for row in rows if _meets(row.cpus, cpus, 1) and _meets(row.memory, memory, row.cpus)
    ]


def _meets(has: float, wanted: str | None, cpus: float) -> bool:
    if wanted is None:
        return True
    if wanted.endswith("x"):
        return has >= _amount(wanted) * cpus
    return has >= _amount(wanted) if wanted.endswith("+") else has == _amount(wanted)


def _amount(wanted: str) -> float:
    return float(wanted.rstrip("+x"))
