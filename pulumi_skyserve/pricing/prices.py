"""The price of one of a task's machines, from the first source that has it."""

import contextlib
import dataclasses
import json
import math
import os
import re
from collections.abc import Mapping

from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.pricing import catalog_sources, optimizer
from pulumi_skyserve.pricing.catalog import Catalog, UnpricedError
from pulumi_skyserve.pricing.money import Span, dollars
from pulumi_skyserve.task.errors import printable
from pulumi_skyserve.task.normal import accelerators, infra, resources

VARIABLE = "SKYSERVE_PRICE_CATALOG"
#: The keys of the stack's config that `Prices.read` takes.
CONFIG = ("price_catalog", "gpu_prices")

_WITHOUT_CATALOG = ("kubernetes", "slurm", "ssh", "vsphere")


class _NotOfferedError(UnpricedError):
    """The candidate's own cloud has no such machine, so it can't be launched."""


@dataclasses.dataclass(frozen=True)
class Quote:
    """Dollars an hour for one machine."""

    #: From the cheapest candidate to the dearest. None if none has a price.
    span: Span | None
    #: The price of the candidate that SkyPilot tries first.
    likely: float | None
    #: The machine and the price that were assumed for each candidate that has a price.
    assumptions: tuple[str, ...]
    #: Why each other candidate has no price.
    unpriced: tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class Prices:
    #: A folder, a URL or `off`. If it is empty, `sky`'s cache or the public catalog is used.
    catalog: str = ""
    #: Dollars an hour for one GPU, by its name in upper case.
    own: Mapping[str, float] = dataclasses.field(default_factory=dict)
    #: False where no machine is rented, so that only `own` applies.
    rented: bool = True

    @classmethod
    def read(cls, config: Mapping[str, str], rented: bool = True) -> "Prices":
        catalog = (config.get("price_catalog") or os.environ.get(VARIABLE, "")).strip()
        if re.match(r"https?://([^/]*@|.*\?)", catalog):
            raise SkyServeError(
                "The price catalog's URL can't hold a login or a query, since plans and the state "
                "show it. Copy the catalog into a folder, and name that."
            )
        return cls(catalog, _own_prices(config.get("gpu_prices", "{}")), rented)

    def applies_to(self, task: tasks.Task) -> bool:
        return self.rented or any(name.upper() in self.own for name, _ in task.accelerators)

    def quote(self, task: tasks.Task, spot: bool) -> Quote:
        found, unpriced, not_offered = [], [], []
        for candidate in task.candidates:
            try:
                found.append(self._price(candidate, spot))
            except _NotOfferedError as error:
                not_offered.append(str(error))
            except UnpricedError as error:
                unpriced.append(str(error))
        if not found:
            return Quote(None, None, (), tuple(dict.fromkeys([*unpriced, *not_offered])))
        amounts = [amount for amount, _ in found]
        ordered = resources.is_ordered(task.document.get("resources", {}))
        return Quote(
            Span(min(amounts), max(amounts)),
            amounts[0] if ordered else min(amounts),
            tuple(dict.fromkeys(f"{dollars(amount)}/h for {what}" for amount, what in found)),
            tuple(dict.fromkeys(unpriced)),
        )

    def gpus(self, candidate: tasks.Document) -> float:
        """How many accelerators one machine has. For an `instance_type`, only a catalog tells."""
        with contextlib.suppress(UnpricedError):
            cloud, request = _request(candidate, spot=False)
            if request.accelerator or not request.machine or not self.rented:
                return request.accelerator.number if request.accelerator else 0
            if offer := self._offer(cloud, request)[0]:
                return offer.gpus
        raise UnpricedError("no catalog tells the GPUs of its instance_type")

    def _offer(
        self, cloud: str | None, request: optimizer.Request
    ) -> tuple[optimizer.Offer | None, dict[str, Catalog]]:
        """The cheapest offer, and the catalogs that were searched for it."""
        if cloud in _WITHOUT_CATALOG or not self.rented:
            raise UnpricedError(f"no catalog covers {cloud or 'this machine'}")
        if self.catalog.lower() in ("off", "false"):  # YAML reads a bare `off` as false.
            raise UnpricedError("the price catalog is off")
        catalogs = catalog_sources.catalogs(self.catalog, cloud)
        offers = [optimizer.cheapest(each, name, request) for name, each in catalogs.items()]
        return min(filter(None, offers), default=None), catalogs

    def _price(self, candidate: tasks.Document, spot: bool) -> tuple[float, str]:
        cloud, request = _request(candidate, spot)
        gpu = request.accelerator
        label = printable(request.machine or str(gpu or "machine of that size"))
        if gpu and gpu.name.upper() in self.own:
            return self.own[gpu.name.upper()] * gpu.number, f"{gpu} by skyserve:gpu_prices"
        offer, catalogs = self._offer(cloud, request)
        if offer is None and cloud and gpu and (names := catalogs[cloud].completions(gpu.name)):
            raise UnpricedError(
                printable(f"{gpu.name} is only part of a GPU's name, such as {cloud}'s {names[0]}")
            )
        if offer is None:
            where = printable(str(candidate.get("infra") or ", ".join(catalogs)))
            error = _NotOfferedError if cloud and not (gpu and gpu.by_memory) else UnpricedError
            raise error(f"the catalog of {where} has no {'spot ' * spot}price for a {label}")
        what = printable(f"{'spot ' * spot}{offer.machine} on {offer.cloud}/{offer.region}")
        what += "" if cloud else f" (the cheapest of {', '.join(catalogs)})"
        days = catalogs[offer.cloud].days_old
        return offer.dollars, what + (f" (priced {days} days ago)" if days else "")


def _request(candidate: tasks.Document, spot: bool) -> tuple[str | None, optimizer.Request]:
    """Split a candidate into its cloud and what it asks of a machine there."""
    texts = {name: str(value) for name, value in candidate.items()}
    sizes = [texts[name] for name in ("cpus", "memory") if name in texts]
    with contextlib.suppress(ValueError):
        place, gpu = infra.of(candidate), texts.get("accelerators")
        if all(re.fullmatch(r"[0-9]+(\.[0-9]+)?[+x]?", size) for size in sizes):
            return place.cloud, optimizer.Request(
                accelerator=accelerators.read(gpu) if gpu else None,
                machine=texts.get("instance_type"),
                cpus=texts.get("cpus"),
                memory=texts.get("memory"),
                region=place.region,
                zone=place.zone,
                spot=spot,
            )
    raise UnpricedError("the task's resources are not understood")


def _own_prices(text: str) -> dict[str, float]:
    with contextlib.suppress(ValueError, TypeError, AttributeError):
        # `pulumi config set --path` stores a number with a point as text.
        found = {name.strip().upper(): float(str(n)) for name, n in json.loads(text).items()}
        if all(0 <= price < math.inf for price in found.values()):
            return found
    raise SkyServeError(
        "The config `skyserve:gpu_prices` must map each GPU's name to dollars an hour, as a plain "
        "number. Set one with `pulumi config set --path skyserve:gpu_prices.H100 2.5`."
    )
