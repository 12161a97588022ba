"""The steps that keep a service's gateways in step with it, and give a new service its traffic."""

import dataclasses
from collections.abc import Collection, Iterator

from pulumi_skyserve.gateway.errors import joined
from pulumi_skyserve.lifecycle import conditions, counts, gateway_calls
from pulumi_skyserve.lifecycle.conditions import Done, Failed, Outcome, Waiting
from pulumi_skyserve.lifecycle.gateway_calls import Gateway
from pulumi_skyserve.lifecycle.rollout.steps import send, targets, wait
from pulumi_skyserve.lifecycle.rollout.steps.base import Progress, Rollout, Step, WaitStep
from pulumi_skyserve.model import gateway
from pulumi_skyserve.model.gateway import RouteStatus, ServiceRoute

#: A gateway's fault fails a rollout once it has lasted this long, or the controller's lag.
_FAULT_SECONDS = 5
#: SkyPilot's autoscaler counts the requests of a minute, and hears of them up to 20 s late.
_MEASURING_SECONDS = 90
_ADVICE = (
    "A gateway needs the controller (see its `credentials`), and the replicas or, with "
    "`route.via`, the endpoint. It needs the endpoint too if the service autoscales"
)


@dataclasses.dataclass(frozen=True)
class FindRoutes(Step):
    """Before anything changes, find the gateways that answer, and the service's route on each."""

    def start(self, rollout: Rollout, progress: Progress) -> Progress:
        live, controller = progress.last_seen, str(rollout.desired.controller)
        found, failures = gateway_calls.on_each(rollout.gateways, gateway_calls.contents)
        wanted = set(rollout.desired.options.gateways)
        # A create that fails is removed again, so it needs them all.
        is_enough = not wanted or (wanted & found.keys() if live else wanted <= found.keys())
        if rollout.must_be_routed and not is_enough:
            raise joined(failures, "Nothing was changed.")
        routes = {
            address: contents.route_to(controller, live.name, live.hash) if live else None
            for address, contents in found.items()
        }
        urls = {address: contents.url for address, contents in found.items()}
        return _without(rollout, dataclasses.replace(progress, routes=routes, urls=urls), failures)


@dataclasses.dataclass(frozen=True)
class WaitFollowed(WaitStep):
    """A gateway that can't ask the controller would go on sending to replicas that are replaced."""

    counts_against_timeout = False

    def is_needed(self, rollout: Rollout, progress: Progress) -> bool:
        return rollout.must_be_routed and any(progress.routes.values())

    def poll(self, rollout: Rollout, progress: Progress) -> Progress:
        return _observed(rollout, progress, must_reach=())

    def condition(self, rollout: Rollout, progress: Progress) -> Outcome:
        return _fault(rollout, progress) or Done()


@dataclasses.dataclass(frozen=True)
class WaitRouted(wait.WaitReady):
    """Wait until the version serves, and each gateway routes to it alone."""

    def poll(self, rollout: Rollout, progress: Progress) -> Progress:
        return _observed(rollout, super().poll(rollout, progress), must_reach=progress.routes)

    def condition(self, rollout: Rollout, progress: Progress) -> Outcome:
        outcome = super().condition(rollout, progress)
        if isinstance(outcome, Failed) or (progress.fault and not rollout.must_be_routed):
            return outcome
        if fault := _fault(rollout, progress):
            return fault
        if not isinstance(outcome, Done):
            return outcome
        version = progress.goal.version
        behind = [
            address
            for address, status in _routes(rollout, progress)
            if not status.live or status.ready.keys() != ({version} if outcome.count else set())
        ]
        if behind:
            return Waiting(f"{outcome.text}, waiting for {', '.join(behind)}", recheck_seconds=0.2)
        return outcome


@dataclasses.dataclass(frozen=True)
class PutRoutes(Step):
    """Give each gateway the program's route. A new one gets no traffic until `Switch`."""

    def is_needed(self, rollout: Rollout, progress: Progress) -> bool:
        return bool(_due(rollout, progress))

    def start(self, rollout: Rollout, progress: Progress) -> Progress:
        wanted, due = _wanted(rollout, progress), _due(rollout, progress)
        keys = {progress.seen.version: rollout.desired.backend_key}

        def put(each: Gateway) -> list[RouteStatus]:
            each.put_route(wanted, keys, standby=True)
            return gateway_calls.contents(each).replaced_by(wanted)

        replaced, failures = gateway_calls.on_each(due, put)
        routes = {**progress.routes, **dict.fromkeys(due, RouteStatus(wanted))}
        progress = dataclasses.replace(
            progress, routes=routes, routes_before=due, replaced=replaced
        )
        if failures:
            self.undo(rollout, progress)
            raise joined(failures)
        return progress

    def undo(self, rollout: Rollout, progress: Progress) -> None:
        def put_back(each: Gateway) -> None:
            if before := progress.routes_before[str(each.address)]:
                each.put_route(before.route, standby=before.standby)
            else:
                each.remove_route(rollout.route_token)

        _warn(rollout, gateway_calls.on_each(progress.routes_before, put_back)[1])


