"""From a constructor's arguments to the properties that it registers."""

import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pulumi

from pulumi_skyserve.program import options

_CONFIG_KEYS = (
    *("controller", "pool_controller", "workspace", "owner"),
    *("inline_files_kib", "price_catalog", "gpu_prices", "pin"),
)
_ROOT = "pulumi:pulumi:Stack"

Key = tuple[str, ...]


def build(
    type_token: str,
    resource_name: str,
    arguments: Mapping[str, Any],
    outputs: Sequence[str],
    opts: pulumi.ResourceOptions,
) -> dict[str, Any]:
    """Return the arguments, a placeholder for each output, and the `ProgramInfo` for `check`."""
    given = {name: value for name, value in arguments.items() if value is not None}
    for name in ("envs", "secrets"):
        if isinstance(given.get(name), Mapping):
            given[name] = {key: _text(value) for key, value in given[name].items()}
    if "gateways" in given:
        given["gateways"] = _addresses(given["gateways"])
    given = _plain(given)
    _refuse_expected_nulls(resource_name, given.get("checks"))
    if type_token.endswith((":Service", ":Pool")):
        of_this_run()["_declared"] = of_this_run().get("_declared", 0) + 1
    setting = _program_info(type_token, resource_name, opts, dict(given))
    if isinstance(secrets := given.get("secrets"), dict):
        # Wrap each separately, so that a preview knows their names even when it lacks a value.
        given["secrets"] = {n: pulumi.Output.secret(v) for n, v in secrets.items() if v is not None}
    elif secrets is not None:
        given["secrets"] = pulumi.Output.secret(secrets)
    return {**dict.fromkeys(outputs), **given, "setting": setting}


def of_this_run(fallback: object = None) -> dict[str, Any]:
    """Return storage on the stack's root resource, as one process may run several programs.

    Under Pulumi's mocks there may be no root, and `fallback` is used.
    """
    return getattr(pulumi.runtime.get_root_resource() or fallback, "__dict__", {})


def whole(value: Any) -> Any:
    """Numbers reach a program as floats, so turn the whole ones back into integers."""
    if isinstance(value, Mapping):
        return {name: whole(item) for name, item in value.items()}
    if isinstance(value, list):
        return [whole(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


async def _program_info(
    type_token: str, name: str, opts: pulumi.ResourceOptions, given: Mapping[str, Any]
) -> str:
    """Build the `ProgramInfo`. An `Output` of the parent's URN would make a dependency cycle."""
    stack, is_preview = pulumi.Config("skyserve"), pulumi.runtime.is_dry_run()
    outputs = [(key, leaf) for key, leaf in _leaves((), given) if isinstance(leaf, pulumi.Output)]
    parent_type = str(await opts.parent.urn.future()).split("::")[2] if opts.parent else _ROOT
    types = type_token if parent_type == _ROOT else f"{parent_type}${type_token}"
    all_known = all([await output.is_known() for _, output in outputs])
    fields = {
        "urn": f"urn:pulumi:{pulumi.get_stack()}::{pulumi.get_project()}::{types}::{name}",
        "organization": pulumi.get_organization(),
        "config": {key: value for key in _CONFIG_KEYS if (value := stack.get(key))},
        "wrapped": sorted([key for key, output in outputs if await output.is_secret()]),
        "late": sorted([key for key, output in outputs if await output.resources()]),
        "files_may_come": is_preview and opts.depends_on not in (None, []),
        "skipped": not is_preview and not all_known,
        "deploys": not is_preview,
        "declared": of_this_run().get("_declared", 0),
        "options": options.for_provider(type_token, opts),
    }
    return json.dumps(fields)


def _refuse_expected_nulls(name: str, checks: Any) -> None:
    """Refuse a check that expects None. The SDK drops it, so the check would always pass."""
    for key, value in _leaves((), checks):
        if value is None and key[1:2] == ("json",) and len(key) > 2:
            raise pulumi.RunError(
                f"{name!r}: checks[{key[0]}].json expects None at {'.'.join(key[2:])}, but Pulumi "
                "drops a None on its way to the provider. Look for it with `contains` instead."
            )


def _leaves(key: Key, value: Any) -> Iterator[tuple[Key, Any]]:
    """Each value within the maps and lists of a value, with its place."""
    if isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves((*key, str(name)), item)
    else:
        yield key, value


def _plain(value: Any) -> Any:
    if isinstance(value, pulumi.Output):  # This comes first, as an `Output` has every attribute.
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {str(name): _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, int) and abs(value) > sys.float_info.max:
        return sys.float_info.max  # The SDK would crash on more; `check` refuses this value.
    return value


def _addresses(gateways: Any) -> Any:
    """Put each `Gateway`'s address in its place. Anything else is left for `check` to judge."""
    if isinstance(gateways, list | tuple):
        return list(map(_addresses, gateways))
    is_resource = isinstance(gateways, pulumi.Resource)
    return getattr(gateways, "address", gateways.urn) if is_resource else gateways


def _text(value: Any) -> Any:
    """Send scalars as text. As floats on the wire, 1.0 would become 1 and a long id be rounded."""
    return str(value) if isinstance(value, bool | int | float) else value
