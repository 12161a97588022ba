"""Reading a service or pool that was stored in format 1, as one encrypted JSON text."""

from typing import Any

import msgspec

from pulumi_skyserve import task as tasks
from pulumi_skyserve.lifecycle.desired import Desired, Source
from pulumi_skyserve.lifecycle.state import State
from pulumi_skyserve.model import address
from pulumi_skyserve.resources import state_format
from pulumi_skyserve.resources.contract import Properties
from pulumi_skyserve.resources.service import live_values, task_arguments
from pulumi_skyserve.resources.service.inputs import task_keys
from pulumi_skyserve.resources.state_format import Checked, Place
from pulumi_skyserve.task.document import without


def checked(properties: Properties) -> Checked:
    """Read the inputs. Format 1 stored the task file's content only within the merged task."""
    sealed = state_format.read_json(properties, state_format.SEALED)
    desired = _desired(sealed["desired"])
    others = without(sealed["arguments"], *task_keys(desired.kind), "controller")
    if desired.placed:
        others["controller"] = str(desired.controller)
    wrapped = [task_arguments.argument_at(key) for key in desired.hidden]
    if ("pool",) in wrapped:
        wrapped += [(name,) for name in desired.task.document["pool"]]
    # Format 1 doesn't say whether these came as secrets, so they stay encrypted.
    unsure = tuple((name,) for name in without(others, "name", "controller"))
    place = Place(sealed["urn"], desired.owner, tuple(sorted([*wrapped, *unsure])), late=unsure)
    spelled = live_values.spelled(desired.task, desired)
    return Checked({**others, **spelled}, place)


def state(outputs: Properties, observed: Properties) -> State:
    sealed = state_format.read_json(outputs, state_format.SEALED)
    found = {n: sealed[n] and tasks.from_stored(sealed[n]) for n in ("accepted", "drifted")}
    fields = {**sealed, **found, "desired": _desired(sealed["desired"]), "outputs": observed}
    return msgspec.convert(fields, State)


def _desired(data: dict[str, Any]) -> Desired:
    fields = {
        **data,
        "controller": address.parse(data["controller"]),
        "task": tasks.from_stored(data["task"]),
        "sources": {tuple(key): Source(path, index) for key, path, index in data["sources"]},
        "options": data["rollout"],
    }
    return msgspec.convert(fields, Desired)
