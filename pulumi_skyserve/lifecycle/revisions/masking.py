"""Taking the secrets out of a revision's task, and putting values back. It does no I/O.

A secret key gets `[secret]`. Where its value occurs in other text, that text gets a placeholder
that names the key, so a rollback can fill in whatever value the key has by then.
"""

import dataclasses
import hashlib
import re
import urllib.parse
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pulumi_skyserve import task as tasks
from pulumi_skyserve.model.revision import Revision
from pulumi_skyserve.redaction.redactor import MASK, Redactor
from pulumi_skyserve.task.document import canonical, leaves, replaced, strings

Secrets = Mapping[tasks.Key, Any]

#: A shorter value turns up in other text by chance.
_SHORTEST = 4
_SCHEME = re.compile(r"\A(bearer|basic|token)\s+", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"\[secret:\d:[^\]]*\]")


def secrets_of(document: tasks.Document, hidden: Iterable[tasks.Key]) -> dict[tasks.Key, Any]:
    """Every secret value of a task, by its key. The digest of a secret path is no secret."""
    keys = [*tasks.secret_keys(document), *hidden]
    found = [pair for key in keys for pair in leaves(tasks.value_at(document, key), key)]
    files = tasks.local_sources(document)
    return {key: value for key, value in found if value is not None and key not in files}


def masked(revision: Revision, secrets: Secrets) -> Revision:
    """Hide these secrets in the revision's task. They may be those of a later task."""
    if revision.task is None:
        return revision
    own = {key: tasks.value_at(revision.task, key) for key in secrets}
    own = {key: value for key, value in own.items() if value not in (None, MASK)}
    document = revision.task
    for key in own:
        document = replaced(document, key, MASK)
    for values in (own, secrets):
        document = _rewritten(document, _placeholders(values))
    # A text in which a secret is spelled in some other way is a secret as a whole.
    needles = Redactor(str(value) for value in (*own.values(), *secrets.values())).needles
    for key, text in list(strings(document)):
        if any(needle in _PLACEHOLDER.sub("\0", text).replace(MASK, "\0") for needle in needles):
            own[key] = tasks.value_at(revision.task, key)
            document = replaced(document, key, MASK)
    text = canonical(document)
    named = {key: value for key, value in secrets.items() if f":{_name(key)}]" in text}
    prints = {key: _fingerprint(key, value) for key, value in (named | own).items()}
    prints |= dict(revision.secrets)
    return dataclasses.replace(revision, task=document, secrets=tuple(sorted(prints.items())))


def unmasked(document: tasks.Document, secrets: Secrets) -> tasks.Document:
    """Undo `masked`, with these values."""
    meanings = {
        placeholder: text
        for key, value in secrets.items()
        for placeholder, text in _spellings(key, str(value))
    }
    result: tasks.Document = _rewritten(document, meanings)
    for key, value in secrets.items():
        if tasks.value_at(document, key) == MASK:
            result = replaced(result, key, value)
    return result


def shown(document: tasks.Document) -> tasks.Document:
    """A masked task as `get` prints it, with `[secret]` for each placeholder."""
    result: tasks.Document = _mapped(document, lambda text: _PLACEHOLDER.sub(MASK, text))
    return result


def served_with(revision: Revision, candidates: Iterable[tasks.Task]) -> dict[tasks.Key, Any]:
    """Find, among other tasks, the values that the revision's secrets had. Some may be missing."""
    documents = [task.document for task in candidates]
    return {
        key: value
        for key, fingerprint in revision.secrets
        for value in (tasks.value_at(document, key) for document in documents)
        if value is not None and _fingerprint(key, value) == fingerprint
    }


def _fingerprint(key: tasks.Key, value: Any) -> str:
    """It is long enough to choose among a few values, and too short to confirm a guess."""
    return hashlib.blake2b(canonical([key, value]).encode(), digest_size=3).hexdigest()


def _name(key: tasks.Key) -> str:
    return urllib.parse.quote(".".join(key), safe="")


def _spellings(key: tasks.Key, value: str) -> list[tuple[str, str]]:
    forms = (value, _SCHEME.sub("", value), urllib.parse.quote(value, safe=""))
    return [(f"[secret:{index}:{_name(key)}]", form) for index, form in enumerate(forms)]


def _placeholders(secrets: Secrets) -> dict[str, str]:
    """The placeholder for each spelling. A value that several keys share goes by `secrets`."""
    found = {MASK: MASK}
    for key in sorted(secrets, key=lambda key: (key[0] != "secrets", key)):
        for placeholder, text in _spellings(key, str(secrets[key])):
            if len(text) >= _SHORTEST:
                found.setdefault(text, placeholder)
    return found


def _rewritten(document: tasks.Document, new: Mapping[str, str]) -> Any:
    """Replace each old text in `new`, in one pass that leaves other placeholders whole."""
    olds = map(re.escape, sorted(new, key=len, reverse=True))
    pattern = re.compile("|".join([_PLACEHOLDER.pattern, *olds]))
    return _mapped(document, lambda text: pattern.sub(lambda old: new.get(old[0], old[0]), text))


def _mapped(value: Any, change: Callable[[str], str], key: tasks.Key = ()) -> Any:
    """Change every string but a digest of files, and the names that variables can fill in."""
    if isinstance(value, list):
        return [_mapped(item, change, key) for item in value]
    if isinstance(value, dict):
        is_free = key in (("file_mounts",), ("volumes",)) or "post_data" in key
        return {
            change(name) if is_free else name: _mapped(item, change, (*key, name))
            for name, item in value.items()
        }
    is_text = isinstance(value, str) and not value.startswith(tasks.CONTENT)
    return change(value) if is_text else value
