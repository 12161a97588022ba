"""The outputs that are known before a create or an update has run."""

from pulumi_skyserve.lifecycle.plan import decision
from pulumi_skyserve.model import effects
from pulumi_skyserve.resources.contract import Handler, Properties
from pulumi_skyserve.resources.service import handler as services


def outputs(handler: Handler, olds: Properties | None, inputs: Properties) -> Properties:
    """`olds` is None for a create. What is left out is unknown to the program."""
    if not isinstance(handler, services.ServiceHandler):
        return {}
    new = services.desired_of(inputs)
    reached = [key for keys in new.unknown.values() for key in keys]
    if {"name", "controller"} & new.unknown.keys() or any(
        not key or effects.of(key) is effects.Effect.REPLACE_SERVICE for key in reached
    ):
        return {}
    if olds is None:
        return {"name": new.name, "controller": str(new.controller)}
    if decision.decide(services.state_of(olds), new).action <= decision.Action.STATE_ONLY:
        return olds
    return {name: olds[name] for name in ("name", "controller", "endpoint") if name in olds}
