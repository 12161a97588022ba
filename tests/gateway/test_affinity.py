"""Which replica a real Envoy sends each conversation to."""

import collections
import contextlib
import dataclasses
import functools
import json
import random
from concurrent import futures

import pytest

from pulumi_skyserve.client.local import launcher
from pulumi_skyserve.model.gateway import Affinity
from tests.gateway.helpers import Front, traffic
from tests.gateway.test_leases import Held, paused
from tests.support import machine, wait_until

pytestmark = pytest.mark.slow

MIB = 1 << 20
SYSTEM = 'Answer as {"role": "user", "content": "é"} says, in C:\\\n' * 400
SESSION = Affinity("X-Session")
JSON = {"content-type": "application/json"}


def turns(name, count, first="question"):
    said = [(role, f"{role} {name} {n}") for n in range(count) for role in ("user", "assistant")]
    said[0] = ("user", f'{first} "{name}"\\')
    return [{"role": role, "content": text} for role, text in said[:-1]]


def as_parts(message):
    """Some clients mark the newest message for caching, which makes parts of it."""
    part = {"type": "text", "text": message["content"], "cache_control": {"type": "ephemeral"}}
    return message | {"content": [part]}


def chat(name, count):
    return {"messages": [{"role": "system", "content": SYSTEM}, *turns(name, count)]}


def developer(name, count):
    messages = [{"role": "developer", "content": SYSTEM}, *turns(name, count)]
    return {"tools": [{"content": count, "x": [[]]}], "messages": list(map(as_parts, messages))}


def anthropic(name, count):
    *earlier, last = turns(name, count)
    return {"system": [{"type": "text", "text": SYSTEM}], "messages": [*earlier, as_parts(last)]}


def responses(name, count):
    said = turns(name, count)
    return {"instructions": SYSTEM, "input": said if count > 1 else said[0]["content"]}


def own_document(name, count):
    return {"system": f"A document about {name}", "messages": turns("it", count, "Summarize")}


def few_shot(name, count):
    examples = [*turns("example", 3), {"role": "assistant", "content": "so"}]
    return {"messages": [{"role": "system", "content": SYSTEM}, *examples, *turns(name, count)]}


def completion(name, count):
    lines = [f"{each['role']}: {each['content']}" for each in turns(name, count)]
    return {"prompt": "\n".join([SYSTEM, *lines, "assistant:"])}


def spelled(value, draw):
    """The same JSON, in any order of keys and any spacing."""

    def shuffled(each):
        if isinstance(each, dict):
            return {key: shuffled(each[key]) for key in draw.sample(list(each), len(each))}
        return list(map(shuffled, each)) if isinstance(each, list) else each

    separators = draw.choice([(",", ":"), (" ,", " : ")])
    return json.dumps(shuffled(value), indent=draw.choice([None, 1]), separators=separators)


def replica(front, body, **options):
    return front.http.post("/", json={"model": "chat", **body}, **options).json()["replica"]


def by_session(front, names, field="replica"):
    replies = {n: front.http.get("/models/chat/", headers={"x-session": f"s{n}"}) for n in names}
    return {name: reply.raise_for_status().json()[field] for name, reply in replies.items()}


def test_the_turns_of_a_conversation_stay_together_on_any_gateway(home, front, service):
    ours, fronts, draw = service("chat", replicas=3), [front, Front(home)], random.Random(31)
    for each in fronts:
        each.put_route(ours.route(affinity="prefix"))

    def ask(via, body):
        text = spelled({"model": "chat", **body}, draw)
        return via.http.post("/", content=text, headers=JSON).json()["replica"]

    for form in (chat, developer, anthropic, responses, own_document, few_shot, completion):
        if form in (few_shot, completion):  # Each of Envoy's workers must have seen the fork.
            for each in fronts:
                for number in range(4):
                    ask(each, form(f"earlier {number}", 1))
        found = [{ask(fronts[n % 2], form(name, n)) for n in (1, 2, 5)} for name in range(15)]
        assert {len(each) for each in found} == {1}, form.__name__
        assert len(set().union(*found)) > 1, form.__name__

    image = {"type": "image_url", "image_url": {"url": "a" * 30 * MIB}}
    opening = {"content": [{"text": "What is this?"}, image], "role": "user"}
    assert len({replica(front, {"messages": [opening, *turns("a", n)]}) for n in (1, 2, 3)}) == 1

    odd = ["[" * 300_000, '"' * 300_001, "]}" * 9, '{"messages": "', '{"system":' + "[" * 9999]
    keys = ("messages", "content", "input", "role", "prompt", "system")
    pieces = [*'{}[]"\\:', '"user"', *(f'"{key}":' for key in keys)]
    odd += ["".join(draw.choices(pieces, k=20)) for _ in range(200)]
    for text in odd:
        assert front.http.post("/models/chat/", content="{" + text, headers=JSON).is_success
    assert len({replica(front, {}) for _ in range(30)}) == 3
    assert "skyserve" not in str(ours.trace())


