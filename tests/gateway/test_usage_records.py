"""From lines of the access log to shares of a bill, with no Envoy."""

import contextlib
import datetime
import json
import random
import sqlite3

import pytest

from pulumi_skyserve.cli import lookup, usage
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.gateway.envoy.listener import LOG_FIELDS
from pulumi_skyserve.gateway.usage import access_log, ingest, records, store
from pulumi_skyserve.gateway.usage.bill import Bill
from pulumi_skyserve.gateway.usage.records import HOUR, Machines, Replica
from tests.cli.conftest import run  # noqa: F401

#: The start of an hour.
T = 490_000 * HOUR
GPU, UNKNOWN = Machines("1x(gpus=L4:1)"), Machines()


def line(at=0, seconds=1, **fields):
    start = datetime.datetime.fromtimestamp(T + at, datetime.timezone.utc)
    usual = {"key": "a", "model": "m", "controller": "local", "service": "llm", "version": 1}
    usual |= {"replica": 1, "status": 200, "flags": "-", "duration_ms": round(seconds * 1000)}
    return json.dumps({"start": start.isoformat(), **usual, **fields}).encode() + b"\n"


@pytest.fixture
def stores(tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda name="one": stack.enter_context(store.opened(tmp_path / name / "records.db"))


def record(stored, lines=(), ran=()):
    """`ran` has each replica's id, its machines, and its first and last second."""
    with stored.transaction():
        stored.add(access_log.summed(b"".join(lines)), T)
        for number, machines, first, last in ran:
            stored.follow_only(())
            for now in (first, last):
                stored.add_running("llm", [(Replica("local", "llm", number), machines, 0)], T + now)
    return stored


def billed(*gateways):
    """A second of `GPU` costs a dollar."""
    bill = Bill(lambda _, machines: HOUR if machines == GPU else None)
    pages = [each.page(0, 10**9).hours for each in gateways]
    for hour in sorted(set().union(*pages)):
        bill.add([page[hour] for page in pages if hour in page])
    (service,) = usage.as_data(bill)["services"]
    return service


def dollars(service):
    found = {each["key"]: each["dollars"] for each in service["keys"]}
    return found | {"idle": service["idle"]["dollars"], "total": service["dollars"]}


def test_every_recorded_field_is_logged():
    assert set(access_log.Line.__struct_fields__) <= LOG_FIELDS.keys()


@pytest.mark.parametrize(
    ("fields", "outcome", "unknown_tokens"),
    [
        ({"prompt_tokens": 7}, "ok", 0),
        ({"prompt_tokens": 1e30}, "ok", 1),
        ({"flags": "DC"}, "cancelled", 1),
        ({"flags": "DC", "status": 0}, "cancelled", 1),
        ({"flags": "UPE"}, "broken", 1),
        ({"flags": "UT,DC"}, "broken", 1),
        ({"flags": "UC", "status": 101}, "ok", 1),
        ({"status": 400}, "client_error", 0),
        ({"status": 429, "service": None}, "refused", 0),
        ({"status": 503, "service": None, "flags": "UH"}, "server_error", 0),
    ],
)
def test_how_a_request_ended(fields, outcome, unknown_tokens):
    (counts,) = access_log.summed(line(**fields)).series.values()
    assert (counts.outcomes, counts.unknown_tokens) == ({outcome: 1}, unknown_tokens)


def test_half_a_line_costs_no_other():
    (counts,) = access_log.summed(line()[:40] + line() + b"\0\xff\n" + line()).series.values()
    assert counts.requests == 2


@pytest.mark.parametrize("seed", range(4))
def test_each_line_counts_once_through_crashes_and_rotations(seed, tmp_path, stores, monkeypatch):
    monkeypatch.setattr(ingest, "ROTATE_BYTES", 1500)
    monkeypatch.setattr(ingest, "_BATCH_BYTES", 700)
    rng, log, stored = random.Random(seed), tmp_path / "access.log", stores()
    written, pending, file = 0, b"", log.open("ab", 0)

    def killed(*_):
        raise KeyboardInterrupt

    for _ in range(300):
        match rng.choice(["write", "write", "step", "step", "rotate", "reopen", "crash"]):
            case "write":  # A reader may see a write that is half done.
                written += 1
                text, cut = pending + line(prompt_tokens=written), rng.randrange(1, 100)
                file.write(text[:-cut])
                pending = text[-cut:]
            case "step":
                ingest.step(stored, log)
            case "rotate":
                ingest.rotate(stored, log)
            case "reopen":
                with file:
                    file.write(pending)
                pending, file = b"", log.open("ab", 0)
            case "crash":
                with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
                    patch.setattr(stored, "move_to", killed)
                    ingest.step(stored, log)
    with file:
        file.write(pending)
    while ingest.step(stored, log):
        pass

    ((_, counts),) = stored.series()
    assert (counts.requests, counts.prompt_tokens) == (written, sum(range(written + 1)))
    assert stored.position()[0] > 2
    assert len(list(tmp_path.glob("access.log*"))) <= 2


def test_keys_share_the_busy_time_by_how_long_their_requests_were_open(stores):
    lines = [line(0, 30), line(20, 10, key="b"), line(HOUR - 5, 10, key="c")]
    service = billed(record(stores(), lines, [(1, GPU, 0, HOUR + 99), (2, GPU, 0, 49)]))

    expected = {"a": 35 * 30 / 45, "b": 35 * 10 / 45, "c": 35 * 5 / 45 + 5}
    assert dollars(service) == pytest.approx(expected | {"idle": 3710, "total": 3750})
    assert [each["requests"] for each in service["keys"]] == [1, 1, 1]


def test_a_request_through_the_endpoint_keeps_every_replica_busy(stores):
    stored = record(stores(), [line(0, 10, replica=None)], [(1, GPU, 0, 99), (2, GPU, 0, 99)])
    assert dollars(billed(stored)) == {"a": 20, "idle": 180, "total": 200}


def test_an_unknown_price_is_never_zero(stores, capsys):
    lines = [line(0, 10), line(HOUR, 10, key="b", replica=2)]
    service = billed(record(stores(), lines, [(1, GPU, 0, 99), (2, UNKNOWN, HOUR, HOUR + 99)]))
    assert dollars(service) == {"a": 10, "b": None, "idle": None, "total": None}

    usage._print({"since": "", "gateways": [], "services": [service], "unrouted": []})
    costs = [row.split("%")[1].strip() for row in capsys.readouterr().out.splitlines()[-4:]]
    assert costs == ["$10.00", "unknown", "$90.00 + unknown", "$100.00 + unknown"]


def test_a_later_service_of_the_same_name_inherits_no_price(stores):
    ran = [(1, GPU, 0, 99), (1, Machines("1x(gpus=Rare:1)"), HOUR, HOUR + 99)]
    service = billed(record(stores(), [line(HOUR, 200)], ran))
    assert (service["known_dollars"], service["unpriced_seconds"]) == (100, 200)


@pytest.mark.parametrize("seed", range(5))
def test_two_gateways_bill_as_one_would_and_the_shares_add_up(seed, stores):
    rng = random.Random(seed)
    lines = [
        line(at, rng.expovariate(0.02), key=rng.choice("abc"), replica=rng.choice([1, 2]))
        for at in (rng.uniform(0, 2 * HOUR) for _ in range(60))
    ]
    ran = [(1, GPU, 0, 3 * HOUR - 1), (2, GPU, 0, 3 * HOUR - 1)]
    alone = dollars(billed(record(stores(), lines, ran)))
    late = [(1, GPU, 1000, 9000), (2, UNKNOWN, 0, 9000)]
    pair = record(stores("x"), lines[:25], late), record(stores("y"), lines[25:], ran)

    assert dollars(billed(*pair)) == pytest.approx(alone)
    assert alone.pop("total") == 6 * HOUR == pytest.approx(sum(alone.values()))
    assert round(sum(usage.rounded(list(alone.values()), 0))) == 6 * HOUR


def test_a_gap_is_filled_from_the_launch_or_the_last_status(stores):
    stored, (old, new) = stores(), (Replica("local", "llm", n) for n in (1, 2))
    stored.add_running("llm", [(old, GPU, T - 5000)], T)
    stored.add_running("llm", [(old, GPU, T - 5000), (new, GPU, T + 900)], T + 999)
    assert billed(stored)["dollars"] == 1100


def test_the_records_are_bounded(stores, monkeypatch):
    monkeypatch.setattr(store, "MOST_SERIES", 5)
    monkeypatch.setattr(store, "MOST_BYTES", 100_000)
    stored = record(stores(), [line(h * HOUR, key=str(n)) for h in range(40) for n in range(50)])
    by_key = {series.key: counts.requests for series, counts in stored.series()}
    assert by_key == {**dict.fromkeys("01234", 40), records.OTHER_KEYS: 45 * 40}

    stored.prune(T + 40 * HOUR)
    hours = sorted(hour - T // HOUR for hour in stored.page(0, 10**9).hours)
    assert hours == list(range(hours[0], 40)) and 20 < hours[0] < 39
    assert stored.series() == []
    stored.prune(T + (store.MOST_HOURS + 39) * HOUR)
    assert list(stored.page(0, 10**9).hours) == [T // HOUR + 39]


def test_damaged_records_are_set_aside_and_newer_ones_left(tmp_path):
    path = tmp_path / "records.db"
    path.write_bytes(b"not a database" * 100)
    with pytest.raises(SkyServeError, match="Can't use the usage records"), store.opened(path):
        pass
    with store.opened(path) as stored:
        assert stored.position() == (0, 0)
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 2")
    with pytest.raises(SkyServeError, match="newer pulumi-skyserve"), store.opened(path):
        pass
    assert path.exists()


def test_skypilots_description_of_a_cluster_is_priced():
    class Stack:
        recorded, config = [], {"gpu_prices": '{"L4": 0.5}'}

    scope, service = lookup.Scope(None, Stack()), ("https://sky.test", "llm")
    assert usage.price(scope, service, Machines("2x(gpus=L4:4, cpus=8)", "Kubernetes")) == 4
    assert usage.price(scope, service, UNKNOWN) is None


def test_since(run):  # noqa: F811
    hours = [usage.first_hour(each, T + 5) for each in ("2h", "1d", "1970-01-02", "99999d")]
    assert hours == [T // HOUR - 2, T // HOUR - 24, 24, 0]
    assert usage.first_hour("1970-01-02T03:59+02:00", T) == 25
    assert "--since takes an age" in run("usage --since yesterday", 1)
    assert "There is no gateway in" in run("usage", 1)