@dataclasses.dataclass(frozen=True)
class MatchCount(Step):
    """Run as many replicas as the service that this one replaces, until `RestoreCount`."""

    def is_needed(self, rollout: Rollout, progress: Progress) -> bool:
        return _live_count(rollout, progress) > conditions.wanted_count(
            progress.seen, progress.goal.task
        )

    def start(self, rollout: Rollout, progress: Progress) -> Progress:
        task = rollout.desired.task
        task = counts.scaled(task, _live_count(rollout, progress) - task.scaling.num_overprovision)
        return send.version(rollout, progress, dataclasses.replace(rollout.desired, task=task))


@dataclasses.dataclass(frozen=True)
class WaitResized(WaitRouted):
    """Wait for the count that `MatchCount` or `RestoreCount` has just sent, if either has."""

    def is_needed(self, rollout: Rollout, progress: Progress) -> bool:
        return progress.goal.version > progress.seen.version


@dataclasses.dataclass(frozen=True)
class WaitReached(WaitStep):
    """Wait until each gateway with a new way to the service has connected along it."""

    def is_needed(self, rollout: Rollout, progress: Progress) -> bool:
        return bool(_new_ways(rollout, progress))

    def poll(self, rollout: Rollout, progress: Progress) -> Progress:
        return _observed(rollout, progress, must_reach=_new_ways(rollout, progress))

    def condition(self, rollout: Rollout, progress: Progress) -> Outcome:
        return _fault(rollout, progress) or Done()


@dataclasses.dataclass(frozen=True)
class Switch(Step):
    """Give the route its traffic, and in the same moment stop that of the service it replaces."""

    def is_needed(self, rollout: Rollout, progress: Progress) -> bool:
        return bool(progress.routes_before)

    def start(self, rollout: Rollout, progress: Progress) -> Progress:
        def switch(each: Gateway) -> None:
            each.switch(rollout.route_token, _replaced_tokens(progress, each))

        if failures := gateway_calls.on_each(progress.routes_before, switch)[1]:
            self.undo(rollout, progress)
            raise joined(failures)
        return progress

    def undo(self, rollout: Rollout, progress: Progress) -> None:
        def switch_back(each: Gateway) -> None:
            for token in _replaced_tokens(progress, each):
                each.switch(token, [rollout.route_token])

        _warn(rollout, gateway_calls.on_each(progress.routes_before, switch_back)[1])


@dataclasses.dataclass(frozen=True)
class WaitMeasured(WaitStep):
    """SkyPilot drops at once to the count that it has measured, so let it see the traffic first."""

    counts_against_timeout = False

    def is_needed(self, rollout: Rollout, progress: Progress) -> bool:
        is_hasty = not rollout.desired.capabilities.delays_after_update
        return is_hasty and send.RestoreCount().is_needed(rollout, progress)

    def condition(self, rollout: Rollout, progress: Progress) -> Outcome:
        left = progress.step_began + _MEASURING_SECONDS - progress.waited
        text = "it has the traffic, and its autoscaler is measuring that"
        return Waiting(text, recheck_seconds=left, can_time_out=False) if left > 0 else Done()


def _wanted(rollout: Rollout, progress: Progress) -> ServiceRoute:
    desired, seen, stack = rollout.desired, progress.seen, rollout.ctx.stack
    path = targets.certificate(desired)
    return ServiceRoute(
        desired.owner,
        rollout.route_token,
        str(desired.controller),
        seen.name,
        seen.hash,
        desired.options.route,
        workspace=seen.stored.annotation.workspace,
        backend=stack.backend if stack else "",
        certificate=path.read_text(encoding="utf-8", errors="replace") if path else "",
        scaling=desired.options.scaling,
        target_qps=desired.task.scaling.target_qps,
        peers=_peers(rollout, progress),
    )


