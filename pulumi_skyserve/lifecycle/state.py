"""What we remember of one service or pool between runs."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

import msgspec

from pulumi_skyserve import task as tasks
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.model import outputs as declared
from pulumi_skyserve.model.address import Address
from pulumi_skyserve.model.snapshot import Snapshot

#: "unfinished": the newest version failed, or its rollout was interrupted. The next `up` retries.
#: "broken": the service is going down, or its controller has failed. The next `up` replaces it.
#: "unmarked": a killed `up --replace` left its token on the service. The next `up` restores ours.
#: "stranded": a killed `up --replace` left a service under `fresh_name`. The next `up` moves to it.
Trouble = Literal["", "unfinished", "broken", "unmarked", "stranded"]


@dataclasses.dataclass(frozen=True)
class State:
    #: What was last rolled out.
    desired: Desired
    #: The controller's identity, where it has one.
    identity: str | None
    #: The controller's id for this creation of the service.
    hash: str
    #: The token that this resource puts into the service's mark. See `ownership.refusals`.
    token: str
    #: The public outputs, as last seen.
    outputs: Mapping[str, Any]
    #: The task as the controller stored it, if it altered ours (by an admin policy, say).
    accepted: tasks.Task | None = None
    #: The live task, if a refresh found that it is no longer ours.
    drifted: tasks.Task | None = None
    #: False until the rollout is seen to be done, which `wait=False` leaves for a refresh.
    settled: bool = True
    trouble: Trouble = ""

    @property
    def live_task(self) -> tasks.Task:
        return self.drifted or self.desired.task

    @property
    def last_good_task(self) -> tasks.Task:
        """Where a rollback goes."""
        return self.desired.task if self.trouble == "unfinished" else self.live_task

    @property
    def secret_values(self) -> set[str]:
        live = tasks.secret_values(self.live_task.document, self.desired.hidden)
        return self.desired.secret_values | live


def outputs(seen: Snapshot, controller: Address) -> dict[str, Any]:
    """The public outputs of a service or pool, as plain data."""
    found: dict[str, Any] = msgspec.to_builtins(declared.of(seen, str(controller)))
    return found
