"""`Replica`."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import msgspec

from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.replica import operations
from pulumi_skyserve.lifecycle.replica.operations import Held, Wanted
from pulumi_skyserve.lifecycle.replica.succession import Attachment
from pulumi_skyserve.model import address
from pulumi_skyserve.model.outputs import ReplicaInfo
from pulumi_skyserve.resources import arguments, contract, naming, sealed
from pulumi_skyserve.resources.contract import Diff, Properties, Refreshed, Setting
from pulumi_skyserve.resources.replica.inputs import ReplicaInputs


class ReplicaHandler:
    inputs: type = ReplicaInputs
    outputs: type = ReplicaInfo

    def check(self, ctx: Context, olds: Properties, news: Properties, at: Setting) -> Properties:
        unknown = [name for name, value in news.items() if contract.has_unknown(value)]
        known = {name: value for name, value in news.items() if name not in unknown}
        stand_in = {"service": ""} if "service" in unknown else {}
        args = arguments.validate(ReplicaInputs, known | stand_in)
        controller = contract.chosen_controller(args.controller, at.config)
        if controller is None and olds.get(contract.SEALED):
            controller = _wanted(sealed.unseal(olds)["wanted"]).controller
        wanted = Wanted(
            service=args.service,
            controller=controller or address.LOCAL,
            replica_id=args.replica_id,
            triggers=naming.triggers_digest(args.triggers),
            purge=args.purge,
            taken=tuple(args.taken),
        )
        return {**news, **sealed.seal(at.urn, wanted=_dump(wanted), unknown=unknown)}

    def diff(self, ctx: Context, outputs: Properties, inputs: Properties) -> Diff:
        held, fields = _held(outputs), sealed.unseal(inputs)
        old, unknown = held.wanted, fields["unknown"]
        # Whenever a service or a sibling is updated, a preview knows none of its outputs.
        new = dataclasses.replace(
            _wanted(fields["wanted"]), **{n: getattr(old, n) for n in unknown}
        )
        compared = ("service", "controller", "replica_id", "triggers", "purge")
        changed = [name for name in compared if getattr(old, name) != getattr(new, name)]
        changed += ["triggers"] * ("triggers" in unknown)
        changed += ["taken"] * (held.attachment.replica_id in new.taken and new.taken != old.taken)
        label = f"replica {held.attachment.replica_id} of {old.service}"
        if operations.moves(old, new) or "taken" in changed:
            ctx.report.info(f"{label} is let go, unharmed, and another is attached to")
        elif "triggers" in changed:
            verb = "may be" if "triggers" in unknown else "is"
            ctx.report.info(f"recycle: {label} {verb} terminated, and a successor awaited")
            if len(held.attachment.peers) == 1:
                ctx.report.warn("outage: it is the service's only replica")
        return Diff(tuple(changed))

    def create(self, ctx: Context, inputs: Properties) -> tuple[str, Properties]:
        fields = sealed.unseal(inputs)
        held = operations.create(ctx, _wanted(fields["wanted"]))
        return f"{held.wanted.service}-{held.attachment.replica_id}", _outputs(fields["urn"], held)

    def read(self, ctx: Context, outputs: Properties) -> Refreshed | None:
        held = operations.read(ctx, _held(outputs))
        return Refreshed(_outputs(sealed.unseal(outputs)["urn"], held)) if held else None

    def update(self, ctx: Context, outputs: Properties, inputs: Properties) -> Properties:
        fields = sealed.unseal(inputs)
        held = operations.update(ctx, _held(outputs), _wanted(fields["wanted"]))
        return _outputs(fields["urn"], held)

    def delete(self, ctx: Context, outputs: Properties) -> None:
        operations.delete(ctx, _held(outputs))


REPLICA = ReplicaHandler()


def _dump(wanted: Wanted) -> dict[str, Any]:
    return {**vars(wanted), "controller": str(wanted.controller)}


def _wanted(data: Mapping[str, Any]) -> Wanted:
    return msgspec.convert({**data, "controller": address.parse(data["controller"])}, Wanted)


def _outputs(urn: str, held: Held) -> Properties:
    hold = {**vars(held.attachment), "seat": held.attachment.lineage}
    fields = {"kind": held.kind, "identity": held.identity, "hold": hold}
    return {**vars(held.outputs), **sealed.seal(urn, wanted=_dump(held.wanted), **fields)}


def _held(outputs: Properties) -> Held:
    fields = sealed.unseal(outputs)
    hold = msgspec.convert({**fields["hold"], "lineage": fields["hold"].get("seat")}, Attachment)
    observed = msgspec.convert(outputs, ReplicaInfo)
    return Held(_wanted(fields["wanted"]), fields["kind"], fields["identity"], hold, observed)
