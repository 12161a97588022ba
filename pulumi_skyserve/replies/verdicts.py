"""Whether a check's replies pass, and if not, why."""

import dataclasses
import json
import statistics
from collections.abc import Callable, Sequence
from typing import Any

from pulumi_skyserve.model.check import MAX_BODY_BYTES, Check
from pulumi_skyserve.replies import answers, defects
from pulumi_skyserve.replies.answers import Answer, Difference
from pulumi_skyserve.replies.json_text import MISSING
from pulumi_skyserve.replies.reply import Reply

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
        check = self.check
        defect = self._defect(reply) if reply.status == check.status else None
        fault = defect and f"{check} {defect}"
        searched = reply.searchable if check.contains else b""
        fault = fault or check.fault(reply.status, searched) or self._of_json(reply)
        return fault and f"{fault}.\nThe reply starts: {self._quoted(reply.whole)}"

    def of_live_reply(self, reply: Reply) -> str | None:
        """Say why a reply of the live version can't be used in a comparison, if it can't."""
        if reply.status != self.check.status:
            return f"answered {reply.status}: {self._quoted(reply.whole)}"
        defect = self._defect(reply)
        return defect and f"{defect}. Its reply starts: {self._quoted(reply.whole)}"

    def of_steadiness(self, replies: Sequence[Reply]) -> str | None:
        """Say where one version's replies disagree, if they do."""
        found = self._difference(answers.of_reply(self.check, replies[0]), replies[1:])
        if found is None:
            return None
        values = f"{self._quoted(found.before)} and then {self._quoted(found.after)}"
        return (
            f"disagrees with itself at {found.place or 'the body'}, with "
            f"{self._similarity(found) or values}. Compare paths that are steady, and turn "
            "sampling off"
        )

    def of_answers(self, new: Sequence[Reply], live: Sequence[Answer]) -> str | None:
        """Say where the new version's replies differ from the live version's answers."""
        found = self._difference(live, new)
        if found is None:
            return None
        start = f"{self.check} differs from the live version at {found.place or 'the body'}"
        is_recorded = live[0].value is MISSING
        if similarity := self._similarity(found):
            recorded = " The live vector is what it answered when it passed." if is_recorded else ""
            return f"{start}, with {similarity}.{recorded}"
        before = self._quoted(found.before)
        if is_recorded:
            before = "what it answered when it passed, of which only a digest is kept"
        return f"{start}.\n  live: {before}\n  new:  {self._quoted(found.after)}"

    def of_times(self, new: Sequence[Reply], live_seconds: float | None = None) -> str | None:
        check, took = self.check, median_seconds(new)
        if check.max_seconds and took > check.max_seconds:
            return f"{check} took {duration(took)}, and max_seconds is {check.max_seconds:g}."
        if not live_seconds or not check.max_slowdown:
            return None
        if took <= live_seconds * check.max_slowdown + _NOISE_SECONDS:
            return None
        return (
            f"{check} took {duration(took)}, which is {took / live_seconds:.1f} times the live "
            f"version's {duration(live_seconds)}, and max_slowdown is {check.max_slowdown:g}."
        )

    def _defect(self, reply: Reply) -> str | None:
        check = self.check
        if reply.cut and (check.json or check.compares or check.max_seconds):
            return f"answered with more than the {MAX_BODY_BYTES >> 20} MiB that is read"
        found = defects.first(check, reply)
        if found and found.shown is not MISSING:
            return f"{found.text}: {self._quoted(found.shown)}"
        return found.text if found else None

    def _of_json(self, reply: Reply) -> str | None:
        check = self.check
        if check.json and reply.document is MISSING:
            return f"{check} answered with no JSON"
        for path, wanted in check.json.items():
            if any(answers.differences(found := reply.at(path), wanted)):
                return f"{check} has {self._quoted(found)} at {path}, not {self._quoted(wanted)}"
        return None

    def _difference(self, before: Sequence[Answer], after: Sequence[Reply]) -> Difference | None:
        for reply in after:
            for pair in zip(before, answers.of_reply(self.check, reply), strict=True):
                if found := answers.difference(self.check, *pair):
                    return found
        return None

    def _similarity(self, found: Difference) -> str | None:
        if found.similarity is None:
            return None
        limit = self.check.min_similarity
        return f"a similarity of {found.similarity:.6f}, where min_similarity is {limit:g}"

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
