"""A task's `envs` and `secrets`, and their substitution into other keys."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from pulumi_skyserve.task import limits
from pulumi_skyserve.task.document import (
    Document,
    Key,
    as_map,
    canonical,
    present,
    read_json,
    strings,
    value_at,
    whole,
)
from pulumi_skyserve.task.errors import Problem

NAME = "[a-zA-Z_][a-zA-Z0-9_]*"
REFERENCE_PREFIX = "secrets:"
PORT = "SKYSERVE_PORT"
#: Pulumi's wire value for something that a preview doesn't know yet.
UNKNOWN = "04da6b54-80e4-46f7-96ec-b56ff0331ba9"
DOCKER_LOGIN = {
    "username": "SKYPILOT_DOCKER_USERNAME",
    "password": "SKYPILOT_DOCKER_PASSWORD",
    "server": "SKYPILOT_DOCKER_SERVER",
}
USE = re.compile(rf"\$(?:\{{({NAME})\}}|({NAME}))")

_SUBSTITUTED = ("service", "file_mounts", "workdir", "volumes")
_PROBE = ("service", "readiness_probe")
_POST_DATA = (*_PROBE, "post_data")


def typed(document: Document) -> Document:
    """Return the document with every variable as a string, and 2.0 as 2 everywhere else."""
    result: Document = whole(document)
    for section in ("envs", "secrets"):
        if isinstance(values := document.get(section), dict):
            result[section] = {n: None if v is None else str(v) for n, v in values.items()}
    return result


def values_of(document: Document) -> Document:
    """Return every variable that has a value. A secret wins over an `envs` entry of its name."""
    return {**present(as_map(document.get("envs"))), **present(as_map(document.get("secrets")))}


def for_git(document: Document) -> dict[str, str]:
    """Return the variables that a git workdir implies. A SkyPilot replica needs them to clone."""
    workdir = as_map(document.get("workdir"))
    url, ref = workdir.get("url"), workdir.get("ref")
    implied = {"GIT_URL": url} if isinstance(url, str) else {}
    if implied and isinstance(ref, str) and as_map(document.get("envs")).get("GIT_TAG") != ref:
        # Only the remote can tell a tag from a branch, and git clones either in the same way.
        implied["GIT_COMMIT_HASH" if re.fullmatch("[0-9a-f]{7,64}", ref) else "GIT_BRANCH"] = ref
    return implied


def references(document: Document) -> list[Any]:
    """Return the secrets that the API server must supply, in the form of `managed_secrets`."""
    secrets, managed = document.get("secrets"), document.get("managed_secrets")
    entries = [name for name, value in as_map(secrets).items() if value is None]
    for listed in (secrets, managed):
        entries += listed if isinstance(listed, list) else []
    found = []
    for entry in entries:
        for name, options in entry.items() if isinstance(entry, dict) else [(str(entry), None)]:
            bare, settings = name.removeprefix(REFERENCE_PREFIX), present(as_map(options))
            found.append({bare: settings} if settings else bare)
    distinct = {canonical(entry): entry for entry in found}
    return [distinct[text] for text in sorted(distinct)]


def substitute(document: Document) -> Document:
    """Replace `$VAR` and `${VAR}`, once, in the sections where SkyPilot does."""
    filler = _Filler(values_of(document))
    return {
        name: filler.fill(value, (name,)) if name in _SUBSTITUTED else value
        for name, value in document.items()
    }


def used(document: Document) -> set[str]:
    """Return the names of the variables that `substitute` looks for."""
    text = canonical([document.get(name) for name in _SUBSTITUTED])
    return {use[1] or use[2] for use in USE.finditer(text)}


def undefined_in_probe(document: Document) -> Iterator[Problem]:
    """Report each undefined variable in the probe. A name in lower case is likely plain text."""
    known = values_of(document)
    for key, text in strings(value_at(document, _PROBE)):
        names = [use[1] or use[2] for use in USE.finditer(text)]
        if any(name.isupper() and name not in known for name in names):
            cause = "uses a variable that no `envs` or `secrets` defines, so it is sent as written."
            yield Problem((*_PROBE, *key), cause)


class _Filler:
    def __init__(self, values: Document) -> None:
        self._values = values
        self._characters = 0

    def fill(self, value: Any, key: Key) -> Any:
        if isinstance(value, str):
            return self._json(value, key) if key == _POST_DATA else self._text(value, key)
        if isinstance(value, list):
            return [self.fill(item, (*key, str(i))) for i, item in enumerate(value)]
        if not isinstance(value, dict):
            return value
        result = {}
        for name, item in value.items():
            if (filled := self._text(name, key)) in result:
                raise Problem((*key, name), "repeats another key once variables are filled in.")
            result[filled] = self.fill(item, (*key, name))
        return result

    def _json(self, text: str, key: Key) -> str:
        """Escape values that land inside JSON strings, unless they are meant as JSON."""
        escaped = self._text(text, key, lambda value: json.dumps(value)[1:-1])
        try:
            read_json(escaped)
        except ValueError:
            return self._text(text, key)
        return escaped

    def _text(self, text: str, key: Key, escape: Callable[[str], str] = str) -> str:
        def look_up(match: re.Match[str]) -> str:
            value = self._values.get(match[1] or match[2], match[0])
            self._characters += len(value)
            if self._characters > limits.CHARACTERS:
                raise Problem(
                    key, f"variables expand past the limit of {limits.CHARACTERS >> 20} MiB."
                )
            return escape(value)

        return USE.sub(look_up, text)
