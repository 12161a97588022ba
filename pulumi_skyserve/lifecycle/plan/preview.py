"""The plan for a resource that is in the state, after a quick status from its controller.

Pulumi's state records nothing of a run that failed or was killed. Without that status, a program
that was reverted after such a run would count as unchanged while the bad version serves.
"""

import contextlib
import dataclasses

from pulumi_skyserve import task as tasks
from pulumi_skyserve.client import status
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import drift, ignore_changes, route_drift, watching
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.listings import Listing
from pulumi_skyserve.lifecycle.ownership import orphans
from pulumi_skyserve.lifecycle.plan import changes, decision, describe, route_changes, unfinished
from pulumi_skyserve.lifecycle.plan.decision import Action, Plan
from pulumi_skyserve.lifecycle.plan.sizes import Transition
from pulumi_skyserve.lifecycle.revisions import by_hand, history, way_back
from pulumi_skyserve.lifecycle.state import Predecessor, State
from pulumi_skyserve.model import sky_config
from pulumi_skyserve.model.snapshot import Snapshot


def creation(new: Desired) -> describe.Description:
    """Describe a create, taking this machine's `sky` configuration into account."""
    can = new.capabilities
    workspace = new.workspace or sky_config.workspace(new.controller)
    described = describe.creation(dataclasses.replace(new, workspace=workspace))
    if can.provisions and not can.has_workspaces and (ignored := sky_config.launch_settings()):
        described.warnings.append(
            f"{new.controller} bypasses the API server, so `{'`, `'.join(ignored)}` in your "
            "SkyPilot config won't apply, and replicas may start outside your network. Use the "
            "API server, or have `sky serve up` create the service and adopt it"
        )
    return described


def pass_on_workspace(ctx: Context, old: State, heir: Desired) -> None:
    """Record this service's workspace, so that its replacement is created there too."""
    if old.workspace:
        ctx.run.workspaces[heir.owner, old.desired.controller] = old.workspace


def pass_on(ctx: Context, old: State, heir: Desired) -> None:
    """Leave what a replacement needs of this service where its create will look."""
    was = old.desired
    pass_on_workspace(ctx, old, heir)
    known = history.of_state(old)
    ctx.run.predecessors[heir.owner] = Predecessor(was.name, was.controller, old.hash, heir, known)


def plan(
    ctx: Context, state: State, asked: Desired, *, is_update: bool = True
) -> tuple[Plan, describe.Description | None]:
    """Return the plan for an update, and its description unless it would do nothing.

    It raises what the update would raise before its first change. The diff that ends a refresh is
    no update, so it neither raises nor warns of what one would overwrite.
    """
    state, asked = ignore_changes.apply(state, asked)
    warn_of_drift(ctx, state)
    gateways = route_drift.read(ctx, state, is_preview=is_update and not ctx.run.deploys.is_set())
    state = route_drift.refreshed(ctx, state, gateways)
    basis, planned = state, decision.decide(state, asked)
    replaces = planned.action is Action.REPLACE_SERVICE
    if replaces:
        ctx.run.siblings.add(asked.name)
    pass_on_workspace(ctx, state, asked)
    moves = replaces and "controller" in planned.settings
    listing = quick_status(ctx, state, asked.options.timeout_seconds, moves)
    live = listing.get(state.desired.name) if listing else None
    disturbed = listing is not None and not state.matches(live)

    if disturbed and not replaces:
        basis, asked = ignore_changes.apply(decision.planning_state(state, live, asked), asked)
        planned = decision.decide(basis, asked)
        # A stale listing must not cause a delete, so both cases are updates, which read again.
        label = f"drift: the {asked.kind} {state.desired.name!r}"
        if live is None or basis.trouble == "gone":
            anew = describe.creation(decision.keep_identity(state, asked))
            warning = f"{label} is gone or going, and `up` creates it again"
            return Plan(Action.RESUME), dataclasses.replace(anew, warnings=[warning])
        if planned.action is Action.REPLACE_SERVICE:
            warning = f"{label} is {live.status}, and only `pulumi up --refresh` replaces it"
            idle = Transition(state.live_task, state.desired)
            return Plan(Action.RESUME), describe.Description(
                "this update will fail", [warning], idle
            )
    if is_update and live and live.hash == state.hash:
        if planned.action > Action.RESUME:
            _refuse(ctx, live, basis, decision.keep_identity(basis, asked), planned)
        if disturbed and not drift.is_left_by_a_run(state, live):
            _warn_of_changes_by_hand(ctx, live, state, asked, planned)
    asked = asked.with_options(wait=asked.options.wait or planned.must_wait)
    launches = planned.action is Action.REPLACE_REPLICAS
    if live and basis.trouble and (launches or planned.none_passed):
        planned = _after_unfinished_update(ctx, live, basis, asked, planned)
    if not planned.action:
        return planned, None
    described = describe.update(planned, basis, asked, live)
    described.warnings.extend(route_changes.losses(state, asked, gateways))
    return planned, described


