"""The names of services and pools."""

import re
import unicodedata

from pulumi_skyserve.task.errors import TaskError

#: A name becomes part of cluster names and of paths.
MAX_LENGTH = 63
_VALID = re.compile(r"[a-zA-Z]([-_.a-zA-Z0-9]*[a-zA-Z0-9])?")


def validate(name: str) -> None:
    if not _VALID.fullmatch(name) or len(name) > MAX_LENGTH:
        raise TaskError(
            f"{name[:80]!r} is not a valid name. Use up to {MAX_LENGTH} letters, digits and "
            f"hyphens, starting with a letter, such as {slug(name)!r}."
        )


def slug(text: str) -> str:
    """Make a short, valid name in lower case with hyphens, which SkyPilot can't confuse."""
    letters = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().lower()
    words = "-".join(re.findall("[a-z0-9]+", letters))
    return (words if words[:1].isalpha() else f"svc-{words}")[:24].rstrip("-")


def share_folder(name: str, other: str) -> bool:
    """Whether SkyPilot would keep two services' files in one place."""
    return name.replace("-", "_").lower() == other.replace("-", "_").lower()


def down_matches(name: str, other: str) -> bool:
    """Whether tearing down `name` also removes `other`. SkyPilot matches with SQL `LIKE`."""
    pattern = ".".join(map(re.escape, name.split("_")))
    return re.fullmatch(pattern, other, re.IGNORECASE) is not None
