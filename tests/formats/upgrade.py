"""Deploy a stack with an earlier checkout, and take it over with this one.

`python -m tests.formats.upgrade CHECKOUT [--lab]`, after `make setup` in both.
"""

import argparse
import contextlib
import json
import os
import sys
from pathlib import Path

import psutil

from benchmarks.harness import scratch_home
from pulumi_skyserve import about
from pulumi_skyserve.client.local import launcher
from pulumi_skyserve.home import Home
from pulumi_skyserve.resources import state_format
from tests.lab.lab import Lab
from tests.metrics.helpers import free_port
from tests.native.helpers import DYNAMIC, NATIVE, live
from tests.support import SERVER, traffic
from tests.support.stack import Stack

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


def upgrade(earlier, folder, module, controller):
    def use(venv):
        runtime = {"name": "python", "options": {"virtualenv": str(venv)}}
        stack.write("Pulumi.yaml", json.dumps({"name": "tests", "runtime": runtime}))
        stack.env["PATH"] = f"{venv}/bin{os.pathsep}{os.environ['PATH']}"

    def processes():
        sockets = psutil.net_connections("tcp")
        exporter = {s.pid for s in sockets if s.status == "LISTEN" and s.laddr.port == port}
        return live("--controller", controller), exporter

    stack, port = Stack(folder, module=module, env={"SKYSERVE_CONTROLLER": controller}), free_port()
    stack.write("web.yaml", TASK)
    stack.write("app/server.py", SERVER.read_text())
    stack.program(PROGRAM.format(port=port))
    use(earlier / ".venv")
    stack.up()
    before, endpoint = processes(), stack.outputs()["endpoint"]
    assert all(before), before

    use(sys.prefix)
    assert stack.unchanged(), stack.transcript
    stack.up("--refresh", "--expect-no-changes")
    stack.up("--refresh", "--expect-no-changes")

    assert processes() == before
    assert stack.outputs()["endpoint"] == endpoint
    if controller == "local":
        running = launcher.describe(Home.current())
        assert running.package_version == about.VERSION and running.balancer_pid
    assert traffic.get(endpoint, "/env", name="TOKEN") == "hidden-token"
    stored = [r[side] for r in stack.resources() if r["custom"] for side in ("inputs", "outputs")]
    assert {each[state_format.VERSION] for each in stored} == {state_format.FORMAT_VERSION}
    assert "hidden-" not in stack.transcript
    stack.destroy()
    assert not any(processes())
    print(f"{module} on {controller}: unchanged, the same processes, destroyed", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument(
        "--lab", action="store_true", help="Use SkyPilot, not the local controller."
    )
    args = parser.parse_args()
    with contextlib.ExitStack() as cleanup:
        cases = [(DYNAMIC, "local"), (NATIVE, "local")]
        if args.lab:
            lab = cleanup.enter_context(Lab())
            modules = {"grpc": NATIVE, "http": DYNAMIC}
            cases = [(module, lab.address(way)) for way, module in modules.items()]
        for case in cases:
            with scratch_home() as folder:
                upgrade(args.checkout.resolve(), folder / "stack", *case)


if __name__ == "__main__":
    main()
