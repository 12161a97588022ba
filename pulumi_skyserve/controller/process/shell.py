"""Running a script in the shell that SkyPilot would give it."""

import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

#: The shell is interactive, as many a `.bashrc` does nothing otherwise. With no terminal, such a
#: shell complains as it starts, so its errors are let through only from the script's first line.
_LAUNCH = 'exec "$0" --norc -i "$1" 2>/dev/null'
#: An interactive shell ignores SIGTERM until the trap is set, so a file tells it of an earlier one.
#: We also turn off its history, and the job control that puts each command in its own process
#: group.
_START_UP = """\
trap 'exit 143' TERM
if [ -e "${BASH_SOURCE%/*}/stopping" ]; then exit 143; fi
set +o history +o histexpand +o monitor
if [ -f ~/.bashrc ]; then . ~/.bashrc; fi
if command -v conda >/dev/null; then
  set -a
  . "$(conda info --base 2>/dev/null)/etc/profile.d/conda.sh" >/dev/null 2>&1
  set +a
fi
export PYTHONUNBUFFERED=1
"""


def bash(path: str) -> str:
    return shutil.which("bash", path=path) or "/bin/bash"


def command(
    file: Path, script: str, workdir: Path, variables: Mapping[str, str], path: str
) -> list[str]:
    """Write a script to `file`, and return the command that runs it.

    A file is used because the script may hold a secret, and command lines are public. `variables`
    are set after `~/.bashrc` has run, so they win over it. `path` is the `PATH` to find bash on.
    """
    start_up = file.with_suffix(".start")
    exports = [f"export {shlex.quote(f'{name}={value}')}\n" for name, value in variables.items()]
    enter = f"cd {shlex.quote(str(workdir))}\n"
    start_up.write_text("".join([_START_UP, enter, *exports]), encoding="utf-8")
    file.write_text(f"exec 2>&1; . {shlex.quote(str(start_up))}\n{script}\n", encoding="utf-8")
    return [bash(path), "-c", _LAUNCH, bash(path), str(file)]


def files(file: Path) -> list[Path]:
    """Return the files that `command` wrote."""
    return [file, file.with_suffix(".start")]
