"""`schema.json` and the other generated files, and their agreement with real outputs."""

import json
import os
import sys

import pytest

import pulumi_skyserve
from pulumi_skyserve import native
from tests.native.helpers import save_schema
from tests.packaging import tools
from tests.support import ROOT
from tests.support.engine import QUICK

PACKAGE = json.loads((ROOT / "schema.json").read_text())


def resource(name):
    return PACKAGE["resources"][f"skyserve:index:{name}"]


def test_the_generated_files_are_current():
    tools.run(sys.executable, ROOT / "scripts/generate.py", "--check")


def test_pulumi_accepts_the_schema_and_the_plugin_serves_it(stack):
    stack.run("schema", "check", str(ROOT / "schema.json"))

    served = json.loads(save_schema(stack).read_text())
    for token, spec in PACKAGE["resources"].items():
        assert (
            served["resources"][token]["inputProperties"].keys() == spec["inputProperties"].keys()
        )


@pytest.mark.slow
def test_the_java_sdk_is_generated(stack, monkeypatch):
    """By the oldest CLI, which includes the generator. Today's would download it."""
    schema = save_schema(stack)
    monkeypatch.setenv("PATH", tools.oldest_pulumi(), os.pathsep)

    stack.run("package", "gen-sdk", str(schema), "--language", "java")

    assert list(stack.folder.glob("sdk/java/**/MetricsExporterArgs.java"))


def test_a_real_service_has_the_declared_outputs(engine):
    outputs = engine.up(**QUICK)

    stored = {"place", "record", "format_version", *QUICK}
    optional = {"cost_per_hour", "revision"}
    assert outputs.keys() - stored == {*resource("Service")["required"], *optional}
    row = PACKAGE["types"]["skyserve:index:ReplicaInfo"]["properties"]
    assert outputs["replica_info"][0].keys() == row.keys()


def test_both_modules_offer_the_same_names():
    assert set(native.__all__) - {"Provider"} == set(pulumi_skyserve.__all__)
