"""The size and the cost of a resource, from its properties as a policy or a preview shows them."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.model import address, capabilities
from pulumi_skyserve.pricing import estimate as estimating
from pulumi_skyserve.pricing.money import Span
from pulumi_skyserve.pricing.prices import Prices
from pulumi_skyserve.redaction.redactor import MASK
from pulumi_skyserve.resources import state_format
from pulumi_skyserve.resources.contract import UNKNOWN
from pulumi_skyserve.resources.service import resolve
from pulumi_skyserve.resources.service.inputs import task_keys

#: The kind of each type of resource that is a service or a pool.
KINDS: dict[str, tasks.Kind] = {
    f"{prefix}{kind.title()}": kind
    for prefix in ("skyserve:index:", "pulumi-python:dynamic/skyserve:")
    for kind in ("service", "pool")
}
_SIZING = (
    *("replicas", "replica_policy", "workers", "min_workers", "max_workers"),
    *("resources", "num_nodes"),
)
#: These keys of `resources` don't affect the price, and can hold secrets.
_IGNORED = ("_docker_login_config", "labels")


@dataclasses.dataclass(frozen=True)
class Estimate:
    #: The part of the task that sets its size. None while that is unknown or secret.
    task: tasks.Task | None = None
    #: Dollars an hour, from `low` to `high`. None if that is unknown.
    cost: Span | None = None
    #: Some candidate of the task has no price, so it may cost more.
    partial: bool = False
    #: False on the local controller, unless `skyserve:gpu_prices` names its GPU.
    billed: bool = True


def estimate(resource_type: str, properties: Mapping[str, Any]) -> Estimate | None:
    """None for a resource that is neither a service nor a pool."""
    kind = KINDS.get(resource_type)
    if kind is None:
        return None
    names = [name for name in _SIZING if name in task_keys(kind)]
    given = {name: _plain(properties[name]) for name in names if name in properties}
    controller = properties.get("controller") or "local"
    text = json.dumps([given, controller])
    if MASK in text or UNKNOWN in text or properties.get("task_file") == UNKNOWN:
        return Estimate()
    try:
        if state_format.is_format_1(dict.fromkeys(properties)):
            return Estimate()
        task = resolve.unvalidated_task(kind, given)
        rented = capabilities.of(address.parse(controller)).provisions
        prices = Prices.read(properties[state_format.PLACE].get("config", {}), rented)
    except (SkyServeError, KeyError, AttributeError):  # A failed preview shows unchecked inputs.
        return Estimate()
    found = estimating.of(task, prices)
    return Estimate(task, found.span, bool(found.unpriced), prices.applies_to(task))


def _plain(value: Any) -> Any:
    """Convert the proxy objects that a policy gets into dicts and lists."""
    if isinstance(value, Mapping):
        return {name: _plain(value[name]) for name in value if name not in _IGNORED}
    is_list = hasattr(value, "__len__") and not isinstance(value, str)
    return [_plain(item) for item in value] if is_list else value
