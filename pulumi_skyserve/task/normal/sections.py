"""The `service` and `pool` sections: their defaults, and their normal form."""

from typing import Any

from pulumi_skyserve.task.declared import DEFAULTS
from pulumi_skyserve.task.document import (
    Document,
    as_map,
    canonical,
    present,
    read_json,
    trimmed,
    without,
)

PROBE_DEFAULTS: Document = {"path": "/", **DEFAULTS["ReadinessProbe"]}
POOL_DEFAULTS = DEFAULTS["Pool"]
POOL_FAILURE_THRESHOLD_SECONDS = 10
SPOT_SETTINGS = ("base_ondemand_fallback_replicas", "dynamic_ondemand_fallback", "spot_placer")


def pool_of(document: Document) -> Document:
    """A pool's settings, whether they are at the top or under `service`."""
    if document.get("pool") is not None:
        return present(as_map(document["pool"]))
    service = as_map(document.get("service"))
    pool = present(as_map(service.get("pool")))
    if service.get("pool") is True:  # Older controllers store a flag beside a replica policy.
        pool["workers"] = as_map(service.get("replica_policy")).get("min_replicas")
    return present({**pool, **present({"workers": service.get("workers")})})


def normalise_pool(pool: Document) -> Document:
    least = pool.get("min_workers", pool.get("workers", 1))
    if pool.get("max_workers", least) == least:
        return {"workers": least, **without(pool, "workers", "max_workers", *POOL_DEFAULTS)}
    return trimmed({**without(pool, "workers"), "min_workers": least}, POOL_DEFAULTS)


def normalise_service(service: Document, port: Any) -> Document:
    result = {
        **without(service, "pool", "workers", "replicas", "replica_policy"),
        **_size(present(service)),
        "ports": port,
        "readiness_probe": _probe(service.get("readiness_probe")),
        "load_balancer": trimmed(as_map(service.get("load_balancer")), DEFAULTS["LoadBalancer"]),
        "tls": present(as_map(service.get("tls"))),
    }
    return dict(sorted(trimmed(result, DEFAULTS["Service"]).items()))


def _size(service: Document) -> Document:
    policy = trimmed(as_map(service.get("replica_policy")), DEFAULTS["ReplicaPolicy"])
    least = policy.setdefault("min_replicas", service.get("replicas", service.get("workers", 1)))
    if policy.get("max_replicas", least) == least:
        policy = without(policy, "upscale_delay_seconds", "downscale_delay_seconds")
        # A fixed size needs no target, but a map of targets also steers the load balancer.
        if not isinstance(policy.get("target_qps_per_replica"), dict):
            policy = without(policy, "max_replicas", "target_qps_per_replica")
    return {"replicas": least} if len(policy) == 1 else {"replica_policy": policy}


def _probe(value: Any) -> Document:
    written = {"path": value} if isinstance(value, str) else as_map(value)
    probe = trimmed(without(written, "post_data"), PROBE_DEFAULTS)
    if (body := _post_data(written.get("post_data"))) is not None:
        probe["post_data"] = body
    return {"path": "/", **probe} if probe else {}


def _post_data(value: Any) -> Any:
    """Normalise a probe's body. A map stays a map; any other body must be stored as JSON text."""
    if isinstance(value, str):
        try:
            value = read_json(value)
        except ValueError:
            return value
    return value if isinstance(value, dict | None) else canonical(value)
