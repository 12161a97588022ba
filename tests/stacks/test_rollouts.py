"""Rollouts on the local controller, with the real CLI and under traffic."""

import contextlib
import itertools

import psutil
import pytest

from pulumi_skyserve.client.local.transport import LocalController
from tests.stacks import scenarios
from tests.stacks.scenarios import GOOD
from tests.support import machine, traffic
from tests.support.stack import Stack

pytestmark = pytest.mark.slow


def test_updates_and_scaling_fail_no_request(stack):
    stack.service(**GOOD)
    stack.up()
    changes = [
        ({"envs": {"LABEL": "rolled"}}, "rolling update"),
        ({"envs": {"LABEL": "green"}, "ports": 9000}, "blue-green update"),
        ({"envs": {"LABEL": "green"}, "ports": 9000, "replicas": 4}, "2 kept, 2 added"),
        ({"envs": {"LABEL": "green"}, "ports": 9000, "replicas": 1}, "1 kept, 3 removed"),
    ]

    with traffic.Traffic(stack.outputs()["endpoint"]) as load:
        for change, plan in changes:
            stack.service(**GOOD | change)
            assert plan in stack.up()

    assert not load.failures
    assert load.streamed.keys() == {"good", "rolled", "green"}
    assert set(itertools.dropwhile(lambda label: label != "green", load.labels)) == {"green"}


def test_bad_versions_fail_with_their_cause_and_get_no_request(stack, tmp_path):
    stack.service(**GOOD)
    stack.up()
    before = stack.outputs()
    pids = traffic.pids(before["replica_info"])

    with traffic.Traffic(before["endpoint"]) as load:
        texts = {
            kind: scenarios.bad_version(stack, kind, tmp_path / "trace") for kind in scenarios.BAD
        }

    assert "GET /health answered 500" in texts["unready"]
    assert not load.failures
    assert set(load.labels) == set(load.streamed) == {"good"}
    assert not (tmp_path / "trace").exists()
    assert traffic.pids(scenarios.live(stack, before["name"])["replica_info"]) == pids


def test_max_unavailable_never_has_more_than_the_wanted_count_alive(stack, home):
    def servers():
        found = 0
        for process in machine.replica_processes(home):
            with contextlib.suppress(psutil.Error):
                found += process.cmdline()[1:] == ["server.py"]
        return found

    with (
        contextlib.closing(LocalController(home)) as controller,
        scenarios.sampled(servers) as alive,
    ):
        load = scenarios.within_a_quota(
            stack, lambda name: controller.find(name, "service").ready_count
        )

    assert max(alive) == 3
    assert not load.failures
    assert "at least 2 ready; peak 3 replicas" in stack.transcript


def test_a_kept_failure_names_the_refresh_that_mends_it(stack):
    keep = GOOD | {"on_failure": "keep", "replicas": 1}
    stack.service(**keep)
    stack.up()
    stack.service(**keep | {"envs": {"BEHAVIOUR": "crash"}})
    assert "pulumi up --refresh" in stack.up(ok=False)
    assert "is FAILED" in stack.up("--refresh", ok=False)

    stack.service(**keep)
    stack.up("--refresh")

    found = scenarios.live(stack, stack.outputs()["name"])
    assert [(row["replica_id"], row["version"]) for row in found["replica_info"]] == [(1, 4)]


def test_a_killed_create_leaves_exactly_one_service(stack, tmp_path):
    scenarios.killed_create(stack, tmp_path)


def test_no_contest_alters_the_live_service(stack, tmp_path):
    after = scenarios.contested(stack, Stack(tmp_path / "rival", name="prod"), "llm")
    assert after["version"] == 1


def test_an_update_by_hand_shows_by_its_keys_and_is_repaired(stack):
    scenarios.drift_by_hand(stack, lambda name, file: machine.command("apply", name, file))


def test_a_service_made_by_hand_needs_adopt_which_makes_no_version(stack):
    scenarios.prepare(stack)
    scenarios.command(stack, "apply", "llm", "llm.yaml")
    stack.service(task_file="llm.yaml", name="llm")
    assert "this create will fail" in stack.preview()
    assert "adopt=True" in stack.up(ok=False)
    stack.service(task_file="llm.yaml", name="lml", adopt=True)
    assert (
        "no service named 'lml', so this creates one. These have no owner: llm" in stack.preview()
    )

    stack.service(task_file="llm.yaml", name="llm", adopt=True, envs={"NEW": "1"})
    assert "adopt the live service 'llm'; rolling update: envs.NEW changed" in stack.preview()
    stack.service(task_file="llm.yaml", name="llm", adopt=True, triggers=["any"])
    assert "adopt the live service 'llm': its task is the same" in stack.preview()
    stack.up()
    assert stack.outputs()["version"] == 1
    stack.service(task_file="llm.yaml", name="llm", adopt=True, triggers=["any"], replicas=3)
    stack.up("--refresh")

    assert [row["replica_id"] for row in stack.outputs()["replica_info"]] == [1, 2, 3]
    stack.destroy()
    assert machine.command_json("status") == []


def test_a_components_child_deploys_and_can_ignore_every_change(stack):
    program = """
        team = pulumi.ComponentResource("acme:index:Team", "team")
        options = pulumi.ResourceOptions(parent=team, ignore_changes=["*"])
        skyserve.Service("llm", options, run={run!r}, ports=8080, replicas={n})
    """
    stack.program(program.format(run=GOOD["run"], n=0))
    assert "Service (llm):\n    llm: create on local" in stack.up()

    stack.program(program.format(run=GOOD["run"], n=1))

    assert stack.unchanged()


def test_one_services_outputs_feed_another_and_ignore_changes_applies(stack):
    program = """
        first = skyserve.Service("first", run={run!r}, ports=8080, settle_seconds=0, triggers={n})
        second = skyserve.Service(
            "second", pulumi.ResourceOptions(ignore_changes=["replicas", "secrets"]),
            run={run!r}, ports=8080, settle_seconds=0, replicas={n}, secrets={{"KEY": "value-{n}"}},
            envs={{"UPSTREAM": first.endpoint, "VERSION": first.version}},
        )
        pulumi.export("endpoint", second.endpoint)
        pulumi.export("ready", second.ready_replicas)
    """
    stack.program(program.format(run=GOOD["run"], n=1))
    assert "this may change with envs" in stack.preview()
    stack.up()
    stack.program(program.format(run=GOOD["run"], n=2))
    assert "envs may change; 1 replica may be replaced" in stack.preview()

    stack.up()

    found = stack.outputs()
    assert found["ready"] == 1
    assert traffic.get(found["endpoint"], "/env", name="VERSION") == "2"
    assert traffic.get(found["endpoint"], "/env", name="KEY") == "value-1"
