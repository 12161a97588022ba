"""YAML events to plain values.

PyYAML's own composer recurses without bound, in C, and its errors quote the input. Building from
events lets each limit apply before the cost is paid, and keeps values out of messages.
"""

import datetime
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from pulumi_skyserve.task import limits
from pulumi_skyserve.task.document import Document, Key
from pulumi_skyserve.task.errors import Problem

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TAG = "tag:yaml.org,2002:"
_TYPED = {_TAG + name for name in ("null", "bool", "int", "float", "timestamp")}
_UNTYPED = {None, "!", _TAG + "str", _TAG + "map", _TAG + "seq", _TAG + "set"}
_LONGEST_TYPED_SCALAR = 100
_PASTED_SPACE = re.compile(r"^ *(?:[\w-]+:|-)?\xa0", re.MULTILINE)


class _Anchored(NamedTuple):
    value: Any
    values: int
    characters: int


def documents(text: str) -> list[Any]:
    """Every document in the text. A value that aliases repeat is shared, not copied."""
    try:
        return _Builder(yaml.parse(text, Loader=_Loader)).documents()
    except yaml.MarkedYAMLError as error:
        raise Problem((), _syntax_error(error, text)) from None


def _syntax_error(error: yaml.MarkedYAMLError, text: str) -> str:
    cause = re.sub(r""" ?(['"]).{3,}\1""", "", error.problem or "unexpected text")
    mark = error.problem_mark
    if mark is None:
        return f"not valid YAML: {cause}."
    line = "".join(text.splitlines()[mark.line : mark.line + 1])
    if "\t" in line[: mark.column + 1]:
        fix = "Use spaces in place of the tab."
    elif line.startswith("```"):
        fix = "Remove the Markdown fence."
    elif pasted := _PASTED_SPACE.search(text):
        fix = _retype_spaces(text.count("\n", 0, pasted.start()) + 1)
    elif "nesting" in cause:  # Newer versions of libyaml have a limit of their own.
        fix = f"The limit is {limits.DEPTH} levels."
    else:
        fix = "Check the indentation, and quote any value with `: ` or a leading symbol."
    if error.context_mark and error.context_mark.line != mark.line:
        cause += f" in what starts on line {error.context_mark.line + 1}"
    return f"line {mark.line + 1}, column {mark.column + 1} is not valid YAML: {cause}. {fix}"


def _retype_spaces(line: int) -> str:
    return f"Line {line} has a no-break space where YAML needs a plain one. Type it again."


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


class _Builder:
    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, _Anchored] = {}
        self._values = 0
        self._characters = 0
        self._scalars: Any = yaml.SafeLoader("")

    def documents(self) -> list[Any]:
        found = []
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                self._anchors.clear()
                found.append(self._node(event, ()))
        return found

    def _node(self, event: Any, key: Key, *, is_name: bool = False) -> Any:
        if len(key) > limits.DEPTH:
            raise Problem(
                key[:1], f"line {_line(event)} is nested more than {limits.DEPTH} levels deep."
            )
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, key)
        if event.tag not in _UNTYPED and event.tag not in _TYPED:
            raise Problem(
                key,
                f"line {_line(event)} has a YAML tag that tasks don't use. "
                "Quote a value that starts with `!`.",
            )
        values, characters = self._values, self._characters
        self._spend(event, key, 1, len(getattr(event, "value", "")))
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            if not event.style and _PASTED_SPACE.match(event.value):
                raise Problem(key, _retype_spaces(_line(event)))
            # A name stays as written, so that a variable called ON doesn't turn into True.
            value = event.value if is_name else self._scalar(event, key)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._node(e, (*key, str(i))) for i, e in enumerate(self._children())]
        else:
            value = self._mapping(key)
        if event.anchor:
            self._anchors[event.anchor] = _Anchored(
                value, self._values - values, self._characters - characters
            )
        return value

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _alias(self, event: Any, key: Key) -> Any:
        anchored = self._anchors.get(event.anchor)
        if anchored is None:
            raise Problem(
                key,
                f"the alias on line {_line(event)} has no finished anchor before it. "
                "Quote a value that starts with `*`.",
            )
        self._spend(event, key, anchored.values, anchored.characters)
        return anchored.value

    def _spend(self, event: Any, key: Key, values: int, characters: int) -> None:
        self._values += values
        self._characters += characters
        if self._values > limits.VALUES or self._characters > limits.CHARACTERS:
            raise Problem(
                key[:1],
                f"by line {_line(event)}, with aliases expanded, the file passes the limit of "
                f"{limits.VALUES:,} values or {limits.CHARACTERS >> 20} MiB of text.",
            )

    def _scalar(self, event: Any, key: Key) -> Any:
        tag = event.tag
        if len(event.value) > _LONGEST_TYPED_SCALAR:
            return event.value
        if tag in (None, "!"):
            tag = self._scalars.resolve(yaml.ScalarNode, event.value, event.implicit)
        if tag not in _TYPED:
            return event.value
        try:
            construct = self._scalars.yaml_constructors[tag]
            value = construct(self._scalars, yaml.ScalarNode(tag, event.value))
        except (ValueError, LookupError, AttributeError, OverflowError):
            value = math.nan
        if isinstance(value, float) and not math.isfinite(value):
            raise Problem(
                key, f"line {_line(event)} is not a usable number or date. Quote it if it is text."
            )
        return str(value) if isinstance(value, datetime.date) else value

    def _mapping(self, key: Key) -> Document:
        inherited: Document = {}
        own: Document = {}
        lines: dict[str, int] = {}
        for event in self._children():
            is_nested = isinstance(event, yaml.CollectionStartEvent)
            name = None if is_nested else self._node(event, key, is_name=True)
            if not isinstance(name, str):
                raise Problem(
                    key,
                    f"line {_line(event)} has a key that isn't text. "
                    "Quote a value that starts with `{`, and fill in any template.",
                )
            if name in lines:
                raise Problem(
                    (*key, name),
                    f"duplicate key, repeated on line {_line(event)} after line {lines[name]}. "
                    "Keep one.",
                )
            lines[name] = _line(event)
            value = self._node(next(self._events), (*key, name))
            if name == "<<" and isinstance(event, yaml.ScalarEvent) and event.implicit[0]:
                for parent in reversed(value) if isinstance(value, list) else [value]:
                    if not isinstance(parent, dict):
                        raise Problem(key, f"`<<` on line {_line(event)} can merge only maps.")
                    inherited.update(parent)
            else:
                own[name] = value
        return {**inherited, **own}
