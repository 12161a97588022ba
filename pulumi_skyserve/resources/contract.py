"""What a provider needs from a resource. Properties are plain JSON values, secrets unwrapped."""

import dataclasses
import json
import os
from collections.abc import Mapping
from typing import Any, Protocol

from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.model import address
from pulumi_skyserve.task.document import strings

Properties = dict[str, Any]

#: How Pulumi spells, on the wire, a value that a preview doesn't know yet.
UNKNOWN = "04da6b54-80e4-46f7-96ec-b56ff0331ba9"
#: The one property, among inputs and outputs, that must be encrypted. See `sealed`.
SEALED = "sealed"


@dataclasses.dataclass(frozen=True)
class Setting:
    """Where a resource stands: what `check` needs besides its arguments."""

    urn: str
    organization: str = ""
    #: The stack's `skyserve:` config, without the prefix.
    config: Mapping[str, str] = dataclasses.field(default_factory=dict)
    #: The arguments that came as secrets: `["run"]`, or `["envs", "TOKEN"]` for one entry.
    wrapped: tuple[tuple[str, ...], ...] = ()

    @classmethod
    def loads(cls, text: str) -> "Setting":
        data = json.loads(text)
        return cls(
            data["urn"], data["organization"], data["config"], tuple(map(tuple, data["wrapped"]))
        )


@dataclasses.dataclass(frozen=True)
class Diff:
    #: The input properties that take effect, or may. Empty means no change.
    changed: tuple[str, ...] = ()
    #: Those of them that replace the resource.
    replaces: tuple[str, ...] = ()
    delete_first: bool = False
    #: The stored inputs are sure to differ from the new ones, in a way that is worth showing.
    shown_by_inputs: bool = False


@dataclasses.dataclass(frozen=True)
class Refreshed:
    outputs: Properties
    #: Set when the inputs should now show something else, which is how drift is displayed.
    inputs: Properties | None = None


class InterruptedWaitError(SkyServeError):
    """The user cancelled a wait. A provider that can record partial state records this."""

    def __init__(self, message: str, resource_id: str, outputs: Properties) -> None:
        super().__init__(message)
        self.resource_id, self.outputs = resource_id, outputs


class Handler(Protocol):
    """Each method raises `SkyServeError` for what is no bug. `check` contacts nothing."""

    #: The dataclasses that declare the resource's arguments and its outputs.
    inputs: type
    outputs: type

    def check(self, ctx: Context, olds: Properties, news: Properties, at: Setting) -> Properties:
        """From old checked inputs (empty for a create) and new arguments, the checked inputs."""

    def diff(self, ctx: Context, outputs: Properties, inputs: Properties) -> Diff: ...

    def create(self, ctx: Context, inputs: Properties) -> tuple[str, Properties]:
        """Return the id and the outputs."""

    def read(self, ctx: Context, outputs: Properties) -> Refreshed | None:
        """None means that it is certainly gone."""

    def update(self, ctx: Context, outputs: Properties, inputs: Properties) -> Properties: ...

    def delete(self, ctx: Context, outputs: Properties) -> None: ...


def has_unknown(value: Any) -> bool:
    return any(UNKNOWN in text for _, text in strings(value))


def chosen_controller(
    argument: str | None, config: Mapping[str, str], kind: tasks.Kind = "service"
) -> address.Address | None:
    for_pools = config.get("pool_controller") if kind == "pool" else None
    text = argument or for_pools or config.get("controller") or os.environ.get(address.VARIABLE)
    return address.parse(text) if text else None
