"""The usage records of real gateways, and the `usage` command."""
# ruff: noqa: F811 - fixtures are imported

import json
import os
import re
import types
from concurrent import futures

import httpx
import pytest

from pulumi_skyserve.cli import lookup, usage
from pulumi_skyserve.gateway import launcher
from pulumi_skyserve.gateway.usage import ingest, store
from pulumi_skyserve.gateway.usage.records import ReadCounters
from tests.cli.conftest import run  # noqa: F401
from tests.gateway import helpers
from tests.gateway.test_ssh import far  # noqa: F401
from tests.gateway.test_stack import declare, models, outputs
from tests.lab import sshd
from tests.metrics.conftest import exporters  # noqa: F401
from tests.metrics.helpers import free_port, scrape
from tests.support import machine, wait_until

pytestmark = pytest.mark.slow


def requests(front):
    return sum(counts.requests for _, counts in front.call(ReadCounters()).series)


def test_requests_are_recorded_as_they_ended(front, service, run):
    chat = service("chat")
    front.put_route(chat.route())
    other = front.client(front.add_key("other"))
    other.post("/v1/chat/completions", json={"model": "chat", "prompt": "private"})
    other.post("/v1/embeddings", json={"model": "chat"})
    front.client("sk-wrong").get("/v1/models")
    pid = front.ask("chat").json()["pid"]
    with front.client() as http, http.stream("GET", "/models/chat/stream?until=never") as reply:
        next(reply.iter_lines())
    wait_until(lambda: requests(front) == 5)
    with front.http.stream("GET", "/models/chat/stream?until=never") as reply:
        lines = reply.iter_lines()
        next(lines)
        machine.kill(pid)
        with pytest.raises(httpx.TransportError):
            list(lines)
    wait_until(lambda: requests(front) == 6)
    launcher.stop(front.folder)

    found = json.loads(run("usage --json"))
    ((theirs, ours),) = [each["keys"] for each in found["services"]]
    assert (theirs["key"], theirs["prompt_tokens"], theirs["completion_tokens"]) == ("other", 18, 3)
    assert ours["outcomes"] == {"ok": 1, "cancelled": 1, "broken": 1}
    assert (ours["errors"], ours["unknown_tokens"], ours["dollars"]) == (1, 3, None)
    assert [each["outcomes"] for each in found["unrouted"]] == [{"refused": 1}]
    assert re.search(r"\(total\) +- +5 +1 +18 +3 +3 .* 100.0% +unknown", run("usage front"))
    assert not launcher.is_started(front.folder)
    stored = b"".join(each.read_bytes() for each in front.folder.usage.parent.iterdir())
    assert b"private" not in stored and helpers.KEY.encode() not in stored


def test_no_line_is_lost_to_a_rotation_or_a_killed_agent(front):
    # A key's name is in each of its lines twice, so a log fills with few requests.
    http, count = front.client(front.add_key("k" * 20_000)), 4 * ingest.ROTATE_BYTES // 40_000

    def position():
        with store.opened(front.folder.usage) as stored:
            return stored.position()

    def send(count):
        for _ in range(count):
            http.get("/v1/models").raise_for_status()

    with futures.ThreadPoolExecutor(1) as thread:
        for _ in range(2):
            before, agent = position(), wait_until(lambda: front.pids()["agent"])
            sending = thread.submit(send, count // 2)
            wait_until(lambda: position() != before, interval=0.005)  # noqa: B023
            machine.kill(agent)
            sending.result()
            wait_until(lambda: position()[0] > before[0])  # noqa: B023
    send(1)

    wait_until(lambda: requests(front) == count // 2 * 2 + 1)
    wait_until(lambda: [e.name for e in front.folder.root.glob("access.log*")] == ["access.log"])


@pytest.mark.wide
def test_a_stacks_gateways_share_one_bill_and_its_exporter_finds_them(stack, gateways, exporters):
    program = f"""
        fronts = [skyserve.Gateway(name) for name in ("east", "west")]
        key = skyserve.ApiKey("search", gateways=fronts)
        chat = skyserve.Service(
            "chat", run={helpers.RUN!r}, envs={{"FLAGS": "/", "LABEL": "first"}}, gateways=fronts,
            resources={{"ports": 8080, "accelerators": "L4"}}, readiness_probe="/health",
            controller="local",
        )
        metrics = skyserve.MetricsExporter("metrics", services=[chat], port={free_port()})
        pulumi.export("urls", [each.url for each in fronts])
        pulumi.export("key", key.key)
        pulumi.export("metrics", [metrics.url, metrics.command])
    """
    stack.program(program)
    stack.run("config", "set", "--path", "skyserve:gpu_prices.L4", "3600")
    stack.up()
    made = outputs(stack)
    for url in made["urls"]:
        asked = {"json": {"model": "chat"}, "headers": {"x-api-key": made["key"]}}
        httpx.post(f"{url}/v1/embeddings", trust_env=False, **asked).raise_for_status()

    shell = {"cwd": stack.folder, "env": {**os.environ, **stack.env}}

    def both():
        found = machine.command_json("usage", "--stack", "dev", **shell)["services"]
        return found and sum(key["requests"] for key in found[0]["keys"]) == 2 and found

    (chat,) = wait_until(both)
    (key,) = chat["keys"]
    assert (key["key"], key["prompt_tokens"]) == ("search", 14)
    assert chat["dollars"] == pytest.approx(chat["replica_seconds"])
    assert key["dollars"] + chat["idle"]["dollars"] == pytest.approx(chat["dollars"])
    (live,) = machine.command_json("status")
    assert 1 <= key["dollars"] <= chat["dollars"] <= live["age_seconds"] + 10

    url, command = made["metrics"]
    assert command.count("--gateway local/") == 2
    served = scrape(url).by("gateway_requests_total", "gateway", outcome="ok")
    assert list(served.values()) == [1, 1]
    assert stack.unchanged("--refresh")
    stack.program(program.replace("first", "second"))
    assert "exporter is restarted" not in stack.preview("--diff")


@pytest.mark.wide
def test_usage_over_ssh(far, stack, run):
    declare(stack, {"host": f"ssh://{sshd.HOST}", "listen": "0.0.0.0:80", "plain_http": True})
    stack.up()
    made = outputs(stack)
    assert models(made) == []

    (found,) = wait_until(lambda: json.loads(run(f"usage {made['address']} --json"))["unrouted"])
    assert (found["key"], found["requests"]) == ("search", 1)
    stack.destroy()
    assert [each for each in far.home.root.rglob("*") if each.is_file()] == []


@pytest.mark.lab
@pytest.mark.wide
def test_skypilots_replicas_are_billed_for_their_machines(lab, front, service):
    resources = {"ports": 8080, "accelerators": "L4"}
    chat = service("billed", controller=lab.address("grpc"), resources=resources)
    stack = types.SimpleNamespace(recorded=[], config={"gpu_prices": '{"L4": 3600}'})

    def billed():
        bill = usage._read([front.address], 0, lookup.Scope(None, stack))
        found = usage.as_data(bill)["services"]
        return found and found[0]["keys"] and found[0]["dollars"] and found

    try:
        front.put_route(chat.route("chat"))
        wait_until(lambda: front.serves("chat"))
        (found,) = wait_until(billed)
    finally:
        chat.engine.destroy()
    assert found["dollars"] == pytest.approx(found["replica_seconds"])
    assert found["keys"][0]["dollars"] >= 1
