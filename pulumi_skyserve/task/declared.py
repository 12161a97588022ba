"""What `validation/keys.py` declares, for code that can't wait for pydantic to load.

Made by `make generate`.
"""

from typing import Any

DEFAULTS: dict[str, dict[str, Any]] = {
    "ReadinessProbe": {
        "initial_delay_seconds": 1200,
        "timeout_seconds": 15,
        "endpoint_probe_interval_seconds": 10,
        "consecutive_failure_threshold_timeout": 180,
    },
    "ReplicaPolicy": {
        "upscale_delay_seconds": 300,
        "downscale_delay_seconds": 1200,
        "num_overprovision": 0,
        "base_ondemand_fallback_replicas": 0,
        "dynamic_ondemand_fallback": False,
    },
    "LoadBalancer": {"stream_timeout_seconds": 120},
    "Pool": {
        "min_workers": 1,
        "queue_length_threshold": 1,
        "upscale_delay_seconds": 300,
        "downscale_delay_seconds": 1200,
    },
    "Service": {"replicas": 1, "load_balancing_policy": "least_load"},
    "Candidate": {"use_spot": False, "disk_size": 256, "_requires_fuse": False},
    "Storage": {"mode": "MOUNT", "persistent": True, "_force_delete": False},
    "TaskFile": {"num_nodes": 1, "api_server_access": True},
}
SECTION_KEYS = {
    "service": (
        "readiness_probe",
        "replicas",
        "replica_policy",
        "ports",
        "load_balancing_policy",
        "load_balancer",
        "tls",
        "workers",
        "pool",
    ),
    "pool": (
        "workers",
        "min_workers",
        "max_workers",
        "queue_length_threshold",
        "upscale_delay_seconds",
        "downscale_delay_seconds",
    ),
}
