"""`Service` and `Pool`, which share one lifecycle.

`operations` is imported late, since a preview and a refresh need none of the rollout's code.
"""

import contextlib
import dataclasses
from collections.abc import Iterator

from pulumi_skyserve import task as tasks
from pulumi_skyserve.lifecycle import ignore_changes, refresh, route_removal, unreachable
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.errors import CancelledError
from pulumi_skyserve.lifecycle.plan import (
    changes,
    cost,
    decision,
    describe,
    gpu_fit,
    preview,
    replacement,
)
from pulumi_skyserve.lifecycle.state import State
from pulumi_skyserve.model import effects
from pulumi_skyserve.pricing.prices import Prices
from pulumi_skyserve.resources import base, forced_replacement
from pulumi_skyserve.resources.contract import (
    UNKNOWN,
    Diff,
    InterruptedWaitError,
    ProgramInfo,
    Properties,
    Refreshed,
)
from pulumi_skyserve.resources.service import (
    check_inputs,
    diffs,
    files_input,
    format1,
    live_values,
    record,
    resolve,
    secret_places,
)
from pulumi_skyserve.resources.service.inputs import INPUTS
from pulumi_skyserve.resources.service.outputs import PoolOutputs, ServiceOutputs
from pulumi_skyserve.resources.service.pinning import reporting_moves, with_pins
from pulumi_skyserve.resources.service.record import COST, StoredState
from pulumi_skyserve.resources.stack_state import StackState
from pulumi_skyserve.resources.state_format import Checked
from pulumi_skyserve.task.document import without


