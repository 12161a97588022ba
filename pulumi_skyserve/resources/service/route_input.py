"""Completing and checking a service's `gateways`, `route` and `canary`."""

import dataclasses
from collections.abc import Collection

from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.model import effects, gateway
from pulumi_skyserve.model.address import Address
from pulumi_skyserve.model.options import ServiceOptions
from pulumi_skyserve.task.variables import UNKNOWN


def completed(options: ServiceOptions, task: tasks.Task, urn: str) -> ServiceOptions:
    """Give each gateway one spelling, and the route its model's name."""
    if not options.gateways:
        return options
    gateways = tuple(sorted({str(gateway.parse_address(each)) for each in options.gateways}))
    model = options.route.model
    if model is None:
        model = tasks.value_at(task.document, effects.MODEL[0]) or urn.split("::", 3)[3]
    route = dataclasses.replace(options.route, model=model)
    return dataclasses.replace(options, gateways=gateways, route=route)


def validate(
    options: ServiceOptions, task: tasks.Task, controller: Address, unknown: Collection[str]
) -> None:
    route, name = options.route, options.route.backend_key
    if not options.gateways and "gateways" not in unknown and route != gateway.Route():
        raise SkyServeError("route: it says how gateways route, so it needs `gateways`.")
    if options.canary:
        _validate_canary(options, task, unknown)
    if name is not None and name not in task.secrets and not {"secrets", "task_file"} & {*unknown}:
        raise SkyServeError(
            "route.backend_key: should be the name of one of the task's `secrets` that has a "
            f"value: {', '.join(sorted(task.secrets)) or 'it has none'}."
        )
    keys = {0: task.secrets.get(name or "", UNKNOWN)}
    where = UNKNOWN if "controller" in unknown else str(controller)
    for each in options.gateways:
        gateway.check_route(gateway.parse_address(each), where, route, keys)


def _validate_canary(options: ServiceOptions, task: tasks.Task, unknown: Collection[str]) -> None:
    if not options.gateways and "gateways" not in unknown:
        raise SkyServeError(
            "canary: only a gateway can send a version a share of the traffic. Declare a "
            "`Gateway` and pass it in `gateways`, or remove `canary`."
        )
    if options.route.via == "endpoint":
        raise SkyServeError(
            "canary: the endpoint leads to no held replica, so it needs `route.via` to be "
            "'replicas'. Put the gateway where it can reach them, or remove `canary`."
        )
    is_sized = not {"replicas", "replica_policy", "task_file"} & {*unknown}
    if options.max_unavailable and task.scaling.most == 1 and is_sized:
        raise SkyServeError(
            "canary: it needs a live replica beside it, but max_unavailable would end the only "
            "one. Run two replicas, or remove one of the two settings."
        )
