"""What all handlers share: decoding properties once, and Pulumi's own options."""

import abc
import dataclasses
import threading
from typing import Generic, TypeVar

from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.ownership import interrupted
from pulumi_skyserve.resources import naming, paths, pulumi_cli, secret_properties, state_format
from pulumi_skyserve.resources.contract import INEXACT, Diff, ProgramInfo, Properties, Refreshed
from pulumi_skyserve.resources.stack_state import StackState
from pulumi_skyserve.resources.state_format import Checked, Place
from pulumi_skyserve.task.document import Key, copied, leaves, value_at
from pulumi_skyserve.task.errors import spell

State = TypeVar("State")

#: Plans and ids show these anyway, so they stay readable even if they contain a short secret.
_SHOWN = ("name", "controller", "workspace")
_removing = threading.Lock()


class Handler(abc.ABC, Generic[State]):
    """A type of resource. Its methods raise `SkyServeError` for whatever is not a bug.

    A provider decodes properties with `checked` and `state`, and passes the results to the
    operations. Secrets come in as plain values, and go out through `secret_properties.wrap`.
    """

    #: The dataclasses that declare the resource's arguments and its outputs.
    inputs: type
    outputs: type
    #: Whose default controller it takes. That is also the word for this type in an owner's name.
    kind: tasks.Kind = "service"
    #: That word, for a type that has no `controller`.
    owner_word = ""

    def check(
        self, ctx: Context, olds: Properties, news: Properties, at: ProgramInfo
    ) -> Properties:
        """Return new inputs from the stored ones (none for a create) and the arguments."""
        if at.deploys:
            ctx.run.deploys.set()
        before = self.checked(olds) if olds else None
        if before is None and isinstance(ctx.stack, StackState):
            ctx.stack.first_read(at.organization)  # While this create isn't yet pending in it.
        word = self.owner_word or self.kind
        owner = naming.owner(at.organization, at.urn, word, at.config.get("owner", ""))
        place = Place(at.urn, owner, at.wrapped, at.late, options=at.options)
        if at.skipped:
            return self.encode(before or Checked({}, dataclasses.replace(place, skipped=True)))
        arguments = secret_properties.reveal(news, olds)  # `ignore_changes` copies placeholders.
        _refuse_rounded(arguments)
        controller = at.controller(arguments.get("controller"), self.kind)
        if controller and not self.owner_word:
            arguments = {**arguments, "controller": controller}
        return self.encode(self.prepare(ctx, Checked(arguments, place), before, at))

    def checked(self, inputs: Properties) -> Checked:
        return (
            self.migrate(inputs)
            if state_format.is_format_1(inputs)
            else state_format.decode(inputs)
        )

    def encode(self, checked: Checked) -> Properties:
        """Encrypt the secrets."""
        arguments, place = checked.arguments, checked.place
        wrapped = {
            leaf for key in place.wrapped for leaf, _ in leaves(value_at(arguments, key), key)
        }
        always = self.secret_places(checked)
        searched = [name for name in arguments if (name,) not in always and name not in _SHOWN]
        copies = secret_properties.containing(
            {n: arguments[n] for n in searched}, self.secret_values(checked)
        )
        secret = wrapped | always | copies
        concealed = secret_properties.conceal(arguments, secret, place.late, place.wrapped)
        return state_format.encode(checked, concealed)

    @abc.abstractmethod
    def prepare(
        self, ctx: Context, given: Checked, before: Checked | None, at: ProgramInfo
    ) -> Checked:
        """Check the arguments and complete them. An implementation must call `keep_ignored`."""

    def migrate(self, inputs: Properties) -> Checked:
        """Read inputs of format 1. A type that is newer than that format has none."""
        raise state_format.damaged(state_format.SEALED)

    def secret_places(self, checked: Checked) -> set[Key]:
        """Return the argument paths that are always secret, however they were passed."""
        return set()

    def secret_values(self, checked: Checked) -> set[str]:
        """Return the values that make any other argument secret if it contains one."""
        return set()

    @abc.abstractmethod
    def state(self, outputs: Properties) -> State:
        """Read outputs of any format."""

    @abc.abstractmethod
    def diff(self, ctx: Context, old: State, new: Checked) -> Diff: ...

    @abc.abstractmethod
    def create(self, ctx: Context, new: Checked) -> tuple[str, Properties]:
        """Return the id and the outputs."""

    @abc.abstractmethod
    def read(self, ctx: Context, old: State) -> Refreshed | None:
        """Refresh the resource. Return None only if it is certainly gone."""

    @abc.abstractmethod
    def update(self, ctx: Context, old: State, new: Checked) -> Properties: ...

    @abc.abstractmethod
    def delete(self, ctx: Context, old: State, timeout: float | None = None) -> None:
        """`timeout` is the delete's custom timeout, where the provider is told of it."""

    def remove(self, ctx: Context, old: State, timeout: float | None = None) -> None:
        """`delete`. The first in a `destroy` also removes what interrupted creates left."""
        try:
            _remove_interrupted(ctx)
        finally:
            self.delete(ctx, old, timeout)

    def preview(self, old: State | None, new: Checked) -> Properties:
        """The outputs that are known before a create or an update has run."""
        return {}

    def discover(self, ctx: Context, import_id: str, at: ProgramInfo) -> Refreshed:
        """Import a live resource, with the inputs that declare it."""
        raise SkyServeError(
            "This type can't be imported. Declare the resource and run `pulumi up`, which "
            "disturbs no replica."
        )


def _remove_interrupted(ctx: Context) -> None:
    stack = ctx.stack
    if not isinstance(stack, StackState) or not pulumi_cli.running().destroys_all:
        return
    with _removing:  # The other deletes wait, or they would report these services as orphans.
        if ctx.run.is_first("interrupted creates") and (creates := stack.interrupted_creates()):
            interrupted.remove(ctx, creates, stack.recorded() or ())


def _refuse_rounded(arguments: Properties) -> None:
    for key, leaf in leaves(arguments):
        if isinstance(leaf, int | float) and abs(leaf) >= INEXACT:
            raise SkyServeError(
                f"argument {spell(key)}: Pulumi rounds a number of 2^53 or more. Quote it, so "
                "that it travels as text. In `post_data`, give the whole body as JSON text."
            )


def keep_ignored(given: Checked, before: Checked | None) -> Checked:
    """Apply `ignore_changes`. The engine's own pass misses whatever a task file adds."""
    arguments, wrapped, ignored = given.arguments, set(given.place.wrapped), given.place.ignored
    if before and ignored:
        for pattern in ignored:
            arguments = copied(arguments, before.arguments, pattern)
        wrapped.update(key for key in before.place.wrapped if paths.overlaps(ignored, key))
    for key in secret_properties.placeholders(arguments) if ignored else ():
        if paths.overlaps(ignored, key):
            raise SkyServeError(
                f"{spell(key)}: `ignore_changes` keeps this secret, but a replacement isn't told "
                "its value. Take it out of `ignore_changes` for this run."
            )
    return Checked(arguments, dataclasses.replace(given.place, wrapped=tuple(sorted(wrapped))))


def with_replacements(diff: Diff, place: Place) -> Diff:
    """Apply `replace_on_changes`, which the engine can't for a dynamic provider or a file."""
    patterns = [paths.parse(path) for path in place.options.replace_on_changes]
    forced = tuple(key for key in diff.changed if paths.overlaps(patterns, key))
    return dataclasses.replace(diff, replaces=diff.replaces or forced)


def refuse_skipped(new: Checked) -> None:
    if new.place.skipped:
        raise SkyServeError("An argument comes from a resource that failed. Mend that one first.")
