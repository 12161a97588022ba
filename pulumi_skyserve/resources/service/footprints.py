"""Refreshing and diffing a service or pool that nothing has happened to, without its handler."""

from pulumi_skyserve import task as tasks
from pulumi_skyserve.lifecycle import unchanged
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.unchanged import Footprint
from pulumi_skyserve.model import address
from pulumi_skyserve.model.outputs import PoolOutputs, ServiceOutputs
from pulumi_skyserve.resources import layout
from pulumi_skyserve.resources.contract import Properties, Refreshed
from pulumi_skyserve.task.document import as_map, without

#: An encrypted output, for the tasks that the arguments don't spell. Usually there are none.
TASKS = "tasks"
COST = "cost_per_hour"
OBSERVED = {*ServiceOutputs.__dataclass_fields__, *PoolOutputs.__dataclass_fields__}

#: These outputs are arguments too, if the record has their flag.
_ECHOED = {"name": "named", "controller": "placed"}
#: A healthy service's record has no other fields.
_USUAL = {"hash", "token", "identity", "named", "placed", "workspace"}


def of(kind: tasks.Kind, outputs: Properties) -> Footprint | None:
    """None unless the arguments say all that was deployed, and nothing was left to check."""
    if layout.is_format_1(outputs) or TASKS in outputs:
        return None
    record, owner = (
        layout.read_json(outputs, layout.RECORD),
        as_map(outputs.get(layout.PLACE)).get("owner"),
    )
    if record.keys() - _USUAL or not owner:
        return None
    return Footprint(
        name=outputs["name"],
        kind=kind,
        controller=address.parse(outputs["controller"]),
        owner=owner,
        hash=record["hash"],
        token=record["token"],
        version=outputs["version"],
        endpoint=outputs.get("endpoint"),
    )


def repeated_inputs(outputs: Properties) -> Properties:
    record = layout.read_json(outputs, layout.RECORD)
    echoed = {name for name, flag in _ECHOED.items() if record.get(flag)}
    return without(outputs, *(OBSERVED - echoed), COST, layout.RECORD, TASKS)


def is_unchanged(ctx: Context, kind: tasks.Kind, outputs: Properties, inputs: Properties) -> bool:
    """False means that the handler must look."""
    recorded = of(kind, outputs)
    if recorded is None or repeated_inputs(outputs) != inputs:
        return False
    return unchanged.undisturbed(ctx, recorded, outputs.get("timeout_seconds"))


def refresh(ctx: Context, kind: tasks.Kind, outputs: Properties) -> Refreshed | None:
    """None means that the handler must look."""
    recorded = of(kind, outputs)
    seen = recorded and unchanged.read(ctx, recorded, outputs.get("timeout_seconds"))
    return Refreshed({**without(outputs, *OBSERVED), **seen}) if seen else None
