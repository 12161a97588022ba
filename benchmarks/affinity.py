"""`affinity="prefix"` beside least-load, on llama.cpp replicas with its default caches.

Eight users each hold a conversation of eight turns, and think for 2 s on average between turns.
All share a system prompt, which every replica has cached. The two policies take turns, and each
gets the same lengths and pauses with new text. A byte is a token of the model, which is random.
"""

import collections
import json
import random
import shlex
import statistics
import string
import time
from concurrent import futures
from pathlib import Path

import httpx

from benchmarks.harness import report
from pulumi_skyserve.home import Home
from tests.gateway import helpers
from tests.metrics import tiny_model
from tests.packaging import tools

REPLICAS, USERS, TURNS, ROUNDS = 4, 8, 8, 3
SYSTEM_TOKENS, QUESTION_TOKENS, REPLY_TOKENS = 1000, (50, 250), (50, 150)
THINK_SECONDS = 2
HOT_CLIENTS, HOT_REQUESTS = (8, 24), 200

Message = dict[str, str]


def against_least_load(folder: Path) -> None:
    """The time to the first token in conversations, and the load with one hot prefix."""
    model = tiny_model.write(folder / "model.gguf", width=128, layers=1, context=16_384)
    serve = shlex.join([str(tools.llama_server()), "--model", str(model), "--offline"])
    run = f"exec {serve} --threads 1 --chat-template chatml --host 127.0.0.1 --port $SKYSERVE_PORT"
    system = _message("system", SYSTEM_TOKENS)
    try:
        front = helpers.Front(Home.current())
        service = helpers.Service("chat", folder, run=run, replicas=REPLICAS)
        for row in service.live().replicas:
            with httpx.Client(base_url=row.endpoint, trust_env=False, timeout=60) as direct:
                _ask(direct, [system, _message("user", 1)], 1)

        times, computed = collections.defaultdict(list), collections.defaultdict(list)
        for number in range(ROUNDS):
            for affinity in ("prefix", None)[:: (-1) ** number]:
                front.put_route(service.route(affinity=affinity))
                for seconds, tokens in _round(front, system, number):
                    times[affinity].append(seconds * 1000)
                    computed[affinity].append(tokens)
        report("median time to the first token", *map(statistics.median, times.values()), "ms")
        report("p90 of that", *(statistics.quantiles(t, n=10)[-1] for t in times.values()), "ms")
        report("median prompt computed", *map(statistics.median, computed.values()), "tokens")

        front.put_route(service.route(affinity="prefix"))
        for clients in HOT_CLIENTS:
            ratio = _busiest_over_mean(front, [system, _message("user", 100)], clients)
            print(f"  busiest replica, with {clients} clients of one prefix: {ratio:.2f}× the mean")
    finally:
        helpers.purge_all(Home.current())


def _round(front: helpers.Front, system: Message, number: int) -> list[tuple[float, int]]:
    def converse(user: int) -> list[tuple[float, int]]:
        draw, messages, found = random.Random(f"{number} {user}"), [system], []
        with front.client() as http:
            for _ in range(TURNS):
                time.sleep(draw.uniform(0, 2 * THINK_SECONDS))
                messages.append(_message("user", draw.randint(*QUESTION_TOKENS)))
                reply, seconds, computed = _ask(http, messages, draw.randint(*REPLY_TOKENS))
                messages.append({"role": "assistant", "content": reply})
                found.append((seconds, computed))
        return found

    with futures.ThreadPoolExecutor(USERS) as users:
        return [each for found in users.map(converse, range(USERS)) for each in found]


def _busiest_over_mean(front: helpers.Front, messages: list[Message], clients: int) -> float:
    """A replica's load is its open requests, averaged over the time."""
    before = len(front.log(bool))
    with futures.ThreadPoolExecutor(clients) as threads:
        list(threads.map(lambda _: _ask(front.http, messages, 20), range(HOT_REQUESTS)))
    loads: collections.Counter[int] = collections.Counter()
    for line in front.log(lambda found: len(found) >= before + HOT_REQUESTS)[-HOT_REQUESTS:]:
        loads[line["replica"]] += line["duration_ms"]
    return max(loads.values()) / (loads.total() / REPLICAS)


def _ask(http: httpx.Client, messages: list[Message], tokens: int) -> tuple[str, float, int]:
    """The reply, the seconds to its first token, and how much of the prompt was not cached."""
    body = {"model": "chat", "messages": messages, "stream": True, "max_tokens": tokens}
    body |= {"ignore_eos": True, "grammar": "root ::= [a-v]+"}
    began, first, parts = time.perf_counter(), 0.0, []
    with http.stream("POST", "/v1/chat/completions", json=body) as reply:
        for line in reply.raise_for_status().iter_lines():
            if line.startswith("data: {"):
                event = json.loads(line.removeprefix("data: "))
                if text := event["choices"][0]["delta"].get("content"):
                    first = first or time.perf_counter() - began
                    parts.append(text)
    return "".join(parts), first, event["timings"]["prompt_n"]


def _message(role: str, tokens: int) -> Message:
    return {"role": role, "content": "".join(random.choices(string.ascii_lowercase, k=tokens))}
