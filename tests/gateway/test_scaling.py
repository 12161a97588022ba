"""`scaling` with real gateways and real autoscalers, which count the requests of a whole minute."""
# ruff: noqa: F811 - fixtures are imported

import concurrent.futures
import socket

import pytest

from pulumi_skyserve.client import connect
from pulumi_skyserve.client.local import launcher as daemon
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.gateway import client, launcher, records
from pulumi_skyserve.gateway.agent import load
from pulumi_skyserve.gateway.folder import Folder
from pulumi_skyserve.model import address
from pulumi_skyserve.model.gateway import GatewayAddress
from pulumi_skyserve.resources.contract import ProgramInfo
from pulumi_skyserve.resources.service import importing
from tests.gateway.test_clients import Team
from tests.gateway.test_rollouts import Chat, chat, second  # noqa: F401
from tests.gateway.test_stack import outputs
from tests.metrics.helpers import exporter, scrape
from tests.support import wait_until
from tests.support.engine import Engine

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("gateways")]

PROMPT = {"upscale_delay_seconds": 1, "downscale_delay_seconds": 1}
POLICY = {"min_replicas": 0, "max_replicas": 6, **PROMPT}
ALWAYS = {"schedule": [{"min_replicas": 3}], "timezone": "Asia/Kolkata"}


def live(name, controller="local"):
    return connect.shared(address.parse(controller)).find(name, "service")


@pytest.mark.timeout(900)
@pytest.mark.parametrize("where", ["local", pytest.param("http", marks=pytest.mark.lab)])
def test_a_service_wakes_grows_with_its_open_streams_and_sleeps_again(request, home, stack, where):
    controller = where if where == "local" else request.getfixturevalue("lab").address(where)
    scaling = {"target_concurrency": 4}
    team = Team(stack, {}, controller=controller, replica_policy=POLICY, scaling=scaling)
    team.up("first")
    name, targets = outputs(stack)["name"], []
    (folder,) = Folder.all(home)
    front = client.Gateway(GatewayAddress(address.LOCAL, folder.name))

    def has(count):
        seen = live(name, controller)
        targets.append(seen.target or 0)
        return targets[-1] == seen.ready_count == count

    def is_asleep():
        """Until the gateway has heard of it, a request goes to the replica that is draining."""
        (route,) = front.describe().routes
        return has(0) and not route.ready

    def stream():
        with team.client() as http:
            reply = http.get("/models/chat/stream?until=done", timeout=600)
        return reply.raise_for_status().text.split()

    wait_until(is_asleep, timeout=180, interval=1)
    version = live(name, controller).version
    assert team.labels(1) == {"first"}

    with concurrent.futures.ThreadPoolExecutor(10) as threads:
        streams = [threads.submit(stream) for _ in range(10)]
        try:
            wait_until(lambda: has(3), timeout=240, interval=2)
            assert stack.unchanged("--refresh")
            assert team.labels() == {"first"}
        finally:
            (stack.folder / "done").touch()
    assert [each.result() for each in streams] == [["first"] * 8 + ["end"]] * 10

    wait_until(is_asleep, timeout=300, interval=2)
    assert max(targets) == 3
    assert team.labels(1) == {"first"}
    assert live(name, controller).version == version
    stack.destroy()


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    "where", ["local", pytest.param("http", marks=[pytest.mark.lab, pytest.mark.wide])]
)
def test_two_gateways_hold_a_schedule_once_and_either_will_do(
    request, front, second, tmp_path, where
):
    controller = where if where == "local" else request.getfixturevalue("lab").address(where)
    chat, trace = Chat(tmp_path, front, second), tmp_path / "trace"
    envs = {"LABEL": "first", "FLAGS": str(tmp_path), "TRACE": str(trace)}
    chat.arguments |= {"controller": controller, "replica_policy": POLICY, "scaling": ALWAYS}
    chat.up("first", envs=envs)
    name, (holder, spare) = (
        chat.engine.outputs["name"],
        sorted([front, second], key=lambda g: g.address.name),
    )

    def holds_for(signals):
        goal = trace.read_text().count(load.PATH) + signals

        def is_over():
            assert live(name, controller).target == 3
            return trace.read_text().count(load.PATH) >= goal

        wait_until(is_over, timeout=180, interval=1)

    wait_until(lambda: live(name, controller).ready_count == 3, timeout=240, interval=1)
    version = live(name, controller).version
    holds_for(75)
    assert [g.describe().routes[0].signal.holds_schedule for g in (holder, spare)] == [True, False]
    launcher.stop(holder.folder)
    holds_for(150)

    assert live(name, controller).version == version
    chat.engine.destroy()


def test_scaling_changes_with_no_version_and_is_put_back_and_imported(chat, front, second):
    policy = {"min_replicas": 1, "max_replicas": 3}
    chat.arguments |= {
        "replica_policy": policy,
        "gateways": [str(front.address), str(second.address)],
    }
    chat.up("first", scaling={"target_concurrency": 4})
    route = {"affinity": {"header": "x-session"}}

    chat.up("first", scaling=ALWAYS, route=route)
    assert "routes only, no new version: route, scaling changed" in chat.engine.report
    assert chat.engine.outputs["version"] == 1
    assert front.describe().routes[0].route.scaling.scheduled(0) == 3

    with socket.create_server(("127.0.0.1", 0)) as free:
        listen = records.Listen(*free.getsockname())
    second.configure(records.Settings(listen))
    assert chat.preview("first", scaling=ALWAYS, route=route).changed
    chat.up("first", scaling=ALWAYS, route=route)
    assert (second.address.name, f"http://{listen}") in front.describe().routes[0].route.peers
    assert not chat.preview("first", scaling=ALWAYS, route=route).changed

    at = ProgramInfo("urn:pulumi:dev::tests::skyserve:index:Service::chat", config={"owner": "org"})
    engine, name = Engine(), chat.engine.outputs["name"]
    found = importing.discover(engine._run(), engine.handler, name, at).inputs
    assert (found["replica_policy"], found["route"]["affinity"]) == (policy, route["affinity"])
    assert found["scaling"]["schedule"][0]["min_replicas"] == 3


def test_up_refuses_a_schedule_on_gateways_that_cannot_reach_each_other(
    chat, front, second, monkeypatch
):
    chat.arguments |= {"gateways": [str(front.address), str(second.address)]}
    chat.arguments |= {"replica_policy": {"min_replicas": 1, "max_replicas": 3}}
    chat.up("first", scaling={"target_concurrency": 4})

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setattr(client, "url", lambda *_: "http://{}:{}".format(*closed.getsockname()))
        with pytest.raises(SkyServeError, match=r"can't reach the gateway .* nothing answers at"):
            chat.up("first", scaling=ALWAYS)

    assert not any(each.describe().routes[0].route.scaling.schedule for each in (front, second))


def test_the_exporter_sees_a_signal_that_is_lost(chat, front, home, tmp_path):
    chat.up("first", replica_policy={"min_replicas": 1, "max_replicas": 3}, scaling=ALWAYS)
    name = chat.engine.outputs["name"]

    with exporter(tmp_path, "--service", name) as url:

        def is_up():
            return scrape(url).by("scaling_signal_up", "service").get(name)

        wait_until(lambda: is_up() == 1, interval=0.5)
        launcher.stop(front.folder)
        wait_until(lambda: is_up() == 0, interval=0.5)
        launcher.start(front.folder)
        wait_until(lambda: is_up() == 1, interval=0.5)
        daemon.stop(home, stop_replicas=True)
        wait_until(lambda: is_up() == 0, interval=0.5)
        assert "takes no connection" in front.describe().routes[0].signal.problem
