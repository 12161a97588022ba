"""Revisions: the versions of a service that were seen to pass and serve, and their stored form.

Each version carries a `History` in its ownership annotation, so a runner needs nothing but the
controller to find the way back. An API server can't change an annotation without making a
version, so the history says only what was known when the version was sent.
"""

import base64
import dataclasses
import zlib
from collections.abc import Iterator

import msgspec

from pulumi_skyserve import task as tasks
from pulumi_skyserve.model.check_result import CanaryResult, CheckResult

KEPT = 10
#: The limit on a packed history. SkyPilot's status repeats the annotation, which makes 64 KiB.
PACKED_BYTES = 30 << 10


@dataclasses.dataclass(frozen=True)
class Revision:
    #: A digest of the task. Versions that differ only in counts or secrets share it.
    id: str
    #: The first version that ran it, which it goes by, and the last.
    version: int = 0
    last_version: int = 0
    #: The task, with a placeholder for each secret. It is None if it was too large to keep.
    task: tasks.Document | None = dataclasses.field(default=None, repr=False)
    #: The digests of its files, which remain if the task is dropped.
    content: tuple[str, ...] = ()
    #: A fingerprint of the value that the last version had at each secret key.
    secrets: tuple[tuple[tasks.Key, str], ...] = ()
    #: As in `Annotation`.
    hidden: tuple[tasks.Key, ...] = ()
    paths: tuple[tuple[tasks.Key, str], ...] = ()
    #: The task carried its local files inside it.
    files_inside: bool = False
    #: When it was sent, in Unix time, and the git commit of its checkout. Either may be unknown.
    sent_at: int = 0
    commit: str = ""
    #: Its last version came from a manual change.
    by_hand: bool = False
    #: False if it took traffic before it had passed, and the result is not recorded here.
    checked: bool = True
    #: A run saw it pass, and could record that. If not, its replicas have to show it.
    seen: bool = False
    results: tuple[CheckResult, ...] = ()
    canary: CanaryResult | None = None
    #: Its last version came from `rollback`.
    from_rollback: bool = False
    #: Someone has run `rollback` to get away from it.
    rolled_back: bool = False
    #: The ids of the revisions that `rollback` left to get here. `up` refuses them.
    instead_of: tuple[str, ...] = ()
    #: The autoscaling settings that `scale` has fixed at one count, for the next `scale`.
    paused_policy: tasks.Document | None = None
    #: It served in a service that this one replaced, so its number is that service's.
    inherited: bool = False


@dataclasses.dataclass(frozen=True)
class History:
    #: The version that carries this history, without its task. It may have yet to pass. It is None
    #: if `sky` or an earlier release sent the version.
    newest: Revision | None = None
    #: The revisions before it, newest first.
    earlier: tuple[Revision, ...] = ()

    @property
    def content(self) -> list[str]:
        """The digests of the earlier revisions' files, which a controller keeps if it can."""
        return [digest for each in self.earlier for digest in _without_task(each).content]

    def pack(self) -> str:
        """The stored form: compressed JSON in base64, within `PACKED_BYTES`."""
        forms = (_packed(each) for each in self._ever_smaller())
        return next((form for form in forms if len(form) <= PACKED_BYTES), "")

    @classmethod
    def unpack(cls, packed: str) -> "History":
        """Parse the stored form. Damaged data counts as empty."""
        try:
            return msgspec.json.decode(zlib.decompress(base64.b64decode(packed)), type=cls)
        except (ValueError, zlib.error, msgspec.DecodeError):
            return cls()

    def _ever_smaller(self) -> Iterator["History"]:
        """Give up older answers, then older revisions, then the last one's answers and task."""
        last, older = self.earlier[:1], self.earlier[1:KEPT]
        yield History(self.newest, (*last, *older))
        older = tuple(map(_without_answers, older))
        for count in range(len(older), -1, -1):
            yield History(self.newest, (*last, *older[:count]))
        last = tuple(map(_without_answers, last))
        newest = self.newest and _without_answers(self.newest)
        yield History(self.newest, last)
        yield History(newest, last)
        yield History(newest, tuple(map(_without_task, last)))


def _packed(history: History) -> str:
    return base64.b64encode(zlib.compress(msgspec.json.encode(history))).decode()


def _without_task(revision: Revision) -> Revision:
    named = tasks.replica_sources(revision.task or {}).values()
    digests = tuple(source.removeprefix(tasks.CONTENT) for source in named)
    return dataclasses.replace(revision, task=None, content=digests or revision.content)


def _without_answers(revision: Revision) -> Revision:
    results = tuple(CheckResult(each.name, each.seconds) for each in revision.results)
    return dataclasses.replace(revision, results=results)
