"""From a handler's diff to the property paths that the engine displays."""

from pulumi.runtime.proto import provider_pb2

from pulumi_skyserve.resources import paths, secret_properties
from pulumi_skyserve.resources.contract import Diff, Properties
from pulumi_skyserve.resources.state_format import PLACE
from pulumi_skyserve.task.document import Key, value_at

_Kind = provider_pb2.PropertyDiff


def response(diff: Diff, olds: Properties, news: Properties) -> provider_pb2.DiffResponse:
    """Build the engine's reply. `olds` and `news` are the old and new inputs."""
    changes = provider_pb2.DiffResponse
    reply = provider_pb2.DiffResponse(
        changes=changes.DIFF_SOME if diff.changed else changes.DIFF_NONE,
        deleteBeforeReplace=diff.delete_first,
        hasDetailedDiff=True,
    )
    olds, news = secret_properties.reveal(olds, olds), secret_properties.reveal(news, news)
    shown = {key: _shown_at(key, olds, news) for key in diff.changed}
    # The engine needs a changed path for a replacement, and for a change that no input shows.
    needed = diff.replaces or (() if any(shown.values()) else diff.changed)
    marked = {at: False for at in shown.values() if at}
    marked |= {shown[key] or (PLACE,): key in diff.replaces for key in needed}
    for key, replaces in marked.items():
        entry = reply.detailedDiff[paths.spell(key)]
        entry.inputDiff = True
        entry.kind = _kind(value_at(olds, key), value_at(news, key), replaces)
    reply.diffs.extend(dict.fromkeys(key[0] for key in marked))
    reply.replaces.extend(dict.fromkeys(key[0] for key, replaces in marked.items() if replaces))
    return reply


def _shown_at(key: Key, olds: Properties, news: Properties) -> Key | None:
    """Return the key, or the nearest parent whose inputs differ, as when it uses a short form."""
    for above in (key[:depth] for depth in range(len(key), 0, -1)):
        parents = (value_at(side, above[:-1]) for side in (olds, news))
        is_entry = all(isinstance(parent, dict) for parent in parents)
        if is_entry and value_at(olds, above) != value_at(news, above):
            return above
    return key if value_at(news, key) is not None else None


def _kind(old: object, new: object, replaces: bool) -> "provider_pb2.PropertyDiff.Kind.ValueType":
    if old is None:
        return _Kind.ADD_REPLACE if replaces else _Kind.ADD
    if new is None:
        return _Kind.DELETE_REPLACE if replaces else _Kind.DELETE
    return _Kind.UPDATE_REPLACE if replaces else _Kind.UPDATE
