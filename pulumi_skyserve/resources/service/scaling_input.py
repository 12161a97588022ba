"""What `scaling` needs of a task, and of the other arguments."""

from collections.abc import Collection

from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.model import scaling
from pulumi_skyserve.model.options import ServiceOptions
from pulumi_skyserve.resources.contract import Properties
from pulumi_skyserve.task.document import as_map, replaced, without

_POLICY = ("service", "replica_policy")
_TARGET = "target_qps_per_replica"
#: With a lower target a minute has too few requests to measure a load, and with a higher one the
#: load balancer gets more than it needs.
_LEAST_QPS, _MOST_QPS = 0.5, 5
_SIZES = {"replicas", "replica_policy", "task_file", "other_keys"}


def with_target(document: tasks.Document, given: Properties) -> tasks.Document:
    """Give the autoscaler a target that gateways can signal to.

    The task's own stays where it can, since a new one takes a version and upsets a minute's count.
    """
    policy = as_map(tasks.value_at(document, _POLICY))
    if given.get("scaling") is None or policy.get("max_replicas") is None:
        return document
    target = policy.get(_TARGET) or scaling.SUPPLIED_QPS
    is_direct = as_map(given.get("route")).get("via") != "endpoint"
    is_only_a_unit = is_direct and as_map(given["scaling"]).get("target_concurrency")
    if is_only_a_unit and type(target) in (int, float) and target > 0:
        target = min(max(target, _LEAST_QPS), _MOST_QPS)
    result: tasks.Document = replaced(document, (*_POLICY, _TARGET), target)
    return result


def without_supplied_target(given: Properties) -> Properties:
    """The arguments of an imported service, as its author wrote them."""
    policy = as_map(given.get("replica_policy"))
    if "scaling" not in given or policy.get(_TARGET) != scaling.SUPPLIED_QPS:
        return given
    return {**given, "replica_policy": without(policy, _TARGET)}


def validate(options: ServiceOptions, task: tasks.Task, unsure: Collection[str]) -> None:
    """`unsure` names the arguments that are unknown or ignored."""
    if options.scaling is None:
        return
    scaling.check_timezone(options.scaling.timezone)
    if not options.gateways and "gateways" not in unsure:
        raise SkyServeError(
            "scaling: a gateway measures the load and keeps the schedule. Declare a `Gateway` and "
            "pass it in `gateways`, or remove `scaling`."
        )
    limits, target = task.scaling, task.scaling.target_qps_per_replica
    if limits.min_replicas == limits.max_replicas and not _SIZES & {*unsure}:
        raise SkyServeError(
            "scaling: the task has a fixed number of replicas. Give it a range, such as "
            '`replica_policy={"min_replicas": 1, "max_replicas": 4}`.'
        )
    if isinstance(target, dict):
        raise SkyServeError(
            f"scaling: it counts replicas alike, so it can't go with a {_TARGET} for each GPU. "
            "Remove one of the two."
        )
    if options.route.via == "endpoint" and target == scaling.SUPPLIED_QPS:
        raise SkyServeError(
            "scaling: with `route.via` set to 'endpoint', SkyServe also scales on the requests a "
            f"second. Set `replica_policy.{_TARGET}` to the most that one replica should get."
        )
