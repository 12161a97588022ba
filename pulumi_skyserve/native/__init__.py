"""The resources on the plugin, `pulumi-resource-skyserve`: the same classes and arguments."""

from pulumi_skyserve.native.classes import MetricsExporter, Pool, Provider, Replica, Service
from pulumi_skyserve.program import types
from pulumi_skyserve.program.types import *  # noqa: F403

__all__ = ["MetricsExporter", "Pool", "Provider", "Replica", "Service"]
__all__ += types.__all__
