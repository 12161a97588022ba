"""The gateway's pure functions."""

import dataclasses
import random

import msgspec
import pytest

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.gateway import backends, protocol, records
from pulumi_skyserve.gateway.agent import waiting
from pulumi_skyserve.gateway.backends import Backend
from pulumi_skyserve.gateway.envoy import config, refusals
from pulumi_skyserve.model import gateway, statuses
from pulumi_skyserve.model.gateway import Key, Route, ServiceRoute
from pulumi_skyserve.model.snapshot import ReplicaRow, Snapshot

EMPTY = records.Stored(records.Owner("owner", "token"), records.Settings())


def route(service, token=None, model="chat", **options):
    return ServiceRoute("owner", token or service, "local", service, "h", Route(model, **options))


def snapshot(rows, active, **fields):
    replicas = [ReplicaRow(i, *row, endpoint=f"http://r{i}") for i, row in enumerate(rows, 1)]
    fields = {"status": "READY", "version": max(row[0] for row in rows), **fields}
    return Snapshot("s", "service", active_versions=active, replicas=tuple(replicas), **fields)


@pytest.mark.parametrize(
    ("seen", "routed", "chosen"),
    [
        pytest.param(snapshot([(1, "READY"), (2, "STARTING")], (1,)), [1], [1], id="held"),
        pytest.param(snapshot([(1, "NOT_READY"), (2, "STARTING")], ()), [1], [], id="only-held"),
        pytest.param(snapshot([(1, "READY"), (2, "READY")], (1, 2)), [1], [1, 2], id="rolling"),
        pytest.param(snapshot([(1, "READY"), (2, "READY")], (1,)), [1], [1], id="blue"),
        pytest.param(snapshot([(1, "READY"), (2, "READY")], (2,)), [1], [2], id="green"),
        pytest.param(snapshot([(1, "READY"), (2, "READY")], (1,)), [1, 2], [1, 2], id="renumbered"),
        pytest.param(snapshot([(2, "READY")], (1,)), [], [1], id="all-renumbered"),
        pytest.param(snapshot([(2, "READY"), (2, "FAILED")], (1,)), [], [], id="failed"),
        pytest.param(snapshot([(2, "READY")], (), rollout_error="x"), [], [], id="abandoned"),
        pytest.param(snapshot([(1, "READY")], (1,), status="SHUTTING_DOWN"), [1], [], id="deleted"),
    ],
)
def test_which_replicas_get_traffic(seen, routed, chosen):
    assert [row.replica_id for row in backends.choose(seen, routed)] == chosen


def test_only_a_ready_replica_of_a_version_that_is_not_barred_is_ever_chosen():
    draw = random.Random(29)
    for _ in range(500):
        rows = [
            (draw.randint(1, 3), draw.choice(["READY"] * 9 + [*statuses.OF_REPLICA]))
            for _ in range(5)
        ]
        active, routed = (tuple(draw.sample(range(1, 5), draw.randint(0, 2))) for _ in "ab")
        seen = snapshot(rows, active)
        chosen = backends.choose(seen, routed)
        assert all(row.ready for row in chosen)
        assert set(seen.serving) <= set(chosen)


def test_backend_keys_go_by_version():
    def keys(stored):
        return [stored.routes["a"].backend_key(version) for version in (1, 2, 3, 4)]

    stored = records.with_route(EMPTY, route("a"), {2: "x"}, standby=False)
    stored = records.with_route(stored, route("a"), {3: "unsent", 4: "unsent"}, standby=False)
    stored = records.with_route(stored, route("a"), {3: ""}, standby=False)
    assert keys(stored) == ["x", "x", "", ""]
    stored = records.with_backend_key(stored, "a", 1, "w")
    assert keys(stored) == ["w", "x", "", ""]
    assert records.without_old_backend_keys(stored, "a", 2).routes["a"].backend_keys == {
        2: "x",
        3: "",
    }


