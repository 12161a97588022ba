"""The Python modules that are made from the catalog of resources and from the task's keys."""

import dataclasses
import subprocess
import sys
import typing
from typing import Any, Literal

from pulumi_skyserve.model.canary import Canary
from pulumi_skyserve.model.check import Check
from pulumi_skyserve.model.gateway import Affinity, Route
from pulumi_skyserve.model.options import Options
from pulumi_skyserve.model.outputs import ReplicaInfo, SharedOutputs
from pulumi_skyserve.model.scaling import Scaling, ScheduleWindow
from pulumi_skyserve.native import config
from pulumi_skyserve.resources import catalog, reflection
from pulumi_skyserve.resources.service.inputs import Keys, Model, SharedInputs, Variable
from pulumi_skyserve.task.document import LocalPath
from pulumi_skyserve.task.validation import keys

TYPES = '''\
"""The resources' classes, arguments and outputs, typed for editors. Made by `make generate`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from pulumi import Input, Output, ResourceOptions
from typing_extensions import Required, Unpack

from pulumi_skyserve.program.resource import Resource

PathInput = Input[str] | os.PathLike[str]
'''
RESOURCE = '''\
class {name}({name}Outputs, Resource):
    """{about}"""

    _type_name, _outputs = "{name}", {name}Outputs

    def __init__(
        self, resource_name: str, opts: ResourceOptions | None = None, **args: Unpack[{name}Args]
    ) -> None:
        self._declare(resource_name, args, opts)
'''
DECLARED = '''\
"""What `validation/keys.py` declares, for code that can't wait for pydantic to load.

Made by `make generate`.
"""

from typing import Any

DEFAULTS: dict[str, dict[str, Any]] = {defaults!r}
SECTION_KEYS = {sections!r}
'''
#: The maps that have a type of their own in a program.
NAMED = (
    keys.ReadinessProbe,
    keys.ReplicaPolicy,
    keys.Resources,
    keys.LoadBalancer,
    keys.Tls,
    Check,
    Model,
    Affinity,
    Route,
    Canary,
    ScheduleWindow,
    Scaling,
)
#: The types whose classes are written by hand, with the arguments that those classes declare.
BY_HAND = {"Replica": ("service", "taken"), "MetricsExporter": ("services",)}
#: These take more than their declared types say: a short form, or keys that SkyPilot alone knows.
WIDER = {
    "resources": "Input[Resources | Mapping[str, Any]]",
    "image_id": "Any",
    "autostop": "Any",
    "gateways": 'Input[Sequence["GatewayOutputs | Input[str]"]]',
}
WIDER_SETTINGS = {"inline_files_kib": "str | int", "gpu_prices": "str | Mapping[str, float]"}


def types() -> str:
    parts = [TYPES]
    for declared in NAMED:
        lines = [_key(field) for field in reflection.fields(declared)]
        parts.append(_class(f"{declared.__name__}(TypedDict, total=False)", lines))
    rows = [f"{field.name}: {_output(field)}" for field in reflection.fields(ReplicaInfo)]
    parts.append(_class("ReplicaInfo(TypedDict)", rows))
    shared = reflection.fields(Options) + reflection.fields(SharedInputs)
    parts.append(_class("_SharedArgs(TypedDict, total=False)", _arguments(shared)))
    parts.append(_class("_SharedOutputs", _outputs(reflection.fields(SharedOutputs))))
    for name in catalog.HANDLERS:
        handler = catalog.handler(name)
        given = [
            f for f in reflection.fields(handler.inputs) if f.name not in BY_HAND.get(name, ())
        ]
        if issubclass(handler.inputs, SharedInputs):
            own = [field for field in given if field not in shared]
            parts.append(_class(f"{name}Args(_SharedArgs, total=False)", _arguments(own)))
        else:
            parts.append(_class(f"{name}Args(TypedDict, total=False)", _arguments(given)))
        is_shared = issubclass(handler.outputs, SharedOutputs)
        inherited = reflection.fields(SharedOutputs) if is_shared else []
        own = [field for field in reflection.fields(handler.outputs) if field not in inherited]
        base = "(_SharedOutputs)" if is_shared else ""
        parts.append(_class(f"{name}Outputs{base}", _outputs(own)))
        if name not in BY_HAND:
            parts.append(RESOURCE.format(name=name, about=handler.inputs.__doc__))
    settings = [
        f"{name}: Input[{WIDER_SETTINGS.get(name, 'str')}] | None" for name in config.SETTINGS
    ]
    settings.append("secrets: Input[Mapping[str, Input[str]]] | None")
    parts.append(_class("ProviderArgs(TypedDict, total=False)", settings))
    made = [name + end for name in catalog.HANDLERS if name not in BY_HAND for end in ("", "Args")]
    public = sorted([*(each.__name__ for each in NAMED), "ReplicaInfo", *made])
    return _formatted("\n".join([*parts, f"__all__ = {public!r}"]))


