"""Stacks on a real API server with two users, and a status that SkyPilot fails to build."""
# ruff: noqa: F811 - fixtures are imported

import json
import os

import pytest

from pulumi_skyserve.errors import SkyServeError
from tests.native.helpers import NATIVE
from tests.stacks import scenarios
from tests.stacks.test_deployments import ONE, engine, pids  # noqa: F401
from tests.stacks.test_skypilot import over, stack  # noqa: F401
from tests.support import RUN, machine
from tests.support.stack import Stack

TOKEN = "SKYPILOT_SERVICE_ACCOUNT_TOKEN"
UNREADABLE = "can't be read: the API server at"
ASLEEP = json.dumps({"service": {"replicas": 0}, "resources": {"ports": 80}, "run": RUN})


def recorded(stack):
    """In clear text, as each run encrypts the secrets anew."""
    exported = json.loads(stack.run("stack", "export", "--show-secrets").text)["deployment"]
    [service] = [each for each in exported["resources"] if each["urn"].endswith("::svc")]
    return service["inputs"], service["outputs"]


def refusal(stack, *args):
    done = machine.command(*args, check=False, env={**os.environ, **stack.env}, cwd=stack.folder)
    assert done.returncode and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done.stderr


@over("http")
def test_a_teammate_who_may_not_read_a_service_changes_nothing(stack, lab, tmp_path):
    (_, creator), (_, teammate) = lab.service_account("creator"), lab.service_account("teammate")
    stack.env[TOKEN] = creator
    stack.service(**ONE, name="shared", secrets={"KEY": "t3am-s3cret"})
    stack.up()
    before, state = scenarios.live(stack, "shared"), recorded(stack)

    stack.env[TOKEN] = teammate
    try:
        text = stack.refresh(ok=False)
        assert UNREADABLE in text and "only to its creator, creator, and to admins" in text
        assert "drift" not in text
        assert UNREADABLE in stack.destroy(ok=False)
        text = stack.preview("--expect-no-changes")
        assert "rests on Pulumi's state alone" in text and "drift" not in text
        stack.service(**ONE, name="successor")
        assert UNREADABLE in stack.up(ok=False) and lab.launches("successor") == 0
        stack.service(**ONE, name="shared", envs={"LABEL": "theirs"})
        assert UNREADABLE in stack.up(ok=False)
        assert recorded(stack) == state

        theirs = Stack(tmp_path / "theirs", name="other", env=stack.env)
        theirs.service(**ONE, name="shared", adopt=True)
        assert UNREADABLE in theirs.up(ok=False)
        theirs.module = NATIVE
        theirs.service(**ONE, name="shared", extra="opts=pulumi.ResourceOptions(import_='shared')")
        assert UNREADABLE in theirs.up(ok=False)
        assert theirs.resources() == []

        stack.write("asleep.yaml", ASLEEP)
        for verb, *rest in (["get"], ["apply", "asleep.yaml"], ["scale", 2], ["restart"], ["logs"]):
            assert UNREADABLE in refusal(stack, verb, "shared", *rest)
        assert UNREADABLE in refusal(stack, "release", "shared")
        text = refusal(stack, "down", "shared")
        assert "Only the creator" in text and "workspace" not in text
        seen = scenarios.live(stack, "shared")
        assert UNREADABLE in seen["progress"] and seen["held"] is None
        assert (seen["version"], pids(seen)) == (1, pids(before))
    finally:
        stack.env[TOKEN] = creator

    stack.service(**ONE, name="shared", secrets={"KEY": "t3am-s3cret"})
    assert stack.unchanged("--refresh")
    stack.destroy()


@over("http")
def test_an_adopted_service_is_in_the_workspace_that_its_status_tells(engine, lab, tmp_path):
    (tmp_path / "asleep.yaml").write_text(ASLEEP)
    program = {"task_file": "asleep.yaml", "name": "placed", "adopt": True, "settle_seconds": 0}
    with lab.workspaces({"default": {}, "ws-1a2b": {"name": "red"}}):
        up = ["serve", "up", "-y", "-n", "placed", "--config", "active_workspace=red"]
        lab.sky([*up, "asleep.yaml"], cwd=tmp_path)
        with pytest.raises(SkyServeError, match="with another workspace"):
            engine.up(**program, workspace="default")

        engine.up(**program)
        assert lab.launches("placed") == 0
        assert engine.up(**program, envs={"LABEL": "second"})["version"] > 1
        assert lab.launches("placed") == 1
        assert not engine.preview(**program, envs={"LABEL": "second"}, workspace="red").replaces
        engine.destroy()


@over("grpc", wide=["http"])
def test_replicas_that_skypilot_fails_to_read_are_unknown(engine, lab, transport):
    before, where = engine.up(**ONE, name="blurred"), lab.address(transport)

    grown = ONE | {"name": "blurred", "replicas": 2}
    with lab.limited(unreadable="blurred"):
        for operation in (engine.refresh, lambda: engine.up(**grown)):
            with pytest.raises(SkyServeError, match="The replicas of 'blurred' are unknown"):
                operation()
        [seen] = json.loads(
            machine.command("status", "blurred", "--json", "--controller", where).stdout
        )
        assert (seen["status"], seen["version"], seen["cost_per_hour"]) == ("UNKNOWN", 1, None)
        assert "replicas are unknown" in seen["progress"]

    engine.refresh()
    assert pids(engine.outputs) == pids(before)
    with lab.limited(unreadable="blurred"):
        machine.command("down", "blurred", "--controller", where)
    assert engine.controller.status("service", ["blurred"]) == []
