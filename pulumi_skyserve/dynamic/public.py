"""What a program imports. The provider's own process needs none of it."""

from pulumi_skyserve.dynamic.classes import MetricsExporter, Pool, Replica, Service
from pulumi_skyserve.program import types
from pulumi_skyserve.program.types import *  # noqa: F403

__all__ = ["MetricsExporter", "Pool", "Replica", "Service"]
__all__ += types.__all__
