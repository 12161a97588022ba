"""What passes between a provider and a resource's handler. Properties are plain JSON values."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import msgspec

from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.model import address
from pulumi_skyserve.task import variables
from pulumi_skyserve.task.document import Key, strings

Properties = dict[str, Any]

UNKNOWN = variables.UNKNOWN
#: Pulumi carries every number as a float, so from here on an integer may have been rounded.
INEXACT = 2**53
#: The property in which our Python classes send a `ProgramInfo`. It is never stored.
SETTING = "setting"


@dataclasses.dataclass(frozen=True)
class ResourceOptions:
    """Those of Pulumi's own options that a handler must know of."""

    ignore_changes: tuple[str, ...] = ()
    replace_on_changes: tuple[str, ...] = ()
    hide_diffs: tuple[str, ...] = ()
    #: The engine deletes before it replaces, by the option of that name or by `pulumi:autonaming`.
    delete_first: bool = False
    #: Seconds for a `create`, an `update`, a `read` or a `delete`.
    custom_timeouts: Mapping[str, float] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class ProgramInfo:
    """What `check` needs besides the arguments, and the engine doesn't tell a dynamic provider."""

    urn: str
    organization: str = ""
    #: The stack's `skyserve:` config, without the prefix.
    config: Mapping[str, str] = dataclasses.field(default_factory=dict)
    #: The argument paths that were passed as secrets, such as `("envs", "TOKEN")`.
    wrapped: tuple[Key, ...] = ()
    #: The paths that other resources' outputs fill. A preview may not know their shape.
    late: tuple[Key, ...] = ()
    #: This is a preview, and a resource in `depends_on` may yet make the files that it lacks.
    files_may_come: bool = False
    #: An argument comes from a resource that failed, so the engine will skip this one.
    skipped: bool = False
    #: The run is known to be an `up`, not a preview.
    deploys: bool = False
    #: How many services and pools the program has declared so far, or 0 if it doesn't say.
    declared: int = 0
    options: ResourceOptions = dataclasses.field(default_factory=ResourceOptions)

    @classmethod
    def loads(cls, text: str) -> "ProgramInfo":
        return msgspec.json.decode(text, type=cls)

    def controller(self, argument: Any, kind: tasks.Kind = "service") -> Any:
        """The controller that the argument, the stack or the environment names, if any does."""
        for_pools = self.config.get("pool_controller") if kind == "pool" else None
        default = for_pools or self.config.get("controller") or os.environ.get(address.VARIABLE)
        return argument or default or None


@dataclasses.dataclass(frozen=True)
class Diff:
    #: The input paths whose change takes effect, or may. Empty means no change.
    changed: tuple[Key, ...] = ()
    #: Those of them that replace the resource.
    replaces: tuple[Key, ...] = ()
    delete_first: bool = False
    #: The new inputs are sure to differ from the stored ones, so the engine can show the change.
    shown_by_inputs: bool = False


@dataclasses.dataclass(frozen=True)
class Refreshed:
    outputs: Properties
    #: Set when the stored inputs must change too, to record live values or a newer format.
    inputs: Properties | None = None


class InterruptedWaitError(SkyServeError):
    """The user cancelled a wait. A provider that can record partial state records this."""

    def __init__(self, message: str, resource_id: str, outputs: Properties) -> None:
        super().__init__(message)
        self.resource_id, self.outputs = resource_id, outputs


def has_unknown(value: Any) -> bool:
    return any(UNKNOWN in text for _, text in strings(value))
