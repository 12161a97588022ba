"""Giving each secret a property of its own.

When an update departs from its saved plan, the engine prints every top-level property that
differs, secrets included. So a secret within a map leaves `[secret]` there, and its value moves to
an encrypted property such as `secret:envs.TOKEN`. A change beside it then can't expose it.

A preview can't tell whether another resource's output will be a secret, and a saved plan allows no
property that the preview lacked. So such a value has its property either way, empty if unused.

Pulumi 3.277 takes a dynamic provider's mark off a secret map if the program gave it as a plain map.
So such a map is stored in a list, after a tag.
"""

from collections.abc import Callable, Collection, Iterable
from typing import Any

from pulumi_skyserve.redaction.redactor import MASK, Redactor
from pulumi_skyserve.resources import paths, references
from pulumi_skyserve.resources.contract import UNKNOWN, Properties, has_unknown
from pulumi_skyserve.task.document import Key, leaves, replaced, strings, value_at

PREFIX = "secret:"
_MAP = "[skyserve:secret map]"
#: On the wire, a map with this key is a secret, an asset or the like. Its value says which.
SIGNATURE = "4dabf18193072939515e22adb298388d"
SECRET = "1b47061264138c4ac30d75fd1eb44270"


def wrap(value: Any) -> Properties:
    """The engine encrypts a value in this form, from a dynamic provider too."""
    return {SIGNATURE: SECRET, "value": value}


def containing(arguments: Properties, values: Collection[str]) -> set[Key]:
    """Find the paths whose text contains one of the values. If a key does, take its whole map."""
    redact = Redactor(value for value in values if value != UNKNOWN).text
    found = set()
    for key, leaf in leaves(arguments) if values else ():
        named = next((i for i, name in enumerate(key) if i and _in_name(redact, name)), None)
        if named:
            found.add(key[:named])
        elif isinstance(leaf, str) and redact(leaf) != leaf:
            found.add(key)
    return found


def conceal(
    arguments: Properties, secret: Collection[Key], late: Collection[Key], wrapped: Collection[Key]
) -> Properties:
    """Encrypt the values at these paths. A top-level argument needs no separate property.

    A value in `late` comes from another resource. It moves whole, as its shape may vary. Those
    in `wrapped` came as secrets.
    """
    shown, own = arguments, reserved(arguments, late, {})
    whole = [each for each in late if any(key[: len(each)] == each for key in secret)]
    for key in _outermost({*secret, *whole}):
        if (value := value_at(arguments, key)) is None:
            continue
        if isinstance(value, dict) and key not in wrapped:
            value = [_MAP, value]
        if len(key) == 1:
            shown = replaced(shown, key, wrap(value))
        else:
            shown, own[PREFIX + paths.spell(key)] = replaced(shown, key, MASK), wrap(value)
    return {**shown, **own}


def reserved(arguments: Properties, keys: Iterable[Key], empty: Any) -> Properties:
    """The properties that these paths will need if they turn out to be secrets."""

    def is_unknown(key: Key) -> bool:
        above = (value_at(arguments, key[:depth]) for depth in range(1, len(key)))
        return UNKNOWN in above or has_unknown(value_at(arguments, key))

    nested = (key for key in keys if len(key) > 1)
    return {PREFIX + paths.spell(key): UNKNOWN if is_unknown(key) else empty for key in nested}


def reveal(arguments: Properties, source: Properties) -> Properties:
    """Put each of `source`'s secrets back, wherever its placeholder still stands."""
    arguments = {name: _unlisted(value) for name, value in arguments.items()}
    if not any(name.startswith(PREFIX) for name in source):
        return arguments
    for key, text in list(strings(arguments)):
        name = PREFIX + paths.spell(key)
        if source.get(name, {}) != {} and (text == MASK or references.is_one(text)):
            arguments = replaced(arguments, key, _unlisted(source[name]))
    return arguments


def placeholders(arguments: Properties) -> list[Key]:
    return [key for key, text in strings(arguments) if text == MASK]


def _unlisted(value: Any) -> Any:
    return value[-1] if isinstance(value, list) and value[:1] == [_MAP] else value


def _in_name(redact: Callable[[str], str], name: str) -> bool:
    return not name.isdecimal() and redact(name) != name


def _outermost(keys: set[Key]) -> list[Key]:
    return sorted(key for key in keys if not any(key[:n] in keys for n in range(1, len(key))))
