"""Whether a plan fits the GPUs of this machine, for a service on the local controller."""

import os
from collections.abc import Sequence

from pulumi_skyserve.home import Home
from pulumi_skyserve.lifecycle.plan.sizes import Transition
from pulumi_skyserve.model import gpus


def warnings(change: Transition) -> list[str]:
    new = change.new
    is_ours = not new.capabilities.provisions and change.is_known and gpus.wanted(new.task)
    if not is_ours or not (devices := gpus.usable(os.environ)):
        return []
    return list(filter(None, [misfit(change, devices, gpus.in_use(Home.current(), new.name))]))


def misfit(change: Transition, devices: Sequence[int], others: gpus.Shares) -> str:
    """Say what won't fit, if anything. `others` is what other services have."""
    task = change.new.task

    def fit(counts: list[float]) -> bool:
        used = dict(others)
        for count in filter(None, counts):
            if (shares := gpus.choose(count, devices, used)) is None:
                return False
            used |= {device: used.get(device, 0) + share for device, share in shares.items()}
        return True

    free = f"{sum(1 - others.get(device, 0) for device in devices):g}"
    has = f"this machine has {free} of its {len(devices)} for it"
    alone = [gpus.wanted(task)] * change.most(task)
    if not fit(alone):
        return (
            f"it won't fit: it needs {sum(alone):g} GPUs, and {has}. Lower the count or "
            f"`accelerators`. Replicas share a GPU by a fraction, or by {gpus.VISIBLE} in `envs`"
        )
    for phase in change.phases:
        counts = [gpus.wanted(each) for each in phase for _ in range(change.most(each))]
        if not fit(counts):
            fix = "Set max_unavailable to let old replicas make room"
            if change.overlap == "service":
                fix = "max_unavailable doesn't help a replacement, so have it delete first"
            return f"the rollout won't fit: it needs {sum(counts):g} GPUs, and {has}. {fix}"
    return ""
