"""The Pulumi package schema, made from the catalog of resources."""

import inspect
import typing
from typing import Any, Literal

from pulumi_skyserve.about import VERSION
from pulumi_skyserve.native import config
from pulumi_skyserve.program.options import NATIVE_PREFIX
from pulumi_skyserve.resources import catalog, reflection
from pulumi_skyserve.resources.service.inputs import Keys

Json = dict[str, Any]

#: The properties that are encrypted, however they were passed.
_SECRET = ("secrets", "headers", "credentials", "key")
_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean"}
_ANY = {"$ref": "pulumi.json#/Any"}
_LANGUAGES = {
    # Go keeps Pulumi's default import path, the only one that `pulumi package add` always links.
    "go": {"respectSchemaVersion": True},
    "nodejs": {"packageName": "pulumi-skyserve", "respectSchemaVersion": True},
}


def build(python_package: str) -> Json:
    """Build the schema. `python_package` is what generated SDKs and programs are to import."""
    python = {"packageName": python_package, "inputTypes": "classes-and-dicts"}
    named = _Types()
    resources = {NATIVE_PREFIX + name: _resource(name, named) for name in catalog.HANDLERS}
    settings = {n: {"type": "string", "description": text} for n, text in config.SETTINGS.items()}
    secrets = {**named.of(dict[str, str], ""), "description": config.SECRETS, "secret": True}
    forgets = {"type": "boolean", "description": config.DELETE_UNREACHABLE}
    return {
        "name": "skyserve",
        "displayName": "SkyServe",
        "version": VERSION,
        "description": "Previewed, checked and drift-aware rollouts on SkyPilot's SkyServe.",
        "keywords": ["pulumi", "skypilot", "skyserve", "category/infrastructure", "kind/native"],
        "license": "Apache-2.0",
        "language": {**_LANGUAGES, "python": {**python, "respectSchemaVersion": True}},
        "config": {"variables": settings | {"secrets": secrets, "delete_unreachable": forgets}},
        "provider": {
            "description": "Settings for a group of resources, in place of the stack's config.",
            "type": "object",
            "inputProperties": settings | {"secrets": secrets},
        },
        "resources": resources,
        "types": dict(sorted(named.found.items())),
    }


def _resource(name: str, named: "_Types") -> Json:
    handler = catalog.handler(name)
    inputs, outputs = named.record(handler.inputs), named.record(handler.outputs)
    return {
        "description": inputs["description"],
        "type": "object",
        "inputProperties": inputs["properties"],
        "requiredInputs": inputs["required"],
        "properties": outputs["properties"],
        "required": outputs["required"],
    }


class _Types:
    """Converts Python types to schema types, and collects those that need a name."""

    def __init__(self) -> None:
        self.found: dict[str, Json] = {}

    def record(self, declared: type, of_task: bool = False) -> Json:
        fields = reflection.fields(declared)
        return {
            "description": inspect.cleandoc(declared.__doc__ or ""),
            "type": "object",
            "properties": {field.name: self._property(field, of_task) for field in fields},
            "required": [field.name for field in fields if field.required],
        }

    def of(self, hint: Any, name: str) -> Json:
        choices = reflection.choices(hint)
        if len(choices) == 1:
            return self._one(choices[0], name)
        # An enum is named after its property, and a map beside it may have that name.
        plain = [str if typing.get_origin(each) is Literal else each for each in choices]
        return {"oneOf": [self._one(each, name) for each in plain]}

    def _one(self, hint: Any, name: str) -> Json:
        origin, members = typing.get_origin(hint), typing.get_args(hint)
        if origin is Literal:
            enum = {"type": "string", "enum": [{"value": value} for value in members]}
            return self._named(name.title().replace("_", ""), enum)
        if origin in (list, tuple):
            return {"type": "array", "items": self.of(members[0], name)}
        if origin is dict:
            return {"type": "object", "additionalProperties": self.of(members[1], name)}
        if hint is Keys:
            section, about = reflection.section(name), {"description": f"The keys of `{name}`."}
            return self._named(section.__name__, self.record(section, of_task=True) | about)
        if hint is Any:
            return dict(_ANY)
        if scalar := _SCALARS.get(getattr(hint, "__supertype__", hint)):
            return {"type": scalar}
        return self._named(hint.__name__, self.record(hint))

    def _property(self, field: reflection.Field, of_task: bool) -> Json:
        spec = self.of(field.type, field.name) | {"description": field.meaning}
        if of_task and field.default:  # The task format applies the default, so an SDK must not.
            spec["description"] += f" By default, {field.default}."
        elif not of_task and field.default is not None and "oneOf" not in spec:
            spec["default"] = field.default
        if field.name in _SECRET:
            spec["secret"] = True
        return spec

    def _named(self, name: str, spec: Json) -> Json:
        self.found[NATIVE_PREFIX + name] = spec
        return {"$ref": f"#/types/{NATIVE_PREFIX}{name}"}
