"""One address and one key that last: the real CLI and real SkyPilot, as a client sees them."""
# ruff: noqa: F811 - a fixture is imported

import concurrent.futures
import contextlib
import itertools
import threading
import uuid

import httpx
import pytest

from tests.gateway import helpers
from tests.gateway.test_ssh import far  # noqa: F401
from tests.gateway.test_stack import outputs
from tests.lab import Lab, sshd
from tests.stacks import scenarios
from tests.support import wait_until

pytestmark = pytest.mark.usefixtures("gateways")

PROGRAM = """
    front = skyserve.Gateway("front", **{gateway!r})
    key = skyserve.ApiKey("search", gateways=[front])
    chat = skyserve.Service("chat", gateways=[front], **{service!r})
    for name, value in dict(url=front.url, key=key.key, name=chat.name).items():
        pulumi.export(name, value)
"""


class Team:
    """A stack with a gateway, a key and a service, and that key's client."""

    def __init__(self, stack, gateway, verify=True, **service):
        self.stack, self.gateway, self.verify = stack, gateway, verify
        stack.write("app/replica.py", helpers.REPLICA.read_text())
        self.service = {"workdir": "app", "run": "exec python3 replica.py", "ports": 8080}
        self.service |= {"readiness_probe": "/health", "settle_seconds": 0, **service}
        self.made = None

    def up(self, label, ok=True, **changes):
        service = self.service | changes
        self.service = service if ok else self.service
        service = service | {"envs": {"LABEL": label, "FLAGS": str(self.stack.folder)}}
        self.stack.program(PROGRAM.format(gateway=self.gateway, service=service))
        text = self.stack.up(ok=ok)
        self.made = self.made or (ok and outputs(self.stack))
        return text

    def client(self):
        headers = {"Authorization": f"Bearer {self.made['key']}"}
        options = {"verify": self.verify, "trust_env": False, "timeout": 120}
        return httpx.Client(base_url=self.made["url"], headers=headers, **options)

    def labels(self, count=10):
        with self.client() as http:
            replies = [http.post("/", json={"model": "chat"}) for _ in range(count)]
        return {reply.raise_for_status().json()["label"] for reply in replies}

    def stream(self, seconds):
        flag = uuid.uuid4().hex
        threading.Timer(seconds, (self.stack.folder / flag).touch).start()
        with self.client() as http:
            lines = http.get(f"/models/chat/stream?until={flag}").raise_for_status().text.split()
        assert lines == [lines[0]] * 8 + ["end"], lines

    @contextlib.contextmanager
    def long_streams(self, seconds, every):
        """Begin a stream of this length every so often. Each must end whole."""
        streams, stop = [], threading.Event()
        with concurrent.futures.ThreadPoolExecutor(64) as threads:

            def begin():
                while not stop.wait(every):
                    streams.append(threads.submit(self.stream, seconds))

            beginning = threads.submit(begin)
            try:
                yield streams
            finally:
                stop.set()
                beginning.result()
        assert streams and not [each.exception() for each in streams if each.exception()]


def in_turn(labels):
    return [label for label, _ in itertools.groupby(labels)]


@pytest.mark.slow
@pytest.mark.wide
@pytest.mark.timeout(3000)
def test_at_skypilots_own_periods_no_request_fails_and_no_stream_is_cut(stack):
    with Lab(real_periods=True) as lab, lab.limited(bucket=False):
        server = lab.address("http")
        keyed = {"secrets": {"API_KEY": "hidden-1"}, "route": {"backend_key": "API_KEY"}}
        team = Team(stack, {}, controller="local", replicas=2, **keyed)
        team.up("local")

        with helpers.traffic(team.client, "chat") as labels, team.long_streams(70, 5) as streams:
            team.up("moved", controller=server)
            assert team.labels() == {"moved"}
            team.up("rolled", secrets={"API_KEY": "hidden-2"})
            assert team.labels() == {"rolled"}
            for seconds in (21, 22, 23):
                probe = {"path": "/health", "timeout_seconds": seconds}
                assert "2 kept" in team.up("rolled", readiness_probe=probe)
            team.up("replaced", load_balancing_policy="round_robin")
            assert team.labels() == {"replaced"}

        print(f"{len(labels)} requests and {len(streams)} streams of 70 s were answered")
        assert in_turn(labels)[:2] == ["local", "moved"]
        assert in_turn(labels)[-2:] == ["rolled", "replaced"]
        stack.destroy()
        assert not lab.machines()


