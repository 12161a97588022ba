"""The two logs of a canary's requests: `canary.lua` writes their beginnings, and Envoy their ends.

The reader keeps the cursor, so a read can be repeated, and a new agent loses nothing.
"""

import contextlib
import dataclasses
import os
import time
from pathlib import Path
from typing import Literal, TypeVar

import msgspec

from pulumi_skyserve.gateway.envoy.vocabulary import HASHED_FIRST, NAMESPACE
from pulumi_skyserve.model.canary import Outcome
from pulumi_skyserve.model.lease import Batch, Began, Cursor, Ended

END_FIELDS = {
    **{name: f"%DYNAMIC_METADATA({NAMESPACE}:{name})%" for name in ("lease", "id", "side")},
    "drawn": f"%DYNAMIC_METADATA({NAMESPACE}:cluster)%",
    "cluster": "%UPSTREAM_CLUSTER%",
    "is_fallback": f"%UPSTREAM_METADATA({NAMESPACE}:is_fallback)%",
    "status": "%RESPONSE_CODE%",
    "flags": "%RESPONSE_FLAGS%",
    "attempts": "%UPSTREAM_REQUEST_ATTEMPT_COUNT%",
    "start_ms": "%START_TIME(%s%3f)%",
    "duration_ms": "%DURATION%",
}
_NO_FLAG, _CLIENT_LEFT = "-", {"DC", "DR", "DPE"}
_UPGRADED, _FIRST_ERROR = 101, 400


class _Line(msgspec.Struct):
    lease: str
    id: str


class _Beginning(_Line):
    event: Literal["canary", "live", "first_byte"]
    at_ms: int
    conversation: str = ""


class End(_Line):
    side: str
    drawn: str
    cluster: str | None
    is_fallback: bool | None
    status: int
    flags: str
    attempts: int
    start_ms: int
    duration_ms: int


Line = TypeVar("Line", bound=_Line)


def outcome(end: End) -> Outcome:
    """A request that its own side did not take at once has failed, though a retry saved it."""
    flags = set(end.flags.split(",")) - {_NO_FLAG}
    if end.cluster not in (end.drawn, end.drawn + HASHED_FIRST):
        return "left"  # It went to neither side, so it says nothing of them.
    if end.is_fallback and end.side == "live":
        return "left"  # Or the loss of a baseline's replica would excuse a bad canary.
    if end.attempts > 1 or end.is_fallback or end.status >= _FIRST_ERROR:
        return "failed"
    if end.status == _UPGRADED or not flags:  # Either end may close a WebSocket.
        return "succeeded"
    return "left" if flags <= _CLIENT_LEFT else "failed"


@dataclasses.dataclass(frozen=True)
class CanaryLogs:
    folder: Path

    @property
    def beginnings(self) -> Path:
        return self.folder / "canary-beginnings.log"

    @property
    def ends(self) -> Path:
        return self.folder / "canary-ends.log"

    def read(self, lease: str, since: Cursor) -> Batch:
        """Ends are read first, so that none comes before its beginning."""
        now = time.time()
        ends, ends_read = _lines(self.ends, since[1], End, lease)
        events, events_read = _lines(self.beginnings, since[0], _Beginning, lease)
        batch = Batch((events_read, ends_read), now)
        for each in events:
            if each.event == "first_byte":
                batch.first_bytes[each.id] = each.at_ms / 1000
            else:
                to_canary = each.event == "canary"
                batch.began.append(Began(each.id, each.at_ms / 1000, to_canary, each.conversation))
        for end in ends:
            batch.ended[end.id] = Ended((end.start_ms + end.duration_ms) / 1000, outcome(end))
        return batch

    def clear(self) -> None:
        for each in (self.beginnings, self.ends):
            with contextlib.suppress(FileNotFoundError):
                os.truncate(each, 0)


def _lines(path: Path, offset: int, kind: type[Line], lease: str) -> tuple[list[Line], int]:
    """A lease's whole lines from an offset on, and the offset after them."""
    text, found = b"", []
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        offset = file.seek(offset if offset <= os.fstat(file.fileno()).st_size else 0)
        text = file.read()
    text = text[: text.rfind(b"\n") + 1]
    for line in text.splitlines():
        with contextlib.suppress(msgspec.DecodeError):  # A full disk may have cut it short.
            found.append(msgspec.json.decode(line, type=kind, strict=False))
    return [each for each in found if each.lease == lease], offset + len(text)
