"""A service's or pool's outputs: its inputs again, what was last seen, and the `State`."""

import dataclasses
import json

import msgspec

from pulumi_skyserve import task as tasks
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.state import State
from pulumi_skyserve.model import address
from pulumi_skyserve.model.outputs import PoolOutputs, ServiceOutputs
from pulumi_skyserve.resources import layout, secrecy
from pulumi_skyserve.resources.contract import Properties
from pulumi_skyserve.resources.layout import RECORD, Checked
from pulumi_skyserve.resources.service import format1, resolve
from pulumi_skyserve.task.document import without

#: An encrypted output, for the tasks that the arguments don't spell. Usually there are none.
TASKS = "tasks"
OBSERVED = {*ServiceOutputs.__dataclass_fields__, *PoolOutputs.__dataclass_fields__}

_ROLLED_OUT = "rolled_out"
#: The fields of `Desired` that don't follow from the arguments, with their usual values.
_OF_DESIRED = {"named": False, "placed": False, "fresh_name": ""}


@dataclasses.dataclass(frozen=True)
class Stored:
    state: State
    #: The inputs that the outputs repeat, and what those come to.
    checked: Checked
    asked: Desired
    #: The outputs as they came.
    outputs: Properties = dataclasses.field(repr=False)


def load(kind: tasks.Kind, outputs: Properties) -> Stored:
    observed = {name: value for name, value in outputs.items() if name in OBSERVED}
    if layout.is_format_1(outputs):
        state = format1.state(outputs, observed)
        checked = format1.checked(outputs)
        asked = resolve.desired(kind, checked, state.desired.controller, judge=False)
        return Stored(state, checked, asked, outputs)

    record = {**_OF_DESIRED, **layout.read_json(outputs, RECORD)}
    echoed = [name for name, flag in (("name", "named"), ("controller", "placed")) if record[flag]]
    checked = layout.decode(without(outputs, *(OBSERVED - set(echoed)), RECORD, TASKS))
    controller = address.parse(outputs["controller"])
    asked = resolve.desired(kind, checked, controller, judge=False)
    documents = layout.read_json(outputs, TASKS) if TASKS in outputs else {}
    found = {name: tasks.from_stored(document) for name, document in documents.items()}
    desired = dataclasses.replace(
        asked,
        name=outputs["name"],
        task=found.pop(_ROLLED_OUT, asked.task),
        fresh_name=record["fresh_name"],
    )
    fields = {"identity": None, **record, **found, "desired": desired, "outputs": observed}
    return Stored(msgspec.convert(fields, State), checked, asked, outputs)


def dump(state: State, shown: Checked) -> Properties:
    """The outputs other than the inputs, given those inputs."""
    desired = state.desired
    record = {name: getattr(desired, name) for name in _OF_DESIRED}
    record = {name: value for name, value in record.items() if value != _OF_DESIRED[name]}
    documents = {}
    if resolve.desired(desired.kind, shown, desired.controller, judge=False).task != desired.task:
        documents[_ROLLED_OUT] = desired.task.document
    for field in dataclasses.fields(state):
        value = getattr(state, field.name)
        if isinstance(value, tasks.Task):
            documents[field.name] = value.document
        elif value not in (field.default, None) and field.name not in ("desired", "outputs"):
            record[field.name] = msgspec.to_builtins(value)
    outputs = {**state.outputs, RECORD: json.dumps(record, sort_keys=True)}
    for name in ("name", "controller"):
        if (name,) in shown.place.wrapped:
            outputs[name] = secrecy.wrap(outputs[name])
    return {**outputs, TASKS: secrecy.wrap(json.dumps(documents))} if documents else outputs
