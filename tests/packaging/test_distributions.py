"""The wheel and the sdist, and the bounds that they declare."""

import ast
import email
import importlib.metadata
import json
import os
import sys
import tarfile
import zipfile

import httpx
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from tests.metrics.helpers import free_port
from tests.native.helpers import NATIVE, import_program, save_schema
from tests.packaging import tools
from tests.stacks import scenarios
from tests.support import ROOT, machine
from tests.support.engine import QUICK
from tests.support.stack import Stack

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("distributions")]
OLDEST_PYTHON = (3, 10)


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """The sdist, and the wheel that was built from it."""
    folder = tmp_path_factory.mktemp("dist")
    tools.run("uv", "build", "--python", sys.executable, "--out-dir", folder, ROOT)
    return next(folder.glob("*.tar.gz")), next(folder.glob("*.whl"))


def metadata(wheel):
    with zipfile.ZipFile(wheel) as archive:
        (name,) = [name for name in archive.namelist() if name.endswith("/METADATA")]
        return email.message_from_bytes(archive.read(name))


def requirements(wheel):
    return [Requirement(line) for line in metadata(wheel).get_all("Requires-Dist")]


def clean_stack(tmp_path, monkeypatch, python, *install, **options):
    """A project on a new venv, from which the command and the daemons run too."""
    venv = tmp_path / "venv"
    tools.run("uv", "venv", "--seed", "--python", python, venv, cwd=tmp_path)
    tools.run("uv", "pip", "install", "--python", venv / "bin/python", *install, cwd=tmp_path)
    listed = tools.run("uv", "pip", "list", "--format=json", "--python", venv / "bin/python")
    monkeypatch.setattr(sys, "executable", str(venv / "bin/python"))
    monkeypatch.setenv("PATH", f"{venv / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.chdir(tmp_path)
    origin = tools.run(sys.executable, "-c", "import pulumi_skyserve as p; print(p.__file__)")
    assert origin.startswith(str(venv))
    versions = {canonicalize_name(p["name"]): Version(p["version"]) for p in json.loads(listed)}
    return Stack(tmp_path / "stack", venv=venv, **options), versions


def test_what_the_archives_contain(dist):
    sdist, wheel = dist
    with zipfile.ZipFile(wheel) as archive, tarfile.open(sdist) as sources:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
        top = {name.split("/")[1] for name in sources.getnames()}

    files = (ROOT / "pulumi_skyserve").rglob("*")
    wanted = [f for f in files if f.is_file() and "__pycache__" not in f.parts]
    assert shipped == {str(file.relative_to(ROOT)) for file in wanted}
    assert top >= {"LICENSE", "README.md", "schema.json", "protos", "tests"}
    assert not top & {".tools", ".venv"}
    assert metadata(wheel)["Requires-Python"] == ">={}.{}".format(*OLDEST_PYTHON)


def test_the_declared_dependencies_are_those_that_the_source_imports(dist):
    imported = set()
    for file in (ROOT / "pulumi_skyserve").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                imported.update(alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.partition(".")[0])
    imported -= {*sys.stdlib_module_names, "pulumi_skyserve"}
    imported.add("tzdata")  # The standard library's `zoneinfo` imports it.
    # Several distributions share these two names.
    providers = importlib.metadata.packages_distributions()
    providers |= {"google": ["protobuf"], "grpc": ["grpcio"]}

    declared = {canonicalize_name(each.name) for each in requirements(dist[1])}
    assert {canonicalize_name(providers[name][0]) for name in imported} == declared


def test_the_wheel_runs_the_main_job_at_the_lowest_bounds(dist, home, tmp_path, monkeypatch):
    wheel = dist[1]
    needed = [each for each in requirements(wheel) if "extra" not in str(each.marker)]
    # Named beside the wheel, as uv takes the lowest of what is asked for directly. A seeded venv
    # has a `packaging` already.
    install = ["--resolution=lowest-direct", "--reinstall", wheel, *needed]
    stack, versions = clean_stack(tmp_path, monkeypatch, tools.python(OLDEST_PYTHON), *install)
    bounds = {
        canonicalize_name(each.name): Version(bound.version)
        for each in needed
        for bound in each.specifier
        if bound.operator == ">="
    }
    assert len(bounds) == len(needed)
    assert {name: versions[name] for name in bounds} == bounds

    scenarios.prepare(stack)
    seen = scenarios.main_job(stack)
    assert not any(map(machine.alive, seen))
    assert "pulumi-resource-skyserve" not in stack.transcript, "The default needs no plugin."

    # The plugin, its schema and the exporter, on the same versions.
    assert "skyserve:index:Service" in json.loads(save_schema(stack).read_text())["resources"]
    stack.write("by-hand.yaml", f"{{service: {{}}, resources: {{ports: 80}}, run: {QUICK['run']}}}")
    scenarios.command(stack, "apply", "by-hand", "by-hand.yaml")
    import_program(stack, "Service", "svc", "by-hand")
    with open(stack.folder / "__main__.py", "a") as program:
        print(f'\nmetrics = skyserve.MetricsExporter("m", port={free_port()})', file=program)
        print('pulumi.export("url", metrics.url)', file=program)
    try:
        stack.up()
        assert "by-hand" in httpx.get(stack.outputs()["url"], trust_env=False).text
    finally:
        stack.destroy()


def test_a_git_install_runs_the_main_job_at_the_newest_versions(home, tmp_path, monkeypatch):
    """It installs what is committed, and runs on the plugin."""
    newest = tools.pythons()[max(tools.pythons())]
    url = f"pulumi-skyserve @ git+{ROOT.as_uri()}"
    stack, _ = clean_stack(tmp_path, monkeypatch, newest, "--upgrade", url, module=NATIVE)

    scenarios.prepare(stack)
    seen = scenarios.main_job(stack)

    assert not any(map(machine.alive, seen))