def test_no_order_of_changes_gives_a_service_two_routes_or_touches_another():
    draw, stored = random.Random(29), records.with_route(EMPTY, route("theirs"), {1: "k"}, False)
    theirs = stored.routes["theirs"]
    for _ in range(500):
        token = f"{(name := draw.choice('abc'))}{draw.randint(1, 2)}"
        serving = {r.route.service for r in stored.routes.values() if not r.standby}
        if draw.random() < 0.5:
            stored = records.with_route(stored, route(name, token), {}, draw.random() < 0.5)
            assert name not in serving or not stored.routes[token].standby
        elif draw.random() < 0.5:
            stored = records.without_route(stored, token)
        else:
            stored = records.switched(stored, None, [token])
        services = [each.route.service for each in stored.routes.values()]
        assert len(services) == len(set(services))
        assert stored.routes["theirs"] == theirs
        assert msgspec.json.decode(msgspec.json.encode(stored), type=records.Stored) == stored


def test_removing_a_key_also_removes_what_a_killed_run_left_but_not_its_successor():
    stored = EMPTY
    for token in ("killed", "elsewhere", "old", "new"):
        key = Key("owner", token, "k", token, backend="s3" if token == "elsewhere" else "file")
        stored = records.with_key(stored, key)
    assert list(records.without_key(stored, "old").keys) == ["elsewhere", "new"]


@pytest.mark.parametrize("text", ["local/front-1", "ssh://ops@Host:2222/front-1", "ssh://[::1]/f"])
def test_an_address_reads_back_as_it_was_written(text):
    assert str(gateway.parse_address(text)) == text


@pytest.mark.parametrize(
    "text",
    [
        "",
        "front",
        "local/../x",
        "local/..",
        "https://h/front",
        "ssh://front",
        "ssh://u:hunter2@h/f",
    ],
)
def test_a_bad_address_is_refused_and_not_quoted(text):
    with pytest.raises(SkyServeError, match="ssh://") as caught:
        gateway.parse_address(text)
    assert "hunter2" not in str(caught.value)


def test_a_request_from_a_newer_release_is_refused_with_the_fix():
    with pytest.raises(SkyServeError, match="Upgrade the package"):
        protocol.read(b'{"gateway": "g", "request": {"type": "Later"}}')


def test_no_record_shows_a_secret():
    settings = records.Settings(private_key="hunter2", credentials={"https://h": "hunter2"})
    stored = records.with_route(EMPTY, route("a"), {1: "hunter2"}, standby=False)
    assert "hunter2" not in repr(dataclasses.replace(stored, settings=settings))
    assert b"hunter2" not in msgspec.json.encode(settings.summary())


@pytest.mark.parametrize("seed", range(5))
def test_the_waiting_stay_within_their_bounds_and_no_key_takes_the_last_of_the_room(seed):
    draw, tickets = random.Random(seed), []
    for _ in range(1000):
        size = draw.choice([0, 1000, draw.randint(0, 32 << 20)])
        new = waiting.Ticket("cluster", draw.choice("aaaabbc"), size)
        if waiting.has_room(tickets, new):
            tickets.append(new)
        if tickets and draw.random() < 0.05:
            tickets.pop(draw.randrange(len(tickets)))
    assert 100 < len(tickets) < waiting.MOST_REQUESTS
    assert sum(each.body_bytes for each in tickets) < waiting.MOST_BYTES
    assert waiting.has_room(tickets, waiting.Ticket("cluster", "newcomer", 0))


def test_a_request_waits_for_the_longest_of_its_services_and_only_while_none_has_a_replica():
    def left(*backends, waited=0.0, models=None):
        routes = [route("a", wait_seconds=10), route("b", wait_seconds=30, priority=1)]
        group = list(zip(map(records.StoredRoute, routes), [[], backends], strict=True))
        rules = waiting.Rules.of({"chat": group}, [Key("owner", "t", "k", "digest", models)])
        return rules.seconds_left(
            waiting.Ticket(config.cluster_name("chat"), "digest", 0, 5), waited
        )

    assert (left(), left(waited=20), left(waited=25)) == (25, 5, refusals.NO_REPLICA)
    assert left(Backend("", "ip", 1), waited=25) == 0
    assert left(models=("other",)) == refusals.NO_MODEL
