"""Where a step sends its requests: to a replica, or to the service's endpoint."""

import contextlib
import ipaddress
import socket
from pathlib import Path
from urllib import parse

from pulumi_skyserve.client.errors import ControllerError
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import conditions, gateway_calls
from pulumi_skyserve.lifecycle.checks.target import Target
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.rollout.steps.base import Rollout
from pulumi_skyserve.model import effects
from pulumi_skyserve.model.snapshot import ReplicaRow, Snapshot

_CERTIFICATE = ("service", "tls", "certfile")
_PRIVATE = ("127.0.0.0/8", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10")
_PRIVATE_NETWORKS = [ipaddress.ip_network(each) for each in (*_PRIVATE, "::1/128", "fc00::/7")]


def replica(rollout: Rollout, row: ReplicaRow) -> Target:
    """Go to it directly, or through a gateway. The first way that answers serves for them all."""
    assert row.endpoint
    if rollout.gateways and not rollout.ways:
        _find_way(rollout, row.endpoint)
    way = next(iter(rollout.ways), "")
    url = _url(rollout, way, row.endpoint)
    # A gateway's machine may be as far from the replicas as this one.
    refuse_keys_in_clear(rollout.desired, row.endpoint if way else url)
    return Target(rollout.ctx, url)


def endpoint(rollout: Rollout, seen: Snapshot) -> Target | None:
    """Return the endpoint, or None for a pool or a service with no ready replica."""
    desired = rollout.desired
    if not seen.endpoint or not seen.ready_count:
        return None
    retry_seconds = min(desired.capabilities.lag_seconds, desired.timeout_seconds)
    return Target(rollout.ctx, seen.endpoint, retry_seconds, certificate(desired))


def certificate(desired: Desired) -> Path | None:
    """The file of the endpoint's certificate. A manual change may lack it."""
    source = desired.sources.get(_CERTIFICATE)
    path = Path(source.path).expanduser() if source else None
    return path if path and path.is_file() else None


def stable_rows(rollout: Rollout, seen: Snapshot) -> list[ReplicaRow]:
    """The serving replicas that run the stable revision. Others prove nothing."""
    versions = _stable_versions(rollout, seen)
    return [row for row in seen.serving if row.version in versions]


def stable(rollout: Rollout, seen: Snapshot) -> Target | None:
    """A way to the stable revision that answers from here, if it has a replica."""
    rows, desired = stable_rows(rollout, seen), rollout.desired
    if not rows:
        return None
    front = endpoint(rollout, seen) if _serves_alone(rollout, seen) else None
    options, path = desired.options, (rollout.stable or desired.task).probe.path
    if options.checks_run != "after_traffic" and (options.holds or not desired.task.tls):
        with contextlib.suppress(ControllerError):
            if (direct := replica(rollout, rows[0])).answers(path):
                return direct
    return front


def refuse_keys_in_clear(desired: Desired, url: str) -> None:
    """A service with `tls` keeps its keys off the internet, but its replicas speak plain HTTP."""
    options, task = desired.options, desired.task
    if not task.tls or options.checks_run != "auto" or not options.holds:
        return
    asked = "".join(f"{check.path}{check.post_data}" for check in options.checks)
    has_key = any(check.headers or (check.command and task.secrets) for check in options.checks)
    has_key |= bool(task.probe.headers) or any(value in asked for value in desired.secret_values)
    if has_key and _is_public(host := parse.urlsplit(url).hostname or ""):
        raise SkyServeError(
            f"The service has `tls`, but its checks would send a key in the clear to a replica at "
            f"a public address, such as {host}. Use an ssh:// controller, or set checks_run to "
            "'after_traffic' to check through the endpoint. 'before_traffic' accepts the risk."
        )


def _url(rollout: Rollout, gateway: str, endpoint: str) -> str:
    if not gateway:
        return rollout.controller.route_to(endpoint)
    found, failures = gateway_calls.on_each([gateway], lambda each: each.route_to(endpoint))
    if failures:
        raise ControllerError(f"Gateway {gateway}: {failures[gateway]}")
    return found[gateway]


def _find_way(rollout: Rollout, endpoint: str) -> None:
    ctx, path = rollout.ctx, (rollout.stable or rollout.desired.task).probe.path

    def answers(way: str) -> bool:
        with contextlib.suppress(ControllerError):
            return Target(ctx, _url(rollout, way, endpoint)).answers(path)
        return False

    way = next(filter(answers, ("", *rollout.gateways)), None)
    if way and answers(""):  # The replica has only just begun to listen.
        way = ""
    if way is not None:
        rollout.ways.append(way)
    if way and ctx.run.is_first((rollout.desired.name, way)):
        ctx.report.info(f"reaching the replicas through the gateway {way}")


def _stable_versions(rollout: Rollout, seen: Snapshot) -> set[int]:
    stable, task, newest = rollout.revisions.stable, rollout.stable, seen.stored.task
    versions = {stable.last_version} if stable else set()
    if task and newest and effects.same_replicas(task, newest):
        versions.add(seen.version)
    return versions


def _serves_alone(rollout: Rollout, seen: Snapshot) -> bool:
    """Whether only the stable revision can answer at the endpoint, even a moment from now."""
    harmless = _stable_versions(rollout, seen) | ({seen.version} if seen.stored.hold else set())
    if any(row.live and row.version not in harmless for row in seen.replicas):
        return False
    task = seen.stored.task
    if task is None or seen.version in harmless:
        return True
    return conditions.failure(seen, conditions.Goal.resuming(seen, task)) is not None


def _is_public(host: str) -> bool:
    try:
        found = [ipaddress.ip_address(each[4][0]) for each in socket.getaddrinfo(host, None)]
    except (OSError, ValueError):
        return True  # A proxy may know the name.
    return any(all(one not in network for network in _PRIVATE_NETWORKS) for one in found)
