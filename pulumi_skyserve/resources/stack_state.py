"""Reading the whole state of the stack that a run is for, which the engine shows no provider."""

import dataclasses
import json
import subprocess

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
        """A provider has the CLI's folder and variables. An export takes no lock and no key."""
        stack, project = self._names
        command = ["pulumi", "stack", "export", "--non-interactive", "--stack", stack]
        try:
            done = subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_EXPORT_SECONDS,
                check=True,
            )
            resources = json.loads(done.stdout)["deployment"]["resources"]
        except (OSError, subprocess.SubprocessError, ValueError, KeyError):
            return None
        ours = [r for r in resources if r["urn"].startswith(f"urn:pulumi:{stack}::{project}::")]
        if not ours:
            return None
        # The id is the name, unless an import spelled it otherwise. A secret name is no string.
        found = [(r.get("id"), r.get("outputs", {}).get("name")) for r in ours]
        return {name for pair in found for name in pair if isinstance(name, str)}

    @property
    def _names(self) -> tuple[str, str]:
        stack, _, rest = self.urn.removeprefix("urn:pulumi:").partition("::")
        return stack, rest.partition("::")[0]
