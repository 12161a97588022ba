"""A service's or pool's outputs: its inputs again, what was last seen, and the `State`."""

import dataclasses
import functools
import json

import msgspec

from pulumi_skyserve import task as tasks
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.state import Predecessor, State
from pulumi_skyserve.model import address
from pulumi_skyserve.model.outputs import PoolOutputs, ServiceOutputs
from pulumi_skyserve.model.revision import Revision
from pulumi_skyserve.pins import promotion
from pulumi_skyserve.resources import secret_properties, state_format
from pulumi_skyserve.resources.contract import Properties
from pulumi_skyserve.resources.service import format1, resolve
from pulumi_skyserve.resources.state_format import RECORD, Checked
from pulumi_skyserve.task.document import without

#: An encrypted output for tasks that can't be rebuilt from the arguments. It is usually absent.
TASKS = "tasks"
COST, REVISION = "cost_per_hour", "revision"

_OBSERVED = {*ServiceOutputs.__dataclass_fields__, *PoolOutputs.__dataclass_fields__}
#: These outputs are also arguments if the record has their flag, which means the user set them.
_ECHOED = {"name": "named", "controller": "placed"}
_ROLLED_OUT = "rolled_out"
#: The fields of `Desired` that don't follow from the arguments, with their usual values.
_OF_DESIRED = {"named": False, "placed": False, "fresh_name": ""}
#: What stored inputs resolve to. A refresh sends each resource's twice, to `read` and to `diff`.
_resolved: dict[bytes, Desired] = {}


class StoredState:
    """A resource's outputs. Each part is read on demand."""

    def __init__(self, kind: tasks.Kind, outputs: Properties) -> None:
        self.kind, self.outputs = kind, outputs
        self.is_format_1 = state_format.is_format_1(outputs)
        self._record = {} if self.is_format_1 else state_format.read_json(outputs, RECORD)

    @functools.cached_property
    def checked(self) -> Checked:
        """The inputs that the outputs repeat."""
        if self.is_format_1:
            return format1.checked(self.outputs)
        echoed = {name for name, flag in _ECHOED.items() if self._record.get(flag)}
        return state_format.decode(
            without(self.outputs, *(_OBSERVED - echoed), COST, REVISION, RECORD, TASKS)
        )

    @functools.cached_property
    def asked(self) -> Desired:
        """The result of resolving those inputs."""
        given = (self.kind, self.checked, self._controller)
        key = msgspec.json.encode(given, order="sorted")
        if key not in _resolved:
            _resolved[key] = resolve.desired(*given, validate=False)
        return _resolved[key]

    @functools.cached_property
    def state(self) -> State:
        observed = {name: value for name, value in self.outputs.items() if name in _OBSERVED}
        if self.is_format_1:
            return format1.state(self.outputs, observed)
        documents = state_format.read_json(self.outputs, TASKS) if TASKS in self.outputs else {}
        found = {name: tasks.from_stored(document) for name, document in documents.items()}
        desired = dataclasses.replace(
            self.asked,
            name=self.outputs["name"],
            task=found.pop(_ROLLED_OUT, self.asked.task),
            fresh_name=self._record.get("fresh_name", ""),
        )
        fields = {"identity": None, **self._record, **found}
        return msgspec.convert({**fields, "desired": desired, "outputs": observed}, State)

    @functools.cached_property
    def _controller(self) -> address.Address:
        return address.parse(self.outputs["controller"])


def predecessor(outputs: Properties, new: Desired) -> Predecessor | None:
    """Read what needs no key of an exported resource. A secret name or address hides it."""
    name, where, text = (outputs.get(key) for key in ("name", "controller", RECORD))
    if not (isinstance(name, str) and isinstance(where, str) and isinstance(text, str)):
        return None
    found = state_format.read_json(outputs, RECORD)
    known = msgspec.convert(found.get("revision"), Revision | None)
    return Predecessor(name, address.parse(where), found["hash"], new, known)


def dump(state: State, shown: Checked, asked: Desired) -> Properties:
    """The outputs other than the inputs, which are `shown`: `asked`, with any live values."""
    desired = state.desired
    record = {name: getattr(desired, name) for name in _OF_DESIRED}
    record = {name: value for name, value in record.items() if value != _OF_DESIRED[name]}
    documents = {}
    if not desired.task == asked.task == state.live_task:
        documents[_ROLLED_OUT] = desired.task.document
    for field in dataclasses.fields(state):
        value = getattr(state, field.name)
        if isinstance(value, tasks.Task):
            documents[field.name] = value.document
        elif value not in (field.default, None) and field.name not in ("desired", "outputs"):
            record[field.name] = msgspec.to_builtins(value)
    outputs = {
        **state.outputs,
        REVISION: revision(state),
        RECORD: json.dumps(record, sort_keys=True),
    }
    for argument, name in {"name": "name", "controller": "controller", "workspace": RECORD}.items():
        if (argument,) in shown.place.wrapped:
            outputs[name] = secret_properties.wrap(outputs[name])
    if documents:
        outputs[TASKS] = secret_properties.wrap(json.dumps(documents))
    return outputs


def revision(state: State) -> str | Properties:
    """The output `revision`. It is a secret if anything that it is made from is one."""
    if (task := state.serving_task) is None:
        return ""
    text = str(promotion.Content.of(task))
    parts = [text, task.run, task.setup, promotion.copied_mounts(task)]
    is_secret = secret_properties.containing({"parts": parts}, state.secret_values)
    return secret_properties.wrap(text) if is_secret else text
