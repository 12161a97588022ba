"""Whether a check's replies pass, and if not, why. It does no I/O."""

import dataclasses
import json
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pulumi_skyserve.lifecycle.checks import streams
from pulumi_skyserve.lifecycle.checks.replies import MISSING, Reply
from pulumi_skyserve.model.check import MAX_BODY_BYTES, Check

_QUOTED_CHARACTERS = 300
#: A slowdown this small is ignored, since a busy machine could cause it.
_NOISE_SECONDS = 0.02


@dataclasses.dataclass(frozen=True)
class Judge:
    check: Check
    #: Text is redacted before it is cut short, or half of a secret could be left.
    redact: Callable[[str], str] = str

    def of_reply(self, reply: Reply) -> str | None:
        """What is wrong with one of the new version's replies, if anything."""
        broken = self._of_stream(reply)
        fault = broken and f"{self.check} {broken}"
        fault = fault or self.check.fault(reply.status, reply.searchable) or self._of_content(reply)
        return fault and f"{fault}.\nThe reply starts: {self._quoted(reply.whole)}"

    def of_live_reply(self, reply: Reply) -> str | None:
        """Say why a reply of the live version can't be used in a comparison, if it can't."""
        if reply.status != self.check.status:
            return f"it answered {reply.status}: {self._quoted(reply.whole)}"
        if broken := self._of_stream(reply):
            return f"it {broken}"
        return "its reply is too long" if reply.cut else None

    def of_series(self, new: Sequence[Reply], live: Sequence[Reply]) -> str | None:
        """What is wrong with the replies together. Without `live`, nothing is compared."""
        check, took = self.check, median_seconds(new)
        if live and (difference := self._of_answers(new, live)):
            return difference
        if check.max_seconds and took > check.max_seconds:
            return f"{check} took {duration(took)}, and max_seconds is {check.max_seconds:g}."
        if live and check.max_slowdown:
            before = median_seconds(live)
            if took > before * check.max_slowdown + _NOISE_SECONDS:
                return (
                    f"{check} took {duration(took)}, which is {took / before:.1f} times the live "
                    f"version's {duration(before)}, and max_slowdown is {check.max_slowdown:g}."
                )
        return None

    def _of_stream(self, reply: Reply) -> str | None:
        """A stream can fail after its status line has said that all is well."""
        if not reply.is_stream or reply.status != self.check.status or reply.status >= 300:
            return None
        for error in streams.errors(reply.events):
            return f"sent an error inside its stream: {self._quoted(error)}"
        if all(event.data == "[DONE]" for event in reply.events):
            return "sent an empty stream, with no JSON or text"
        if not reply.cut and streams.is_unfinished(reply.events, reply.document):
            return "ended its stream before the answer was finished"
        return None

    def _of_content(self, reply: Reply) -> str | None:
        check = self.check
        if reply.cut and (check.json or check.compares or check.max_seconds):
            return f"{check} answered with more than the {MAX_BODY_BYTES >> 20} MiB that is read"
        if check.json and reply.document is MISSING:
            return f"{check} answered with no JSON"
        for path, wanted in check.json.items():
            if any(_differences(found := reply.at(path), wanted)):
                return f"{check} has {self._quoted(found)} at {path}, not {self._quoted(wanted)}"
        return None

    def _of_answers(self, new: Sequence[Reply], live: Sequence[Reply]) -> str | None:
        check = self.check
        for path in [""] if check.same_as_live is True else check.same_as_live or ():
            first, *others = (reply.at(path) if path else reply.whole for reply in live)
            if first is MISSING:
                return (
                    f"{check} can't be compared: the live version has nothing at {path}.\n"
                    f"Its reply starts: {self._quoted(live[0].whole)}"
                )
            for other in others:
                for place, one, another in _differences(first, other, path):
                    return (
                        f"{check} can't be compared: the live version disagrees with itself at "
                        f"{place}, with {self._quoted(one)} and then {self._quoted(another)}. "
                        "Compare paths that are steady, and turn sampling off."
                    )
            for reply in new:
                answer = reply.at(path) if path else reply.whole
                for place, theirs, ours in _differences(first, answer, path):
                    return (
                        f"{check} differs from the live version at {place}.\n"
                        f"  live: {self._quoted(theirs)}\n  new:  {self._quoted(ours)}"
                    )
        return None

    def _quoted(self, value: Any) -> str:
        if value is MISSING:
            return "nothing"
        text = json.dumps(value, ensure_ascii=False).encode(errors="replace").decode()
        text = self.redact(text)
        return text if len(text) <= _QUOTED_CHARACTERS else f"{text[:_QUOTED_CHARACTERS]}…"


def median_seconds(replies: Sequence[Reply]) -> float:
    return statistics.median(reply.seconds for reply in replies)


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"


def _differences(one: Any, other: Any, path: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Each place where two JSON values differ, with both values. `true` is not 1."""
    if isinstance(one, list) and isinstance(other, list):
        one, other = dict(enumerate(one)), dict(enumerate(other))
    if isinstance(one, dict) and isinstance(other, dict):
        for name in one | other:
            inner = f"{path}.{name}" if path else str(name)
            yield from _differences(one.get(name, MISSING), other.get(name, MISSING), inner)
    elif one != other or isinstance(one, bool) != isinstance(other, bool):
        yield path or "the body", one, other
