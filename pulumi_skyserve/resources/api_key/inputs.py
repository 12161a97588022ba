"""The arguments and outputs of an `ApiKey`."""

import dataclasses
from typing import Annotated, Any

from msgspec import Meta


@dataclasses.dataclass(frozen=True)
class ApiKeyInputs:
    """A key for the clients of some gateways, with the models and the rate that it may use."""

    gateways: tuple[str, ...]
    """The addresses of the gateways that accept it. Python also takes the `Gateway`s."""
    models: tuple[str, ...] | None = None
    """The models that it may use. By default, all."""
    requests_per_minute: Annotated[int, Meta(ge=1, le=1_000_000_000)] | None = None
    """Its limit on each gateway. By default, none."""
    triggers: Any = None
    """Any values. A change makes a new key, which works before the old one ends."""


@dataclasses.dataclass(frozen=True)
class ApiKeyOutputs:
    key: str
    """The key. It is empty after an import, as a gateway keeps only its hash."""
