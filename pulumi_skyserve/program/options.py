"""Pulumi's own resource options: what the engine gets of them, and what the provider is told."""

import copy
import re
from typing import Any

import pulumi

#: A resource's type is one of these, then its class's name.
DYNAMIC_PREFIX = "pulumi-python:dynamic/skyserve:"
NATIVE_PREFIX = "skyserve:index:"

_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}


def refuse_unsupported(token: str, name: str, opts: pulumi.ResourceOptions) -> None:
    kind = token.rpartition(":")[2]
    for option in ("import_", "id"):
        if token.startswith(DYNAMIC_PREFIX) and getattr(opts, option) is not None:
            raise pulumi.RunError(
                f"{kind} {name!r}: the option `{option}` needs the plugin, as Pulumi can't import "
                "into a dynamic provider. Use `import pulumi_skyserve.native as skyserve`, or "
                "remove the option and give the service's `name` with `adopt=True`."
            )
    if opts.custom_timeouts and kind not in ("Service", "Pool"):
        pulumi.log.warn(f"{kind} {name!r}: `custom_timeouts` has no effect here. Remove it.")


def for_engine(token: str, name: str, opts: pulumi.ResourceOptions) -> pulumi.ResourceOptions:
    """Add an alias for the other provider's type, under this name and under each earlier one.

    A stack can then change provider, either way, by changing its import. Children inherit aliases.
    """
    prefix = DYNAMIC_PREFIX if token.startswith(NATIVE_PREFIX) else NATIVE_PREFIX
    twin = prefix + token.rpartition(":")[2]
    # Give the URN where it is known, as the SDK creates a dozen outputs to compute one.
    urn = f"urn:pulumi:{pulumi.get_stack()}::{pulumi.get_project()}::{twin}::{name}"
    aliases = [*(opts.aliases or ()), pulumi.Alias(type_=twin) if opts.parent else urn]
    for alias in opts.aliases or ():
        if isinstance(alias, pulumi.Alias) and not isinstance(alias.type_, str):
            aliases.append(twinned := copy.copy(alias))
            twinned.type_ = twin
    result = copy.copy(opts)
    result.aliases = aliases
    # The engine refuses a path into a map that only the task file has, so `check` applies those.
    result.ignore_changes = [p for p in opts.ignore_changes or () if not re.search(r"[.\[]", p)]
    return result


def for_provider(token: str, opts: pulumi.ResourceOptions) -> dict[str, Any]:
    """The fields of `resources.contract.ResourceOptions`."""
    timeouts = vars(opts.custom_timeouts) if opts.custom_timeouts else {}
    return {
        "ignore_changes": list(opts.ignore_changes or ()),
        "replace_on_changes": list(opts.replace_on_changes or ()),
        "hide_diffs": list(opts.hide_diffs or ()),
        "delete_first": opts.delete_before_replace or _autonaming_deletes_first(token),
        "custom_timeouts": {verb: _seconds(text) for verb, text in timeouts.items() if text},
    }


def _autonaming_deletes_first(token: str) -> bool:
    """From CLI 3.146, a name with no random part makes every replacement delete first."""
    config = pulumi.Config("pulumi").get_object("autonaming") or {}
    provider = config.get("providers", {}).get(token.partition(":")[0], {})
    for rule in (provider.get("resources", {}).get(token, {}), provider, config):
        if pattern := rule.get("pattern"):
            return not re.search(r"\$\{(hex|alphanum|string|num|uuid)", pattern)
        if mode := rule.get("mode"):
            return mode in ("verbatim", "disabled")
    return False


def _seconds(duration: str) -> float:
    """Read a duration such as `1h30m`. The engine refuses one that is not valid."""
    parts = re.findall(r"(\d*\.?\d+)(ns|us|ms|s|m|h)", str(duration))
    return sum(float(number) * _SECONDS[unit] for number, unit in parts)
