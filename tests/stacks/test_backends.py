"""Two backends on one controller, and one stack on two controllers, with the real CLI."""

import re
import socket

import pytest

from tests.stacks import scenarios
from tests.support import machine
from tests.support.engine import QUICK
from tests.support.stack import Stack

pytestmark = pytest.mark.slow

IDLE = QUICK | {"replicas": 0}


def test_a_stack_of_the_same_name_is_refused_and_a_moved_one_is_not(either, local, tmp_path):
    # This stack finds its backend by its login, and by a relative path.
    other = Stack(tmp_path / "other", module=either.module)
    del other.env["PULUMI_BACKEND_URL"]
    other.run("login", "file://../state")
    other.run("stack", "select", "dev")
    either.service(**IDLE)
    either.up()
    (first,) = local.status("service")

    other.service(**IDLE)
    refused = other.up(ok=False)
    assert f"{tmp_path}/stack/state. This stack is in file://" in refused
    assert f"{tmp_path}/other/state, and its state lacks" in refused
    other.service("own", **IDLE)
    assert first.name not in other.up() + other.destroy()
    assert "No services" in scenarios.command(other, "status", "--stack", "dev").stdout
    assert local.find(first.name, "service").stored.annotation == first.stored.annotation

    other.write("moved.json", either.export())
    other.run("stack", "import", "--file", "moved.json")
    other.service(**IDLE)
    assert "taking over" in other.up("--replace", other.resources()[0]["urn"])
    assert [seen.hash for seen in local.status("service")] == [first.hash]
    other.destroy()
    assert not local.status("service")


def test_a_controller_that_is_down_is_left_and_forgotten_only_by_config(either, local):
    def lose_the_controller():
        state = either.run("stack", "export", "--show-secrets").text
        either.write("lost.json", re.sub(r'(?<=")local(?=\\*")', down, state))
        either.run("stack", "import", "--file", "lost.json")

    def controllers():
        found = [each for each in either.resources() if each["type"].endswith(":Service")]
        return sorted(each["outputs"]["controller"] for each in found)

    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        down = f"grpc://127.0.0.1:{refusing.getsockname()[1]}"
        either.program(f"""
            web = skyserve.Service("web", controller="local", name="web", **{QUICK!r})
            skyserve.Replica("first", service=web.name, controller=web.controller)
            skyserve.MetricsExporter("metrics", services=[web], run=False)
        """)
        either.up()
        lose_the_controller()
        machine.command("down", "web")

        assert "pulumi config set skyserve:delete_unreachable true" in either.up(ok=False)
        assert controllers() == [down, "local"] and local.find("web", "service").ready_count
        either.run("config", "set", "skyserve:delete_unreachable", "true")
        assert f"the service 'web' on {down} may still be running" in either.up()
        assert controllers() == ["local"]

        # That `up` stored the setting with the provider, but a destroy goes by today's.
        lose_the_controller()
        either.run("config", "rm", "skyserve:delete_unreachable")
        assert "The resource stays in the state, as replica 1" in either.destroy(ok=False)
        either.run("config", "set", "skyserve:delete_unreachable", "true")
        assert either.destroy().partition("Diagnostics:")[2].count("Forgotten") == 2
        assert not either.resources()
