"""The Pulumi package schema, made from the models that check the resources' arguments."""

import inspect
import types
import typing
from typing import Annotated, Any, Literal

import pydantic
from pydantic.fields import FieldInfo

from pulumi_skyserve.about import VERSION
from pulumi_skyserve.native import config, shapes
from pulumi_skyserve.program.classes import NATIVE_PREFIX
from pulumi_skyserve.resources import arguments
from pulumi_skyserve.resources.exporter import handler
from pulumi_skyserve.resources.exporter.inputs import ExporterArguments

Json = dict[str, Any]
Model = type[pydantic.BaseModel]

#: Each resource's arguments.
INPUTS: dict[str, type[arguments.Model]] = {
    "Service": arguments.ServiceArguments,
    "Pool": arguments.PoolArguments,
    "Replica": arguments.ReplicaArguments,
    "MetricsExporter": ExporterArguments,
}
_OUTPUTS: dict[str, Model] = {
    "Service": shapes.ServiceOutputs,
    "Pool": shapes.PoolOutputs,
    "Replica": shapes.ReplicaInfo,
}
_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean"}
_ANY = {"$ref": "pulumi.json#/Any"}
_LANGUAGES = {
    "go": {"importBasePath": "pulumi-skyserve/skyserve", "respectSchemaVersion": True},
    "nodejs": {"packageName": "pulumi-skyserve", "respectSchemaVersion": True},
    # No Python SDK is generated. This makes `pulumi import` print a program for our own classes.
    "python": {"packageName": "pulumi_skyserve.native", "inputTypes": "classes-and-dicts"},
}


def build() -> Json:
    named = _Types()
    resources = {NATIVE_PREFIX + name: _resource(name, named) for name in INPUTS}
    settings = _texts(config.SETTINGS)
    secrets = {**named.of(dict[str, str], ""), "description": config.SECRETS, "secret": True}
    return {
        "name": "skyserve",
        "displayName": "SkyServe",
        "version": VERSION,
        "description": "Previewed, checked and drift-aware rollouts on SkyPilot's SkyServe.",
        "keywords": ["pulumi", "skypilot", "skyserve", "category/infrastructure", "kind/native"],
        "license": "Apache-2.0",
        "language": _LANGUAGES,
        "config": {"variables": settings | {"secrets": secrets}},
        "provider": {
            "description": "Settings for a group of resources, in place of the stack's config.",
            "type": "object",
            "inputProperties": settings | {"secrets": secrets},
        },
        "resources": resources,
        "types": dict(sorted(named.found.items())),
    }


def _resource(name: str, named: "_Types") -> Json:
    inputs = named.record(INPUTS[name])
    if name in _OUTPUTS:
        outputs = named.record(_OUTPUTS[name])
    else:
        outputs = {"properties": _texts(handler.OUTPUTS), "required": list(handler.OUTPUTS)}
    return {
        "description": inputs["description"],
        "type": "object",
        "inputProperties": inputs["properties"],
        "requiredInputs": inputs["required"],
        "properties": outputs["properties"],
        "required": outputs["required"],
    }


def _texts(descriptions: dict[str, str]) -> Json:
    return {name: {"type": "string", "description": text} for name, text in descriptions.items()}


class _Types:
    """Spells Python's types in the schema, and collects those that need a name."""

    def __init__(self) -> None:
        self.found: dict[str, Json] = {}

    def record(self, model: Model, meanings: dict[str, str] | None = None) -> Json:
        fields = model.model_fields
        return {
            "description": inspect.cleandoc(model.__doc__ or ""),
            "type": "object",
            "properties": {n: self._property(n, field, meanings) for n, field in fields.items()},
            "required": [name for name, field in fields.items() if field.is_required()],
        }

    def of(self, annotation: Any, field: str) -> Json:
        origin, members = typing.get_origin(annotation), typing.get_args(annotation)
        if origin is Annotated:
            return self.of(members[0], field)
        if origin in (typing.Union, types.UnionType):
            choices = [self.of(each, field) for each in members if each is not type(None)]
            return choices[0] if len(choices) == 1 else {"oneOf": choices}
        if origin is Literal:
            enum = {"type": "string", "enum": [{"value": value} for value in members]}
            return self._named(field.title().replace("_", ""), enum)
        if origin is list:
            return {"type": "array", "items": self.of(members[0], field)}
        if origin is dict and field in shapes.SECTIONS:
            model, meanings = shapes.SECTIONS[field]
            about = {"description": f"The keys of `{field}`."}
            return self._named(model.__name__, self.record(model, meanings) | about)
        if origin is dict:
            return {"type": "object", "additionalProperties": self.of(members[1], field)}
        if annotation is Any:
            return dict(_ANY)
        if annotation in _SCALARS:
            return {"type": _SCALARS[annotation]}
        return self._named(annotation.__name__.removesuffix("Arguments"), self.record(annotation))

    def _property(self, name: str, field: FieldInfo, meanings: dict[str, str] | None) -> Json:
        spec = self.of(field.annotation, name)
        spec["description"] = meanings[name] if meanings else field.description
        if meanings and name in shapes.SECTION_DEFAULTS and not field.is_required():
            spec["description"] += f" By default, {shapes.SECTION_DEFAULTS[name]}."
        if type(field.default) in _SCALARS:
            spec["default"] = field.default
        if name == "headers" or arguments.Secret() in field.metadata:
            spec["secret"] = True
        return spec

    def _named(self, name: str, spec: Json) -> Json:
        self.found[NATIVE_PREFIX + name] = spec
        return {"$ref": f"#/types/{NATIVE_PREFIX}{name}"}
