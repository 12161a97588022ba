"""A Pulumi provider for SkyPilot's SkyServe.

The names below load on first use, so that the command and the daemons don't load Pulumi's SDK.
"""

import importlib
from typing import TYPE_CHECKING, Any

from pulumi_skyserve.about import VERSION as __version__

if TYPE_CHECKING:
    from pulumi_skyserve.dynamic import MetricsExporter, Pool, Replica, Service
    from pulumi_skyserve.program.types import (
        Check,
        LoadBalancer,
        PoolArgs,
        ReadinessProbe,
        ReplicaInfo,
        ReplicaPolicy,
        Resources,
        ServiceArgs,
        Tls,
    )

__all__ = [
    "Check",
    "LoadBalancer",
    "MetricsExporter",
    "Pool",
    "PoolArgs",
    "ReadinessProbe",
    "Replica",
    "ReplicaInfo",
    "ReplicaPolicy",
    "Resources",
    "Service",
    "ServiceArgs",
    "Tls",
    "__version__",
]


def __getattr__(name: str) -> Any:
    if name in __all__:
        for module in ("dynamic", "program.types"):
            if found := getattr(importlib.import_module(f"{__name__}.{module}"), name, None):
                return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
