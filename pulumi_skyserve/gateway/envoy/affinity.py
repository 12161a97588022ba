"""The clusters that send each conversation to one replica.

Envoy's hashing can't move a retry to the next priority. So a cluster keeps choosing by load, and
gets a twin that hashes. A composite of the two gives the twin a request's first attempt alone.
"""

from collections.abc import Sequence
from typing import Literal

from pulumi_skyserve.gateway.envoy.listener import RETRIES
from pulumi_skyserve.gateway.envoy.vocabulary import HASHED, HASHED_FIRST, Json, typed
from pulumi_skyserve.gateway.shares import Member
from pulumi_skyserve.model.gateway import Affinity

#: A replica is passed over once it has more than this percentage of the mean of open requests,
#: rounded up. That lets it have one more, so with any slack a mean of 2 would allow 4.
_BOUND_PERCENT = 100


def of_model(group: Sequence[Member]) -> Literal["prefix"] | Affinity | None:
    """One holds for all of a model's services: the first that is set, by priority and then name."""
    routes = sorted((e.route for e, _ in group), key=lambda r: (r.options.priority, r.service))
    return next((each.options.affinity for each in routes if each.options.affinity), None)


def clusters(plain: Json, has_replicas: bool) -> list[Json]:
    """With no twin, requests wait in the plain cluster, which outlasts a change of affinity."""
    return [plain, _hashed_first(plain), *([_hashed(plain)] if has_replicas else [])]


def _hashed(cluster: Json) -> Json:
    """Maglev's table is even, where a ring moves its other points when it gains a replica."""
    maglev = typed(
        "extensions.load_balancing_policies.maglev.v3.Maglev",
        consistent_hashing_lb_config={
            "use_hostname_for_hashing": True,  # Two gateways may resolve a name differently.
            "hash_balance_factor": _BOUND_PERCENT,
        },
        locality_weighted_lb_config={},
    )
    policy = {"name": "envoy.load_balancing_policies.maglev", "typed_config": maglev}
    source = cluster["eds_cluster_config"]
    return cluster | {
        "name": cluster["name"] + HASHED,
        "eds_cluster_config": source | {"service_name": source["service_name"] + HASHED},
        "load_balancing_policy": {"policies": [{"typed_extension_config": policy}]},
    }


def _hashed_first(cluster: Json) -> Json:
    names = [cluster["name"] + HASHED, *[cluster["name"]] * RETRIES]
    attempts = typed(
        "extensions.clusters.composite.v3.ClusterConfig", clusters=[{"name": n} for n in names]
    )
    return typed(
        "config.cluster.v3.Cluster",
        name=cluster["name"] + HASHED_FIRST,
        lb_policy="CLUSTER_PROVIDED",
        cluster_type={"name": "envoy.clusters.composite", "typed_config": attempts},
        circuit_breakers=cluster["circuit_breakers"],
        typed_extension_protocol_options=cluster["typed_extension_protocol_options"],
    )
