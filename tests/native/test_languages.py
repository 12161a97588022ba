"""The examples in other languages, each with the SDK that a user would generate."""

import functools
import os
import shutil
import sys
from pathlib import Path

import httpx
import pytest
import yaml

from tests.docs import pages
from tests.native.helpers import SECRET, save_schema
from tests.packaging import tools
from tests.support import ROOT, machine, traffic
from tests.support.engine import QUICK

pytestmark = pytest.mark.slow

HERE, ENGINE = Path(__file__).parent, ROOT / "scripts/pulumi/engine"
#: Those of `make pulumi`, whose compiled packages then serve here too.
GO_TAGS = "osusergo,grpcnotrace"


def open_example(stack, name):
    left_by_a_user = shutil.ignore_patterns("node_modules", "sdks", "Pulumi.*.yaml")
    shutil.copytree(
        ROOT / "examples" / name, stack.folder, dirs_exist_ok=True, ignore=left_by_a_user
    )
    stack.run("stack", "init", stack.name)


def generate_sdk(stack, language):
    """Where `pulumi package add` puts it."""
    assert shutil.which("gen-sdk"), "The SDK generator is missing. Run `make pulumi`."
    tools.run("gen-sdk", language, save_schema(stack), stack.folder / "sdks/skyserve")
    return stack.folder / "sdks/skyserve"


def life_cycle(stack, run, greeting):
    """`run` takes one of Pulumi's verbs."""
    run("up")
    outputs = stack.outputs()

    def answer():
        return httpx.get(outputs["endpoint"], trust_env=False).text.removesuffix("\n")

    assert answer() == greeting

    task = yaml.safe_load(machine.command("get", outputs["name"]).stdout)
    stack.write("by-hand.yaml", yaml.safe_dump(task | {"envs": {"GREETING": "By hand"}}))
    machine.command("apply", outputs["name"], stack.folder / "by-hand.yaml")
    assert answer() == "By hand"
    run("refresh")  # Without it, `up` would leave the change.
    run("up")
    assert answer() == greeting

    stack.run("config", "set", "greeting", "Hello again")
    run("up")
    assert answer() == "Hello again"

    run("destroy")
    with pytest.raises(httpx.ConnectError):
        answer()
    assert not machine.command_json("status")


def test_the_guides_yaml_program(stack):
    stack.write("Pulumi.yaml", pages.file("use-another-language", "Pulumi.yaml"))
    stack.run("stack", "init", stack.name)

    life_cycle(stack, lambda verb: getattr(stack, verb)(), "Hello from YAML")


def test_the_typescript_example(stack):
    open_example(stack, "typescript")
    shutil.copy(HERE / "inline.js", stack.folder)
    shared = tools.node_modules(stack.folder / "package.json")
    (stack.folder.parent / "node_modules").symlink_to(shared)
    env = os.environ | stack.env | {"PATH": f"{shared / '.bin'}{os.pathsep}{os.environ['PATH']}"}
    # What npm does to install a folder, less the downloads.
    sdk = generate_sdk(stack, "nodejs")
    tools.run("node", "scripts/postinstall.js", cwd=sdk, env=env)
    (stack.folder / "node_modules").mkdir()
    (stack.folder / "node_modules/pulumi-skyserve").symlink_to(sdk)
    run = functools.partial(tools.run, cwd=stack.folder, env=env)
    run("tsc")

    life_cycle(stack, lambda verb: run("node", "inline.js", verb), "Hello from TypeScript")


def test_the_go_example(stack):
    open_example(stack, "go")
    shutil.copy(HERE / "inline.go", stack.folder)
    run = functools.partial(tools.run, cwd=stack.folder, env=os.environ | stack.env)
    # The engine's module pins every version, so that little is downloaded or compiled.
    run("go", "work", "init", ".", generate_sdk(stack, "go"), ENGINE)
    run("go", "build", "-tags", GO_TAGS, "-ldflags", "-s -w", "-o", "inline")

    life_cycle(stack, lambda verb: run("./inline", verb), "Hello from Go")


def test_a_generated_python_sdk_deploys(stack):
    stack.run("package", "gen-sdk", str(ROOT / "schema.json"), "--language", "python")
    install = ["uv", "pip", "install", "--python", sys.executable, "--target", stack.folder]
    tools.run(*install, "--no-deps", stack.folder / "sdk/python")
    tools.run(*install, "parver")  # The one requirement of the SDK that we lack.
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
    """)

    stack.run("up", "--yes")

    outputs = stack.outputs()
    assert traffic.get(outputs.pop("endpoint"), "/env", name="TOKEN") == SECRET
    assert outputs == {"status": "READY", "replica": 1, "url": "http://127.0.0.1:9464/metrics"}
    assert SECRET not in stack.export()
