"""The ownership annotation, which the controller stores with a service beside its task."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import msgspec

from pulumi_skyserve import task as tasks

#: These are left out of the stored form while they are empty.
_OPTIONAL = (
    *("from_program", "workspace", "history", "backend", "interrupted"),
    *("gateways", "backend_key"),
)


@dataclasses.dataclass(frozen=True)
class Annotation:
    """A service's owner and other metadata. Changing it never replaces a replica."""

    #: The resource that the service belongs to. It is empty if the service belongs to nobody.
    owner: str = ""
    #: Tells one creation of that resource from another. A manual update erases it.
    token: str = ""
    #: Identifies the call that made the newest version, so that a lost reply can be read back.
    submission: str = ""
    #: The keys of the task that contain secrets, besides those that are always secret.
    hidden: tuple[tasks.Key, ...] = ()
    #: Each local source's path, as its author wrote it.
    paths: Mapping[tasks.Key, str] = dataclasses.field(default_factory=dict)
    #: Fingerprints of the secrets of earlier versions. See `redaction.earlier_secrets`.
    earlier_secrets: tuple[str, ...] = ()
    #: True if the newest version came from a Pulumi program, not a manual change. The next `up`
    #: repairs what a failed run left behind, but leaves a manual change (drift) alone.
    from_program: bool = False
    #: The SkyPilot workspace that the service was made in, if that is known.
    workspace: str = ""
    #: The packed `revision.History`.
    history: str = ""
    #: The backend of the owner's stack, if that is known. See `ownership.backends`.
    backend: str = ""
    #: How many of the owner's creates had been interrupted before the one that wrote `token`.
    interrupted: int = 0
    #: The gateways that route to it, and the secret that they send, for a change by hand to know.
    gateways: tuple[str, ...] = ()
    backend_key: str = ""

    def to_json(self) -> dict[str, Any]:
        """The stored form, which has `paths` as pairs and calls `earlier_secrets` "retired"."""
        data = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        data["paths"] = list(self.paths.items())
        data["retired"] = data.pop("earlier_secrets")
        for name in _OPTIONAL:
            if not data[name]:
                del data[name]
        return dict(msgspec.to_builtins(data))

    @classmethod
    def from_json(cls, data: Any) -> "Annotation":
        """Parse the stored form. Unknown keys are ignored, and damaged data counts as empty."""
        try:
            stored = msgspec.convert(data, dict[str, Any])
            paths = msgspec.convert(stored.get("paths", ()), list[tuple[tasks.Key, str]])
            fields = {**stored, "paths": dict(paths), "earlier_secrets": stored.get("retired", ())}
            return msgspec.convert(fields, cls)
        except msgspec.ValidationError:
            return cls()
