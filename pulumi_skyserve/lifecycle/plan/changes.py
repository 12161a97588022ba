"""The lines of a plan that show each changed key's old and new value. They show no secret."""

import dataclasses
import difflib
import json
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

import msgspec

from pulumi_skyserve import files
from pulumi_skyserve import task as tasks
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.plan import pin_changes, sizes
from pulumi_skyserve.lifecycle.state import State
from pulumi_skyserve.model import effects
from pulumi_skyserve.model.snapshot import Snapshot
from pulumi_skyserve.redaction import earlier_secrets
from pulumi_skyserve.redaction.redactor import Redactor
from pulumi_skyserve.task import secret_places
from pulumi_skyserve.task.declared import DEFAULTS
from pulumi_skyserve.task.document import strings
from pulumi_skyserve.task.errors import printable, spell

_MOST_KEYS, _MOST_FILES, _MOST_LINES = 50, 10, 40
_WIDTH = 160
#: How much of two long values' common start is kept, ahead of their first difference.
_LEAD = 20
_SCRIPTS = (("run",), ("setup",))
_ARGUMENTS: dict[tasks.Key, tasks.Key] = {
    effects.TRIGGERS: ("triggers",),
    **dict.fromkeys(effects.MODEL, ("model",)),
}


def key_names(keys: Iterable[tasks.Key]) -> list[str]:
    """Keys as users know them: `replicas`, not `service.replicas`."""
    names = [_ARGUMENTS.get(key, key) for key in keys]
    names = [key for key in names if key != effects.PINS] or [("pins",) for _ in names]
    short = [key[1:] if key[0] in ("service", "pool") and key[1:] else key for key in names]
    return list(dict.fromkeys(map(spell, short)))


def files_changed(key: tasks.Key, old: Desired, new: Desired) -> files.Changes | None:
    before, after = old.sources.get(key), new.sources.get(key)
    return files.changes(before.index, after.index) if before and after else None


def as_live(state: State) -> Desired:
    """The live task, with the local files that it still shares with the last rollout."""
    was, live = state.desired, state.live_task
    ours = {
        key: source
        for key, source in was.sources.items()
        if tasks.value_at(was.task.document, key) == tasks.value_at(live.document, key)
    }
    return dataclasses.replace(was, task=live, sources=ours)


def of_update(
    keys: Collection[tasks.Key], old: State, new: Desired, live: Snapshot | None = None
) -> list[str]:
    """List the changed keys. `live` is used to recognise a secret that was used before."""
    remembered = live.stored.annotation.earlier_secrets if live else ()
    recorded = [task.document for task in (old.desired.task, old.good) if task]

    def is_earlier(key: tasks.Key, value: Any) -> bool:
        if any(tasks.value_at(document, key) == value for document in recorded):
            return True
        return bool(live and earlier_secrets.includes(remembered, str(value), live.hash))

    was = as_live(old)
    redactor, is_secret = _secrets(old, new)
    # The serving port is opened along with `ports`, so one line says both.
    keys = [key for key in keys if key != ("resources", "ports") or effects.PORT not in keys]
    pins = pin_changes.lines(was.task, new.task, keys)
    keys = pin_changes.other_keys(was.task, new.task, keys)
    listed = [key for index, key in enumerate(keys) if index < _MOST_KEYS or is_secret(key)]
    lines: list[str] = []
    for key in listed:
        before, after = (_value(each, key) for each in (was, new))
        if key == effects.TRIGGERS:
            first, rest = "changed", []
        elif _is_content(before) and _is_content(after):
            first, *rest = _files(files_changed(key, was, new), redactor)
        elif is_secret(key):
            first, rest = _secret(before, after, after and is_earlier(key, after)), []
        else:
            shown = [_shown(each, key, redactor) for each in (was, new)]
            first, *rest = _script(*shown) if key in _SCRIPTS else [_values(*shown)]
        lines += [f"{key_names([key])[0]}: {first}", *(f"  {_cut(line)}" for line in rest)]
    return [*map(redactor.text, pins), *lines, *_more(len(keys) - len(listed), "key")]


def of_drift(state: State, keys: Iterable[tasks.Key]) -> list[str]:
    """List only the live values, so that arrows in a plan always point to what `up` deploys."""
    live = as_live(state)
    redactor, is_secret = _secrets(state, live)
    return [
        f"{key_names([key])[0]} is now {_cut(_json(_shown(live, key, redactor)))}"
        for key in keys
        if not (is_secret(key) or key in (effects.TRIGGERS, effects.PINS, *_SCRIPTS))
    ][:_MOST_KEYS]


