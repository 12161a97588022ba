"""Runs that fail or are interrupted, with the real CLI, and what the next run makes of them."""

import json
import math
import os
import re
import signal

import pytest

from tests.lifecycle.drivers import end_orphans, interrupt
from tests.lifecycle.faults import PROGRAM
from tests.stacks import scenarios
from tests.support import ROOT, RUN, proxy, traffic, wait_until
from tests.support.stack import Stack

UP = ["up", "--yes", "--skip-preview"]
GOOD = PROGRAM | {"name": "llm", "envs": {"LABEL": "good"}}
BAD_ANSWER = {"envs": {"LABEL": "bad", "ANSWER": "bad"}}


@pytest.fixture
def orphans():
    found = []
    yield found
    end_orphans(found)


def label(stack, name="llm"):
    return traffic.get(scenarios.live(stack, name)["endpoint"])["label"]


def waiting_for(gate):
    return f"until [ -e {gate} ]; do sleep 0.1; done"


@pytest.mark.slow
def test_ctrl_c_and_a_hotfix_lose_nothing_with_the_plugin(stack, local, orphans, tmp_path):
    stack.module = "pulumi_skyserve.native"
    may_start, may_end = tmp_path / "may-start", tmp_path / "may-end"
    stack.service(**GOOD)
    stack.up()

    # An interrupted version is in the state, but no rollback goes to it.
    stack.service(**GOOD | BAD_ANSWER | {"setup": waiting_for(may_start)})
    sent = lambda: local.find("llm", "service").version == 2  # noqa: E731
    assert not interrupt(stack, UP, signal.SIGINT, sent, orphans).green
    may_start.touch()
    assert "Rolled back" in stack.up("--refresh", ok=False)
    assert label(stack) == "good"
    stack.service(**GOOD)
    stack.up()

    # A hotfix stays, is named before it is overwritten, and is what a rollback restores.
    slow_to_end = f"trap '{waiting_for(may_end)}' TERM; ({RUN}) & wait"
    hotfix = local.find("llm", "service").stored.task.document | {"envs": {"LABEL": "hotfix"}}
    stack.write("hotfix.yaml", json.dumps(hotfix | {"run": slow_to_end}))
    scenarios.command(stack, "apply", "llm", "hotfix.yaml")
    assert "the live task differs in envs.LABEL, run. That stays" in stack.up()
    stack.service(**GOOD | BAD_ANSWER | {"replicas": 2})
    text = stack.up(ok=False)
    assert "overwrites what was changed by hand in envs.LABEL, run" in text
    assert "1 replica replaced" in text
    assert label(stack) == "hotfix"

    # The state still has the service after an interrupted destroy.
    going = lambda: local.find("llm", "service").status == "SHUTTING_DOWN"  # noqa: E731
    assert not interrupt(stack, ["destroy", *UP[1:]], signal.SIGINT, going, orphans).green
    may_end.touch()
    stack.service(**GOOD)
    assert "creates it again" in stack.up()
    assert label(stack) == "good"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "group"),
    [
        pytest.param(signal.SIGINT, True, id="terminal"),
        pytest.param(signal.SIGTERM, False, id="SIGTERM"),
        pytest.param(signal.SIGINT, False, id="SIGINT", marks=pytest.mark.wide),
    ],
)
def test_one_signal_ends_the_wait_and_loses_no_service(
    either, local, orphans, tmp_path, number, group
):
    def cancel_at(version):
        launched = lambda: any(  # noqa: E731
            row.version == version for seen in local.status("service") for row in seen.replicas
        )
        outcome = interrupt(either, UP, number, launched, orphans, group=group)
        assert not outcome.green
        assert "Cancelled. The controller carries on" in outcome.text

    # Until its gate opens no rollout can end, so only the signal can end these runs.
    either.service(**GOOD | {"setup": waiting_for(tmp_path / "first")})
    cancel_at(version=1)
    assert [entry["id"] for entry in either.resources()] == ["llm"]
    (tmp_path / "first").touch()
    assert "this run only makes sure that it serves" in either.up()

    either.service(**GOOD | {"setup": waiting_for(tmp_path / "second"), "envs": {"LABEL": "new"}})
    cancel_at(version=2)
    assert local.find("llm", "service").stored.hold
    assert label(either) == "good"

    # This version would pass. Its check ends as soon as Pulumi has the signal.
    checking, signalled = tmp_path / "checking", tmp_path / "signalled"
    check = {"command": ["sh", "-c", f"touch {checking}; {waiting_for(signalled)}"]}
    either.service(**GOOD | {"envs": {"LABEL": "passes"}, "checks": [check]})
    with either.start(*UP) as process:
        wait_until(checking.exists, timeout=100)
        (os.killpg if group else os.kill)(process.pid, number)
        next(line for line in process.stdout if "cancelling" in line)
        signalled.touch()
        process.communicate(timeout=100)
    assert process.returncode and local.find("llm", "service").stored.hold
    assert label(either) == "good"
    either.destroy()
    assert not local.status("service")


