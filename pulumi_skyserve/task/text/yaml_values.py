"""YAML text as values: PyYAML's safe loader, with limits on size and errors that quote nothing."""

import re
from typing import Any

import yaml

from pulumi_skyserve.task import limits
from pulumi_skyserve.task.document import Key
from pulumi_skyserve.task.errors import Problem

_SafeLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TAG = "tag:yaml.org,2002:"
_TYPED = {_TAG + name for name in ("null", "bool", "int", "float", "timestamp")}
_UNTYPED = {_TAG + name for name in ("str", "value", "merge", "yaml", "seq", "map", "set")}
_LONGEST_TYPED_SCALAR = 100
_PASTED_SPACE = re.compile(r"^ *(?:[\w-]+:|-)?\xa0", re.MULTILINE)
_RETYPE = "has a no-break space where YAML needs a plain one. Type it again."
# The fix for each of PyYAML's complaints, by a word that the complaint contains.
_FIXES = {
    "alias": "An alias needs an anchor before it. Quote a value that starts with `*`.",
    "occurrence": "Give each anchor a name of its own.",
    "merging": "`<<` can merge only maps.",
    "nesting": f"The limit is {limits.DEPTH} levels.",
}


def documents(text: str) -> list[Any]:
    """Every document in the text."""
    try:
        return list(yaml.load_all(text, _Loader))
    except yaml.MarkedYAMLError as error:
        raise Problem((), _syntax_error(error, text)) from None


def _syntax_error(error: Any, text: str) -> str:
    """Say where a syntax error is and how to fix it. PyYAML's own message may quote a secret."""
    mark = error.problem_mark
    line = "".join(text.splitlines()[mark.line : mark.line + 1])
    if "\t" in line[: mark.column + 1]:
        fix = "Use spaces in place of the tab."
    elif line.startswith("```"):
        fix = "Remove the Markdown fence."
    elif pasted := _PASTED_SPACE.search(text):
        fix = f"Line {len(text[: pasted.end()].splitlines())} {_RETYPE}"
    else:
        usual = "Check the indentation, and quote any value with `: ` or a leading symbol."
        fix = next((fix for word, fix in _FIXES.items() if word in error.problem), usual)
    if error.context_mark and error.context_mark.line != mark.line:
        fix += f" The fault is in what starts on line {error.context_mark.line + 1}."
    return f"line {mark.line + 1}, column {mark.column + 1} is not valid YAML. {fix}"


def _problem(key: Key, node: yaml.Node, cause: str) -> Problem:
    return Problem(key, f"line {node.start_mark.line + 1} {cause}")


def _enforce_limits(key: Key, depth: int, values: int, characters: int = 0) -> None:
    if depth > limits.DEPTH:
        raise Problem(key, f"is nested more than {limits.DEPTH} levels deep, or an alias loops.")
    if values > limits.VALUES or characters > limits.CHARACTERS:
        most = f"{limits.VALUES:,} values or {limits.CHARACTERS >> 20} MiB of text"
        raise Problem(key, f"with aliases expanded, the file passes the limit of {most}.")


class _Loader(_SafeLoader):  # type: ignore[misc]
    _depth = _written = _expanded = _characters = 0

    def descend_resolver(self, parent: yaml.Node, index: object) -> None:
        """Limit the nesting as PyYAML enters each node, or its C code would recurse and crash."""
        self._written += 1
        _enforce_limits((), self._depth, self._written)
        self._depth += 1

    def ascend_resolver(self) -> None:
        self._depth -= 1

    def construct_document(self, node: yaml.Node) -> Any:
        return super().construct_document(self._checked(node, ()))

    def _checked(self, node: Any, key: Key) -> Any:
        """Check a node, and return a copy with its aliases expanded that is safe to construct."""
        self._expanded += 1
        self._characters += len(node.value) if node.id == "scalar" else 0
        _enforce_limits(key[:1], len(key), self._expanded, self._characters)
        if node.tag not in _UNTYPED and node.tag not in _TYPED:
            raise _problem(key, node, "has a YAML tag. Quote a value that starts with `!`.")
        if isinstance(node, yaml.MappingNode):
            return yaml.MappingNode(_TAG + "map", self._pairs(node, key), node.start_mark)
        if isinstance(node, yaml.SequenceNode):
            items = [self._checked(item, (*key, str(i))) for i, item in enumerate(node.value)]
            return yaml.SequenceNode(_TAG + "seq", items, node.start_mark)
        if not node.style and _PASTED_SPACE.match(node.value):
            raise Problem(key, f"Line {node.start_mark.line + 1} {_RETYPE}")
        if node.tag in _UNTYPED or len(node.value) > _LONGEST_TYPED_SCALAR:
            return yaml.ScalarNode(_TAG + "str", node.value, node.start_mark)
        try:
            self.construct_object(node)
        except (ValueError, LookupError, AttributeError, OverflowError):
            raise _problem(key, node, "is not a usable number or date. Quote it.") from None
        return node

    def _pairs(self, node: yaml.Node, key: Key) -> list[tuple[yaml.Node, yaml.Node]]:
        lines: dict[str, int] = {}
        pairs = []
        for name, value in node.value:
            if not isinstance(name, yaml.ScalarNode):
                fix = "Quote a value that starts with `{`, and fill in any template."
                raise _problem(key, name, f"has a key that isn't text. {fix}")
            inner, line = (*key, name.value), name.start_mark.line + 1
            if name.value in lines:
                where = f"on line {line} after line {lines[name.value]}"
                raise Problem(inner, f"duplicate key, repeated {where}. Keep one.")
            lines[name.value] = line
            if name.tag in _TYPED:  # A variable called ON must not turn into True.
                name.tag = _TAG + "str"
            written = name if name.tag == _TAG + "merge" else self._checked(name, key)
            pairs.append((written, self._checked(value, inner)))
        return pairs
