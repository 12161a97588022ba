"""The base classes of steps, and the values that a step receives."""

import abc
import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

from pulumi_skyserve import task as tasks
from pulumi_skyserve.client.interface import Controller
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import watching
from pulumi_skyserve.lifecycle.checks.baseline import Baseline
from pulumi_skyserve.lifecycle.checks.target import Target
from pulumi_skyserve.lifecycle.conditions import Failed, Goal, Outcome, ProbeHistory
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.errors import RolloutError
from pulumi_skyserve.lifecycle.plan import unfinished
from pulumi_skyserve.lifecycle.revisions.history import Revisions
from pulumi_skyserve.model import gateway
from pulumi_skyserve.model.check import Check
from pulumi_skyserve.model.check_result import CanaryResult, CheckResult
from pulumi_skyserve.model.gateway import RouteStatus
from pulumi_skyserve.model.options import ServiceOptions
from pulumi_skyserve.model.revision import History
from pulumi_skyserve.model.snapshot import Snapshot, Stored

if TYPE_CHECKING:
    from pulumi_skyserve.lifecycle.canary.analysis import Analysis

Baselines = tuple[tuple[Check, Baseline], ...]


@dataclasses.dataclass(frozen=True)
class Rollout:
    """A request to bring one task into service."""

    ctx: Context
    controller: Controller
    desired: Desired
    #: The owner and the token for the new version's annotation.
    owner: str
    token: str
    #: The revisions that its versions carry, and the one that they begin.
    history: History
    #: The service before the rollout, and its revisions. A create has neither.
    live: Snapshot | None = None
    revisions: Revisions = dataclasses.field(default_factory=Revisions)
    #: The stable revision's task, which older replicas may still run.
    stable: tasks.Task | None = None
    #: What a rollback would send, and what the controller had stored when that was secured.
    way_back: Desired | None = None
    found: Stored | None = None
    #: The stable revision's replicas and probe stay as they are, so there is nothing to prove.
    proven: bool = False
    #: Something else served before, so a check that compares needs a baseline.
    compares: bool = False
    #: The service that this create replaces, if it answers.
    predecessor: Target | None = None
    #: Stop once the held replicas have passed, as the service is about to be deleted.
    trial_only: bool = False
    is_rollback: bool = False
    #: The options that the service had before, for their `gateways` and `route`.
    routed: ServiceOptions = dataclasses.field(default_factory=ServiceOptions)
    #: The token of the route to put once the version has passed. Without one, none is put.
    route_token: str = ""
    #: The gateway through which replicas have answered, or "" if they did directly, once known.
    ways: list[str] = dataclasses.field(default_factory=list, compare=False)

    @property
    def gateways(self) -> list[str]:
        """Those that route to the service, or are about to."""
        wanted = self.desired.options.gateways
        return [*wanted, *gateway.dropped(self.routed.gateways, wanted)]

    @property
    def must_be_routed(self) -> bool:
        """Whether a gateway's fault fails the rollout. None may block the way back."""
        return bool(self.desired.owner) and not self.is_rollback

    @property
    def may_have_leftovers(self) -> bool:
        return self.live is not None and unfinished.may_have_leftovers(self.revisions, self.live)


@dataclasses.dataclass(frozen=True)
class Progress:
    """How far a rollout has come. Each step takes one, and returns the next."""

    #: The service as last seen.
    last_seen: Snapshot | None = None
    #: The version that the controller has accepted, once it has.
    accepted: Goal | None = None
    #: Seconds spent in wait steps. Only they count against `timeout_seconds`.
    waited: float = 0
    #: What `waited` was when this step began, and when the version last became ready.
    step_began: float = 0
    ready_since: float | None = None
    #: The results of probing each held replica, and whether any replica has answered this machine.
    probes: Mapping[int, ProbeHistory] = dataclasses.field(default_factory=dict)
    reachable: bool = False
    #: What each check that compares is compared with, and the checks that have passed.
    baselines: Baselines = ()
    results: tuple[CheckResult, ...] = ()
    #: The service's route, if any, on each gateway that answers. The others are `silent`.
    routes: Mapping[str, RouteStatus | None] = dataclasses.field(default_factory=dict)
    silent: tuple[str, ...] = ()
    #: What the clients of each gateway that answered call.
    urls: Mapping[str, str] = dataclasses.field(default_factory=dict)
    #: Once routes have been put: what `routes` was before, and the routes that they replace.
    routes_before: Mapping[str, RouteStatus | None] = dataclasses.field(default_factory=dict)
    replaced: Mapping[str, list[RouteStatus]] = dataclasses.field(default_factory=dict)
    #: What is amiss at a gateway, and what `waited` was when that began.
    fault: str = ""
    fault_since: float = 0
    #: The canary once it has begun, and its result if the version may go live.
    canary: "Analysis | None" = None
    canary_result: CanaryResult | None = None
    #: Once it is over: what `waited` is when its share is surely zero, and its open requests.
    lapses_at: float | None = None
    open_requests: int = 0
    #: Why the rollout stopped, if it did not finish.
    error: SkyServeError | None = None

    @property
    def seen(self) -> Snapshot:
        assert self.last_seen is not None
        return self.last_seen

    @property
    def goal(self) -> Goal:
        assert self.accepted is not None
        return self.accepted

    def result(self) -> Snapshot:
        """Return the service after the last step, or raise the error that stopped the rollout."""
        if self.error:
            raise self.error
        return self.seen


class Step:
    """An action. It fails by raising a `SkyServeError`."""

    undoes_if_cancelled: ClassVar[bool] = False

    def is_needed(self, rollout: Rollout, progress: Progress) -> bool:
        return True

    def start(self, rollout: Rollout, progress: Progress) -> Progress:
        return progress

    def undo(self, rollout: Rollout, progress: Progress) -> None:
        """Take back what it did, as a later step has failed. It must not raise."""


class WaitStep(Step, abc.ABC):
    """A step that lasts until its condition is met."""

    counts_against_timeout: ClassVar[bool] = True

    def poll(self, rollout: Rollout, progress: Progress) -> Progress:
        """Act on a new snapshot, before the condition judges it."""
        return progress

    @abc.abstractmethod
    def condition(self, rollout: Rollout, progress: Progress) -> Outcome:
        """Say whether the wait is over. It changes nothing."""


def error_for(rollout: Rollout, progress: Progress, what: str, failed: Failed) -> RolloutError:
    """The error for a failed step, with the end of the log of the replica that is to blame."""
    goal, name = progress.accepted, rollout.desired.name
    subject = f"Version {goal.version} of {name!r}" if goal else f"The live {name!r}"
    log = watching.log_tail(rollout.ctx, rollout.controller, progress.last_seen, failed.row)
    held = "\nIt was held back, so it got no traffic." if goal and goal.held else ""
    held = "\nIt got only the canary's share of the traffic." if held and progress.canary else held
    return RolloutError(f"{subject} {what}: {failed.text}{log}{held}", reversible=failed.reversible)
