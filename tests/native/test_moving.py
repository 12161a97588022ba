"""Changing the import moves a stack between the dynamic providers and the plugin."""

import httpx
import psutil
import pytest

from tests.metrics.helpers import free_port
from tests.native.helpers import DYNAMIC, NATIVE, SECRET, live
from tests.support import machine
from tests.support.engine import QUICK

pytestmark = pytest.mark.slow


def test_a_stack_moves_to_the_plugin_and_back_with_the_same_processes(stack):
    port = free_port()

    def declare(module, name="svc", aliases="[]", replicas=2):
        stack.module = module
        stack.program(f"""
            group = pulumi.ComponentResource("tests:index:Group", "group")
            svc = skyserve.Service(
                {name!r}, pulumi.ResourceOptions(parent=group, aliases={aliases}),
                replicas={replicas}, secrets={{"TOKEN": {SECRET!r}}},
                envs={{"KEY": pulumi.Output.secret("a wrapped one"), "N": 1.0}}, **{QUICK!r},
            )
            under = pulumi.ResourceOptions(parent=svc)
            skyserve.Replica("first", under, service=svc)
            skyserve.Pool("pool", under, workers=1, setup="true", settle_seconds=0)
            pulumi.export("url", skyserve.MetricsExporter("metrics", port={port}).url)
        """)

    def exporter_pid():
        listening = (c for c in psutil.net_connections("tcp") if c.status == psutil.CONN_LISTEN)
        return next((c.pid for c in listening if c.laddr.port == port), None)

    def types():
        return {r["type"].rpartition(":")[0] for r in stack.resources() if r["custom"]}

    declare(DYNAMIC)
    try:
        stack.up()
        before, exporter = live(), exporter_pid()
        assert len(before) == 2
        assert exporter

        declare(NATIVE)
        stack.up("--expect-no-changes")
        assert types() == {"skyserve:index"}
        assert stack.unchanged("--refresh")
        assert (live(), exporter_pid()) == (before, exporter)
        assert "skyserve_" in httpx.get(stack.outputs()["url"], trust_env=False).text

        declare(NATIVE, replicas=3)
        assert "2 kept, 1 added" in stack.up("--refresh")
        grown = live()

        # Back again, and under a new name at once.
        declare(DYNAMIC, "renamed", '[pulumi.Alias(name="svc")]', replicas=3)
        stack.up()
        assert types() == {"pulumi-python:dynamic/skyserve"}
        assert (live(), exporter_pid()) == (grown, exporter)
    finally:
        stack.destroy()
    assert not machine.command_json("status")
    assert not machine.alive(exporter)
    assert SECRET not in stack.transcript
