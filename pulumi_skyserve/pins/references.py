"""The references in a task that can move, and the pins that fix them. This module does no I/O.

A pinned task has the commit or digest in place of each reference, and lists its pins in its
`_metadata`. So every version and revision on a controller knows what it was pinned from.
"""

import dataclasses
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Literal

import msgspec

from pulumi_skyserve import task as tasks
from pulumi_skyserve.model import effects, git_login
from pulumi_skyserve.task.document import as_map, copied, digest, replaced, strings

Kind = Literal["model", "workdir", "image"]

MODEL, MODEL_REVISION = effects.MODEL
_WORKDIR = ("workdir",)
_DOCKER = "docker:"
#: What can't move. A short hash is a commit to SkyPilot, but not to the hub.
_FIXED = {"model": "[0-9a-f]{40}", "workdir": "[0-9a-f]{7,64}", "image": r"\w+:[0-9a-f]{32,}"}
_IMAGE = re.compile(r"(?P<name>[^@]*?)(?::(?P<tag>[^:/@]*))?(?:@(?P<digest>.*))?", re.DOTALL)


@dataclasses.dataclass(frozen=True, order=True)
class Reference:
    kind: Kind
    #: A model's repo or an image's name. A git URL may be secret, so it goes by a fingerprint.
    name: str
    #: A branch, a tag, a commit or a digest. It is empty for the default branch or tag.
    ref: str

    @property
    def is_fixed(self) -> bool:
        return bool(re.fullmatch(_FIXED[self.kind], self.ref))

    def __str__(self) -> str:
        if self.kind == "workdir":
            return self.ref or "HEAD"
        joint = ":" if self.kind == "image" and not self.is_fixed else "@"
        return f"{self.name}{joint}{self.ref}" if self.ref else self.name


@dataclasses.dataclass(frozen=True, order=True)
class Pin:
    reference: Reference
    #: The commit or the digest.
    target: str
    #: A fingerprint of the settings whose change renews the pin. See `renewal.basis`.
    basis: str = ""

    @property
    def fixed(self) -> Reference:
        return dataclasses.replace(self.reference, ref=self.target)

    def __str__(self) -> str:
        return f"{self.reference.kind}: {self.reference} → {short(self.target)}"


def short(target: str) -> str:
    """A commit as git shows it, or a digest as Docker does."""
    algorithm, colon, digits = target.rpartition(":")
    return f"{algorithm}{colon}{digits[: 12 if colon else 7]}"


def find(document: tasks.Document) -> dict[tasks.Key, Reference]:
    """Every reference in a normal form, by the key that holds it."""
    found: dict[tasks.Key, Reference] = {}
    repo, revision = (tasks.value_at(document, key) for key in effects.MODEL)
    if repo and revision:
        found[MODEL_REVISION] = Reference("model", repo, revision)
    if isinstance(url := as_map(document.get("workdir")).get("url"), str):
        name = digest(git_login.split(url)[0])[:6]
        found[_WORKDIR] = Reference("workdir", name, str(document["workdir"].get("ref") or ""))
    for key, text in strings({"resources": document.get("resources")}):
        if "image_id" in key[-2:] and (text.startswith(_DOCKER) or key[-1] == "docker"):
            parts = _IMAGE.fullmatch(text.strip().removeprefix(_DOCKER))
            assert parts is not None
            found[key] = Reference("image", parts["name"], parts["digest"] or parts["tag"] or "")
    return found


def movable(document: tasks.Document) -> dict[tasks.Key, Reference]:
    return {key: each for key, each in find(document).items() if not each.is_fixed}


def pins_of(document: tasks.Document) -> list[Pin]:
    """The pins that a task lists, other than any whose target an edit has taken out of it."""
    try:
        listed = msgspec.convert(tasks.value_at(document, effects.PINS) or [], list[Pin])
    except msgspec.ValidationError:
        return []
    return _in_force(document, listed)


def pinned(task: tasks.Task, pins: Iterable[Pin]) -> tasks.Task:
    """The task with each of its references that has a pin replaced by the target."""
    pins = [*pins, *pins_of(task.document)]
    document = _with(task.document, {pin.reference: pin.fixed for pin in reversed(pins)})
    return _listing(task, document, pins)


def unpinned(task: tasks.Task, keep: Iterable[Pin] = ()) -> tasks.Task:
    """The task as its author wrote it, but for the references that have a pin in `keep`."""
    kept, pins = {pin.reference for pin in keep}, pins_of(task.document)
    undone = {pin.fixed: pin.reference for pin in pins if pin.reference not in kept}
    return _listing(task, _with(task.document, undone), pins)


def with_pins_of(task: tasks.Task, live: tasks.Task) -> tasks.Task:
    """Give a task from a file the live pins, and the live model, which a file doesn't name."""
    if tasks.value_at(task.document, MODEL) is None:
        document = task.document
        for key in effects.MODEL:
            document = copied(document, live.document, key)
        task = dataclasses.replace(task, document=document)
    return pinned(task, pins_of(live.document))


def listed_from(document: tasks.Document, keys: Collection[tasks.Key]) -> list[tasks.Key]:
    """The places in the list of pins that repeat what was written at or under these keys."""
    places = {each: key for key, each in find(document).items()}
    found: list[tasks.Key] = []
    for index, pin in enumerate(pins_of(document)):
        place, kind = places[pin.fixed], pin.reference.kind
        place = (*place, "ref") if kind == "workdir" else place
        if any(place[: len(key)] == key for key in keys):
            fields = ("name", "ref") if kind == "image" else ("ref",)
            found += [(*effects.PINS, str(index), "reference", field) for field in fields]
    return found


def without_list(document: tasks.Document) -> tasks.Document:
    return effects.without_metadata(document, effects.PINS)


def _in_force(document: tasks.Document, pins: list[Pin]) -> list[Pin]:
    present = set(find(document).values()) if pins else set()
    return sorted({pin.reference: pin for pin in reversed(pins) if pin.fixed in present}.values())


def _listing(task: tasks.Task, document: tasks.Document, pins: list[Pin]) -> tasks.Task:
    document = without_list(document)
    if listed := _in_force(document, pins):
        document = replaced(document, effects.PINS, msgspec.to_builtins(listed))
    if document == task.document:
        return task
    return dataclasses.replace(task, document=tasks.from_stored(document).document)


def _with(document: tasks.Document, new: Mapping[Reference, Reference]) -> tasks.Document:
    for key, old in find(document).items() if new else ():
        if old not in new:
            continue
        if old.kind == "image":
            prefix = "" if key[-1] == "docker" else _DOCKER
            document = replaced(document, key, f"{prefix}{new[old]}")
        elif old.kind == "model":
            document = replaced(document, key, new[old].ref)
        else:
            document = replaced(document, (*key, "ref"), new[old].ref)
            # `sky` leaves this variable in a task, and a replica prefers it to a commit.
            if tasks.value_at(document, ("envs", "GIT_TAG")) == old.ref:
                document = copied(document, {}, ("envs", "GIT_TAG"))
    return document