class ServiceHandler(base.Handler[StoredState]):
    def __init__(self, kind: tasks.Kind, outputs: type) -> None:
        self.kind, self.inputs, self.outputs = kind, INPUTS[kind], outputs

    def prepare(
        self, ctx: Context, given: Checked, before: Checked | None, at: ProgramInfo
    ) -> Checked:
        with ctx.redacting(self.secret_values(given)) as quiet:
            checked = check_inputs.compose(quiet, self.kind, given, before, at)
        with ctx.redacting(self.secret_values(checked)) as quiet:
            checked = with_pins(quiet, self.kind, checked, before, at)
        ctx.run.refreshed.discard(at.urn)
        ctx.run.siblings.declared = max(ctx.run.siblings.declared, at.declared)
        _prices(checked)  # A bad setting fails every run, and not only one that has a change.
        replaced = forced_replacement.of(ctx, at, has_olds=before is not None)
        if before is None and not (replaced and replaced.planned):
            with ctx.redacting(self.secret_values(checked)) as quiet:
                desired = resolve.desired(self.kind, checked, None, validate=True)
                ctx.run.siblings.add(desired.name)
                ctx.run.siblings.arrive(desired.owner)
                if replaced:
                    _pass_on(ctx, at, desired)
                    plan = replacement.plan(
                        quiet, desired, replaced.delete_first, replaced.outage_if
                    )
                elif desired.named or desired.options.adopt:
                    plan = replacement.by_name(quiet, desired)
                else:
                    plan = preview.creation(desired)
                _announce(quiet, checked, plan)
                if replaced and replaced.delete_first and at.deploys:
                    from pulumi_skyserve.lifecycle import operations

                    operations.validate(quiet, desired)
        return checked

    def migrate(self, inputs: Properties) -> Checked:
        return format1.checked(inputs)

    def secret_places(self, checked: Checked) -> set[tasks.Key]:
        return secret_places.places(checked)

    def secret_values(self, checked: Checked) -> set[str]:
        return secret_places.values(self.kind, checked)

    def state(self, outputs: Properties) -> StoredState:
        return StoredState(self.kind, outputs)

    def diff(self, ctx: Context, old: StoredState, new: Checked) -> Diff:
        state = old.state
        if state.claim:
            ctx.run.taken_over[state.hash] = state.claimant
        with self._redacting(ctx, old, new) as quiet:
            asked = self._desired(old, new)
            if not state.desired.owner:  # An imported service gets its owner at its first update.
                owned = dataclasses.replace(state.desired, owner=asked.owner)
                state = dataclasses.replace(state, desired=owned)
            is_refresh = new.place.urn in ctx.run.refreshed
            plan, description = preview.plan(quiet, state, asked, is_update=not is_refresh)
            if description is None:
                return Diff()
            diff = diffs.of(plan, state, asked, new)
            if is_refresh:  # The diff after a refresh prints no plan.
                return diff
            if diff.replaces:
                forced_replacement.note_planned(ctx, new.place.urn)
                preview.pass_on(ctx, state, asked)
            if diff.replaces and new.place.options.delete_first:
                description = diffs.describe_delete_first(diff, plan, state, asked)
            _announce(quiet, new, description)
            deletes_first = diff.delete_first or new.place.options.delete_first
            if diff.replaces and deletes_first and ctx.run.deploys.is_set():
                from pulumi_skyserve.lifecycle import operations

                operations.validate(quiet, asked)
        return diff

    def create(self, ctx: Context, new: Checked) -> tuple[str, Properties]:
        base.refuse_skipped(new)
        with self._redacting(ctx, None, new) as quiet:
            desired = self._desired(None, new)
            with self._keeping_partial_state(new, desired):
                from pulumi_skyserve.lifecycle import operations

                state = operations.create(quiet, _with_timeout(desired, new, "create"))
            return desired.name, self.outputs_of(state, new, desired)

    def read(self, ctx: Context, old: StoredState) -> Refreshed | None:
        was = old.state
        ctx.run.refreshed.add(old.checked.place.urn)
        with ctx.redacting(was.secret_values) as quiet, reporting_moves(quiet, was, old.checked):
            timed = _with_timeout(was.desired, old.checked, "read")
            state = refresh.read(quiet, dataclasses.replace(was, desired=timed))
            if state is None:
                forced_replacement.note_gone(ctx, old.checked.place.urn)
                return None
            outputs = self._outputs(state, old.checked, old.asked) | {COST: old.outputs.get(COST)}
            if not state.drifted and not was.drifted and not old.is_format_1:
                return Refreshed(outputs)
            inputs = self.encode(_showing(state, old.checked, old.asked))
        drifted = changes.key_names(describe.drift(ignore_changes.apply(state, was.desired)[0]))
        return Refreshed(outputs, {**inputs, resolve.DRIFT: drifted} if drifted else inputs)

    def update(self, ctx: Context, old: StoredState, new: Checked) -> Properties:
        with self._redacting(ctx, old, new) as quiet:
            asked = self._desired(old, new)
            with self._keeping_partial_state(new, asked):
                from pulumi_skyserve.lifecycle import operations

                state = operations.update(quiet, old.state, _with_timeout(asked, new, "update"))
            return self.outputs_of(state, new, asked)

    def delete(self, ctx: Context, old: StoredState, timeout: float | None = None) -> None:
        desired = _with_timeout(old.state.desired, old.checked, "delete", timeout)
        state = dataclasses.replace(old.state, desired=desired)
        with ctx.redacting(state.secret_values) as quiet:
            with unreachable.service(quiet, state):
                from pulumi_skyserve.lifecycle import operations

                if operations.delete(quiet, state):
                    saving = cost.of_delete(desired, state.live_task, _prices(old.checked))
                    if saving:
                        quiet.report.info(saving)
            route_removal.remove(quiet, state, desired.options.gateways)

    def preview(self, old: StoredState | None, new: Checked) -> Properties:
        """Return the inputs as outputs too, since a stack-wide policy sees only outputs."""
        if new.place.skipped:
            return {}
        unknown = {"name": UNKNOWN, "controller": UNKNOWN}
        return {**self.encode(new), **unknown, **self._known_outputs(old, new)}

    def _known_outputs(self, old: StoredState | None, new: Checked) -> Properties:
        asked = self._desired(old, new)
        reached = [key for keys in asked.unknown.values() for key in keys]
        may_replace = any(not k or effects.of(k) is effects.Effect.REPLACE_SERVICE for k in reached)
        if may_replace or asked.unknown.keys() & {"name", "controller", "workspace"}:
            return {}
        if old is None:
            return {"name": asked.name, "controller": str(asked.controller)}
        seen = old.state.outputs
        if (
            decision.decide(*ignore_changes.apply(old.state, asked)).action
            <= decision.Action.STATE_ONLY
        ):
            return {**seen, record.REVISION: record.revision(old.state)}
        return {name: seen[name] for name in ("name", "controller", "endpoint") if name in seen}

    def outputs_of(self, state: State, checked: Checked, asked: Desired) -> Properties:
        """Build the outputs. `asked` is the result of resolving the inputs in `checked`."""
        estimated = cost.at_minimum(state.desired, _prices(checked))
        return self._outputs(state, checked, asked) | {COST: estimated}

    def _outputs(self, state: State, checked: Checked, asked: Desired) -> Properties:
        shown = _showing(state, checked, asked)
        return {**self.encode(shown), **record.dump(state, shown, asked)}

    def _desired(self, old: StoredState | None, new: Checked) -> Desired:
        if old and new == old.checked:
            return old.asked
        # Validate again, as a policy may have changed the inputs. Skip live ones from a refresh.
        is_new = old is None or new.arguments != old.checked.arguments
        validate = is_new and resolve.DRIFT not in new.arguments
        was = old.state.desired.controller if old else None
        return resolve.desired(self.kind, new, was, validate=validate)

    def _redacting(
        self, ctx: Context, old: StoredState | None, new: Checked
    ) -> contextlib.AbstractContextManager[Context]:
        earlier = old.state.secret_values if old else set()
        return ctx.redacting(earlier | self.secret_values(new))

    @contextlib.contextmanager
    def _keeping_partial_state(self, new: Checked, asked: Desired) -> Iterator[None]:
        try:
            yield
        except CancelledError as error:
            if error.state is None:
                raise
            outputs = self.outputs_of(error.state, new, asked)
            raise InterruptedWaitError(str(error), error.state.desired.name, outputs) from None


