"""The programs that the lab needs from this machine."""

import os
import shutil

#: The lab's processes don't get the caller's PATH, so only the system's folders count.
SEARCH_PATH = f"{os.defpath}:/usr/sbin:/usr/local/bin:/usr/local/sbin"
ALWAYS = ("rsync", "ssh")
FOR_SSH = ("ssh-keygen", "sshd")


class MissingError(RuntimeError):
    """The message names every missing program in one line."""


def require(*names: str) -> None:
    missing = [name for name in names if not shutil.which(name, path=SEARCH_PATH)]
    if missing:
        raise MissingError(
            f"The lab needs these programs: {', '.join(missing)}. See docs/contributing/lab.md."
        )


def path(name: str) -> str:
    require(name)
    return shutil.which(name, path=SEARCH_PATH)
