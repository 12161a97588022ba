"""Giving the gateways a version's bearer token, before any replica can ask for it."""

import dataclasses

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import gateway_calls
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.gateway_calls import Gateway
from pulumi_skyserve.lifecycle.rollout.steps.base import Progress, Rollout


def announce(rollout: Rollout, progress: Progress, sent: Desired) -> None:
    """Raise if the key changes and a gateway has missed that. A rollback goes on regardless."""
    live, name = progress.seen, sent.options.route.backend_key
    version = max(live.version, progress.goal.version if progress.accepted else 0) + 1
    routes = {
        address: status.route
        for address, status in progress.routes.items()
        if status and (name or status.route.options.backend_key)
    }

    def put(each: Gateway) -> None:
        route = routes[str(each.address)]
        # A gateway also reads that secret by itself. It must not while old and new name another.
        agreed = name if rollout.is_rollback or name == route.options.backend_key else None
        options = dataclasses.replace(route.options, backend_key=agreed)
        route = dataclasses.replace(route, options=options)
        each.put_route(route, {version: sent.backend_key}, standby=True)

    failures = gateway_calls.on_each(routes, put)[1]
    secrets = live.stored.task.secrets if live.stored.task else {}
    changes = sent.backend_key != secrets.get(rollout.routed.route.backend_key or "", "")
    missed = [each for each in (*progress.silent, *failures) if each in sent.options.gateways]
    if changes and missed and not rollout.is_rollback:
        causes = "".join(f" {error}" for error in failures.values())
        raise SkyServeError(
            f"The backend key changes, but {', '.join(missed)} could not be given it, so the "
            f"version was not sent.{causes} Bring that gateway back, or take it out of `gateways`."
        )