SERVICE = ServiceHandler("service", ServiceOutputs)
POOL = ServiceHandler("pool", PoolOutputs)


def _pass_on(ctx: Context, at: ProgramInfo, new: Desired) -> None:
    """No diff shows us the old resource of a forced replacement, so read the stack's state."""
    entry = ctx.stack.entry(at.organization) if isinstance(ctx.stack, StackState) else None
    if old := entry and record.predecessor(entry.get("outputs", {}), new):
        ctx.run.predecessors[new.owner] = old


def _showing(state: State, checked: Checked, asked: Desired) -> Checked:
    """The inputs as the outputs repeat them: with the live values, and the files that were sent."""
    arguments = without(checked.arguments, resolve.DRIFT)
    if asked.sources:
        arguments[files_input.FILES] = files_input.dumps(files_input.of(asked.task, asked.sources))
    place = dataclasses.replace(checked.place, owner=state.desired.owner)
    return live_values.showing(Checked(arguments, place), asked, state.live_task)


def _with_timeout(
    desired: Desired, checked: Checked, verb: str, told: float | None = None
) -> Desired:
    """Pulumi's `custom_timeouts` stand in for a `timeout_seconds` that isn't given."""
    custom = told or checked.place.options.custom_timeouts.get(verb)
    options = dataclasses.replace(
        desired.options, timeout_seconds=desired.options.timeout_seconds or custom
    )
    return dataclasses.replace(desired, options=options)


def _prices(checked: Checked) -> Prices:
    return Prices.read(checked.place.config)


def _announce(ctx: Context, checked: Checked, description: describe.Description) -> None:
    """Print the warnings and then the plan, as a resource's row shows only its last message."""
    plan = cost.priced(diffs.hiding(description, checked), _prices(checked))
    if ctx.run.announced.get(checked.place.urn) == plan:
        return
    ctx.run.announced[checked.place.urn] = plan
    for warning in [*plan.warnings, *gpu_fit.warnings(description.transition)]:
        ctx.report.warn(warning)
    ctx.report.info(plan.text)
