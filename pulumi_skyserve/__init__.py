"""A Pulumi provider for SkyPilot's SkyServe.

The names below load on first use, so that the command and the daemons don't load Pulumi's SDK.
"""

import importlib
from typing import TYPE_CHECKING, Any

from pulumi_skyserve.about import VERSION

__version__ = VERSION

if TYPE_CHECKING:
    from pulumi_skyserve.program.public import *  # noqa: F403


def __getattr__(name: str) -> Any:
    if name[0].isupper() or name == "__all__":  # Any other name may be a module of the package.
        classes = importlib.import_module(f"{__name__}.dynamic.classes").CLASSES
        if found := {**classes, "__all__": list(classes)}.get(name):
            return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__getattr__("__all__")})
