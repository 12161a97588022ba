"""What `destroy` does about the services that killed creates left outside the state.

An orphan is not enough to go by, as `retain_on_delete` and `pulumi state move` leave one too. But
Pulumi keeps a pending operation for each create that it never saw the end of, even after a later
one succeeds. So a create records how many its resource had then: if there are more now, it was
itself interrupted.
"""

import contextlib
import dataclasses
from collections.abc import Collection, Iterable
from concurrent import futures

from pulumi_skyserve import task as tasks
from pulumi_skyserve.client.errors import NeverStartedError
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import route_removal, teardown, unreachable, watching
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.model.address import Address
from pulumi_skyserve.model.annotation import Annotation
from pulumi_skyserve.model.snapshot import Snapshot

_AT_ONCE = 16


@dataclasses.dataclass(frozen=True)
class InterruptedCreate:
    owner: str
    kind: tasks.Kind
    controller: Address
    #: How many of this resource's creates were interrupted.
    times: int = 1
    #: The resource has `protect` or `retain_on_delete`.
    kept: bool = False

    def made(self, annotation: Annotation, backend: str) -> bool:
        """Whether this create made that service, and nobody has changed it by hand since."""
        is_ours = (annotation.owner, annotation.backend) == (self.owner, backend) and bool(backend)
        return is_ours and annotation.from_program and annotation.interrupted < self.times


def remove(ctx: Context, creates: Iterable[InterruptedCreate], recorded: Collection[str]) -> None:
    """Remove what these creates made, except for the `recorded` names, which the state has."""
    with futures.ThreadPoolExecutor(_AT_ONCE) as threads:
        begun = [threads.submit(_remove, ctx, each, recorded) for each in creates if not each.kept]
    for each in begun:
        each.result()


def _remove(ctx: Context, create: InterruptedCreate, recorded: Collection[str]) -> None:
    what = f"whatever the interrupted create of {create.owner} made on {create.controller}"
    with unreachable.forgetting(ctx, what), watching.with_retries(ctx):
        for live in _made_by(ctx, create):
            if live.name not in recorded:
                ctx.run.siblings.add(live.name)
                teardown.remove(ctx, ctx.connect(create.controller), live, purge=False)
                route_removal.remove_any(
                    ctx, live, str(create.controller), live.stored.annotation.gateways
                )
                ctx.report.info(f"removed {live.name!r}, which an interrupted create left")


def _made_by(ctx: Context, create: InterruptedCreate) -> list[Snapshot]:
    assert ctx.stack
    found: list[Snapshot] = []
    with contextlib.suppress(NeverStartedError):
        for seen in ctx.connect(create.controller).status(create.kind):
            with contextlib.suppress(SkyServeError):  # A task that is hidden from us isn't ours.
                found += [seen] if create.made(seen.stored.annotation, ctx.stack.backend) else []
    return found
