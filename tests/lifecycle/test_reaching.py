"""Telling a replica that can't be reached from one that is behind a proxy or a new name."""

import dataclasses
import socket

import pytest

from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.rollout import loop
from pulumi_skyserve.lifecycle.rollout.steps.send import Create, Update
from pulumi_skyserve.model.check import Check
from pulumi_skyserve.model.options import ServiceOptions
from tests.lifecycle import scripted
from tests.lifecycle.scripted import SKYLET, TASK, Scripted, snapshot

NAME = "new-balancer.invalid"
BEFORE = tasks.parse(TASK.document | {"run": "earlier"})
SLOW = tasks.parse(
    TASK.document | {"service": {"readiness_probe": {"path": "/", "initial_delay_seconds": 200}}}
)


@pytest.fixture
def resolves(monkeypatch):
    """Have NAME mean loopback once `when()` is true. No resolver is asked about it."""
    lookup = socket.getaddrinfo

    def install(when):
        def getaddrinfo(host, *args, **kwargs):
            if host == NAME and not when():
                raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
            return lookup("127.0.0.1", *args, **kwargs)

        monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)

    for name in ("http_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    install(lambda: False)
    return install


def update(controller, live, task=TASK, **options):
    options = ServiceOptions(checks=(Check(),), checks_run="before_traffic", **options)
    rollout = scripted.rollout(controller, Desired("llm", SKYLET, task, options=options), live)
    return loop.roll_out(rollout, Update("rolling")).result()


def holding(url):
    """A service with no old replica, whose new one is ready once it is released."""

    def world(_):
        version = 1 + len(controller.calls)
        row = (version, "STARTING" if version == 2 else "READY", url)
        return [snapshot(row, version=version, task=SLOW, endpoint=url)]

    controller = Scripted(world)
    return controller, snapshot(version=1, task=BEFORE)


@pytest.mark.parametrize("status", [407, 502, 503, 504])
@pytest.mark.parametrize("configured", [True, False])
def test_a_proxys_error_for_a_ready_replica_is_not_reaching_it(
    serve, resolves, monkeypatch, status, configured
):
    url = serve(lambda h: h.send(status=status))
    if configured:
        monkeypatch.setenv("http_proxy", url)
        url = f"http://{NAME}:8080"
    controller = Scripted(list)

    with pytest.raises(SkyServeError, match=r"doesn't answer this machine.*Nothing was changed"):
        update(controller, snapshot((1, "READY", url), version=1, task=BEFORE))

    assert not controller.calls


def test_a_held_replica_that_only_a_proxy_answers_for_is_out_of_reach(serve, resolves, monkeypatch):
    monkeypatch.setenv("http_proxy", serve(lambda h: h.send(status=503)))
    controller, live = holding(f"http://{NAME}:8080")

    with pytest.raises(SkyServeError, match="doesn't answer this machine: GET / answered 503"):
        update(controller, live, SLOW)

    assert controller.time == pytest.approx(200, abs=5)


@pytest.mark.parametrize("answer", ["refusal", "503"])
def test_a_held_replicas_own_refusal_or_503_is_reaching_it(serve, answer):
    url = serve(lambda h: h.send(status=503)) if answer == "503" else "http://127.0.0.1:1"
    controller, live = holding(url)

    with pytest.raises(SkyServeError, match="FAILED_INITIAL_DELAY"):
        update(controller, live, SLOW)


def test_a_held_replica_whose_name_resolves_late_is_waited_for(serve, resolves):
    controller, live = holding(serve(lambda h: h.send()).replace("127.0.0.1", NAME))
    resolves(lambda: controller.time > 150)

    assert update(controller, live, SLOW).version == 3

    assert "check GET / passed" in controller.report


def test_a_new_endpoint_whose_name_resolves_late_is_waited_for(serve, resolves):
    url = serve(lambda h: h.send()).replace("127.0.0.1", NAME)
    seen = snapshot((1, "READY"), (1, "READY"), version=1, endpoint=url)

    def create(name, sent):
        stored = dataclasses.replace(seen.stored, annotation=sent.annotation)
        controller.world = lambda _: [dataclasses.replace(seen, load_stored=lambda: stored)]

    controller = Scripted(list)
    controller.create = create
    resolves(lambda: controller.time > 240)
    desired = Desired("llm", SKYLET, TASK, options=ServiceOptions(checks=(Check(),)))

    loop.roll_out(scripted.rollout(controller, desired), Create()).result()

    assert [line.split(" in ")[0] for line in controller.report.lines] == ["check GET / passed"]
