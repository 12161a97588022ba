"""The base of every resource class. `types.py` has a subclass for each type in the catalog."""

import functools
import typing
from collections.abc import Mapping
from typing import Any, ClassVar

import pulumi

from pulumi_skyserve.program import options, properties


class Resource(pulumi.CustomResource):
    #: The last part of the type token. It is in users' states, so it can never change.
    _type_name: ClassVar[str]
    #: The class that declares this resource's outputs.
    _outputs: ClassVar[type]
    #: The first part of the token. A provider's subclass sets it, and overrides `_register`.
    _prefix: ClassVar[str]

    @classmethod
    def _for_provider(cls, provider: type["Resource"]) -> type:
        """This class, as it registers with one of the two providers."""
        about = {"__doc__": cls.__doc__, "__module__": provider.__module__}
        return type(cls.__name__, (cls, provider), about)

    def _register(
        self, name: str, props: dict[str, Any], opts: pulumi.ResourceOptions | None
    ) -> None:
        # No plugin version is given, since the plugin comes from this same installation.
        pulumi.CustomResource.__init__(self, self._prefix + self._type_name, name, props, opts)

    def _declare(
        self, name: str, arguments: Mapping[str, Any], opts: pulumi.ResourceOptions | None
    ) -> None:
        token, opts = self._prefix + self._type_name, opts or pulumi.ResourceOptions()
        options.refuse_unsupported(token, name, opts)
        outputs = _hints(self._outputs)
        props = properties.build(token, name, arguments, list(outputs), opts)
        self._register(name, props, options.for_engine(token, name, opts))
        # Converting an output costs time, and a program reads few of them. See `__getattr__`.
        self._unconverted = {n: vars(self).pop(n) for n, is_text in outputs.items() if not is_text}

    if not typing.TYPE_CHECKING:  # A type checker would take any misspelled name for an output.

        def __getattr__(self, name):
            if name not in vars(self).get("_unconverted", ()):
                raise AttributeError(f"{type(self).__name__!r} has no attribute {name!r}")
            vars(self)[name] = self._unconverted[name].apply(properties.whole)
            return vars(self)[name]


@functools.cache
def _hints(outputs: type) -> dict[str, bool]:
    """Each output's name, and whether it is text."""
    texts = (pulumi.Output[str], pulumi.Output[str | None])
    return {name: hint in texts for name, hint in typing.get_type_hints(outputs).items()}