@pytest.mark.lab
@pytest.mark.parametrize("transport", ["grpc", pytest.param("http", marks=pytest.mark.wide)])
def test_the_life_of_a_service_behind_a_gateway_on_another_machine(lab, far, stack, transport):
    authority, controller = helpers.Authority(far.ip), lab.address(transport)
    gateway = {"host": f"ssh://{sshd.HOST}", "listen": "0.0.0.0:443"}
    gateway["tls"] = authority.write(stack.folder)
    keyed = {"secrets": {"API_KEY": "hidden-1"}, "route": {"backend_key": "API_KEY"}}
    team = Team(stack, gateway, authority.context, controller=controller, **keyed)
    before = lab.machines()

    with far.forwarding(lab.ports):
        team.up("first")
        with helpers.traffic(team.client, "chat") as labels:
            team.up("second", secrets={"API_KEY": "hidden-2"})
            assert team.labels() == {"second"}
            team.up("third", load_balancing_policy="round_robin")
        assert in_turn(labels)[-2:] == ["second", "third"] and labels[0] == "first"
        assert stack.unchanged("--refresh")
        stack.destroy()

    wait_until(lambda: not far.pids())
    assert [each for each in far.home.root.rglob("*") if each.is_file()] == []
    assert lab.machines() <= before
    assert "hidden-" not in stack.transcript


@pytest.mark.lab
@pytest.mark.wide
def test_up_fails_if_the_gateway_cannot_reach_what_it_routes_to(lab, far, stack):
    gateway = {"host": f"ssh://{sshd.HOST}", "listen": "0.0.0.0:80", "plain_http": True}
    team, before = Team(stack, gateway, controller=lab.address("grpc")), lab.machines()

    with far.forwarding([lab.port("grpc"), *lab.ports[-140:]]):  # The load balancers have those.
        text = team.up("first", ok=False)
        assert "can't reach replica 1" in text and "removed again" in text, text

        team.up("first", route={"via": "endpoint"})
        with helpers.traffic(team.client, "chat"):
            text = team.up("first", ok=False, route={"via": "replicas"})
        assert "The route stays as it was" in text, text
        stack.destroy()
    assert lab.machines() <= before


@pytest.mark.lab
@pytest.mark.wide
def test_skypilot_scales_on_the_gateways_requests_and_a_release_keeps_that_count(lab, stack):
    policy = {"min_replicas": 1, "max_replicas": 2, "target_qps_per_replica": 0.5}
    policy |= {"upscale_delay_seconds": 1, "downscale_delay_seconds": 600}
    team = Team(stack, {}, controller=lab.address("http"), replica_policy=policy)
    team.up("first")

    def ready():
        arguments = [outputs(stack)["name"], "--controller", lab.address("http")]
        return scenarios.command(stack, "status", *arguments, "--json").stdout

    with helpers.traffic(team.client, "chat"):
        wait_until(lambda: '"ready_replicas": 2' in ready(), timeout=180, interval=2)
        assert '"version": 1' in ready()

        policy = policy | {"upscale_delay_seconds": 600}
        team.up("tried", trial=True, replica_policy=policy)
        assert '"ready_replicas": 2' in ready()

        team.up("second", trial=False, load_balancing_policy="round_robin")
        assert '"ready_replicas": 2' in ready()
    stack.destroy()