def _peers(rollout: Rollout, progress: Progress) -> tuple[tuple[str, str], ...]:
    """The URL of each of the service's gateways. The others remember that of a silent one."""
    earlier = dict(peer for each in progress.routes.values() if each for peer in each.route.peers)
    found = {
        address: progress.urls.get(address) or earlier.get(gateway.name_in(address), "")
        for address in rollout.desired.options.gateways
    }
    known = {address: url for address, url in found.items() if url}
    return gateway.peers(rollout.desired.options.scaling, known)


def _due(rollout: Rollout, progress: Progress) -> dict[str, RouteStatus | None]:
    """The gateways on which the route is not yet as wanted, each with what it has."""
    wanted = _wanted(rollout, progress)
    return {
        address: status
        for address, status in progress.routes.items()
        if address in rollout.desired.options.gateways
        and (status is None or status.standby or status.route != wanted)
    }


def _new_ways(rollout: Rollout, progress: Progress) -> list[str]:
    """Any other change to a route must go through even while the service is down."""
    via, peers = rollout.desired.options.route.via, _peers(rollout, progress)
    return [
        address
        for address, was in progress.routes_before.items()
        if was is None or was.standby or was.route.options.via != via or was.route.peers != peers
    ]


def _routes(rollout: Rollout, progress: Progress) -> Iterator[tuple[str, RouteStatus]]:
    """The routes to wait for. A gateway that the service is leaving can't hold it up."""
    staying = rollout.desired.options.gateways
    return ((k, status) for k, status in progress.routes.items() if status and k in staying)


def _replaced_tokens(progress: Progress, each: Gateway) -> list[str]:
    return [status.route.token for status in progress.replaced.get(str(each.address), ())]


def _live_count(rollout: Rollout, progress: Progress) -> int:
    found = [sum(each.ready.values()) for group in progress.replaced.values() for each in group]
    return min(max(found, default=0), rollout.desired.task.scaling.most)


def _observed(rollout: Rollout, progress: Progress, must_reach: Collection[str]) -> Progress:
    """Ask each gateway what it does now, and note since when one of them has had a fault."""
    tokens = {address: status.route.token for address, status in _routes(rollout, progress)}
    found, failures = gateway_calls.on_each(
        tokens, lambda each: each.observe(tokens[str(each.address)])
    )
    if found:  # One gateway that answers is enough.
        progress, failures = _without(rollout, progress, failures), {}
    faults = [f"{address}: {error}" for address, error in failures.items()]
    for address, status in found.items():
        if status is None:
            faults.append(f"{address}: someone has removed the route")
        elif status.problem:
            faults.append(f"{address}: {status.problem}")
        elif address in must_reach:
            # An old replica that is out of reach must not block the version that replaces it.
            causes = [status.unreachable.get(each) for each in (progress.seen.version, 0)]
            faults += [f"{address} can't reach {cause}" for cause in causes if cause]
            faults += _unheard(status, address, found) if address in progress.routes_before else []
    routes = {**progress.routes, **{address: each for address, each in found.items() if each}}
    since = progress.fault_since if progress.fault else progress.waited
    return dataclasses.replace(progress, routes=routes, fault="; ".join(faults), fault_since=since)


def _unheard(status: RouteStatus, address: str, alive: Collection[str]) -> list[str]:
    """Two gateways that can't reach each other would each add what the schedule needs."""
    names = set(map(gateway.name_in, alive))
    return [
        f"{address} can't reach the gateway {name}, as {why}. Gateways that share a schedule must "
        "each `listen` where the others reach it"
        for name, why in status.unreachable_peers.items()
        if name in names
    ]


def _fault(rollout: Rollout, progress: Progress) -> Waiting | Failed | None:
    if not progress.fault:
        return None
    patience = max(_FAULT_SECONDS, rollout.desired.capabilities.lag_seconds)
    if progress.waited - progress.fault_since < patience:
        return Waiting(f"gateway {progress.fault}", recheck_seconds=1)
    return Failed(f"gateway {progress.fault.rstrip('.')}. {_ADVICE}")


def _without(rollout: Rollout, progress: Progress, failures: gateway_calls.Failures) -> Progress:
    """Go on without the gateways that don't answer."""
    for address, error in failures.items():
        rollout.ctx.warn_once(f"Going on without the gateway {address}: {error}")
    routes = {address: each for address, each in progress.routes.items() if address not in failures}
    return dataclasses.replace(progress, routes=routes, silent=(*progress.silent, *failures))


def _warn(rollout: Rollout, failures: gateway_calls.Failures) -> None:
    for address, error in failures.items():
        rollout.ctx.report.warn(f"The route on {address} could not be put back: {error}")
