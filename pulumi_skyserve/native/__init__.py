"""The resources on the plugin, `pulumi-resource-skyserve`: the same classes and arguments."""

from pulumi_skyserve.native.classes import Native
from pulumi_skyserve.native.classes import Provider as Provider
from pulumi_skyserve.program import public
from pulumi_skyserve.program.public import *  # noqa: F403

_CLASSES = {**public.for_provider(Native), "Provider": Provider}
globals().update(_CLASSES)
__all__ = list(_CLASSES)
