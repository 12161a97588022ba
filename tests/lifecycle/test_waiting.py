"""Verdicts and waits on SkyPilot's meanings, with states that are hard to bring about for real."""

import dataclasses
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from pulumi_skyserve import task as tasks
from pulumi_skyserve.client import retrying
from pulumi_skyserve.client.errors import (
    NotDeliveredError,
    OutcomeUnknownError,
    RefusedError,
    UnreachableError,
)
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import conditions, operations, refresh, teardown
from pulumi_skyserve.lifecycle.checks.target import Target
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.errors import RolloutError
from pulumi_skyserve.lifecycle.rollout import loop, submit
from pulumi_skyserve.lifecycle.rollout.steps.send import Resume, Update
from pulumi_skyserve.lifecycle.state import State
from pulumi_skyserve.model import address
from pulumi_skyserve.model.annotation import Annotation
from pulumi_skyserve.model.check import Check
from pulumi_skyserve.model.options import ServiceOptions
from pulumi_skyserve.model.submission import Submission
from tests.lifecycle import scripted
from tests.lifecycle.scripted import SKYLET, TASK, Scripted, snapshot

GOAL = conditions.Goal("h", 2, TASK, must_stay_ready=True)
OLD, NEW = (1, "READY"), (2, "READY")
EMPTY = tasks.from_stored(TASK.document | {"service": {"replicas": 0, "ports": 8080}})
DESIRED = Desired("llm", SKYLET, TASK, owner="me")
STATE = State(DESIRED, "scripted", "h", "token", {})


@pytest.mark.parametrize(
    ("seen", "kind", "words"),
    [
        (snapshot(NEW, NEW), conditions.Done, ""),
        (snapshot((1, "SHUTTING_DOWN"), (1, "FAILED"), NEW, NEW), conditions.Done, ""),
        (snapshot(OLD, OLD), conditions.Waiting, "0/2 ready, 2 old left"),
        (snapshot(OLD, NEW, NEW), conditions.Waiting, "1 old left"),
        (snapshot(NEW, NEW, NEW), conditions.Waiting, "scaling down"),
        (snapshot(NEW, NEW, active_versions=(1,)), conditions.Waiting, "2/2 ready"),
        (snapshot((2, "PENDING"), status="NO_REPLICA"), conditions.Waiting, "waiting for capacity"),
        (snapshot(NEW, (2, "WARMING")), conditions.Waiting, "1/2 ready, 1 WARMING"),
        (snapshot((2, "FAILED_PROVISION")), conditions.Waiting, "replica 1 is FAILED_PROVISION"),
        (snapshot((2, "FAILED_PROVISION"), NEW, NEW), conditions.Done, ""),
        (snapshot(NEW, NEW, version=3, task=None), conditions.Done, ""),
        (snapshot(OLD, OLD, (2, "FAILED")), conditions.Failed, "replica 3 is FAILED"),
        (snapshot((2, "FAILED_INITIAL_DELAY")), conditions.Failed, "initial_delay_seconds"),
        (snapshot(NEW, (2, "NOT_READY")), conditions.Failed, "relapsed"),
        (snapshot(NEW, NEW, version=3), conditions.Failed, "superseded"),
        (snapshot(NEW, NEW, status="CONTROLLER_FAILED"), conditions.Failed, "CONTROLLER_FAILED"),
        (snapshot(NEW, NEW, hash="another"), conditions.Failed, "removed"),
        (None, conditions.Failed, "removed"),
    ],
)
def test_verdicts(seen, kind, words):
    outcome = conditions.rollout_status(seen, GOAL)
    assert isinstance(outcome, kind)
    assert words in getattr(outcome, "text", "")


def finish(controller, **options):
    desired = dataclasses.replace(DESIRED, options=ServiceOptions(**options))
    before = snapshot(OLD, OLD, version=1)
    rollout = scripted.rollout(controller, desired, before)
    return loop.roll_out(rollout, Update("rolling")).result()


def test_a_launch_that_never_gets_capacity_ends_at_the_default_timeout():
    controller = Scripted(lambda _: [snapshot(OLD, OLD, (2, "PENDING"))])

    with pytest.raises(RolloutError, match=r"timeout_seconds .* waiting for capacity"):
        finish(controller)

    assert controller.time == pytest.approx(1200 + 1800, abs=5)


def test_a_relapse_at_skypilots_next_probe_fails_the_rollout():
    controller = Scripted(lambda time: [snapshot(NEW, NEW if time < 10 else (2, "NOT_READY"))])

    with pytest.raises(RolloutError, match=r"(?s)relapsed.*the last line"):
        finish(controller)


def test_a_ready_service_whose_endpoint_refuses_fails_its_checks():
    controller = Scripted(lambda _: [snapshot(NEW, NEW)])

    with pytest.raises(RolloutError, match=r"at http://127.0.0.1:1, GET /v1 could not connect"):
        finish(controller, checks=(Check("/v1"),), timeout_seconds=2)


