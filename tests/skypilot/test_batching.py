"""Sharing status requests between threads."""

import concurrent.futures
import itertools
import random
import threading

import pytest

from pulumi_skyserve.client import errors, retrying
from pulumi_skyserve.client.skypilot import batching
from pulumi_skyserve.lifecycle import watching
from tests.support import wait_until


class Server:
    """It stamps each answer with the number of its request, and can delay the answers."""

    def __init__(self):
        self.asked, self.may_answer, self.broken = [], threading.Event(), set()
        self.may_answer.set()
        self.batcher = batching.Batcher(retrying.Link(), lambda names: lambda _: self.answer(names))

    def answer(self, names):
        self.asked.append(names)
        stamp = len(self.asked)
        self.may_answer.wait()
        if self.broken & set(names):
            raise errors.ControllerError("unreadable")
        return [{"name": name, "request": stamp} for name in names]

    def waiting(self):
        return len(self.batcher._next.wanted) if self.batcher._next else 0


@pytest.fixture
def threads(monkeypatch):
    monkeypatch.setattr(batching, "_GAP_SECONDS", 0)
    with concurrent.futures.ThreadPoolExecutor(32) as pool:
        yield pool


def test_one_request_serves_everyone_who_waits(threads):
    server, names = Server(), [f"llm-{n}" for n in range(20)]
    waits = [threads.submit(server.batcher.read, [name], within=600) for name in names[1:]]
    wait_until(lambda: server.waiting() == 19)

    server.batcher.read(names[:1])

    assert [wait.result()[0]["name"] for wait in waits] == names[1:]
    assert server.asked == [sorted(names)]


@pytest.mark.parametrize("seed", range(3))
def test_nobody_gets_an_answer_to_a_request_from_before_they_asked(threads, seed):
    server = Server()

    def look(number):
        chance = random.Random(seed * 100 + number)
        for _ in range(30):
            earlier = len(server.asked)
            (record,) = server.batcher.read([str(number)], within=chance.choice([0, 0.002]))
            assert (record["name"], record["request"] > earlier) == (str(number), True)

    list(threads.map(look, range(8)))
    assert len(server.asked) < 8 * 30


def test_one_services_trouble_fails_no_other(threads):
    server = Server()
    server.broken.add("bad")
    good = threads.submit(server.batcher.read, ["good"], within=600)
    wait_until(server.waiting)

    with pytest.raises(errors.ControllerError, match="unreadable"):
        server.batcher.read(["bad"])

    assert good.result()[0]["name"] == "good"


def test_a_cancellation_ends_the_wait_for_a_shared_request():
    def cancel():
        raise KeyboardInterrupt

    policy = retrying.RetryPolicy(check_cancelled=cancel)
    with retrying.with_retries(policy), pytest.raises(KeyboardInterrupt):
        Server().batcher.read(["llm"], within=600)


def test_the_interval_grows_while_nothing_changes_and_stays_bounded():
    times = itertools.accumulate(
        range(200), lambda at, _: at + watching.poll_seconds(at), initial=0
    )
    gaps = [(at, after - at) for at, after in itertools.pairwise(times)]
    assert sum(at < 60 for at, _ in gaps) <= 13
    assert (gaps[0][1], gaps[-1][1]) == (1, 10)
