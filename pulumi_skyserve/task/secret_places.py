"""Finding and hiding the secrets in a task."""

from collections.abc import Iterable
from typing import Any

from pulumi_skyserve.redaction import labelled
from pulumi_skyserve.redaction.redactor import MASK, Redactor, url_credential
from pulumi_skyserve.task import variables
from pulumi_skyserve.task.document import Document, Key, as_map, replaced, strings, value_at
from pulumi_skyserve.task.normal import resources

_HEADERS = ("service", "readiness_probe", "headers")
_POST_DATA = ("service", "readiness_probe", "post_data")
_GIT_URL = ("workdir", "url")


def secret_keys(document: Document) -> list[Key]:
    """Return the keys of secrets, probe headers, Docker passwords and a git URL with a login."""
    keys: list[Key] = [("envs", variables.DOCKER_LOGIN["password"])]
    for section in (("secrets",), _HEADERS):
        keys += [(*section, name) for name in as_map(value_at(document, section))]
    candidates: list[Key] = [("resources",)]
    for group in resources.GROUPS:
        if isinstance(listed := value_at(document, ("resources", group)), list):
            candidates += [("resources", group, str(i)) for i in range(len(listed))]
    keys += [(*candidate, "_docker_login_config", "password") for candidate in candidates]
    if url_credential(str(value_at(document, _GIT_URL))):
        keys.append(_GIT_URL)
    return sorted(key for key in keys if value_at(document, key) is not None)


def secret_values(document: Document, also: Iterable[Key] = ()) -> set[str]:
    """Return every string at or under the secret keys and the keys in `also`.

    A secret script is secret for a key within it, which a replica may print on its own. So
    whatever looks like a key within a value counts too.
    """
    values = _whole_values(document, also)
    return values.union(*map(labelled.keys_within, values))


def _whole_values(document: Document, also: Iterable[Key]) -> set[str]:
    values: set[str] = set()
    for key in (*secret_keys(document), *also):
        value = value_at(document, key)
        # A variable that YAML read as a number still reaches the replica as text.
        if len(key) == 2 and key[0] in ("envs", "secrets") and value is not None:
            values.add(str(value))
        values.update(text for _, text in strings(value))
    return values - {""}


def redacted(document: Document, also: Iterable[Key] = ()) -> Document:
    """Return a copy with `[secret]` at the secret keys and `also`, and in place of their values."""
    keys = [*secret_keys(document), *also]
    masked = document
    for key in keys:
        if value_at(masked, key) is not None:
            masked = replaced(masked, key, MASK)
    result: Document = scrubbed(masked, Redactor(_whole_values(document, keys)))
    return result


def scrubbed(value: Any, redactor: Redactor, key: Key = ()) -> Any:
    """Return the value at `key` with its strings, and the names that users choose, redacted."""
    if isinstance(value, str):
        return redactor.text(value)
    if isinstance(value, list):
        return [scrubbed(item, redactor, key) for item in value]
    if not isinstance(value, dict):
        return value
    is_free = key in (("file_mounts",), ("volumes",), _HEADERS) or key[:3] == _POST_DATA
    return {
        redactor.text(name) if is_free else name: scrubbed(item, redactor, (*key, name))
        for name, item in value.items()
    }
