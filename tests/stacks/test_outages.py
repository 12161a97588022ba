"""Runs against real SkyPilot, through a proxy that refuses calls, cuts links and loses replies."""

import contextlib
import itertools
import math
import os
import re

import httpx
import pytest

from pulumi_skyserve.client import errors
from pulumi_skyserve.client.connect import connect
from pulumi_skyserve.client.skypilot.ssh import sessions
from pulumi_skyserve.lifecycle import watching
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.model import address
from tests.conformance import driving
from tests.stacks.scenarios import GOOD
from tests.stacks.test_skypilot import over
from tests.support import proxy, traffic, wait_until
from tests.support.engine import Report
from tests.support.stack import Stack

pytestmark = pytest.mark.lab


@pytest.fixture
def front(lab, transport):
    with proxy.before(lab.address(transport)) as made:
        yield made


@pytest.fixture
def stack(front, tmp_path):
    made = Stack(tmp_path / "stack", env={"SKYSERVE_CONTROLLER": front.address})
    yield made
    front.clear()
    made.run("destroy", "--yes", "--skip-preview", ok=None)


def deploy(stack, label, **arguments):
    """Run a green `up`, and return what it printed and the version that now answers."""
    unheld = {"replicas": 1, "envs": {"LABEL": label}, "checks": []}  # A hold makes two versions.
    stack.service(**GOOD | unheld | arguments)
    text, outputs = stack.up(), stack.outputs()
    wait_until(lambda: traffic.get(outputs["endpoint"])["label"] == label)
    return text, outputs["version"]


def reach(where):
    return contextlib.closing(connect(address.parse(where)))


@over("http")
def test_an_api_servers_transient_errors_fail_no_run_and_double_no_change(stack, front):
    stack.write("app/file", os.urandom(300_000).hex())  # Too large to travel inside the task.
    front.inject(proxy.Refuse(503, retry_after=3), "/api/health")
    front.inject(proxy.LoseReply(502), "/upload_v2")
    front.inject(proxy.Refuse(429, retry_after=1), "/serve/up")
    front.inject(proxy.DeliverLate(seconds=10), "/serve/up")
    front.inject(proxy.Drop(), "/api/get", skip=1, times=2)
    text, version = deploy(stack, "first", workdir="app")
    assert "waiting for the controller" in text
    assert (version, front.calls.count("/serve/up")) == (1, 2)

    front.inject(proxy.Refuse(502), "/serve/update")
    front.inject(proxy.LoseReply(502), "/serve/update")
    _, version = deploy(stack, "second")
    assert (version, front.calls.count("/serve/update")) == (2, 2)

    name = stack.outputs()["name"]
    front.inject(proxy.Refuse(503), "/serve/down")
    assert "purge" not in stack.destroy()
    assert (front.calls.count("/serve/down"), len(front.faulted)) == (2, 9)
    with reach(front.address) as controller:
        assert controller.find(name, "service") is None


@over("grpc")
def test_a_skylets_dropped_links_fail_no_run_and_double_no_change(stack, front):
    front.inject(proxy.Refuse(), "GetServiceStatus", skip=1, times=4)
    front.inject(proxy.LoseReply(), "AddJob")
    front.inject(proxy.Drop(), "QueueJob")
    front.inject(proxy.LoseReply(), "QueueJob")
    text, version = deploy(stack, "first")
    assert "waiting for the controller" in text
    # One job runs the service, and one records that its first version has passed.
    assert (version, front.delivered.count("QueueJob")) == (1, 2)

    front.inject(proxy.LoseReply(), "AddVersion")
    front.inject(proxy.DeliverLate(seconds=2), "UpdateService")
    _, version = deploy(stack, "second")
    # One call sends the version, and one records that it has passed.
    assert (version, front.calls.count("UpdateService")) == (3, 2)

    name = stack.outputs()["name"]
    front.inject(proxy.Drop(), "TerminateServices")
    assert "purge" not in stack.destroy()
    assert (front.delivered.count("TerminateServices"), len(front.faulted)) == (1, 10)
    with reach(front.address) as controller:
        assert controller.find(name, "service") is None


@over("http")
def test_after_a_401_a_request_is_cancelled_or_else_called_unknown(front):
    name, document = driving.unique("expired"), driving.service(0)
    with reach(front.address) as controller:
        front.inject(proxy.Refuse(401), "/api/get", skip=1, times=math.inf)
        front.inject(proxy.Refuse(401), "/api/cancel", times=math.inf)
        with pytest.raises(errors.OutcomeUnknownError, match=f"(?s)401.*Look for '{name}'"):
            controller.create(name, driving.submission(document))
        front.clear()
        driving.until(
            lambda: controller.find(name, "service"),
            lambda seen: seen and seen.status == "NO_REPLICA",
        )

        try:
            live = controller.find(name, "service")
            front.inject(proxy.Refuse(401), "/api/get", skip=1)
            try:
                controller.update(live, driving.submission(document), "rolling")
            except errors.OutcomeUnknownError as error:
                request_id = re.search(r"Request (\S+) was cancelled", str(error))[1]
                query = {"request_ids": request_id}
                listed = httpx.get(f"{front.address}/api/status", params=query, trust_env=False)
                assert [row["status"] for row in listed.json()] == ["CANCELLED"]
            else:  # The update ended before the cancellation reached it.
                assert controller.find(name, "service").version == 2
            assert front.delivered.count("/api/cancel") == 1
            # A worker that was interrupted as it imported a module would fail this.
            controller.update(
                controller.find(name, "service"), driving.submission(document), "rolling"
            )
        finally:
            driving.tear_down(controller, name)


@over("ssh")
def test_an_upload_whose_ssh_ends_halfway_starts_again(lab, transport, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", lab.env["PATH"])
    content = os.urandom(8 << 20)
    (tmp_path / "weights").write_bytes(content)
    sent = driving.submission(driving.service(0, workdir="."), tmp_path)
    blocks, send = itertools.count(), sessions.Session.send

    def send_or_end(session, data):
        if next(blocks) == 100:
            session.process.terminate()
        return send(session, data)

    monkeypatch.setattr(sessions.Session, "send", send_or_end)
    with (
        reach(lab.address(transport)) as controller,
        watching.with_retries(Context(Report()), None),
    ):
        controller.status("service")  # As in a run, which waits only for an address that answers.
        with driving.created(controller, "cut", sent) as name:
            found = lab.home(transport).glob(".sky/pulumi-skyserve/cut_*/*/weights")
            (arrived,) = (path for path in found if not path.parent.name.startswith("kept-"))
            assert arrived.read_bytes() == content
            assert next(blocks) > 200
            driving.tear_down(controller, name)
