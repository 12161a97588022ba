"""A canary's lease in a real Envoy. The canary is a held version, which a failed check has left."""

import collections
import contextlib
import dataclasses

import httpx
import psutil
import pytest

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.model.lease import LEASE_SECONDS, Lease
from tests.support import machine, wait_until

pytestmark = pytest.mark.slow


@contextlib.contextmanager
def paused(pid):
    process = psutil.Process(pid)
    process.suspend()
    try:
        yield
    finally:
        process.resume()


class Held:
    """The service `chat`, whose second version is held, and what a gateway reports of its lease."""

    def __init__(self, front, service, **options):
        self.front = front
        self.service = service("chat", secrets={"API_KEY": "old-key"}, **options)
        route = self.service.route(backend_key="API_KEY")
        front.put_route(route, {1: "old-key"})
        stay = options | {"checks": [{"command": ["false"]}], "on_failure": "keep", "trial": True}
        with pytest.raises(SkyServeError, match="stay held"):
            self.service.up("new", secrets={"API_KEY": "new-key"}, **stay)
        [self.row] = [each for each in self.service.live().replicas if each.version == 2]
        self.lease = Lease("test", "chat", 0.5, "chat", 2, (self.row.replica_id,))
        self.cursor, self.sides, self.first_bytes, self.ended = (0, 0), {}, {}, {}

    def renew(self):
        batch = self.front.renew_lease(self.lease, self.cursor)
        self.cursor = batch.cursor
        assert not self.sides.keys() & {each.id for each in batch.began}
        self.sides |= {each.id: each.to_canary for each in batch.began}
        self.first_bytes |= batch.first_bytes
        self.ended |= batch.ended
        return True

    def begin(self, share=0.5):
        self.lease = dataclasses.replace(self.lease, share=share)
        wait_until(lambda: self.renew() and self.front.labels("chat", 1) == ["new"])
        self.outcomes()

    def outcomes(self):
        """Count the requests since the last call, by side and outcome, once all have ended."""
        wait_until(lambda: self.renew() and self.ended.keys() == self.sides.keys())
        found = collections.Counter((self.sides[k], each.outcome) for k, each in self.ended.items())
        self.sides, self.first_bytes, self.ended = {}, {}, {}
        return found


@pytest.fixture
def held(front, service):
    return Held(front, service)


def test_each_request_is_reported_and_nothing_hides_a_bad_canary(held, front):
    limited = front.client(front.add_key("limited", requests_per_minute=1))
    assert set(front.labels("chat", 20)) == {"chat"}
    held.begin()

    labels = front.labels("chat", 200)
    assert 60 < labels.count("new") < 140
    assert held.outcomes() == {
        (True, "succeeded"): labels.count("new"),
        (False, "succeeded"): labels.count("chat"),
    }
    assert front.log(lambda lines: any(each["version"] == 2 for each in lines))

    with limited:
        statuses = [limited.get("/models/chat/").status_code for _ in range(5)]
    assert (statuses, front.ask("other").status_code) == ([200, *[429] * 4], 404)
    assert held.outcomes().total() == 1

    with front.open_stream(held.service):
        wait_until(lambda: held.renew() and held.first_bytes)
        assert (len(held.sides), held.ended) == (1, {})
    with front.http.stream("GET", "/models/chat/stream?until=never") as reply:
        next(reply.iter_lines())
    front.http.get("/models/chat/drop")
    assert sorted(outcome for _, outcome in held.outcomes()) == ["failed", "left", "succeeded"]

    (held.service.flags / f"fail-{held.row.replica_id}").touch()
    failures = [front.ask("chat").status_code for _ in range(100)].count(500)
    assert failures > 25  # It would be 5 with ejection.
    assert held.renew() and len(held.first_bytes) == 100 - failures
    assert held.outcomes() == {(True, "failed"): failures, (False, "succeeded"): 100 - failures}

    front.end_lease(held.lease)
    assert set(front.labels("chat", 30)) == {"chat"}
    assert not any(each.stat().st_size for each in front.folder.root.glob("canary-begin*"))


def test_a_baseline_gets_the_canarys_share_and_its_loss_excuses_nothing(front, service):
    held = Held(front, service, replicas=3)
    held.lease = dataclasses.replace(held.lease, baseline=1)
    held.begin(share=0.25)

    replies = [front.ask("chat").json() for _ in range(400)]
    counts = collections.Counter(each["replica"] for each in replies)
    assert counts.keys() == {1, 2, 3, 4} and min(counts.values()) > 50
    assert held.outcomes() == {(True, "succeeded"): counts[4], (False, "succeeded"): counts[1]}

    with paused(front.pids()["agent"]):
        machine.kill(next(each["pid"] for each in replies if each["replica"] == 1))
        assert set(front.labels("chat", 60)) == {"chat", "new"}
    assert held.outcomes().keys() == {(True, "succeeded"), (False, "left")}


@pytest.mark.wide
def test_a_canary_that_dies_costs_no_request_and_counts_as_failing(held, front):
    held.begin(share=0.9)
    pid = wait_until(lambda: (r := front.ask("chat").json())["label"] == "new" and r["pid"])
    held.outcomes()
    with paused(front.pids()["agent"]):  # It would soon drop the replica.
        machine.kill(pid)
        assert set(front.labels("chat", 30)) == {"chat"}
    outcomes = held.outcomes()
    assert outcomes[True, "failed"] > 15
    assert outcomes.keys() <= {(True, "failed"), (False, "succeeded")}


@pytest.mark.wide
def test_a_canary_takes_only_from_its_own_service(held, front, service):
    other = service("other")
    front.put_route(other.route("chat", weight=3))
    held.begin(share=0.8)
    counts = collections.Counter(front.labels("chat", 600))
    assert 400 < counts["other"] < 500
    assert counts["new"] > 2 * counts["chat"] > 0
    assert held.outcomes() == {
        (True, "succeeded"): counts["new"],
        (False, "succeeded"): counts["chat"],
    }

    front.put_route(held.service.route(backend_key="API_KEY", priority=1))
    assert set(front.labels("chat", 40)) == {"other"}


def test_no_client_can_choose_a_held_replica(held, front):
    held.begin(share=0.5)
    held.lease = dataclasses.replace(held.lease, share=1e-12)
    held.renew()
    drawn = front.folder.root.joinpath("canary-ends.log").read_text()
    cluster = next(word for word in drawn.split('"') if "-canary-" in word)
    headers = {"x-skyserve-share": cluster, "x-skyserve-cluster": cluster}
    for _ in range(10):
        assert front.http.get("/models/chat/", headers=headers).json()["label"] == "chat"

    url, key = front.route_to(held.row.endpoint), {"Authorization": "Bearer new-key"}
    assert httpx.get(f"{url}/stream", headers=key, trust_env=False).text == "new\n" * 8 + "end\n"


@pytest.mark.wide
def test_a_lease_ends_with_its_agent_and_lapses_without_one(held, front):
    held.begin()
    with front.traffic("chat"):
        for _ in range(3):
            machine.kill(front.pids()["agent"])
            wait_until(lambda: "new" not in front.labels("chat", 30))
            wait_until(lambda: held.renew() and "new" in front.labels("chat", 5))
    assert {outcome for _, outcome in held.outcomes()} <= {"succeeded", "left"}

    with paused(front.pids()["agent"]):
        wait_until(lambda: "new" not in front.labels("chat", 40), LEASE_SECONDS + 10)
