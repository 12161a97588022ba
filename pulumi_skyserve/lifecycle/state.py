"""What we remember of one service or pool between runs."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

from pulumi_skyserve import task as tasks
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.model import statuses
from pulumi_skyserve.model.address import Address
from pulumi_skyserve.model.revision import Revision
from pulumi_skyserve.model.snapshot import Snapshot

#: "unfinished": the newest version failed, or its rollout was interrupted. The next `up` retries.
#: "broken": the service is going down, or its controller has failed. The next `up` replaces it.
#: "unmarked": a killed `up --replace` left its token on the service. The next `up` restores ours.
#: "stranded": a killed `up --replace` left a service under `fresh_name`. The next `up` moves to it.
#: "unchecked": a version that `wait=False` sent has yet to pass. The next `up` sees to that.
#: "gone": a plain `up` found no service, and creates it again. A refresh stores this only for
#: the sake of a route that is left.
Trouble = Literal["", "unfinished", "unchecked", "broken", "unmarked", "stranded", "gone"]


@dataclasses.dataclass(frozen=True)
class State:
    #: What was last rolled out.
    desired: Desired
    #: The controller's identity, where it has one.
    identity: str | None
    #: The controller's id for this creation of the service.
    hash: str
    #: The token that this resource puts in the service's annotation. See `ownership.refusals`.
    token: str
    #: The public outputs, as last seen.
    outputs: Mapping[str, Any]
    #: The task as the controller stored it, if it altered ours (by an admin policy, say).
    accepted: tasks.Task | None = None
    #: The live task, if a refresh found that it is no longer ours.
    drifted: tasks.Task | None = None
    #: False until the task is seen to pass, as after `wait=False` or an interrupted rollout.
    settled: bool = True
    trouble: Trouble = ""
    #: The last task that was seen to pass, if that is not the desired one, and its hidden keys.
    good: tasks.Task | None = None
    good_hidden: tuple[tasks.Key, ...] = ()
    #: What is known of the last task that passed. An API server learns it with the next version.
    revision: Revision | None = None
    #: The live task carries its local files inside it.
    files_inside: bool = False
    #: A random id that tells an import, which writes no token, from an earlier resource.
    claim: str = ""
    #: The SkyPilot workspace that the service is in, if that is known.
    workspace: str = ""
    #: The gateways on which the route is not known to be as `desired` says.
    unrouted: tuple[str, ...] = ()

    @property
    def claimant(self) -> str:
        """The value that identifies this resource in `Run.taken_over`."""
        return self.token + self.claim

    @property
    def live_task(self) -> tasks.Task:
        return self.drifted or self.desired.task

    @property
    def last_good_task(self) -> tasks.Task | None:
        """The last task that is known to have passed."""
        return self.good or (self.desired.task if self.settled else None)

    @property
    def serving_task(self) -> tasks.Task | None:
        """The task that has passed and serves, which may be someone's change by hand."""
        return self.drifted if self.drifted and not self.trouble else self.last_good_task

    @property
    def healthy_version(self) -> int | None:
        """The version that was last seen to be ours and to serve. None if anything is amiss."""
        healthy = self.settled and not self.drifted and not self.trouble
        return self.outputs.get("version") if healthy else None

    def matches(self, live: Snapshot | None) -> bool:
        """Whether nothing has happened to the service since this state was written."""
        return (
            live is not None
            and (live.hash, live.version) == (self.hash, self.healthy_version)
            and live.status not in statuses.PAST_SERVING
            and not live.rollout_error
            and live.mentions(self.token)
        )

    @property
    def endpoint(self) -> str | None:
        return self.outputs.get("endpoint")

    @property
    def secret_values(self) -> set[str]:
        live = tasks.secret_values(self.live_task.document, self.desired.hidden)
        good = tasks.secret_values(self.good.document, self.good_hidden) if self.good else set()
        return self.desired.secret_values | live | good


@dataclasses.dataclass(frozen=True)
class Predecessor:
    """The service of a resource that this run replaces."""

    name: str
    controller: Address
    hash: str
    successor: Desired
    #: The last revision that its state saw pass.
    known: Revision | None = None
    #: Its revisions, once it has been deleted.
    revisions: tuple[Revision, ...] | None = None