@pytest.mark.slow
def test_a_killed_engine_stops_its_provider_and_its_orphans_are_reported(stack, local, orphans):
    def program(**resources):
        lines = [f"skyserve.Service({n!r}, **{PROGRAM | more!r})" for n, more in resources.items()]
        stack.program("\n".join(lines))

    def names():
        return {seen.name for seen in local.status("service")}

    # Left to itself, this provider would remove the service when its wait fails.
    program(llm={"run": "sleep 600"})
    interrupt(stack, UP, signal.SIGKILL, names, orphans)
    (first,) = local.status("service")
    program(llm={"envs": {"LABEL": "good"}}, sibling={"replicas": 0})
    stack.up()
    end_orphans(orphans)
    assert local.find(first.name, "service").hash == first.hash
    assert label(stack, first.name) == "good"
    in_state = names()

    never_ready = {"run": "sleep 600", "load_balancing_policy": "round_robin"}
    program(llm=never_ready, sibling={"replicas": 0}, added=never_ready)
    interrupt(stack, UP, signal.SIGKILL, lambda: len(names()) == 4, orphans)
    orphaned = names() - in_state
    program(llm={"envs": {"LABEL": "good"}}, sibling={"replicas": 0})

    urns = {entry["urn"].rpartition("::")[2]: entry["urn"] for entry in stack.resources()}
    for text in (stack.up("--refresh"), stack.up(), stack.destroy("--target", urns["sibling"])):
        diagnostics = text.partition("Diagnostics:")[2]
        assert diagnostics.count("belongs to this stack and is not in its state") == 2, text
        for name in orphaned:
            assert f"`pulumi-skyserve down {name} --controller local`" in text

    # A whole destroy removes them.
    assert stack.destroy().partition("Diagnostics:")[2].count("an interrupted create left") == 2
    assert not names()


@pytest.mark.slow
def test_a_killed_create_is_found_by_the_command_in_the_docs(either, local, orphans, tmp_path):
    def names():
        return {seen.name for seen in local.status("service")}

    def program(**resources):
        lines = [f"skyserve.Service({n!r}, name={n!r}, {more})" for n, more in resources.items()]
        either.program("\n".join(lines))

    gated = f"**{PROGRAM | {'setup': waiting_for(tmp_path / 'gate')}!r}"
    program(lost=gated, kept=gated)
    interrupt(either, UP, signal.SIGKILL, lambda: len(names()) == 2, orphans)
    either.destroy()  # The state has no resource of ours, so Pulumi calls no provider.

    docs = (ROOT / "docs/reference/interruptions.md").read_text()
    (words,) = re.findall(r"^pulumi-skyserve (status --stack STACK)$", docs, re.MULTILINE)
    found = scenarios.command(either, *words.replace("STACK", "dev").split())
    assert {line.split()[0] for line in found.stdout.splitlines()[1:3]} == {"lost", "kept"}
    assert "`pulumi-skyserve down lost --controller local`" in found.stderr

    # Pulumi goes on listing both creates as pending, but one is taken over, and then retained.
    (tmp_path / "gate").touch()
    other = f"**{PROGRAM | {'replicas': 0}!r}"
    program(kept=f"{gated}, opts=pulumi.ResourceOptions(retain_on_delete=True)", other=other)
    either.up()
    program(other=other)
    either.up()
    either.destroy()
    assert names() == {"kept"}


@pytest.fixture
def front(lab, transport):
    with proxy.before(lab.address(transport)) as running:
        yield running


@pytest.fixture
def remote(lab, front, tmp_path):
    """A stack on SkyPilot, behind the fault proxy."""
    made = Stack(tmp_path / "stack", env={**lab.env, "SKYSERVE_CONTROLLER": front.address})
    yield made
    front.clear()
    made.run("destroy", *UP[1:], ok=None)


@pytest.mark.lab
@pytest.mark.wide
@pytest.mark.xdist_group("stacks-skylet")
@pytest.mark.parametrize("transport", ["grpc"])
def test_on_skypilot_a_plain_up_repairs_what_a_failed_one_left(remote, front):
    good = GOOD | {"name": "reverted", "on_failure": "keep", "checks_run": "after_traffic"}
    remote.service(**good)
    remote.up()
    remote.service(**good | BAD_ANSWER)
    assert "There was no rollback" in remote.up(ok=False)
    assert label(remote, "reverted") == "bad"

    remote.service(**good)
    assert "overwrites an unfinished update" in remote.up()
    assert label(remote, "reverted") == "good"

    # The rollback's own call is refused, and the bad version is still not taken for a good one.
    remote.service(**good | BAD_ANSWER | {"on_failure": "rollback"})
    front.inject(proxy.Refuse(401), "AddVersion", skip=1)
    assert "The rollback failed too" in remote.up(ok=False)
    assert "Rolled back" in remote.up("--refresh", ok=False)
    assert label(remote, "reverted") == "good"


@pytest.mark.lab
@pytest.mark.xdist_group("stacks-server")
@pytest.mark.parametrize("transport", ["http"])
def test_a_create_whose_outcome_is_unknown_says_so_and_is_taken_over(remote, front):
    good = GOOD | {"name": "delayed"}
    remote.service(**good | {"timeout_seconds": 5})
    front.inject(proxy.DeliverLate(), "/serve/up")

    late = remote.up(ok=False)

    assert "The outcome is unknown" in late
    assert "pulumi-skyserve status delayed" in late
    assert "Nothing of this create" not in late
    front.deliver_delayed()
    wait_until(lambda: "delayed" in scenarios.command(remote, "status").stdout, interval=1)
    remote.service(**good)
    assert "taking over" in remote.up()
    assert label(remote, "delayed") == "good"

    remote.service("second", **good | {"name": "locked-out", "run": "sleep 600"})
    with remote.start(*UP) as process:
        wait_until(lambda: front.delivered.count("/serve/up") == 2, timeout=200)
        front.inject(proxy.Refuse(401), "/serve/status", times=math.inf)
        refused, _ = process.communicate(timeout=300)
    front.clear()

    assert "'locked-out' may still be running" in refused
    assert "pulumi-skyserve down locked-out" in remote.destroy()
    scenarios.command(remote, "down", "locked-out")
