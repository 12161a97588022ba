"""The ownership rules that refuse a create or an update.

A service's annotation names its owner (a resource in a stack) and has a token for one creation of
that resource. The owner lets the next `up` find what a killed `up` created. The token lets the
delete that follows `up --replace` see that the replacement resource now owns the service.
"""

from pulumi_skyserve.lifecycle import drift
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.state import State
from pulumi_skyserve.model.snapshot import Snapshot


def refusal_to_take(live: Snapshot, desired: Desired) -> str | None:
    """Why a create may not take over this live service; None if it may."""
    owner = live.stored.annotation.owner
    label = f"A {live.kind} named {live.name!r} is already on {desired.controller}"
    if owner and owner != desired.owner:
        return (
            f"{label}, and belongs to {owner}. It was left as it is. If you renamed that "
            "resource, add `aliases` with its old name to the resource's options. If its "
            f"stack has let it go, run `pulumi-skyserve release {live.name}`, and set "
            "`adopt=True`. Otherwise choose another `name`."
        )
    if not owner and not desired.options.adopt:
        return (
            f"{label}, and no stack owns it. It was left as it is. Set `adopt=True` to take it "
            "over, or choose another `name`."
        )
    stored, workspace = live.stored.task, live.stored.annotation.workspace or live.workspace_id
    fixed = drift.fixed_changes(stored, desired.task) if stored else []
    if workspace and desired.workspace not in ("", workspace, live.workspace_id):
        fixed.append("workspace")
    if fixed:
        return (
            f"{label}, with another {' and '.join(fixed)}, which can't change while it runs. "
            f"Match the live setting, or remove it with `pulumi-skyserve down {live.name}`."
        )
    return None


def passed_to_another(live: Snapshot, state: State) -> bool:
    return live.stored.annotation.token not in ("", state.token)


def refusal_to_update(live: Snapshot, state: State, desired: Desired) -> str | None:
    """Why an update may not touch what is live; None if it may."""
    label = f"The {desired.kind} {state.desired.name!r}"
    owner = live.stored.annotation.owner
    # Another token under our own owner is what a killed `up --replace` leaves behind.
    if passed_to_another(live, state) and owner not in (state.desired.owner, desired.owner):
        return (
            f"{label} now belongs to {owner}, and was left as it is. "
            "Remove this resource from the program, or give it another `name`."
        )
    return None
