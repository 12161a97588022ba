"""How git is given a task's credentials, on a local replica and in a look-up alike."""

import re
import urllib.parse

TOKEN, SSH_KEY = "GIT_TOKEN", "GIT_SSH_KEY"
ADVICE = f"A private repository needs {TOKEN} (https) or {SSH_KEY} (ssh) in the task's secrets."
#: ssh finds the user's keys and settings even without `HOME`, so each must be turned off.
SSH = (
    "ssh -F /dev/null -o BatchMode=yes -o IdentitiesOnly=yes -o IdentityAgent=none"
    " -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=ERROR"
)
LOOPBACK = ("localhost", "127.0.0.1", "::1")


def split(url: str) -> tuple[str, str]:
    """Take the login out of an HTTP URL, since git puts the URL on its helpers' command lines."""
    found = re.fullmatch(r"(https?://)([^/?#]*)@(.*)", url, re.IGNORECASE)
    return (found[1] + found[3], found[2]) if found else (url, "")


def token_site(url: str) -> str | None:
    """Return the one site that may get the token, or None if it would travel unencrypted."""
    parts = urllib.parse.urlsplit(url)
    if parts.scheme == "https" or (parts.scheme == "http" and parts.hostname in LOOPBACK):
        return f"{parts.scheme}://{parts.netloc}"
    return None