def test_without_checks_that_is_a_warning_and_a_short_silence_is_sat_out():
    controller = Scripted(lambda t: UnreachableError("no") if t < 30 else [snapshot(NEW, NEW)])

    assert finish(controller).ready_count == 2
    assert "the endpoint isn't" in controller.report


def test_a_request_that_the_load_balancer_never_answers_is_given_up_and_sent_again():
    ctx = Scripted(list).ctx
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        listener.settimeout(30)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        fault = pool.submit(Target(ctx, url, retry_seconds=25).probe, TASK)

        with listener.accept()[0], listener.accept()[0] as second:
            second.recv(4096)
            second.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
            assert fault.result() is None


@pytest.mark.parametrize("status", ["SHUTTING_DOWN", "CONTROLLER_FAILED"])
def test_a_stuck_teardown_fails_in_bounded_time_and_names_purge(status):
    controller = Scripted(lambda _: [snapshot(NEW, status=status)])

    with pytest.raises(SkyServeError, match=f"as {status}.*purge=True"):
        operations.delete(controller.ctx, STATE)

    assert "purge" not in controller.calls
    assert controller.time <= 1201


@pytest.mark.parametrize("purge", [False, True])
def test_a_teardown_that_never_begins_is_asked_for_again_and_never_purged(purge):
    controller = Scripted(lambda _: [snapshot(NEW)])

    with pytest.raises(SkyServeError, match=r"as READY.*has not begun") as raised:
        teardown.remove(controller.ctx, controller, snapshot(NEW), purge)

    assert "purge" not in str(raised.value)
    assert controller.calls == ["terminate"] * 3
    assert controller.time <= 1201


def test_a_teardown_whose_call_is_lost_is_asked_for_again():
    controller = Scripted(lambda _: [] if controller.calls else [snapshot(NEW)])

    def lose(*_):
        del controller.terminate
        raise OutcomeUnknownError("lost")

    controller.terminate = lose
    teardown.remove(controller.ctx, controller, snapshot(NEW), purge=True)

    assert controller.calls == ["terminate"]


@pytest.mark.parametrize(("timeout", "limit"), [(None, 600), (45, 45)])
@pytest.mark.parametrize("verb", ["create", "read", "update", "delete"])
def test_each_operation_waits_out_an_outage_for_its_timeout(verb, timeout, limit):
    def refuse(_):
        raise NotDeliveredError("HTTP 503")

    link = retrying.Link()
    link.answered = True
    controller = Scripted(lambda _: link.repeat(refuse))
    desired = dataclasses.replace(DESIRED, options=ServiceOptions(timeout_seconds=timeout))
    state = dataclasses.replace(STATE, desired=desired)
    arguments = {"create": [desired], "update": [state, desired]}.get(verb, [state])

    with pytest.raises(SkyServeError, match="HTTP 503"):
        getattr(refresh if verb == "read" else operations, verb)(controller.ctx, *arguments)

    assert controller.time == pytest.approx(limit, abs=10)
    assert f"of {limit} s): HTTP 503" in controller.report.progress_lines[-1]


def test_a_teardown_that_outlasts_a_short_timeout_is_no_case_for_purge():
    controller = Scripted(lambda _: [snapshot(NEW, status="SHUTTING_DOWN")])

    with pytest.raises(SkyServeError, match="teardown goes on") as raised:
        teardown.remove(controller.ctx, controller, snapshot(NEW), purge=False, timeout=40)

    assert "purge" not in str(raised.value)


def test_a_401_during_the_wait_is_not_taken_for_a_refusal_of_the_create():
    controller = Scripted(lambda _: RefusedError("401") if controller.calls else [])

    with pytest.raises(SkyServeError, match=r"(?s)401.*'llm'") as raised:
        operations.create(controller.ctx, DESIRED)

    assert not isinstance(raised.value, RefusedError)


def test_a_purge_warns_of_what_may_still_run():
    controller = Scripted(
        lambda _: [] if "purge" in controller.calls else [snapshot(NEW, status="FAILED_CLEANUP")]
    )

    teardown.remove(controller.ctx, controller, controller.find("llm", "service"), purge=True)

    assert "may still run, and bill: look for the clusters llm-1" in controller.report


@pytest.mark.parametrize("recorded_at", [None, 1.0])
def test_a_teardown_names_a_launch_that_skypilot_had_not_recorded(recorded_at):
    controller = Scripted(lambda _: [])
    live = snapshot(NEW, (2, "PROVISIONING", None, recorded_at), (2, "PENDING"))

    teardown.remove(controller.ctx, controller, live, purge=False)

    assert ("and bill: look for the clusters llm-2." in controller.report) == (not recorded_at)


def test_purge_never_hurries_a_healthy_teardown():
    controller = Scripted(lambda t: [snapshot(status="SHUTTING_DOWN")] if t < 300 else [])

    teardown.remove(controller.ctx, controller, snapshot(NEW), purge=True)

    assert controller.calls == ["terminate"]


