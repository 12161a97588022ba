"""What a program imports. Editors see these classes, and a program gets a provider's subclasses."""

import pulumi

from pulumi_skyserve.program import types
from pulumi_skyserve.program.exporter import MetricsExporter as MetricsExporter
from pulumi_skyserve.program.replica import Replica as Replica
from pulumi_skyserve.program.resource import Resource
from pulumi_skyserve.program.types import *  # noqa: F403


def for_provider(provider: type[Resource]) -> dict[str, type]:
    """Every public class by its name, with the resources registering with this provider."""
    classes = {name: globals()[name] for name in (*types.__all__, "MetricsExporter", "Replica")}
    return {
        name: each._for_provider(provider) if issubclass(each, pulumi.Resource) else each
        for name, each in classes.items()
    }
