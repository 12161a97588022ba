"""The secrets in a service's checks, which its task doesn't contain."""

import contextlib
import re
import urllib.parse
from collections.abc import Iterator

from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.redaction import labelled
from pulumi_skyserve.redaction.redactor import Redactor
from pulumi_skyserve.resources import paths
from pulumi_skyserve.resources.contract import UNKNOWN
from pulumi_skyserve.resources.state_format import Checked
from pulumi_skyserve.task.document import as_map, leaves, read_json, strings
from pulumi_skyserve.task.errors import spell

#: A shorter value is not taken for a key: beside a key's label, within a secret, or as a step of a
#: secret path.
_LABELLED, _WITHIN, _STEP = 6, 8, 16
_SHORTEST_IN_A_WORD = 4
_SENT = ("path", "post_data", "contains", "json")
_IN_PS = "which `ps` would show to every user of the machine"


def values(checked: Checked) -> set[str]:
    """Every header's value, and every key."""
    headers = {text for key, text in _within(checked) if key[2:3] == ("headers",)}
    return (headers | _keys(checked)) - {"", UNKNOWN}


def refuse_in_commands(checked: Checked) -> None:
    words = [(key, text) for key, text in _within(checked) if key[2:3] == ("command",)]
    if not words:
        return
    fixes = dict.fromkeys(_keys(checked), "Put it in `secrets`") | _variables(checked)
    for key, word in words:
        found = [fix for secret, fix in fixes.items() if _contains(word, secret)]
        marked = [at for at in checked.place.wrapped if paths.overlaps([at], key)]
        if found and (key in marked or not marked):
            fault = f"{spell(key)}: holds a secret, {_IN_PS}. {min(found, key=len)}"
        elif marked:
            fault = (
                f"{spell(marked[0])}: is a Pulumi secret with a command's words in it, {_IN_PS}. "
                "Leave the words unmarked, and put any key in `secrets`"
            )
        else:
            continue
        raise SkyServeError(
            f"{fault}. The command gets the task's secrets as variables, so have it read the "
            "variable in place of the word."
        )


def _variables(checked: Checked) -> dict[str, str]:
    """The task's secrets, each with the way to give it to a command."""
    arguments, found = checked.arguments, {}
    task = {**arguments, "service": {"readiness_probe": arguments.get("readiness_probe")}}
    for key in tasks.secret_keys(task):
        if "headers" not in key or labelled.is_label(key[-1]):
            found[str(tasks.value_at(task, key))] = "Put it in `secrets`"
    for name, value in as_map(arguments.get("envs")).items():
        if paths.overlaps(checked.place.wrapped, ("envs", name)):
            found[str(value)] = f"Move {name} to `secrets`"
    for name, value in as_map(arguments.get("secrets")).items():
        if value is not None:
            found[str(value)] = f"It is in ${name}"
    return found


def _contains(word: str, secret: str) -> bool:
    is_long = secret != UNKNOWN and len(secret) >= _SHORTEST_IN_A_WORD
    return is_long and Redactor([secret]).text(word) != word


def _keys(checked: Checked) -> set[str]:
    """What the user has marked, the long values within that, and whatever has a key's label."""
    found = set()
    for key, text in _within(checked):
        marks = [at for at in checked.place.wrapped if key[: len(at)] == at]
        if any(len(at) > 2 for at in marks):  # Not a whole check, most of which is no secret.
            found.add(text)
        is_sent = len(key) > 2 and key[2] in _SENT
        for label, value in _parts(key, text) if is_sent or "headers" in key else ():
            is_within = marks and is_sent and len(value) >= _WITHIN and " " not in value
            if is_within or (labelled.is_label(label) and len(value) >= _LABELLED):
                found.add(value)
    return found


def _parts(key: tasks.Key, text: str) -> Iterator[tuple[str, str]]:
    """The values that a replica may print on their own, each with its label."""
    if key[2:] == ("path",):
        route, _, query = text.partition("?")
        yield from (("", step) for step in route.split("/") if len(step) >= _STEP)
        yield from urllib.parse.parse_qsl(query)
        yield from re.findall(r"([^&=]*)=([^&]*)", query)
        return
    if key[2:] == ("post_data",):
        with contextlib.suppress(ValueError):
            yield from (("".join(at[-1:]), value) for at, value in strings(read_json(text)))
            return
    yield key[-1], text


def _within(checked: Checked) -> Iterator[tuple[tasks.Key, str]]:
    """Each text and number of the checks, which may not be valid."""
    for key, leaf in leaves(checked.arguments.get("checks"), ("checks",)):
        if type(leaf) in (str, int):
            yield key, str(leaf)
