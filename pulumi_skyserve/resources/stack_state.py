"""Reading the whole state of the stack that a run is for, which the engine shows no provider."""

import dataclasses
import functools
import json
import subprocess
from typing import Any

_EXPORT_SECONDS = 15


@dataclasses.dataclass(frozen=True)
class StackState:
    #: The URN of any of the stack's resources.
    urn: str

    @property
    def label(self) -> str:
        stack, project = self._names
        return f"{project}/{stack}/"

    def recorded(self) -> set[str] | None:
        stack, project = self._names
        ours = [
            r for r in _export(stack) if r["urn"].startswith(f"urn:pulumi:{stack}::{project}::")
        ]
        if not ours:
            return None
        # The id is the name, unless it was imported by another id. A secret name isn't a string.
        found = [(r.get("id"), r.get("outputs", {}).get("name")) for r in ours]
        return {name for pair in found for name in pair if isinstance(name, str)}

    def entry(self, organization: str) -> dict[str, Any] | None:
        """This resource's state as the run first read it. Inline programs need the full name."""
        stack, project = self._names
        return _first_export(f"{organization}/{project}/{stack}" if organization else stack).get(
            self.urn
        )

    @property
    def _names(self) -> tuple[str, str]:
        stack, _, rest = self.urn.removeprefix("urn:pulumi:").partition("::")
        return stack, rest.partition("::")[0]


@functools.cache
def _first_export(stack: str) -> dict[str, dict[str, Any]]:
    return {entry["urn"]: entry for entry in _export(stack) if not entry.get("delete")}


def _export(stack: str) -> list[dict[str, Any]]:
    """Export the stack. We inherit the CLI's folder and variables, and need no lock or key."""
    try:
        done = subprocess.run(
            ["pulumi", "stack", "export", "--non-interactive", "--stack", stack],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_EXPORT_SECONDS,
            check=True,
        )
        return list(json.loads(done.stdout)["deployment"]["resources"])
    except (OSError, subprocess.SubprocessError, ValueError, KeyError, TypeError):
        return []
