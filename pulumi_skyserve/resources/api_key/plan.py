"""Says who loses access by a change to a key. This module does no I/O."""

from collections.abc import Iterable, Sequence

from pulumi_skyserve.model.gateway import GatewayAddress, Key


def replacement(key: Key, is_sure: bool) -> str:
    verb = "is" if is_sure else "may be"
    return (
        f"replace: a new key {verb} made, and the old one ends in the same run. Clients that "
        f"still have the old key {key.name!r} then lose access"
    )


def losses(old: Key, new: Key, dropped: Sequence[GatewayAddress]) -> list[str]:
    lines = [lost(old, dropped)] if dropped else []
    if new.models is not None and old.models is None:
        lines.append(f"{_clients(old)} lose every model but {', '.join(new.models)}")
    elif gone := [each for each in old.models or () if not new.allows(each)]:
        lines.append(f"{_clients(old)} lose {', '.join(gone)}")
    return lines


def lost(key: Key, gateways: Iterable[object]) -> str:
    models = ", ".join(key.models or ["every model"])
    return f"{_clients(key)} lose {models} on {', '.join(map(str, gateways))}"


def _clients(key: Key) -> str:
    return f"clients of the key {key.name!r}"
