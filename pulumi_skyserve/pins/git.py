"""Looking a branch or a tag up with `git ls-remote`."""

import contextlib
import os
import shlex
import signal
import subprocess
import tempfile
from pathlib import Path

from pulumi_skyserve.files import ignore_rules
from pulumi_skyserve.model import git_login
from pulumi_skyserve.pins.query import SECONDS, Query, UnavailableError
from pulumi_skyserve.task.errors import printable

#: The login is read from variables, so it is on no command line and in no file.
_HELPER = """!f() { printf 'username=%s\\npassword=%s\\n' "$PIN_USERNAME" "$PIN_SECRET"; }; f"""


def commit(query: Query) -> str:
    ref = query.reference.ref
    # As in a clone, a branch wins over a tag. `^{}` is the commit of an annotated tag.
    names = [f"refs/heads/{ref}", f"refs/tags/{ref}^{{}}", f"refs/tags/{ref}", ref or "HEAD"]
    with tempfile.TemporaryDirectory() as folder:
        listed = _ls_remote(query, Path(folder), names if ref else names[-1:])
    found = {name: target for target, _, name in (line.partition("\t") for line in listed)}
    for name in names:
        if name in found:
            return found[name]
    raise UnavailableError("the repository has no such branch or tag")


def _ls_remote(query: Query, folder: Path, names: list[str]) -> list[str]:
    settings, variables = _login(query, folder)
    inherited = {k: v for k, v in os.environ.items() if k not in ignore_rules.GIT_LOCATORS}
    try:
        process = subprocess.Popen(
            ["git", *settings, "ls-remote", "--", query.source, *names],
            cwd=folder,
            env={**inherited, **variables, "GIT_TERMINAL_PROMPT": "0", "GIT_ASKPASS": ""},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        )
    except (OSError, ValueError):
        raise UnavailableError("git can't be run") from None
    with process:
        try:
            output, complaint = process.communicate(timeout=SECONDS - 1)
        except subprocess.TimeoutExpired:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise UnavailableError("the repository did not answer in time") from None
    if process.returncode:
        cause = printable(complaint.strip().partition("\n")[0].rstrip("."))
        raise UnavailableError(f"git says: {cause}. {git_login.ADVICE.rstrip('.')}")
    return output.splitlines()


def _login(query: Query, folder: Path) -> tuple[list[str], dict[str, str]]:
    """Git's options and variables. The user's own helpers are off, as they would store a token."""
    settings, ssh = ["-c", "credential.helper="], f"{git_login.SSH} -o PubkeyAuthentication=no"
    variables = {}
    if query.source.lower().startswith("http") and (query.username or query.secret):
        site = "/".join(query.source.split("/")[:3])
        settings += ["-c", f"credential.{site}.helper={_HELPER}"]
        variables = {"PIN_USERNAME": query.username, "PIN_SECRET": query.secret}
    elif query.secret:
        key = folder / "key"
        key.touch(0o600)
        key.write_text(query.secret + "\n", encoding="utf-8")
        ssh = f"{git_login.SSH} -i {shlex.quote(str(key))}"
    return settings, {**variables, "GIT_SSH_COMMAND": ssh}
