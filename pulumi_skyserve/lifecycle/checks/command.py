"""Running a check's command, so that none of its processes outlives the check."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

import psutil

from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.model.check import Check

NEW_URL, LIVE_URL = "SKYSERVE_NEW_URL", "SKYSERVE_LIVE_URL"

_READ_BYTES = 1 << 20
_SHOWN_LINES, _LINE_LENGTH = 20, 400
_POLL_SECONDS = 0.1


def run(ctx: Context, check: Check, variables: Mapping[str, str]) -> str | None:
    """Run it in the current folder, and return what went wrong, if anything."""
    assert check.command
    with tempfile.TemporaryFile() as output:
        try:
            process = subprocess.Popen(
                check.command,
                env=_environment(variables),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            return (
                f"{check} could not be started: {getattr(error, 'strerror', error)}. `command` is "
                "a list of words, whose first is a program on PATH or in the stack's folder."
            )
        code = _wait(ctx, process, check.limit_seconds)
        if code == 0:
            return None
        skipped = output.seek(max(0, output.seek(0, os.SEEK_END) - _READ_BYTES))
        lines = ctx.redact(output.read(_READ_BYTES).decode(errors="replace")).splitlines()
    shown = lines[1:] if skipped else lines  # A truncated line may start inside a secret.
    ending = "".join(f"\n  | {line[:_LINE_LENGTH]}" for line in shown[-_SHOWN_LINES:])
    fate = f"exited with code {code}"
    if code is None:
        fate = f"was ended after {check.limit_seconds:g} s; its max_seconds can allow more"
    return f"{check} {fate}. " + (f"Its output ends:{ending}" if ending else "It printed nothing.")


def _wait(ctx: Context, process: "subprocess.Popen[bytes]", seconds: float) -> int | None:
    """Return its exit code, or None if it ran out of time. Either way its children are ended."""
    deadline, leader = time.monotonic() + seconds, psutil.Process(process.pid)
    children: set[psutil.Process] = set()  # Some may leave its process group.
    try:
        while time.monotonic() < deadline:
            with contextlib.suppress(psutil.Error):
                children.update(leader.children(recursive=True))
            with contextlib.suppress(subprocess.TimeoutExpired):
                return process.wait(_POLL_SECONDS)
            ctx.check_cancelled()
        return None
    finally:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        for child in children:
            with contextlib.suppress(psutil.Error):
                child.kill()
        process.wait()


def _environment(variables: Mapping[str, str]) -> dict[str, str]:
    """Build the command's environment, without Pulumi's variables, which unlock the stack."""
    kept = {n: v for n, v in os.environ.items() if not n.startswith("PULUMI_") and n != LIVE_URL}
    if sys.prefix != sys.base_prefix:  # Make `python` the interpreter that has this package.
        kept["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{kept.get('PATH', os.defpath)}"
    return {**kept, **variables}
