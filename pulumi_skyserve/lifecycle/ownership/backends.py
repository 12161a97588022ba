"""Telling apart stacks of one name in different backends, whose owners are the same.

A service's annotation records the backend of the stack that last wrote to it. A state that holds
the service's token owns it in any backend, so only a create or an import has to compare them.
"""

import dataclasses

from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.model.annotation import Annotation
from pulumi_skyserve.model.snapshot import Snapshot
from pulumi_skyserve.task.errors import printable


def recording(ctx: Context, wanted: Annotation, current: Annotation | None = None) -> Annotation:
    """Add what an annotation records of its stack. A manual change carries on the `current`."""
    current = current if current and wanted.owner else Annotation()
    backend, interrupted = current.backend, current.interrupted
    if ctx.stack and wanted.owner:
        backend = ctx.stack.backend or backend
        if wanted.token != current.token:
            interrupted = ctx.stack.times_interrupted(wanted.owner)
    return dataclasses.replace(wanted, backend=backend, interrupted=interrupted)


def is_owner(ctx: Context, owner: str, live: Snapshot) -> bool:
    """Whether the service's annotation names this resource, in this stack's backend."""
    annotation = live.stored.annotation
    return annotation.owner == owner and (not ctx.stack or annotation.backend == ctx.stack.backend)


def refusal_to_take(ctx: Context, live: Snapshot) -> str | None:
    """Why a new resource may not have a service whose owner has its name; None if it may."""
    annotation = live.stored.annotation
    # An update with `sky` erases the token. The state also has the controller's id for the service.
    proof = annotation.token or live.hash
    if is_owner(ctx, annotation.owner, live) or (ctx.stack and proof and ctx.stack.holds(proof)):
        return None
    whose = (
        f"in the backend {printable(annotation.backend)}"
        if annotation.backend
        else "in a backend that it doesn't record"
    )
    ours = (ctx.stack and ctx.stack.backend) or "a backend that `pulumi whoami` couldn't name"
    return (
        f"The {live.kind} {live.name!r} belongs to {printable(annotation.owner)} {whose}. This "
        f"stack is in {printable(ours)}, and its state lacks that {live.kind}, so it was left as "
        "it is. To run one from each backend, run `pulumi config set skyserve:owner TEAM` here, "
        "and give them different names if you set `name`. If no other stack has it, run "
        f"`pulumi-skyserve release {live.name}`, and set `adopt=True`."
    )
