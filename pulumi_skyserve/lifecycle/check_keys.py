"""Having a service remember the keys that its checks send, so that `logs` can hide them.

Its task doesn't contain them, so its annotation gets their fingerprints.
"""

import dataclasses

from pulumi_skyserve import task as tasks
from pulumi_skyserve.client.interface import AnnotationRewriter, Controller
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.model.snapshot import Snapshot
from pulumi_skyserve.redaction import earlier_secrets


def fingerprints(desired: Desired) -> tuple[str, ...]:
    """They are salted with the name, since a service that is yet to be made has no hash."""
    keys = desired.secret_values - tasks.secret_values(desired.task.document, desired.hidden)
    return earlier_secrets.with_salt(keys, desired.name)


def record(controller: Controller, live: Snapshot, desired: Desired) -> Snapshot:
    """Write the keys of checks that run without a new version, where a controller allows that."""
    current, new = live.stored.annotation, fingerprints(desired)
    if not isinstance(controller, AnnotationRewriter) or set(new) <= set(current.earlier_secrets):
        return live
    known = earlier_secrets.joined(new, current.earlier_secrets)
    controller.rewrite_annotation(live, dataclasses.replace(current, earlier_secrets=known))
    return (controller.find(live.name, live.kind) or live).reached_at(live.endpoint)