def test_few_conversations_move_and_no_change_fails_a_request(front, service):
    ours = service("chat", replicas=3, secrets={"API_KEY": "backend"})

    def put(affinity):
        front.put_route(ours.route(affinity=affinity, backend_key="API_KEY"), {1: "backend"})

    put(SESSION)
    before = by_session(front, range(100))
    assert min(collections.Counter(before.values()).values()) > 15
    ours.up("chat", replicas=4)
    assert front.observe("chat").routed == {2: 4}  # The first three were renumbered.
    after = by_session(front, range(100))
    moved = collections.Counter(after[name] for name in before if before[name] != after[name])
    assert 10 < moved.pop(4) < 45 and moved.total() < 4

    def client():
        http = front.client()
        http.headers["x-session"] = "a private name"
        return http

    with traffic(client, "chat"):
        for affinity in ("prefix", None, SESSION, None, SESSION):
            put(affinity)
    assert by_session(front, range(100)) == after
    assert "private" not in "".join(each.read_text() for each in front.folder.root.glob("*.log"))

    ours.up("chat", replicas=0)
    wait_until(lambda: not front.observe("chat").routed)
    with futures.ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(by_session, front, [0], "label")
        wait_until(lambda: front.waiting("chat"))
        put(None)
        ours.up("chat", replicas=1)
    assert waiting.result() == {0: "chat"}


def test_a_prompt_that_many_send_at_once_is_spread_and_one_that_is_repeated_is_not(front, service):
    ours, body = service("chat", replicas=3), chat("hot", 1)
    front.put_route(ours.route(affinity="prefix"))
    assert len({replica(front, body) for _ in range(30)}) == 1

    with contextlib.ExitStack() as streams:
        for _ in range(24):
            asked = {"model": "chat", **body}
            streams.enter_context(front.http.stream("POST", "/stream?until=done", json=asked))
        (ours.flags / "done").touch()
    wait_until(lambda: not front.observe("chat").open_requests)

    assert len({replica(front, body) for _ in range(30)}) > 1
    assert len({replica(front, chat("other", turn)) for turn in range(1, 9)}) == 1


def test_one_hot_conversation_overloads_no_replica(front, service):
    ours = service("chat", replicas=3)
    front.put_route(ours.route(affinity="prefix"))
    with contextlib.ExitStack() as streams:
        for turn in range(24):
            body = {"model": "chat", **chat("hot", turn + 1)}
            streams.enter_context(front.http.stream("POST", "/stream?until=done", json=body))
        assert front.observe("chat").open_requests == {1: 24}
        (ours.flags / "done").touch()
    loads = collections.Counter(each["replica"] for each in front.log(lambda f: len(f) == 24))
    assert 24 / 3 < max(loads.values()) <= 1.5 * 24 / 3


def test_priorities_weights_and_ejection_hold_for_conversations(home, front, service):
    first, big, small = service("first", replicas=5), service("big"), service("small")
    front.put_route(first.route("chat"))
    front.put_route(big.route("chat", priority=1, weight=3, affinity=SESSION))
    front.put_route(small.route("chat", priority=1, affinity="prefix"))
    before, pids = by_session(front, range(60)), by_session(front, range(60), "pid")
    assert set(before.values()) == {1, 2, 3, 4, 5}

    (first.flags / f"fail-{before[0]}").touch()
    ask = functools.partial(front.http.get, "/models/chat/", headers={"x-session": "s0"})
    assert [ask().status_code for _ in range(5)] == [500] * 5
    wait_until(lambda: ask().is_success)

    launcher.stop(home, stop_replicas=False)  # So that Envoy has to find out by itself.
    for pid in set(pids.values()):
        machine.kill(pid)
    by_session(front, range(40))
    labels = list(by_session(front, range(600), "label").values())
    assert set(labels) == {"big", "small"}
    assert 2 < labels.count("big") / labels.count("small") < 5


def test_a_canary_is_assigned_conversations(home, front, service):
    held, second = Held(front, service), Front(home)
    route = held.service.route(backend_key="API_KEY", affinity=SESSION)
    for each in (front, second):
        each.put_route(route, {1: "old-key"})
    held.begin()
    first = by_session(front, range(60), "label")
    assert 15 < list(first.values()).count("new") < 45
    batch = front.renew_lease(held.lease, held.cursor)
    assert len({each.conversation for each in batch.began}) == 60
    assert held.outcomes() == collections.Counter((e == "new", "succeeded") for e in first.values())

    def begin(via, lease):
        """A lease's script is new after each renewal, and on each gateway."""
        wait_until(lambda: via.renew_lease(lease, (0, 0)) and via.labels("chat", 1) == ["new"])

    begin(second, held.lease)
    assert by_session(second, range(60), "label") == first
    theirs = second.renew_lease(held.lease, (0, 0)).began
    assert {e.conversation for e in theirs} - {""} == {e.conversation for e in batch.began}

    second.end_lease(held.lease)
    begin(second, dataclasses.replace(held.lease, id="another"))
    assert by_session(second, range(60), "label") != first

    held.begin()
    doomed = [name for name, label in first.items() if label == "new"]
    pid = by_session(front, doomed[:1], "pid")[doomed[0]]
    held.outcomes()
    with paused(front.pids()["agent"]):  # It would soon drop the replica.
        machine.kill(pid)
        assert set(by_session(front, doomed, "label").values()) == {"chat"}
    assert held.outcomes() == {(True, "failed"): len(doomed)}
