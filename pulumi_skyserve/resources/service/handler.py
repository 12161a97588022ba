"""`Service` and `Pool`, which share one lifecycle."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from pulumi_skyserve import task as tasks
from pulumi_skyserve.lifecycle import operations
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.errors import CancelledError
from pulumi_skyserve.lifecycle.plan import decision, describe, preview
from pulumi_skyserve.lifecycle.state import State
from pulumi_skyserve.model import address
from pulumi_skyserve.model.outputs import PoolOutputs, ServiceOutputs
from pulumi_skyserve.resources import contract, sealed
from pulumi_skyserve.resources.contract import Diff, Properties, Refreshed, Setting
from pulumi_skyserve.resources.service import display, resolve
from pulumi_skyserve.resources.service.inputs import INPUTS

_OBSERVED = {
    field.name for each in (ServiceOutputs, PoolOutputs) for field in dataclasses.fields(each)
}


class ServiceHandler:
    """Checked inputs are the arguments, `task` (a view for `--diff`) and `sealed`."""

    def __init__(self, kind: tasks.Kind, outputs: type) -> None:
        self.kind = kind
        self.inputs: type = INPUTS[kind]
        self.outputs = outputs

    def check(self, ctx: Context, olds: Properties, news: Properties, at: Setting) -> Properties:
        before = sealed.unseal(olds) if olds.get(contract.SEALED) else None
        was = address.parse(before["desired"]["controller"]) if before else None
        given = display.unmasked(news, olds, before["arguments"]) if before else news
        secrets = given.get("secrets")
        plain = secrets.values() if isinstance(secrets, dict) else ()
        with ctx.redacting([value for value in plain if isinstance(value, str)]):
            desired = resolve.desired(self.kind, given, at, was)
        if before is None:
            with ctx.redacting(desired.secret_values) as quiet:
                _announce(quiet, at.urn, describe.creation(desired))
        return inputs_of(at.urn, given, desired, desired.task)

    def diff(self, ctx: Context, outputs: Properties, inputs: Properties) -> Diff:
        if sealed.untouched(sealed.unseal(outputs), sealed.unseal(inputs)) and preview.undisturbed(
            ctx, state_of(outputs).footprint
        ):
            return Diff()
        old, new = state_of(outputs), desired_of(inputs)
        if not old.desired.owner:  # An imported service gets its owner at its first update.
            old = dataclasses.replace(
                old, desired=dataclasses.replace(old.desired, owner=new.owner)
            )
        with ctx.redacting(old.secret_values | new.secret_values) as quiet:
            plan, description = preview.plan(quiet, old, new)
            if description is None:
                return Diff()
            _announce(quiet, sealed.unseal(inputs)["urn"], description)
        if plan.action is decision.Action.REPLACE_SERVICE:
            return Diff(plan.settings, plan.settings, plan.delete_first)
        keys = describe.key_names(plan.changed)
        changed = tuple(dict.fromkeys([*keys, *plan.settings, *plan.unknown])) or ("status",)
        return Diff(changed, shown_by_inputs=old.drifted is not None and not old.trouble)

    def create(self, ctx: Context, inputs: Properties) -> tuple[str, Properties]:
        desired = desired_of(inputs)
        with _running(ctx, desired.secret_values, inputs) as quiet:
            return desired.name, outputs_of(operations.create(quiet, desired), inputs)

    def read(self, ctx: Context, outputs: Properties) -> Refreshed | None:
        old = state_of(outputs)
        with ctx.redacting(old.secret_values) as quiet:
            new = operations.read(quiet, old)
        if new is None:
            return None
        if dataclasses.replace(new, outputs=old.outputs) == old and not new.drifted:
            kept = {name: value for name, value in outputs.items() if name not in _OBSERVED}
            return Refreshed({**kept, **new.outputs})
        if not new.drifted and not old.drifted:
            return Refreshed(outputs_of(new, outputs))
        fields = sealed.unseal(outputs)
        inputs = inputs_of(fields["urn"], fields["arguments"], new.desired, new.live_task)
        if new.drifted:  # No program has this input, so the next diff shows it, secret or not.
            inputs["drift"] = describe.drift(new)
        return Refreshed(outputs_of(new, outputs), inputs)

    def update(self, ctx: Context, outputs: Properties, inputs: Properties) -> Properties:
        old, new = state_of(outputs), desired_of(inputs)
        with _running(ctx, old.secret_values | new.secret_values, inputs) as quiet:
            return outputs_of(operations.update(quiet, old, new), inputs)

    def delete(self, ctx: Context, outputs: Properties) -> None:
        old = state_of(outputs)
        with ctx.redacting(old.secret_values) as quiet:
            operations.delete(quiet, old)


SERVICE = ServiceHandler("service", ServiceOutputs)
POOL = ServiceHandler("pool", PoolOutputs)


def desired_of(inputs: Properties) -> Desired:
    return sealed.load_desired(sealed.unseal(inputs)["desired"])


def state_of(outputs: Properties) -> State:
    observed = {name: outputs[name] for name in _OBSERVED if name in outputs}
    return sealed.load_state(sealed.unseal(outputs), observed)


def inputs_of(urn: str, arguments: Properties, desired: Desired, shown: tasks.Task) -> Properties:
    return {
        **display.shown_arguments(arguments, desired),
        "task": display.task_view(shown, desired),
        **sealed.seal(urn, arguments=arguments, desired=sealed.dump_desired(desired)),
    }


def outputs_of(state: State, source: Mapping[str, Any]) -> Properties:
    """`source` is the checked inputs or earlier outputs, whose arguments are carried along."""
    fields = sealed.unseal(dict(source))
    return {
        **state.outputs,
        "task": display.task_view(state.live_task, state.desired),
        **sealed.seal(fields["urn"], arguments=fields["arguments"], **sealed.dump_state(state)),
    }


@contextlib.contextmanager
def _running(ctx: Context, secrets: set[str], inputs: Properties) -> Iterator[Context]:
    with ctx.redacting(secrets) as quiet:
        try:
            yield quiet
        except CancelledError as error:
            if error.state is None:
                raise
            name, outputs = error.state.desired.name, outputs_of(error.state, inputs)
            raise contract.InterruptedWaitError(str(error), name, outputs) from None


def _announce(ctx: Context, urn: str, description: describe.Description) -> None:
    if ctx.run.announced.get(urn) == description:
        return
    ctx.run.announced[urn] = description
    ctx.report.info(description.summary)
    for warning in description.warnings:
        ctx.report.warn(warning)
