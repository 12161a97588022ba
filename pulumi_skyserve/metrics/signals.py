"""Whether each service's autoscaler hears its gateways. This module does no I/O."""

import collections
from collections.abc import Iterable

from prometheus_client.metrics_core import Metric

from pulumi_skyserve import exposition
from pulumi_skyserve.model.gateway import RouteStatus, SignalStatus


def describe(current: Iterable[RouteStatus], earlier: Iterable[RouteStatus]) -> Metric:
    """`earlier` are the routes that were last seen on the gateways that don't answer now."""
    signals: dict[str, list[SignalStatus]] = collections.defaultdict(list)
    for each in earlier:
        if each.signal or each.route.scaling:
            signals[each.route.service] = []
    for each in current:
        if each.signal or (each.route.scaling and each.problem):
            signals[each.route.service] += [each.signal] if each.signal else []
    text = "1 if the autoscaler is told of the load and the schedule, and only once."
    family = exposition.gauge("scaling_signal_up", text, "service")
    for service, found in signals.items():
        is_heard = bool(found) and not any(each.problem for each in found)
        family.add_metric([service], is_heard and sum(each.holds_schedule for each in found) <= 1)
    return family
