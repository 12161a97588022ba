"""The plugin without our Python classes, as a program in another language meets it."""

import json
import os
import shutil
import sys
from pathlib import Path

import httpx
import pytest
import yaml

from tests.native.helpers import SECRET
from tests.packaging import tools
from tests.support import ROOT, machine, traffic
from tests.support.engine import QUICK

pytestmark = pytest.mark.slow

EXAMPLES = ROOT / "examples"


def test_the_typescript_example_gets_an_answer(stack, tmp_path):
    project = tmp_path / "typescript"
    shutil.copytree(EXAMPLES / "typescript", project, ignore=shutil.ignore_patterns("node_modules"))
    shutil.copy(Path(__file__).with_name("inline.js"), project)
    (project / "node_modules").symlink_to(tools.node_modules(project / "package.json"))
    tools.run("node", "node_modules/typescript/bin/tsc", cwd=project)

    printed = tools.run("node", "inline.js", cwd=project, env=os.environ | stack.env)

    result = json.loads(printed.splitlines()[-1])
    assert result == {"answer": "Hello from TypeScript\n", "changes": ["same"]}
    stack.folder = project
    stack.destroy()
    assert not machine.command_json("status")


def test_a_generated_sdk_and_the_yaml_examples_resource_deploy(stack):
    """With Python's generator, as conda-forge's build of the CLI has none for Node.js or Go."""
    stack.run("package", "gen-sdk", str(ROOT / "schema.json"), "--language", "python")
    install = ["uv", "pip", "install", "--python", sys.executable, "--target", stack.folder]
    tools.run(*install, "--no-deps", stack.folder / "sdk/python")
    tools.run(*install, "parver")  # The one requirement of the SDK that we lack.
    (example,) = yaml.safe_load((EXAMPLES / "yaml/Pulumi.yaml").read_text())["resources"].values()
    stack.module = "pulumi_skyserve_sdk"
    stack.program(f"""
        provider = skyserve.Provider("p", owner="team", secrets={{"key": {SECRET!r}}})
        svc = skyserve.Service(
            "svc", opts=pulumi.ResourceOptions(provider=provider),
            secrets={{"TOKEN": "[skyserve:secrets.key]"}}, update_mode=skyserve.UpdateMode.ROLLING,
            checks=[skyserve.CheckArgs(path="/check", contains="good")], **{QUICK!r},
        )
        pulumi.export("endpoint", svc.endpoint)
        pulumi.export("status", svc.replica_info[0].status)
        pulumi.export("replica", skyserve.Replica("r", service=svc.name).replica_id)
        exporter = skyserve.MetricsExporter("metrics", services=[svc.name], run=False)
        pulumi.export("url", exporter.url)
        bare = pulumi.CustomResource(
            {example["type"]!r}, "yaml", {example["properties"] | {"endpoint": None}!r}
        )
        pulumi.export("yaml", bare.endpoint)
    """)

    stack.run("up", "--yes")

    outputs = stack.outputs()
    assert traffic.get(outputs.pop("endpoint"), "/env", name="TOKEN") == SECRET
    assert httpx.get(outputs.pop("yaml"), trust_env=False).text == "Hello from YAML\n"
    assert outputs == {"status": "READY", "replica": 1, "url": "http://127.0.0.1:9464/metrics"}
    assert SECRET not in stack.export()
