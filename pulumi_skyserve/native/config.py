"""The provider's config: the stack's `skyserve:` keys, or an explicit provider's arguments."""

import contextlib
import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from pulumi_skyserve.errors import SkyServeError

SETTINGS = {
    "controller": (
        "The controller of resources that name none: `local`, `grpc://host:port`, `ssh://host` "
        "or `https://host`. By default `SKYSERVE_CONTROLLER`, else `local`."
    ),
    "pool_controller": "The same for pools, which SkyPilot keeps on another host.",
    "workspace": "The SkyPilot workspace of services and pools that name none.",
    "owner": "Tells apart stacks of the same project and stack name that share a controller.",
    "inline_files_kib": (
        "The largest compressed size, in KiB, of local files that travel inside the task on "
        "SkyPilot. By default 256; 0 turns it off."
    ),
    "price_catalog": (
        "A folder or URL that holds `<cloud>/vms.csv`, or `off`. By default "
        "`SKYSERVE_PRICE_CATALOG`, else `sky`'s cache, else SkyPilot's public catalog."
    ),
    "gpu_prices": (
        "Dollars an hour for one GPU, by name, as a JSON object. It wins over the catalog."
    ),
    "pin": (
        "`off` makes no look-ups of models, git refs and images, as `SKYSERVE_PIN=off` does. Pins "
        "that exist stay."
    ),
}
NOT_TEXT = ("inline_files_kib", "gpu_prices", "pin", "secrets", "delete_unreachable")
#: A delete reads this one from the stack's config itself, so an explicit provider doesn't take it.
DELETE_UNREACHABLE = (
    "If true, a delete that can't reach its controller or gateway forgets the resource, and prints "
    "what may still run. By default it fails."
)
SECRETS = (
    "Values for the `[skyserve:secrets.NAME]` references in a program that import has printed. "
    "The plugin alone reads it."
)


@dataclasses.dataclass(frozen=True)
class Config:
    settings: Mapping[str, str] = dataclasses.field(default_factory=dict)
    secrets: Mapping[str, str] = dataclasses.field(default_factory=dict, repr=False)

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> "Config":
        secrets = given.get("secrets", {})
        if isinstance(secrets, str):  # A map in a provider's config comes as JSON.
            with contextlib.suppress(ValueError):
                secrets = json.loads(secrets)
        if not isinstance(secrets, dict) or not all(isinstance(v, str) for v in secrets.values()):
            raise SkyServeError(
                "The config `skyserve:secrets` must map names to text. Set each entry with "
                "`pulumi config set --secret --path skyserve:secrets.NAME`."
            )
        named = {name: given[name] for name in SETTINGS if given.get(name) not in (None, "")}
        texts = {name: v if isinstance(v, str) else json.dumps(v) for name, v in named.items()}
        return cls(texts, secrets)
