"""The mark: what we keep with a service beside its task."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from pulumi_skyserve import task as tasks


@dataclasses.dataclass(frozen=True)
class Mark:
    """What we keep with a service beside its task. Changing it never replaces a replica."""

    #: The resource that the service belongs to; empty for nobody.
    owner: str = ""
    #: Which creation of that resource; empty if an update by hand erased it.
    token: str = ""
    #: Unique to the call that made the newest version. It settles a lost reply.
    submission: str = ""
    #: Places in the task that hold secrets, beyond those that always do.
    hidden: tuple[tasks.Key, ...] = ()
    #: Each local source's path, as its author wrote it.
    paths: Mapping[tasks.Key, str] = dataclasses.field(default_factory=dict)
    #: Fingerprints of the secrets of earlier versions. See `redaction.earlier_secrets`.
    earlier_secrets: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return {
            "owner": self.owner,
            "token": self.token,
            "submission": self.submission,
            "hidden": [list(key) for key in self.hidden],
            "paths": [[list(key), path] for key, path in self.paths.items()],
            "retired": list(self.earlier_secrets),
        }

    @classmethod
    def from_json(cls, data: Any) -> "Mark":
        """Read a stored mark. Anything else counts as an empty one."""
        try:
            return cls(
                owner=str(data.get("owner", "")),
                token=str(data.get("token", "")),
                submission=str(data.get("submission", "")),
                hidden=tuple(tuple(map(str, key)) for key in data.get("hidden", ())),
                paths={tuple(map(str, key)): str(path) for key, path in data.get("paths", ())},
                earlier_secrets=tuple(map(str, data.get("retired", ()))),
            )
        except (AttributeError, TypeError, ValueError):
            return cls()
