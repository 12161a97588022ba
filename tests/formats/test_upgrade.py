"""A release deploys a stack under the oldest Pulumi, and this checkout takes it over."""

import json
import os
import sys

import psutil
import pytest

from pulumi_skyserve import about
from pulumi_skyserve.client.local import launcher
from pulumi_skyserve.resources import state_format
from tests.metrics.helpers import free_port
from tests.native.helpers import DYNAMIC, NATIVE, live
from tests.packaging import tools
from tests.support import SERVER, machine, traffic
from tests.support.engine import QUICK
from tests.support.git_remote import git

pytestmark = pytest.mark.slow

#: The commits that were released, oldest first.
RELEASES = ("937077d", "ec9bf46")
TASK = """
    service: {replicas: 2, readiness_probe: {path: /health, headers: {Key: $FILED}}}
    resources: {ports: 8080}
    secrets: {FILED: hidden-filed}
    workdir: app
    run: exec python3 server.py
"""
PROGRAM = """
    secret = pulumi.Output.secret
    web = skyserve.Service(
        "web", task_file="web.yaml", secrets={{"TOKEN": "hidden-token"}}, settle_seconds=0,
        envs={{"WRAPPED": secret("hidden-env")}}, triggers=[secret("hidden-trigger")],
        checks=[{{"path": "/check", "headers": {{"Key": "hidden-header"}}}}],
    )
    skyserve.Replica("first", service=web, triggers=[secret("hidden-trigger")])
    skyserve.Pool("batch", workers=1, setup="true")
    sources = {{"east": "http://me:hidden-password@127.0.0.1:1"}}
    skyserve.MetricsExporter("metrics", services=[web], run=True, port={port}, gpu_sources=sources)
    pulumi.export("endpoint", web.endpoint)
"""


def use(stack, venv, *programs):
    runtime = {"name": "python", "options": {"virtualenv": str(venv)}}
    stack.write("Pulumi.yaml", json.dumps({"name": "tests", "runtime": runtime}))
    stack.env["PATH"] = os.pathsep.join([f"{venv}/bin", *programs, os.environ["PATH"]])
    stack.run("stack", "select", stack.name)  # Each CLI records that in its own way.


def cases():
    """CI runs the last release, locally and through the API server."""
    ways = {"local": [DYNAMIC, NATIVE], "grpc": [NATIVE], "ssh": [NATIVE], "http": [DYNAMIC]}
    for release in RELEASES:
        for transport, modules in ways.items():
            for module in modules:
                marks = [] if transport == "local" else [pytest.mark.lab]
                if release != RELEASES[-1] or module == NATIVE:
                    marks.append(pytest.mark.wide)
                yield pytest.param(release, transport, module, marks=marks)


@pytest.mark.parametrize(("release", "transport", "module"), list(cases()))
def test_an_upgrade_keeps_every_process_and_its_first_failed_update_is_rolled_back(
    request, monkeypatch, stack, home, tmp_path, release, transport, module
):
    def processes():
        sockets = psutil.net_connections("tcp")
        exporter = {s.pid for s in sockets if s.status == "LISTEN" and s.laddr.port == port}
        found = live("--controller", controller)  # Other tests share the lab.
        return {
            name: found[name] for name in found if name.startswith(("web-", "batch-"))
        }, exporter

    def revisions():
        listed = machine.command_json("history", name, "--controller", controller)
        return [(each["version"], each["status"]) for each in listed]

    controller = "local"
    if transport != "local":
        lab = request.getfixturevalue("lab")
        controller = lab.address(transport)
        monkeypatch.setenv("PATH", lab.env["PATH"])
    stack.module, stack.env["SKYSERVE_CONTROLLER"], port = module, controller, free_port()
    stack.env["XDG_CACHE_HOME"] = str(tmp_path / "cache")  # No other test's files are the way back.
    stack.write("web.yaml", TASK)
    stack.write("app/server.py", SERVER.read_text())
    stack.program(PROGRAM.format(port=port))
    use(stack, tools.release_environment(release), tools.oldest_pulumi())
    assert "3.125." in stack.run("version").text
    stack.up()
    before, endpoint = processes(), stack.outputs()["endpoint"]
    assert all(before), before

    use(stack, sys.prefix)
    assert "3.125." not in stack.run("version").text
    assert stack.unchanged(), stack.transcript
    stack.up("--refresh", "--expect-no-changes")
    stack.up("--refresh", "--expect-no-changes")

    assert processes() == before
    assert stack.outputs()["endpoint"] == endpoint
    if controller == "local":
        running = launcher.describe(home)
        assert running.package_version == about.VERSION and running.balancer_pid
    assert traffic.get(endpoint, "/env", name="TOKEN") == "hidden-token"
    stored = [r[side] for r in stack.resources() if r["custom"] for side in ("inputs", "outputs")]
    assert {each[state_format.VERSION] for each in stored} == {state_format.FORMAT_VERSION}
    (name,) = [each for each in before[0] if each.startswith("web-")]
    assert revisions() == [(1, "serving")]

    stack.write("app/server.py", "raise SystemExit('out of cheese')")
    text = stack.up(ok=False)

    assert "out of cheese" in text and "Rolled back" in text, text
    assert processes()[0][name][1] == before[0][name][1]
    assert traffic.get(endpoint, "/env", name="TOKEN") == "hidden-token"
    assert revisions() == [(1, "serving")]
    stack.write("app/server.py", SERVER.read_text())
    assert stack.unchanged("--refresh"), stack.transcript
    assert "hidden-" not in stack.transcript
    stack.destroy()
    assert not any(processes())


@pytest.mark.parametrize("transport", ["local", pytest.param("http", marks=pytest.mark.lab)])
def test_references_that_a_release_left_unpinned_stay_so_until_replicas_are_replaced(
    request, stack, repository, registry, transport
):
    arguments = QUICK | {
        "name": "unpinned",
        "workdir": {"url": f"file://{repository}", "ref": "new"},
    }
    expected = [f"workdir: new → {git(repository, 'rev-parse', 'new')[:7]} (was not pinned)"]
    if transport != "local":
        stack.env["SKYSERVE_CONTROLLER"] = request.getfixturevalue("lab").address(transport)
        arguments["resources"] = {"image_id": f"docker:{registry.host}/app:1"}
        expected.append(f"app:1 → {registry.push('app', '1', 'first')[:19]} (was not pinned)")
    stack.service(**arguments)
    use(stack, tools.release_environment(RELEASES[-1]), tools.oldest_pulumi())
    stack.up()
    before = traffic.pids(stack.outputs()["replica_info"])

    use(stack, sys.prefix)
    assert stack.unchanged() and stack.unchanged("--refresh"), stack.transcript
    stack.service(**arguments, replicas=2)
    assert "1 kept, 1 added" in stack.preview()
    stack.service(**arguments, envs={"LABEL": "other"})
    plan = stack.preview()

    assert all(line in plan for line in expected), plan
    assert traffic.pids(stack.outputs()["replica_info"]) == before
    stack.destroy()
