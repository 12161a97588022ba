"""What a plan says of a service's routes: where clients reach it, and who loses access."""

from collections.abc import Mapping

from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.route_removal import loss
from pulumi_skyserve.lifecycle.state import State
from pulumi_skyserve.model.gateway import Contents, dropped


def of_create(new: Desired) -> list[str]:
    options = new.options
    if "gateways" in new.unknown:
        return ["route: on a gateway whose address will be known during `up`"]
    if not options.gateways or "route" in new.unknown:
        return []
    return [f"route: the model {options.route.model!r} on {', '.join(options.gateways)}"]


def losses(old: State, new: Desired, found: Mapping[str, Contents]) -> list[str]:
    """Warn of each gateway on which the service stops answering to its model's name."""
    was, now = old.desired.options, new.options
    if new.unknown.keys() & {"gateways", "route", "model"}:
        return []
    is_renamed = was.route.model != now.route.model
    warnings = []
    for address in was.gateways if is_renamed else dropped(was.gateways, now.gateways):
        keys = found[address].losing(old.token) if address in found else None
        if keys is None or keys:
            warnings.append(loss(was.route, address, keys))
    return warnings
