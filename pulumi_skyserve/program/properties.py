"""From a constructor's arguments to the properties that it registers."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pulumi

_CONFIG_KEYS = ("controller", "pool_controller", "owner")
_ROOT = "pulumi:pulumi:Stack"


def build(
    type_token: str,
    resource_name: str,
    arguments: Mapping[str, Any],
    outputs: Sequence[str],
    opts: pulumi.ResourceOptions | None,
) -> dict[str, Any]:
    """The arguments, a placeholder for each output, and the resource's `Setting` as `sealed`.

    A provider isn't told all of that. And since `sealed` goes in as a secret, the engine
    encrypts whatever the provider puts under that name.
    """
    given = {name: _plain(value) for name, value in arguments.items() if value is not None}
    for name in ("envs", "secrets"):
        if isinstance(given.get(name), dict):
            given[name] = {key: _text(value) for key, value in given[name].items()}
    setting = _setting(type_token, resource_name, opts.parent if opts else None, dict(given))
    if "secrets" in given:
        given["secrets"] = pulumi.Output.secret(given["secrets"])
    return {**dict.fromkeys(outputs), **given, "sealed": pulumi.Output.secret(setting)}


def whole(value: Any) -> Any:
    """Numbers reach a program as floats, so turn the whole ones back into integers."""
    if isinstance(value, Mapping):
        return {name: whole(item) for name, item in value.items()}
    if isinstance(value, list):
        return [whole(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


async def _setting(
    type_token: str, name: str, parent: pulumi.Resource | None, given: Mapping[str, Any]
) -> str:
    """Not an `Output`: one made from the parent's URN would make a child depend on itself."""
    stack = pulumi.Config("skyserve")
    outputs = [found for key, value in given.items() for found in _outputs((key,), value)]
    parent_type = str(await parent.urn.future()).split("::")[2] if parent else _ROOT
    types = type_token if parent_type == _ROOT else f"{parent_type}${type_token}"
    fields = {
        "urn": f"urn:pulumi:{pulumi.get_stack()}::{pulumi.get_project()}::{types}::{name}",
        "organization": pulumi.get_organization(),
        "config": {key: value for key in _CONFIG_KEYS if (value := stack.get(key))},
        "wrapped": sorted({key for key, output in outputs if await output.is_secret()}),
    }
    return json.dumps(fields)


def _outputs(
    key: tuple[str, ...], value: Any
) -> Iterator[tuple[tuple[str, ...], pulumi.Output[Any]]]:
    """Each `Output` within a value, with its argument and, in a map, its entry."""
    if isinstance(value, pulumi.Output):
        yield key[:2], value
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from _outputs((*key, name), item)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _outputs((*key, str(index)), item)


def _plain(value: Any) -> Any:
    if isinstance(value, pulumi.Output):  # First: it answers to any attribute or index.
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {str(name): _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value


def _text(value: Any) -> Any:
    """On the wire every number is a float, which would turn 1.0 into 1 and round a long id."""
    return str(value) if isinstance(value, bool | int | float) else value