def of_options(names: Collection[str], old: Desired, new: Desired) -> list[str]:
    """List the changed options. Checks can contain secrets, so their values are left out."""
    before, after = dataclasses.asdict(old.options), dataclasses.asdict(new.options)
    listed = [name for name in names if name in after and name != "checks"]
    keys = tasks.changed_keys(*({name: each[name] for name in listed} for each in (before, after)))
    lines = [
        f"{spell(key)}: {_values(tasks.value_at(before, key), tasks.value_at(after, key))}"
        for key in keys
    ]
    if "checks" in names and _secrets_in_checks(old) != _secrets_in_checks(new):
        lines.append("checks: changed (secret)")
    return lines


def _secrets_in_checks(desired: Desired) -> set[str]:
    texts = [text for _, text in strings(json.loads(msgspec.json.encode(desired.options.checks)))]
    return {secret for secret in desired.secret_values if any(secret in text for text in texts)}


def _secrets(old: State, new: Desired) -> tuple[Redactor, Callable[[tasks.Key], bool]]:
    """Return a redactor for the old and new secrets, and a test of whether a key is secret."""
    sides = (as_live(old), old.desired, new)
    values = {*old.secret_values, *(value for side in sides for value in side.secret_values)}
    hidden = [key for s in sides for key in (*s.hidden, *tasks.secret_keys(s.task.document))]
    return Redactor(values), lambda key: any(key[: len(h)] == h[: len(key)] for h in hidden)


def _value(desired: Desired, key: tasks.Key) -> Any:
    value = tasks.value_at(desired.task.document, key)
    if value is None and key == ("service", "replicas") and sizes.is_fixed(desired.task):
        return desired.task.scaling.min_replicas  # The normal form leaves out a count of 1.
    return DEFAULTS["TaskFile"].get(key[0]) if value is None and len(key) == 1 else value


def _shown(desired: Desired, key: tasks.Key, redactor: Redactor) -> Any:
    value = _value(desired, key)
    if _is_content(value):
        value = desired.sources[key].path if key in desired.sources else "local files"
    return secret_places.scrubbed(value, redactor, key)


def _is_content(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(tasks.CONTENT)


def _secret(before: Any, after: Any, is_earlier: bool) -> str:
    if before is None or after is None:
        return "added (secret)" if before is None else "removed (secret)"
    return "changed (secret), back to an earlier value" if is_earlier else "changed (secret)"


def _json(value: Any) -> str:
    return "unset" if value is None else printable(json.dumps(value, ensure_ascii=False))


def _values(before: Any, after: Any) -> str:
    one, other = _json(before), _json(after)
    if one == other:
        return "changed where it holds a secret"
    same = next((i for i, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), len(one))
    if max(len(one), len(other)) > _WIDTH and same > _LEAD:
        one, other = (f"…{text[same - _LEAD :]}" for text in (one, other))
    return f"{_cut(one)} → {_cut(other)}"


def _script(before: str | None, after: str | None) -> list[str]:
    old, new = ((text or "").splitlines() for text in (before, after))
    changed = [printable(line) for line in _changed_lines(old, new)]
    if not changed:
        return ["changed where it holds a secret, or in its line ends"]
    removed = sum(line.startswith("-") for line in changed)
    heading = f"{sizes.counted(removed, 'line')} removed, {len(changed) - removed} added"
    return [heading, *changed[:_MOST_LINES], *_more(len(changed) - _MOST_LINES, "line")]


def _changed_lines(old: list[str], new: list[str]) -> Iterator[str]:
    for verb, i, end_i, j, end_j in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if verb != "equal":
            yield from (f"- {line}" for line in old[i:end_i])
            yield from (f"+ {line}" for line in new[j:end_j])


def _files(changes: files.Changes | None, redactor: Redactor) -> list[str]:
    if changes is None:
        return ["the content changed, and there is no list of its files to compare"]
    kinds = {"added": changes.added, "edited": changes.edited, "removed": changes.removed}
    heading = ", ".join(f"{len(names)} {verb}" for verb, names in kinds.items() if names)
    named = [
        f"{verb} {printable(redactor.text(name))}"
        for verb, names in kinds.items()
        for name in names
        if name
    ][:_MOST_FILES]
    return [
        heading or "changed",
        *named,
        *(_more(changes.count - len(named), "file") if named else []),
    ]


def _more(count: int, thing: str) -> list[str]:
    return [f"and {sizes.counted(count, f'more {thing}')}"] if count > 0 else []


def _cut(text: str) -> str:
    return text if len(text) <= _WIDTH else f"{text[:_WIDTH]}…"