def declared() -> str:
    defaults = {}
    for section in keys.Section.__subclasses__():
        fields = {field.alias or name: field for name, field in section.model_fields.items()}
        found = {
            n: f.default for n, f in fields.items() if isinstance(f.default, str | int | float)
        }
        if found:
            defaults[section.__name__] = found
    sections = {"service": tuple(keys.Service.key_names()), "pool": tuple(keys.Pool.key_names())}
    return _formatted(DECLARED.format(defaults=defaults, sections=sections))


def _arguments(fields: list[reflection.Field]) -> list[str]:
    hints = {field.name: _input(field.type, field.name) for field in fields}
    return [f"{name}: {hint}{'' if hint == 'Any' else ' | None'}" for name, hint in hints.items()]


def _outputs(fields: list[reflection.Field]) -> list[str]:
    return [f'{f.name}: Output[{_output(f)}]\n    """{f.meaning}"""' for f in fields]


def _key(field: reflection.Field) -> str:
    hint = _input(field.type, field.name)
    needed = field.required and LocalPath in reflection.choices(field.type)
    return f"{field.name}: Required[{hint}]" if needed else f"{field.name}: {hint}"


def _input(hint: Any, name: str) -> str:
    choices = reflection.choices(hint)
    if name in WIDER or choices == [Any]:
        return WIDER.get(name, "Any")
    plain = " | ".join(_plain(choice, name) for choice in choices if choice is not LocalPath)
    written = [f"Input[{plain}]"] if plain else []
    return " | ".join(["PathInput", *written] if LocalPath in choices else written)


def _plain(hint: Any, name: str) -> str:
    origin, members = typing.get_origin(hint), typing.get_args(hint)
    if hint is Keys:
        section = reflection.section(name)
        return section.__name__ if section in NAMED else "Mapping[str, Input[str]]"
    if hint is Variable:
        return "str | int | float | bool"
    if origin is Literal:
        return f"Literal{list(members)!r}"
    if origin is dict:
        return f"Mapping[str, {_input(members[1], '')}]"
    if origin in (list, tuple):
        return f"Sequence[{_input(members[0], '')}]"
    is_map = dataclasses.is_dataclass(hint) or issubclass(hint, keys.Section)
    return "Mapping[str, Any]" if is_map and hint not in NAMED else hint.__name__


def _output(field: reflection.Field) -> str:
    [hint] = reflection.choices(field.type)
    members = ", ".join(member.__name__ for member in typing.get_args(hint))
    written = f"{hint.__name__}[{members}]" if members else hint.__name__
    return written if field.required else f"{written} | None"


def _class(heading: str, lines: list[str]) -> str:
    return f"class {heading}:\n" + "".join(f"    {line}\n" for line in lines)


def _formatted(source: str) -> str:
    command = [sys.executable, "-m", "ruff", "format", "--line-length", "100", "-"]
    return subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout
