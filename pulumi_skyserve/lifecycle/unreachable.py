"""A delete that can't reach its controller fails, unless the stack's config says to forget it."""

import contextlib
from collections.abc import Iterator

from pulumi_skyserve.client.errors import UnreachableError
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.errors import OwnershipError
from pulumi_skyserve.lifecycle.state import State

CONFIG = "skyserve:delete_unreachable"


class OtherControllerError(OwnershipError):
    """Another controller answers at the address of the one that ran a service."""


@contextlib.contextmanager
def forgetting(ctx: Context, what: str, advice: str = "") -> Iterator[None]:
    """Wrap a delete. `what` names the thing that goes on running if the delete is skipped."""
    try:
        yield
    except (UnreachableError, OtherControllerError) as error:
        ctx.check_cancelled()  # A cancelled call can look like one that got no answer.
        if not (ctx.stack and ctx.stack.deletes_unreachable()):
            error.args = (
                f"{error}\nThe resource stays in the state, as {what} may still be running. If "
                f"its machine is gone for good, run `pulumi config set {CONFIG} true`, and "
                "then this command again.",
            )
            raise
        ctx.report.warn(
            f"Forgotten, as `{CONFIG}` is set: {what} may still be running, and billing. "
            f"{advice}\nThe cause: {error}"
        )


def service(ctx: Context, state: State) -> contextlib.AbstractContextManager[None]:
    """Wrap the delete of a service or pool."""
    was = state.desired
    advice = (
        "If the controller comes back, run "
        f"`pulumi-skyserve down {was.name} --controller {was.controller}`."
    )
    if was.capabilities.provisions:
        advice += f" Otherwise look in your cloud for the clusters named {was.name}-*."
    return forgetting(ctx, f"the {was.kind} {was.name!r} on {was.controller}", advice)
