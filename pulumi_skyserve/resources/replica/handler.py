"""The handler of `Replica` resources."""

import dataclasses
from typing import NamedTuple

import msgspec

from pulumi_skyserve.lifecycle import unreachable
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.replica import operations
from pulumi_skyserve.lifecycle.replica.operations import ReplicaSpec, ReplicaState
from pulumi_skyserve.model import address
from pulumi_skyserve.model.outputs import ReplicaInfo
from pulumi_skyserve.resources import arguments, base, forced_replacement, naming, state_format
from pulumi_skyserve.resources.contract import Diff, ProgramInfo, Properties, Refreshed, has_unknown
from pulumi_skyserve.resources.replica.inputs import ReplicaInputs
from pulumi_skyserve.resources.state_format import Checked
from pulumi_skyserve.task.document import without

_COMPARED = ("service", "controller", "replica_id", "triggers", "purge")


class _Stored(NamedTuple):
    urn: str
    state: ReplicaState


class ReplicaHandler(base.Handler[_Stored]):
    inputs = ReplicaInputs
    outputs = ReplicaInfo

    def prepare(
        self, ctx: Context, given: Checked, before: Checked | None, at: ProgramInfo
    ) -> Checked:
        checked = base.keep_ignored(given, before)
        _wanted(checked, None)
        if forced_replacement.of(ctx, at, has_olds=before is not None):
            ctx.report.info(
                "replace: the old resource's replica is terminated, unless it is the last one "
                "ready. To recycle it and await its successor, change the argument `triggers`"
            )
        return checked

    def migrate(self, inputs: Properties) -> Checked:
        sealed = state_format.read_json(inputs, state_format.SEALED)
        given = without(inputs, state_format.SEALED, state_format.VERSION)
        # Format 1 doesn't say whether the triggers came as secrets, so they stay encrypted.
        place = state_format.Place(sealed["urn"], wrapped=(("triggers",),), late=(("triggers",),))
        return Checked({**given, "controller": sealed["wanted"]["controller"]}, place)

    def state(self, outputs: Properties) -> _Stored:
        if state_format.is_format_1(outputs):
            record = state_format.read_json(outputs, state_format.SEALED)
            record["attachment"] = {**record["hold"], "lineage": record["hold"]["seat"]}
        else:
            record = state_format.read_json(outputs, state_format.RECORD)
        record["wanted"]["controller"] = address.parse(record["wanted"]["controller"])
        state = msgspec.convert({**record, "outputs": outputs}, ReplicaState)
        return _Stored(state_format.urn_in(outputs), state)

    def diff(self, ctx: Context, old: _Stored, new: Checked) -> Diff:
        was, wanted, unknown = old.state.wanted, _wanted(new, old.state), _unknown(new)
        changed = [name for name in _COMPARED if getattr(was, name) != getattr(wanted, name)]
        is_taken = old.state.attachment.replica_id in wanted.taken and wanted.taken != was.taken
        if "triggers" in unknown:
            changed.append("triggers")
        if is_taken:
            changed.append("taken")
        label = f"replica {old.state.attachment.replica_id} of {was.service}"
        if operations.moves(was, wanted) or is_taken:
            ctx.report.info(f"{label} keeps running, and this resource attaches to another")
        elif "triggers" in changed:
            verb = "may be" if "triggers" in unknown else "is"
            ctx.report.info(f"recycle: {label} {verb} terminated, and a successor awaited")
            if len(old.state.attachment.peers) == 1:
                ctx.report.warn("outage: it is the service's only replica")
        keys = tuple((name,) for name in changed)
        diff = Diff(keys, shown_by_inputs=bool(changed) and not is_taken)
        return base.with_replacements(diff, new.place)

    def create(self, ctx: Context, new: Checked) -> tuple[str, Properties]:
        base.refuse_skipped(new)
        state = operations.create(ctx, _wanted(new, None))
        return f"{state.wanted.service}-{state.attachment.replica_id}", _outputs(
            new.place.urn, state
        )

    def read(self, ctx: Context, old: _Stored) -> Refreshed | None:
        state = operations.read(ctx, old.state)
        return Refreshed(_outputs(old.urn, state)) if state else None

    def update(self, ctx: Context, old: _Stored, new: Checked) -> Properties:
        return _outputs(new.place.urn, operations.update(ctx, old.state, _wanted(new, old.state)))

    def delete(self, ctx: Context, old: _Stored, timeout: float | None = None) -> None:
        was, replica_id = old.state.wanted, old.state.attachment.replica_id
        what = f"replica {replica_id} of {was.service!r} on {was.controller}"
        with unreachable.forgetting(ctx, what):
            operations.delete(ctx, old.state)


REPLICA = ReplicaHandler()


def _unknown(checked: Checked) -> list[str]:
    return [name for name, value in checked.arguments.items() if has_unknown(value)]


def _wanted(checked: Checked, old: ReplicaState | None) -> ReplicaSpec:
    unknown = _unknown(checked)
    stand_in = {"service": ""} if "service" in unknown else {}
    args = arguments.validate(ReplicaInputs, without(checked.arguments, *unknown) | stand_in)
    default = old.wanted.controller if old else address.LOCAL
    wanted = ReplicaSpec(
        service=args.service,
        controller=address.parse(args.controller) if args.controller else default,
        replica_id=args.replica_id,
        triggers=naming.triggers_digest(args.triggers),
        purge=args.purge,
        taken=args.taken,
    )
    # Whenever a service or a sibling is updated, a preview knows none of its outputs.
    return dataclasses.replace(wanted, **{n: getattr(old.wanted, n) for n in unknown if old})


def _outputs(urn: str, state: ReplicaState) -> Properties:
    """The record is encrypted, since its digest of the triggers could give a secret away."""
    record = without(msgspec.to_builtins(state), "outputs")
    record["wanted"]["controller"] = str(state.wanted.controller)
    return {**vars(state.outputs), **state_format.outputs(urn, record)}