def quick_status(
    ctx: Context, state: State, timeout: float | None = None, moves: bool = False
) -> Listing | None:
    """List the controller's services. An `up` waits, or fails, unless it `moves` to another."""
    was, listings = state.desired, ctx.run.listings
    must_know = ctx.run.deploys.is_set() and not moves
    try:
        if must_know:
            with watching.with_retries(ctx, timeout):
                listing = listings.take(ctx.connect(was.controller), was.controller, was.kind)
        else:
            listing = listings.quick_status(ctx.connect, was.controller, was.kind)
        if (live := listing.get(was.name)) and status.with_replicas(live).withheld:
            raise SkyServeError(live.withheld)
    except SkyServeError as error:
        if must_know:
            raise SkyServeError(
                f"{error}\nWithout that, `up` can't tell that {was.name!r} serves. "
                "To deploy other resources meanwhile, name them with `--target`."
            ) from None
        ctx.warn_once(
            "The plan rests on Pulumi's state alone, which shows nothing of a failed or "
            f"interrupted run. `--refresh` makes sure of what serves. The cause: {error}"
        )
        return None
    # The engine diffs one resource at a time, so no sibling would arrive while we waited.
    orphans.report(ctx, was, listing, wait_seconds=0)
    if live and live.target and not live.ready_count and live.version == state.healthy_version:
        ctx.warn_once(f"The {live.kind} {live.name!r} has no ready replica. It is {live.status}.")
    return listing


def warn_of_drift(ctx: Context, state: State) -> None:
    if state.drifted:
        _warn(ctx, state, describe.drift(state), "the live task differs in {}")


def _refuse(ctx: Context, live: Snapshot, state: State, new: Desired, planned: Plan) -> None:
    revisions = history.for_program(live, state, new)
    by_hand.refuse_to_undo(revisions, state.desired, new)
    if planned.action is not Action.REPLACE_SERVICE and way_back.is_required(new):
        way_back.secure(ctx, revisions, live, state, new)


def _after_unfinished_update(
    ctx: Context, live: Snapshot, state: State, asked: Desired, planned: Plan
) -> Plan:
    """Add what only the service's revisions tell, such as an inherited one to go back to."""
    new, old = decision.keep_identity(state, asked), None
    revisions = history.for_program(live, state, new)
    with contextlib.suppress(way_back.NoWayBackError):
        old = way_back.secure(ctx, revisions, live, state, new)
    return dataclasses.replace(
        planned,
        none_passed=planned.none_passed and old is None,
        leftover=unfinished.overlapping(revisions, live, old, new),
    )


def _warn_of_changes_by_hand(
    ctx: Context, live: Snapshot, state: State, asked: Desired, planned: Plan
) -> None:
    found, _ = ignore_changes.apply(drift.refreshed(state, live), asked)
    if planned.action <= Action.STATE_ONLY:
        keys, stable = describe.drift(found), history.for_program(live, found, asked).stable
        text = "the live task differs in {}. That stays; `pulumi up --refresh` would undo it"
        if stable and stable.instead_of:
            text = "it was rolled back by hand in {}. That stays until you fix the program's task"
    else:
        overwritten = decision.changed_keys(found.live_task, asked)
        keys = [key for key in describe.drift(found) if key in overwritten]
        text = "this update overwrites what was changed by hand in {}"
    if keys:
        _warn(ctx, found, keys, text)


def _warn(ctx: Context, state: State, keys: list[tasks.Key], text: str) -> None:
    summary = f"drift: {text.format(', '.join(changes.key_names(keys)))}"
    ctx.warn_once(describe.with_details(summary, changes.of_drift(state, keys)), state.hash)
