"""`schema.json`, and its agreement with the models, the Python classes and real outputs."""

import inspect
import json
import sys
import typing

import pytest

import pulumi_skyserve
from pulumi_skyserve import native
from pulumi_skyserve.program import types
from pulumi_skyserve.task.validation import keys as task_schema
from tests.packaging import tools
from tests.support import ROOT
from tests.support.engine import QUICK

PACKAGE = json.loads((ROOT / "schema.json").read_text())


def resource(name):
    return PACKAGE["resources"][f"skyserve:index:{name}"]


def leaves(annotation):
    """Every type and literal value that an annotation mentions."""
    members = typing.get_args(annotation)
    return {leaf for member in members for leaf in leaves(member)} if members else {annotation}


def assert_agree(hints, properties):
    assert hints.keys() == properties.keys()
    scalars = {"string": str, "integer": int, "number": float, "boolean": bool}
    for name, spec in properties.items():
        for choice in spec.get("oneOf", [spec]):
            named = PACKAGE["types"].get(choice.get("$ref", "").rpartition("/")[2], {})
            wanted = {each["value"] for each in named.get("enum", ())}
            wanted |= {scalars[choice["type"]]} if choice.get("type") in scalars else set()
            assert wanted <= leaves(hints[name]), name


def test_the_generated_files_are_current():
    tools.run(sys.executable, ROOT / "scripts/generate_schema.py", "--check")


def test_pulumi_accepts_the_schema_and_the_plugin_serves_it(stack):
    stack.run("schema", "check", str(ROOT / "schema.json"))
    stack.run("package", "gen-sdk", str(ROOT / "schema.json"), "--language", "java")
    assert list(stack.folder.glob("sdk/java/**/MetricsExporterArgs.java"))

    text = stack.run("package", "get-schema", "skyserve").text
    served = json.JSONDecoder().raw_decode(text, text.index("{"))[0]
    for token, spec in PACKAGE["resources"].items():
        assert (
            served["resources"][token]["inputProperties"].keys() == spec["inputProperties"].keys()
        )


@pytest.mark.parametrize(
    ("name", "hints"), [("Service", types.ServiceArgs), ("Pool", types.PoolArgs)]
)
def test_typed_arguments_agree_with_the_models(name, hints):
    assert_agree(hints.__annotations__, resource(name)["inputProperties"])


@pytest.mark.parametrize(
    "name", ["Check", "LoadBalancer", "ReadinessProbe", "ReplicaInfo", "ReplicaPolicy", "Tls"]
)
def test_typed_maps_agree_with_the_models(name):
    spec = PACKAGE["types"][f"skyserve:index:{name}"]
    assert_agree(getattr(types, name).__annotations__, spec["properties"])


def test_typed_resources_are_keys_of_the_task_format():
    assert types.Resources.__annotations__.keys() <= set(task_schema.Resources.key_names())


@pytest.mark.parametrize(
    ("name", "worked_out"), [("Replica", {"taken"}), ("MetricsExporter", set())]
)
def test_keyword_arguments_agree_with_the_models(name, worked_out):
    parameters = inspect.signature(getattr(native, name).__init__).parameters.values()
    hints = {p.name: p.annotation for p in parameters if p.kind is p.KEYWORD_ONLY}
    inputs = resource(name)["inputProperties"]
    assert_agree(hints, {key: spec for key, spec in inputs.items() if key not in worked_out})


@pytest.mark.parametrize("name", ["Service", "Pool", "Replica", "MetricsExporter"])
def test_typed_outputs_agree_with_the_schema(name):
    hints = {
        key: hint
        for cls in getattr(native, name).__mro__
        if cls.__module__.startswith("pulumi_skyserve")
        for key, hint in inspect.get_annotations(cls).items()
        if not key.startswith("_")
    }
    assert_agree(hints, resource(name)["properties"])


def test_a_real_service_has_the_declared_outputs(engine):
    outputs = engine.up(**QUICK)

    assert outputs.keys() - {"task", "sealed", "format_version"} == {
        *resource("Service")["required"]
    }
    row = PACKAGE["types"]["skyserve:index:ReplicaInfo"]["properties"]
    assert outputs["replica_info"][0].keys() == row.keys()


def test_both_modules_offer_the_same_names():
    assert set(native.__all__) == set(pulumi_skyserve.__all__) - {"__version__"}