@pytest.mark.parametrize(("name", "other"), [("a_b", "a-b"), ("a_b", "axb"), ("llm", "LLM")])
def test_a_teardown_that_would_take_another_service_is_refused(name, other):
    controller = Scripted(lambda _: [snapshot(name=name), snapshot(name=other)])

    with pytest.raises(SkyServeError, match=f"would also take '{other}'"):
        teardown.remove(controller.ctx, controller, snapshot(name=name), purge=False)

    assert not controller.calls


@pytest.mark.parametrize("name", ["a-b", "A_B", "a.b"])
def test_a_name_that_skypilot_would_confuse_is_not_created(name):
    controller = Scripted(lambda _: [snapshot(name="a_b")])

    with pytest.raises(SkyServeError, match="can't tell the name"):
        operations.create(controller.ctx, dataclasses.replace(DESIRED, name=name))

    assert not controller.calls


def test_a_half_done_update_is_neither_drift_nor_a_lost_owner():
    controller = Scripted(lambda _: [snapshot(NEW, NEW, version=3, task=None)])

    found = refresh.read(controller.ctx, STATE)

    assert (found.drifted, found.trouble) == (None, "")


def test_a_certificate_that_skypilots_client_sent_again_is_not_drift():
    def with_tls(source):
        service = {"ports": 1, "tls": {"keyfile": source, "certfile": source}}
        return tasks.from_stored({"service": service})

    ours = dataclasses.replace(DESIRED, task=with_tls("content:ours"))
    controller = Scripted(lambda _: [snapshot(NEW, task=with_tls("content:unknown"))])

    assert not refresh.read(controller.ctx, dataclasses.replace(STATE, desired=ours)).drifted


@pytest.mark.parametrize(("port", "warned"), [(30020, False), (30021, True)])
def test_an_endpoint_past_the_opened_ports_is_warned_of(port, warned):
    controller = Scripted(lambda _: [snapshot(port=port)])

    submit.create(controller.ctx, controller, "llm", Submission(TASK))

    assert ("firewall" in controller.report) == warned


def test_an_unfamiliar_status_is_shown_as_given_and_is_not_ready():
    controller = Scripted(lambda _: [snapshot(NEW, (2, "HIBERNATING"), status="DOZING")])

    outputs = refresh.read(controller.ctx, STATE).outputs

    assert (outputs["status"], outputs["ready_replicas"]) == ("DOZING", 1)
    assert outputs["replica_info"][1]["status"] == "HIBERNATING"


@pytest.mark.parametrize("live", [{"hash": "another"}, {"annotation": Annotation("you", "yours")}])
def test_a_delete_skips_what_is_not_ours(live):
    controller = Scripted(lambda _: [snapshot(NEW, **live)])

    operations.delete(controller.ctx, STATE)

    assert not controller.calls
    assert "Skipped the delete" in controller.report


def failing(*rows, spot=False, task=TASK):
    seen = snapshot(*[(2, status) for status in rows], task=task)
    replicas = tuple(dataclasses.replace(row, is_spot=spot) for row in seen.replicas)
    goal = dataclasses.replace(GOAL, task=task)
    return conditions.failure(dataclasses.replace(seen, replicas=replicas), goal)


def test_failed_launches_end_a_rollout_unless_they_are_few_or_routine():
    lost = "FAILED_PROVISION"
    policy = {"min_replicas": 2, "spot_placer": "dynamic_fallback"}
    placed = tasks.from_stored(TASK.document | {"service": {"replica_policy": policy}})

    assert not failing(lost, "PROVISIONING")
    assert failing(lost, lost, "PROVISIONING").text == "2 launches of a replica failed"
    assert not failing(lost, lost, "STARTING")
    assert failing(lost, lost, "FAILED_CLEANUP", "READY")
    assert not failing(lost, lost, lost, lost, "READY", "READY")
    assert not failing(lost, lost, lost, spot=True, task=placed)
    assert failing(lost, lost, task=placed)


@pytest.mark.parametrize(
    ("given_at", "port", "waited"), [(40, 30001, 40), (999, 30001, 300), (999, 30021, 0)]
)
def test_a_ready_service_waits_for_its_address_and_never_fails_for_it(given_at, port, waited):
    def world(seconds):
        endpoint = "http://127.0.0.1:1" if seconds >= given_at else None
        return [snapshot(endpoint=endpoint, port=port, task=EMPTY)]

    controller = Scripted(world)
    options = ServiceOptions(settle_seconds=0)
    desired = Desired("llm", address.parse("http://127.0.0.1:1"), EMPTY, options=options)

    rollout = dataclasses.replace(scripted.rollout(controller, desired, world(0)[0]), proven=True)
    seen = loop.roll_out(rollout, Resume()).result()

    assert controller.time == waited
    assert ("gives no endpoint" in controller.report) == (seen.endpoint is None) == (given_at > 300)
