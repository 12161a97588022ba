"""The output `revision`, and what `promoted_from` takes from it. This module does no I/O.

A revision is a query string: a digest of each script and of the files, and then each reference as
`NAME@REF@TARGET`. The target is empty if the reference is not pinned.
"""

import dataclasses
import urllib.parse
from collections.abc import Mapping

from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.pins import references
from pulumi_skyserve.pins.references import Kind, Reference
from pulumi_skyserve.task.document import as_map, digest
from pulumi_skyserve.task.errors import printable

#: The keys of a task that its revision is made from.
KEYS = (("run",), ("setup",), ("workdir",), ("file_mounts",))

_KINDS: tuple[Kind, ...] = ("model", "workdir", "image")
_NO_REVISION = (
    "promoted_from: should be another service's `revision` output. That is empty until a version "
    "of it has passed, and after an upgrade until `pulumi refresh` has run on its stack."
)


@dataclasses.dataclass(frozen=True)
class Content:
    """What two services must share for one to be promoted from the other."""

    digests: Mapping[str, str]
    #: The commit or the digest of each reference, or "" if it is not pinned.
    targets: Mapping[Reference, str]

    @classmethod
    def of(cls, task: tasks.Task) -> "Content":
        written = references.find(references.unpinned(task).document).values()
        targets = {each: each.ref if each.is_fixed else "" for each in written}
        targets |= {pin.reference: pin.target for pin in references.pins_of(task.document)}
        return cls({name: digest(value)[:12] for name, value in _parts(task).items()}, targets)

    @classmethod
    def parse(cls, revision: str) -> "Content":
        digests, targets = {}, {}
        for name, value in urllib.parse.parse_qsl(revision.strip()):
            kind = next((kind for kind in _KINDS if kind == name), None)
            if kind and value.count("@") >= 2:
                written, _, target = value.rpartition("@")
                reference = Reference(kind, *written.split("@", 1))
                is_fixed = dataclasses.replace(reference, ref=target).is_fixed
                targets[reference] = target if is_fixed else ""
            else:
                digests[name] = value
        if digests.keys() != _parts(tasks.Task({})).keys():
            raise SkyServeError(_NO_REVISION)
        return cls(digests, targets)

    def __str__(self) -> str:
        named = [(r.kind, f"{r.name}@{r.ref}@{to}") for r, to in sorted(self.targets.items())]
        return urllib.parse.urlencode([*named, *self.digests.items()], safe="/:@")


def targets_for(task: tasks.Task, revision: str) -> dict[Reference, str]:
    """Return what the revision runs for each of the task's references, or say what differs."""
    ours, theirs = Content.of(task), Content.parse(revision)
    differences = [
        f"{name} differs" for name, own in ours.digests.items() if own != theirs.digests[name]
    ]
    targets: dict[Reference, str] = {}
    for kind in _KINDS:
        here, there = (
            [each for each in side.targets if each.kind == kind] for side in (ours, theirs)
        )
        pairs = [(one, other) for one in here for other in there if _match(one, other, theirs)]
        if {one for one, _ in pairs} != {*here} or {other for _, other in pairs} != {*there}:
            differences.append(_difference(kind, here, there))
        targets |= {one: theirs.targets[other] for one, other in pairs}
    if differences:
        raise SkyServeError(
            f"promoted_from: this is not what that service runs: {'; '.join(differences)}. Deploy "
            "the change there first. Variables, secrets, machines and counts may differ."
        )
    return targets


def copied_mounts(task: tasks.Task) -> dict[str, str]:
    """What is copied to a replica. Mounted storage may differ in a promotion."""
    mounts = as_map(task.document.get("file_mounts"))
    return {place: source for place, source in mounts.items() if isinstance(source, str)}


def _parts(task: tasks.Task) -> dict[str, object]:
    local = tasks.replica_sources(task.document)
    return {
        "run": task.run,
        "setup": task.setup,
        "workdir": local.pop(("workdir",), None),
        "file_mounts": [copied_mounts(task), sorted(local.items())],
    }


def _match(one: Reference, other: Reference, theirs: Content) -> bool:
    return one.name == other.name and one.ref in (other.ref, theirs.targets[other] or other.ref)


def _difference(kind: Kind, here: list[Reference], there: list[Reference]) -> str:
    if kind == "workdir" and [each.name for each in here] != [each.name for each in there]:
        return "the workdir's repository differs"
    one, other = (printable(", ".join(map(str, side))) or "none" for side in (here, there))
    return f"the {'git ref' if kind == 'workdir' else kind} is {one} here and {other} there"
