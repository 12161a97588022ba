"""Pulumi's CLI, which knows what the engine tells no provider: its command, backend and state."""

import argparse
import contextlib
import dataclasses
import functools
import json
import os
import re
import subprocess
from pathlib import Path

_SECONDS = 60
_DESTROY = ("destroy", "down", "dn")
_COMMANDS = (*_DESTROY, "up", "update", "watch", "refresh", "preview", "import")
#: From the environment, `PULUMI_OPTION_CONFIG_FILE=x` stands for `--config-file=x`.
_OPTION = re.compile(r"PULUMI_OPTION_(\w+)")


@dataclasses.dataclass(frozen=True)
class Cli:
    """A `pulumi` command: by default, one that would be run in the current folder."""

    program: str = "pulumi"
    folder: str = "."
    #: Its `--stack` and `--config-file`, if it has them.
    stack: str = ""
    config_file: str = ""
    #: It is a `destroy` of the whole stack.
    destroys_all: bool = False
    #: The file of the saved plan that it must keep to, if it has one.
    plan: str = ""

    @classmethod
    def parse(cls, program: str, folder: str, words: list[str]) -> "Cli":
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
        for names in ("--stack -s", "--target -t", "--exclude -x", "--cwd -C", "--message -m"):
            parser.add_argument(*names.split(), default="")
        for name in ("--config-file", "--plan"):
            parser.add_argument(name, default="")
        parser.add_argument("-y", "-f", "-e", "-j", "-Q", action="store_true")  # As in `-ys dev`.
        try:
            given, rest = parser.parse_known_args(words)
        except argparse.ArgumentError:
            return cls(program, folder)
        command = next((word for word in rest if word in _COMMANDS), None)
        destroys_all = command in _DESTROY and not given.target and not given.exclude
        return cls(program, folder, given.stack, given.config_file, destroys_all, given.plan)

    def run(self, *words: str) -> str:
        """Run another command beside this one, and return its output. It is empty on failure."""
        try:
            return subprocess.run(
                [self.program, *words, "--non-interactive", "--color=never"],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                timeout=_SECONDS,
                check=True,
            ).stdout.strip()
        except (OSError, ValueError, subprocess.SubprocessError):
            return ""

    def planned_input(self, urn: str, name: str) -> str | None:
        """The text that the saved plan gives a resource's input, if it changes and is no secret."""
        if not self.plan:
            return None
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            plans = json.loads(Path(self.folder, self.plan).read_bytes())["resourcePlans"]
            diff = plans[urn]["goal"]["inputDiff"]
            value = {**diff.get("adds", {}), **diff.get("updates", {})}[name]
            return value if isinstance(value, str) else None
        return None

    def full_stack_name(self) -> str:
        """`ORGANIZATION/PROJECT/STACK`, for its `--stack` or else for the selected stack."""
        named = [f"--stack={self.stack}"] if self.stack else []
        return self.run("stack", "--show-name", "--fully-qualify-stack-names", *named)


@functools.cache
def running() -> Cli:
    """The command that started this provider."""
    import psutil  # Most previews never get here.

    options = [
        f"--{match[1].lower().replace('_', '-')}={value}"
        for name, value in os.environ.items()
        if (match := _OPTION.fullmatch(name))
    ]
    with contextlib.suppress(psutil.Error):
        for parent in psutil.Process().parents():
            if parent.name() == "pulumi":
                return Cli.parse(parent.exe(), parent.cwd(), [*options, *parent.cmdline()[1:]])
    return Cli()
