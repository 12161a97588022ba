"""Showing a live task to a user, and applying their edits. This module does no I/O.

`restored` puts back what `shown` hides, so that a printed task can be edited and applied.
"""

import dataclasses
import re
from collections.abc import Iterable, Mapping
from typing import Any

from pulumi_skyserve import task as tasks
from pulumi_skyserve.lifecycle.revisions import content
from pulumi_skyserve.model import effects
from pulumi_skyserve.model.snapshot import Snapshot
from pulumi_skyserve.redaction import earlier_secrets
from pulumi_skyserve.redaction.redactor import MASK
from pulumi_skyserve.task import variables
from pulumi_skyserve.task.document import as_map, canonical, replaced, strings
from pulumi_skyserve.task.errors import Problem, spell

#: YAML reads the mask as this, if it has no quotes.
_UNQUOTED_MASK = [MASK.strip("[]")]
_PROBE = ("service", "readiness_probe")
_FILLED_IN = ("service", "file_mounts", "workdir", "volumes")
_SHORTEST = 4


def shown(live: Snapshot) -> tasks.Document:
    """The task with `[secret]` for each secret, and `content:<digest>` for each local source."""
    annotation = live.stored.annotation
    document = tasks.redacted(_whole(live), annotation.hidden)
    for key, text in list(strings(document)):  # A script may still contain an old secret.
        if (hidden := earlier_secrets.redact(text, annotation.earlier_secrets, live.hash)) != text:
            document = replaced(document, key, hidden)
    return document


def hides_anything(document: tasks.Document) -> bool:
    """Whether a document has `[secret]` masks, which only the live task can fill in."""
    return MASK in canonical(document) or canonical(_UNQUOTED_MASK) in canonical(document)


def is_unedited(document: tasks.Document, live: Snapshot) -> bool:
    return canonical(document) == canonical(shown(live))


def restored(document: tasks.Document, live: Snapshot | None) -> tuple[tasks.Document, list[str]]:
    """Return the document with the live value in place of each `[secret]`, and any warnings.

    The probe was stored with its variables filled in. So if a mask in the probe hides the value of
    a variable that the document changes, the probe gets the new value.
    """
    masked, real = (shown(live), _whole(live)) if live else ({}, {})
    before = variables.values_of(real)
    after = variables.values_of(variables.typed(_restored(document, masked, real, ())))
    # A very short value turns up in other text by chance.
    changed = [n for n, old in before.items() if after.get(n, old) != old and len(old) >= _SHORTEST]
    if changed and (probe := tasks.value_at(real, _PROBE)):
        real = replaced(real, _PROBE, _renewed(probe, {before[n]: after[n] for n in changed}))
    result: tasks.Document = _restored(document, masked, real, ())
    warnings = []
    for key, text in strings(result):
        is_as_written = tasks.value_at(document, key) == text
        if is_as_written and MASK in text:
            warnings.append(f"{spell(key)}: `{MASK}` hides nothing live, so it stays as text")
        stale = [name for name in changed if before[name] in text and after[name] not in text]
        if stale and (key[0] in _FILLED_IN or not is_as_written):
            warnings.append(f"{spell(key)} still holds the old value of {', '.join(stale)}")
    return result, warnings


def restarted(task: tasks.Task, nonce: str) -> tasks.Task:
    """The task with new `triggers`, which replace every replica and change nothing in one."""
    ours = (tasks.value_at(task.document, effects.TRIGGERS) or "").partition(content.RESTART)[0]
    document = effects.with_triggers(task.document, f"{ours}{content.RESTART}{nonce}")
    return dataclasses.replace(task, document=document)


def _whole(live: Snapshot) -> tasks.Document:
    """The unredacted task for `shown`. It states a count of 1, which the normal form omits."""
    if live.stored.task is None:
        return {}
    document = effects.without_triggers(live.stored.task.document)
    service = document.get("service")
    if service is not None and "replica_policy" not in service:
        return {**document, "service": {"replicas": 1, **service}}
    return document


def _restored(given: Any, masked: Any, live: Any, key: tasks.Key) -> Any:
    """Fill in the masks. `masked` and `live` are this key's redacted and real live values."""
    if given == MASK or (given == _UNQUOTED_MASK and (masked == MASK or key[:1] == ("secrets",))):
        if masked != MASK:
            raise Problem(
                key,
                f"`{MASK}` keeps a live secret, but there is none in this place. Write the "
                "value, or pass it with --secret or --env.",
            )
        return live
    if isinstance(given, str) and MASK in given and isinstance(masked, str):
        return _restored_text(given, masked, live, key)
    if isinstance(given, list) and isinstance(masked, list):
        pairs = _padded(zip(masked, live, strict=True), len(given))
        return [_restored(item, *pairs[i], (*key, str(i))) for i, item in enumerate(given)]
    if not isinstance(given, dict):
        return given
    masked, live = as_map(masked), as_map(live)
    if len(masked) != len(live) and any(MASK in name for name in given):
        raise Problem(key, f"several of its names read `{MASK}`. Write them with $VARIABLES.")
    names = dict(zip(masked, live, strict=True)) if len(masked) == len(live) else {}
    result = {}
    for name, item in given.items():
        real = names.get(name, name)
        restored = _restored(item, masked.get(name), live.get(real), (*key, name))
        result[real if MASK in name else name] = restored
    return result


def _restored_text(given: str, masked: str, live: Any, key: tasks.Key) -> Any:
    """A text that was edited can be restored if all its masks stand for one value."""
    if given == masked:
        return live
    parts = masked.split(MASK)
    if len(parts) == 1:
        return given
    if masked != MASK:
        length = (len(live) - sum(map(len, parts))) // (len(parts) - 1)
        secret = live[len(parts[0]) :][:length]
        if secret.join(parts) == live:
            return given.replace(MASK, secret)
    raise Problem(
        key,
        f"was edited, so it is unclear what each `{MASK}` in it stands for. Write the secrets' "
        "variables in their place, as in $TOKEN.",
    )


def _padded(pairs: Iterable[tuple[Any, Any]], length: int) -> list[tuple[Any, Any]]:
    return [*pairs, *[(None, None)] * length]


def _renewed(value: Any, new: Mapping[str, str]) -> Any:
    """Copy a value, replacing each old string in `new` by its new one."""
    if isinstance(value, dict):
        return {_renewed(name, new): _renewed(item, new) for name, item in value.items()}
    if isinstance(value, list):
        return [_renewed(item, new) for item in value]
    pattern = "|".join(map(re.escape, sorted(new, key=len, reverse=True)))
    return re.sub(pattern, lambda old: new[old[0]], value) if isinstance(value, str) else value
