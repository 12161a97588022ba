"""Finds a service and the controller that runs it, from a name, `--controller` and `--stack`."""

import dataclasses
import functools
import os
from collections.abc import Callable, Mapping
from typing import Any

import click

from pulumi_skyserve import task as tasks
from pulumi_skyserve.cli import common, completion, stacks
from pulumi_skyserve.client import connect
from pulumi_skyserve.client.interface import Controller
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import manual_changes
from pulumi_skyserve.lifecycle.ownership.lookup import find_if_started
from pulumi_skyserve.model import address, capabilities, gateway
from pulumi_skyserve.model.options import ServiceOptions
from pulumi_skyserve.model.snapshot import Snapshot
from pulumi_skyserve.pricing.prices import Prices
from pulumi_skyserve.task.document import as_map
from pulumi_skyserve.task.errors import printable

name_argument = click.argument("name", shell_complete=completion.names)
_stack_option = click.option(
    "--stack",
    "-s",
    metavar="STACK",
    shell_complete=completion.stacks,
    help="Use the controller and the resource names of this stack, of the project in this folder.",
)


@dataclasses.dataclass(frozen=True)
class ServiceRef:
    """The service or pool that a command acts on. It need not exist."""

    name: str
    address: address.Address
    #: Whether the user named the controller, rather than getting the default.
    placed: bool
    stack: stacks.Stack | None = None
    recorded: stacks.Recorded | None = None

    @property
    def controller(self) -> Controller:
        return connect.shared(self.address)

    @property
    def config(self) -> Mapping[str, str]:
        """The stack's settings. For a deployed resource, those that it was deployed with."""
        if self.recorded:
            return as_map(as_map(self.recorded.outputs.get("place")).get("config"))
        return self.stack.config if self.stack else {}

    @property
    def workspace(self) -> str:
        """The workspace in which the stack would create the service."""
        if self.recorded:
            return self.recorded.workspace
        return self.config.get("workspace", "")

    @property
    def prices(self) -> Prices:
        return Prices.read(self.config, capabilities.of(self.address).provisions)

    def options(self, **given: Any) -> ServiceOptions:
        """A command's options, with the stack's routes. An API server may not have those yet."""
        outputs = self.recorded.outputs if self.recorded else {}
        # An address that was passed as a secret can't be read, which leaves it to the annotation.
        gateways = [each for each in outputs.get("gateways", ()) if "/" in each]
        route = gateway.Route(backend_key=as_map(outputs.get("route")).get("backend_key"))
        return ServiceOptions(gateways=tuple(gateways), route=route, **given)

    def find(self, kind: tasks.Kind | None = None) -> Snapshot | None:
        kind = kind or (self.recorded.kind if self.recorded else None)
        if kind:
            seen = find_if_started(self.controller, self.name, kind)
        else:
            seen = manual_changes.find(self.controller, self.name)
        if seen and self.stack and not self.recorded:
            annotation = seen.stored.annotation
            if annotation.owner and not self.stack.owns(annotation):
                owner = " in ".join(filter(None, [annotation.owner, annotation.backend]))
                raise SkyServeError(
                    f"The stack {self.stack.name!r} has no {self.name!r}. The {seen.kind} of that "
                    f"name belongs to {printable(owner)}. If you mean it, use --controller."
                )
        return seen

    def require(self) -> Snapshot:
        if seen := self.find():
            return seen
        if self.recorded:
            hint = "`pulumi up --refresh` creates it again."
        elif self.stack:
            names = ", ".join(printable(each.resource) for each in self.stack.recorded)
            hint = f"The stack's resources: {names or 'none'}."
        else:
            hint = "`pulumi-skyserve status` lists them, and --stack takes a resource's name."
        raise SkyServeError(f"There is no service or pool {self.name!r} on {self.address}. {hint}")


@dataclasses.dataclass(frozen=True)
class Scope:
    """Where a command looks for services."""

    #: What `--controller` gave. It wins over the stack, which wins over the environment.
    controller: str | None
    stack: stacks.Stack | None

    def ref(self, word: str, kind: tasks.Kind = "service") -> ServiceRef:
        """Resolve a name. `kind` picks the controller if the name isn't in the stack's state."""
        return self._subject(word, kind, self.stack.find(word) if self.stack else None)

    def of_stack(self) -> list[ServiceRef]:
        found = self.stack.recorded if self.stack else []
        return [self._subject(each.name, each.kind, each) for each in found]

    def controllers(self, kind: tasks.Kind) -> list[address.Address]:
        """Where the stack has services of this kind, has begun to make them, or would."""
        assert self.stack
        if self.controller:
            return [address.parse(self.controller)]
        begun = [(each.kind, each.controller) for each in self.stack.interrupted_creates]
        used = [(ref.recorded.kind, ref.address) for ref in self.of_stack() if ref.recorded]
        found = [where for each, where in (*used, *begun) if each == kind]
        if self.stack.config.keys() & {"controller", "pool_controller"} or not (used or begun):
            found.append(self._address(kind, None) or address.LOCAL)
        return list(dict.fromkeys(found))

    def _subject(self, word: str, kind: tasks.Kind, recorded: stacks.Recorded | None) -> ServiceRef:
        where = self._address(kind, recorded)
        name = recorded.name if recorded else word
        return ServiceRef(name, where or address.LOCAL, where is not None, self.stack, recorded)

    def _address(
        self, kind: tasks.Kind, recorded: stacks.Recorded | None
    ) -> address.Address | None:
        """The controller's address, or None if nothing names one."""
        text = self.controller
        if not text and recorded:
            text = recorded.outputs["controller"]
        elif not text and self.stack:
            config = self.stack.config
            text = (kind == "pool" and config.get("pool_controller")) or config.get("controller")
        text = text or os.environ.get(address.VARIABLE)
        return address.parse(text) if text else None


def scope_options(verb: Callable[..., None]) -> Callable[..., None]:
    """Give a command `--controller` and `--stack`, which it gets as one argument, `scope`."""

    @_stack_option
    @common.controller_option
    @functools.wraps(verb)
    def scoped(controller: str | None, stack: str | None, **arguments: Any) -> None:
        if stack == "":  # An unset variable gives this, and Pulumi would use the selected stack.
            raise click.UsageError("--stack needs a stack's name.")
        verb(scope=Scope(controller, stacks.Stack(stack) if stack else None), **arguments)

    return scoped
