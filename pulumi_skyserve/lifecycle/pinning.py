"""Looking references up: for a change that needs pins, and to tell a refresh what has moved."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence

from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.pins import query as queries
from pulumi_skyserve.pins import references, renewal
from pulumi_skyserve.pins.query import Query, RefusedError, UnavailableError
from pulumi_skyserve.pins.references import Pin, Reference
from pulumi_skyserve.redaction.redactor import Redactor
from pulumi_skyserve.task import variables
from pulumi_skyserve.task.errors import printable

_VARIABLE = "SKYSERVE_PIN"
_SWITCH = {"": True, "on": True, "true": True, "off": False, "false": False}
_OFF = "To go on without look-ups, set the config `skyserve:pin` to `off`."
_AS_WRITTEN = "so it goes out as written, and a replica that starts later may get another"


@dataclasses.dataclass(frozen=True)
class Request:
    #: Its task has the references as they are written.
    desired: Desired
    #: The pins that the service has had, with the most trusted first.
    known: Sequence[Pin]
    #: What `promoted_from` runs for each reference. It is "" for one that isn't pinned there.
    promoted: Mapping[Reference, str]
    #: The change launches new replicas anyway, so a first pin costs none.
    launches: bool
    looks_up: bool
    #: This is a preview, and another resource may yet push what a reference names.
    may_come: bool = False


def is_on(config: str | None) -> bool:
    """Whether look-ups are made. Either the variable or the config can turn them off."""
    given = {_VARIABLE: os.environ.get(_VARIABLE, ""), "skyserve:pin": config or ""}
    for name, value in given.items():
        if value.lower() not in _SWITCH:
            raise SkyServeError(f"`{name}` must be `on` or `off`.")
    return all(_SWITCH[value.lower()] for value in given.values())


def choose(ctx: Context, request: Request, before: tasks.Task | None) -> list[Pin] | None:
    """Return the task's pins, or None if only the `up` can tell them."""
    task, redact = request.desired.task, Redactor(request.desired.secret_values).text
    pins: list[Pin] = []
    asked: dict[Query, tuple[Pin, Pin | None]] = {}
    for key, reference in references.movable(task.document).items():
        query = queries.of(task, key, reference)
        wanted = Pin(reference, "", renewal.basis(task, query, redact))
        old = renewal.earlier(request.known, wanted)
        if target := _without_lookup(ctx, request, wanted, old):
            pins.append(dataclasses.replace(wanted, target=target))
        elif request.looks_up and (old or request.launches):
            asked[query] = wanted, old
    if any(map(_is_unknown, asked)):
        return None
    ctx.run.lookups.begin(asked)
    for query, (wanted, old) in asked.items():
        try:
            pins.append(dataclasses.replace(wanted, target=ctx.run.lookups.target(query)))
        except UnavailableError as error:
            if request.may_come and query.reference.kind != "model":
                return None
            _go_without(ctx, request, query.reference, old, error)
    if request.looks_up and not any(query.reference.kind == "model" for query in asked):
        check_model(ctx, references.pinned(task, pins), before, fixed_only=True)
    return pins


def check_model(
    ctx: Context, task: tasks.Task, before: tasks.Task | None, *, fixed_only: bool = False
) -> None:
    """Raise if the hub would refuse replicas a model or a token that is new to the resource."""
    query = _model_query(task)
    if query is None or _is_unknown(query) or (fixed_only and not query.reference.is_fixed):
        return
    earlier = (before, references.unpinned(before)) if before else ()
    if query in map(_model_query, earlier):
        return
    try:
        ctx.run.lookups.target(query)
    except RefusedError as error:
        raise SkyServeError(f"{_named(query.reference)}: {error}.") from None
    except UnavailableError as error:
        ctx.warn_once(f"{_named(query.reference)} could not be checked: {error}")


@contextlib.contextmanager
def reporting_moves(ctx: Context, task: tasks.Task, renewed_by: str) -> Iterator[None]:
    """Look the pins up while the block runs, and then say which references have moved."""
    keys = {each: key for key, each in references.find(task.document).items()}
    asked = {
        pin: dataclasses.replace(
            queries.of(task, keys[pin.fixed], pin.reference), checks_access=False
        )
        for pin in references.pins_of(task.document)
    }
    ctx.run.lookups.begin(asked.values())
    yield
    for pin, query in asked.items():
        try:
            target = ctx.run.lookups.target(query)
        except UnavailableError as error:
            ctx.report.warn(f"can't tell whether {_named(pin.reference)} has moved: {error}")
            continue
        if target != pin.target:
            ctx.report.info(
                f"{_named(pin.reference)} has moved to {references.short(target)}. Replicas stay "
                f"on {references.short(pin.target)} until `{renewed_by}` changes"
            )


def _without_lookup(ctx: Context, request: Request, wanted: Pin, old: Pin | None) -> str:
    """Return the target if it is settled already, and otherwise ""."""
    reference, promoted = wanted.reference, request.promoted.get(wanted.reference)
    if promoted:
        return promoted
    if promoted is not None and request.looks_up:
        raise SkyServeError(
            f"promoted_from: {_named(reference)} is not pinned there, so nothing says what it "
            "runs. Change that service's `triggers` to pin it, or name a commit or digest in both."
        )
    if old and old.basis == wanted.basis:
        return old.target
    if old and not request.looks_up:
        stays = f"stays on {references.short(old.target)}, as look-ups are off"
        _warn(ctx, request, f"{_named(reference)} {stays}")
        return old.target
    return ""


def _go_without(
    ctx: Context, request: Request, reference: Reference, old: Pin | None, error: UnavailableError
) -> None:
    """Let a git ref or a tag that was never pinned go out as written. Raise for any other."""
    if isinstance(error, RefusedError):
        raise SkyServeError(f"{_named(reference)}: {error}.") from None
    if old:
        raise SkyServeError(
            f"{_named(reference)} is due for a new pin, but {error}. {_OFF} It then stays on "
            f"{references.short(old.target)}."
        ) from None
    if reference.kind == "model":
        raise SkyServeError(
            f"{_named(reference)} can't be pinned: {error}. Give its commit as `revision`. {_OFF}"
        ) from None
    _warn(ctx, request, f"{_named(reference)} is not pinned, {_AS_WRITTEN}: {error}")


def _warn(ctx: Context, request: Request, text: str) -> None:
    ctx.warn_once(text, request.desired.owner)  # A replacement is checked twice.


def _model_query(task: tasks.Task) -> Query | None:
    key = references.MODEL_REVISION
    reference = references.find(task.document).get(key)
    return queries.of(task, key, reference) if reference else None


def _is_unknown(query: Query) -> bool:
    parts = (str(query.reference), query.source, query.username, query.secret)
    return any(variables.UNKNOWN in part for part in parts)


def _named(reference: Reference) -> str:
    return f"{reference.kind} {printable(str(reference))}"
