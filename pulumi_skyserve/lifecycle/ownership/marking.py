"""Changing a service's mark where the controller can do that without a version."""

import dataclasses

from pulumi_skyserve.client.errors import ControllerError
from pulumi_skyserve.client.interface import Controller, MarkRewriter
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.model.mark import Mark
from pulumi_skyserve.model.snapshot import Snapshot


def rewrite(ctx: Context, controller: Controller, live: Snapshot, wanted: Mark) -> None:
    """Give the live mark the owner, token and hidden keys of `wanted`, unless it has them."""
    assert isinstance(controller, MarkRewriter)
    held = live.stored.mark
    mark = dataclasses.replace(held, owner=wanted.owner, token=wanted.token, hidden=wanted.hidden)
    if mark == held:
        return
    ctx.check_cancelled()
    try:
        controller.rewrite_mark(live, mark)
    except ControllerError:  # The reply may have been lost, so read the mark back.
        seen = controller.find(live.name, live.kind)
        if not seen or (seen.stored.mark.owner, seen.stored.mark.token) != (mark.owner, mark.token):
            raise
