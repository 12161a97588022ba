"""The script that clones a git workdir, with the task's credentials and none of the user's."""

import shlex
import urllib.parse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pulumi_skyserve.model import git_login

#: As on SkyPilot, the token is the user's name. It is read from the variable, and stored nowhere.
_HELPER = """!f() { printf 'username=%s\\npassword=\\n' "$GIT_TOKEN"; }; f"""
_STORED_LOGIN = 'store --file "$(git rev-parse --git-dir)/login"'
_FETCH = """\
if [ -z "$ref" ]; then
  ref=$(git ls-remote --symref origin HEAD | sed -n 's|^ref: refs/heads/\\(.*\\)\tHEAD$|\\1|p')
fi
if git fetch -q --depth 1 origin "+refs/heads/$ref:refs/remotes/origin/$ref" 2>/dev/null; then
  git checkout -q -B "$ref" "origin/$ref" --
elif git fetch -q --depth 1 origin "+refs/tags/$ref:refs/tags/$ref" 2>/dev/null; then
  git checkout -q "refs/tags/$ref" --
elif git fetch -q --depth 1 -- origin "${ref:-HEAD}" 2>/dev/null; then
  git checkout -q FETCH_HEAD --
else
  git fetch -q --tags origin
  git checkout -q --detach "$(git rev-parse --verify --end-of-options "$ref^{commit}")" --
fi
"""


def script(repository: Mapping[str, Any], variables: Mapping[str, str], key_file: Path) -> str:
    """Return a script to run in the empty workdir, with `variables` in its environment."""
    (url, login), key = git_login.split(repository["url"]), shlex.quote(str(key_file))
    lines = [
        "set -e",
        f"finish() {{ [ $? = 0 ] || echo {shlex.quote(git_login.ADVICE)}; rm -f {key}; }}",
        "trap finish EXIT",
        "export GIT_TERMINAL_PROMPT=0",
        f"ref={shlex.quote(str(repository.get('ref') or ''))}",
        "git init -q .",
        f"git remote add -- origin {shlex.quote(url)}",
        "git config credential.helper ''",  # The system's helper may have the user's logins.
    ]
    if variables.get(git_login.TOKEN) and ":" not in login and (site := git_login.token_site(url)):
        lines.append(shlex.join(["git", "config", f"credential.{site}.helper", _HELPER]))
    elif login:
        parts, (user, _, password) = urllib.parse.urlsplit(url), login.partition(":")
        entry = shlex.quote(f"{parts.scheme}://{user}:{password}@{parts.netloc}")
        lines.append(f"(umask 077; printf '%s\\n' {entry} > .git/login)")
        lines.append(shlex.join(["git", "config", "--add", "credential.helper", _STORED_LOGIN]))
    if variables.get(git_login.SSH_KEY):
        lines.append(f"(umask 077; printf '%s\\n' \"$GIT_SSH_KEY\" > {key})")
        ssh = f"{git_login.SSH} -i {shlex.quote(str(key_file))}"
    else:
        ssh = f"{git_login.SSH} -o PubkeyAuthentication=no"
    return "\n".join([*lines, f"export GIT_SSH_COMMAND={shlex.quote(ssh)}", _FETCH])
