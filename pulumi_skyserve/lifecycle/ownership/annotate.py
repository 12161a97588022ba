"""Changing a service's ownership annotation, on controllers that need no new version for it."""

import dataclasses

from pulumi_skyserve.client.errors import ControllerError
from pulumi_skyserve.client.interface import AnnotationRewriter, Controller
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.ownership import backends
from pulumi_skyserve.model.annotation import Annotation
from pulumi_skyserve.model.snapshot import Snapshot


def rewrite(ctx: Context, controller: Controller, live: Snapshot, wanted: Annotation) -> None:
    """Write what `Desired.annotation` sets in `wanted` to the annotation, if that differs."""
    assert isinstance(controller, AnnotationRewriter)
    current = live.stored.annotation
    names = ("owner", "token", "hidden", "gateways", "backend_key")
    annotation = dataclasses.replace(current, **{name: getattr(wanted, name) for name in names})
    if annotation == current:
        return
    annotation = backends.recording(ctx, annotation, current)
    ctx.check_cancelled()
    try:
        controller.rewrite_annotation(live, annotation)
    except ControllerError:  # The reply may have been lost, so read the annotation back.
        seen = controller.find(live.name, live.kind)
        if not seen or (seen.stored.annotation.owner, seen.stored.annotation.token) != (
            annotation.owner,
            annotation.token,
        ):
            raise
