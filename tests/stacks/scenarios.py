"""Stories that are told against every kind of controller."""

import concurrent.futures
import contextlib
import json
import os
import re
import shutil
import threading

import psutil

from tests.support import RUN, SERVER, machine, traffic, wait_until

TASK = """\
    service:
      readiness_probe: {{path: /health, endpoint_probe_interval_seconds: 1}}
      replicas: 2
    resources:
      ports: {port}
    workdir: app
    run: exec python3 server.py
"""


def prepare(stack):
    stack.write("llm.yaml", TASK.format(port=8080))
    stack.write("app/server.py", SERVER.read_text())
    stack.write("app/greeting.txt", "hello")
    stack.service(task_file="llm.yaml", settle_seconds=0)


def command(stack, *args, check=True):
    return machine.command(*args, check=check, env={**os.environ, **stack.env}, cwd=stack.folder)


def failures(stack, *flags):
    """Run an `up` in which resources fail side by side. Returns the error of each, by name."""
    text = stack.up("--continue-on-error", *flags, ok=False)
    _, *parts = re.split(r"(?m)^  \S+ \((\S+)\):$", text.partition("\nDiagnostics:")[2])
    sections = zip(parts[::2], parts[1::2], strict=True)
    errors = {name: body[body.index("error:") :] for name, body in sections if "error:" in body}
    errors.pop(f"tests-{stack.name}", None)
    assert errors, text
    return errors


def main_job(stack):
    """From `up` to `destroy`. Returns the pid of every replica that it saw."""
    stack.up()
    first = stack.outputs()
    name, endpoint, pids = first["name"], first["endpoint"], traffic.pids(first["replica_info"])
    assert (first["status"], first["version"], first["ready_replicas"]) == ("READY", 1, 2)
    assert {traffic.get(endpoint)["pid"] for _ in range(20)} <= set(pids.values())
    assert len(set(pids.values())) == 2

    stack.write("llm.yaml", "    # A comment.\n" + TASK.format(port="'8080'"))
    os.utime(stack.folder / "app/greeting.txt", (1, 1))
    stack.folder = shutil.move(stack.folder, stack.folder.with_name("moved"))
    stack.run("stack", "select", stack.name)
    assert stack.unchanged("--refresh")

    stack.service(task_file="llm.yaml", settle_seconds=0, replicas=3)
    plan = stack.up()
    grown = traffic.pids(stack.outputs()["replica_info"])
    assert len(grown) == 3
    assert "replicas 2 → 3: 2 kept, 1 added; peak 3 replicas" in plan
    assert pids.items() <= grown.items()

    stack.write("app/greeting.txt", "hello again")
    assert "rolling update: workdir changed (1 file); 3 replicas replaced" in stack.up()
    edited = stack.outputs()
    assert (edited["endpoint"], edited["version"], edited["active_versions"]) == (endpoint, 3, [3])
    assert {traffic.get(endpoint, "/file", path="greeting.txt") for _ in range(6)} == {
        "hello again"
    }
    rolled = traffic.pids(edited["replica_info"])

    command(stack, "down", name)
    assert not stack.unchanged("--refresh")
    stack.up("--refresh")
    restored = stack.outputs()
    assert traffic.get(restored["endpoint"], "/file", path="greeting.txt") == "hello again"
    again = traffic.pids(restored["replica_info"])

    stack.destroy()
    assert name not in command(stack, "status").stdout
    return [*pids.values(), *grown.values(), *rolled.values(), *again.values()]


PROBE = {"path": "/health", "endpoint_probe_interval_seconds": 1}
GOOD = {
    "run": RUN,
    "ports": 8080,
    "replicas": 2,
    "readiness_probe": PROBE,
    "settle_seconds": 0.5,
    "checks": [{"path": "/check", "contains": "good"}],
    "envs": {"LABEL": "good"},
}
IN_A_QUOTA = GOOD | {
    "workdir": "app",
    "run": "exec python3 server.py",
    "replicas": 3,
    "max_unavailable": 1,
    "settle_seconds": 0,
}
#: Each bad version, with the words that `up` must fail with.
BAD = {
    "crash": ({"envs": {"BEHAVIOUR": "crash"}}, ["is FAILED", "out of cheese"]),
    "unready": (
        {"envs": {"BEHAVIOUR": "unready"}, "readiness_probe": PROBE | {"initial_delay_seconds": 2}},
        ["FAILED_INITIAL_DELAY"],
    ),
    "check": ({"envs": {"ANSWER": "bad"}}, ["failed a check", "without the text 'good'"]),
    "relapse": ({"envs": {"BEHAVIOUR": "relapse"}, "checks": []}, ["relapsed"]),
}


def live(stack, name):
    (found,) = json.loads(command(stack, "status", name, "--json").stdout)
    return found


def bad_version(stack, kind, trace):
    """Over a stack that serves `GOOD`: `up` fails and rolls back. Returns what it printed."""
    change, words = BAD[kind]
    envs = {**change["envs"], "LABEL": "bad", "TRACE": str(trace)}
    stack.service(**GOOD | change | {"envs": envs})

    text = stack.up(ok=False)

    for expected in [*words, "Rolled back"]:
        assert expected in text, text
    found = live(stack, stack.outputs()["name"])
    assert found["active_versions"] == [found["version"]]
    assert {traffic.get(found["endpoint"])["label"] for _ in range(6)} == {"good"}
    assert not stack.unchanged("--refresh")
    stack.service(**GOOD)
    assert stack.unchanged("--refresh")
    return text


@contextlib.contextmanager
def sampled(look, every=0.3):
    """Call `look` again and again for the length of a `with` block, and list what it returns."""
    samples, stop = [], threading.Event()

    def loop():
        while not stop.wait(every):
            samples.append(look())

    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        sampling = thread.submit(loop)
        try:
            yield samples
        finally:
            stop.set()
        sampling.result()


def within_a_quota(stack, ready, every=0.3):
    """Three replicas with a workdir are updated, rolled back and scaled down, one at a time.

    `ready(name)` counts the ready replicas, `every` so many seconds. Returns the traffic.
    """
    stack.write("app/server.py", SERVER.read_text())
    stack.service(**IN_A_QUOTA)
    stack.up()
    first = stack.outputs()
    name, endpoint = first["name"], first["endpoint"]

    with (
        traffic.Traffic(endpoint, pause=0.2) as load,
        sampled(lambda: ready(name), every) as counts,
    ):
        stack.write("app/greeting.txt", "second")
        assert "3 replicas replaced; at least 2 ready; peak" in stack.up()
        pids = traffic.pids(live(stack, name)["replica_info"])
        assert list(pids) == [4, 5, 6]

        stack.write("app/server.py", "raise SystemExit('out of cheese')")
        text = stack.up(ok=False)
        assert "out of cheese" in text and "Rolled back" in text, text
        rows = [row for row in live(stack, name)["replica_info"] if row["status"] == "READY"]
        restored = traffic.pids(rows)
        assert (len(restored), len(pids.items() & restored.items())) == (3, 2)
        served = [traffic.get(row["endpoint"], "/file", path="greeting.txt") for row in rows]
        assert served == ["second"] * 3
        stack.write("app/server.py", SERVER.read_text())
        assert stack.unchanged("--refresh")

        stack.service(**IN_A_QUOTA | {"replicas": 2})
        assert "replicas 3 → 2: 2 kept, 1 removed" in stack.up()
        left = traffic.pids(live(stack, name)["replica_info"])
        assert len(left) == 2 and left.items() < restored.items()

    assert min(counts) == 2
    assert set(load.labels) == {"good"}
    return load


def killed_create(stack, gate):
    """`up` is killed while it waits for a replica. The next one takes the service over."""
    began, go = gate / "began", gate / "go"
    setup = f"touch {began}; until [ -e {go} ]; do sleep 0.1; done"
    stack.service("killed", **GOOD | {"setup": setup, "replicas": 1})
    with stack.start("up", "--yes", "--skip-preview") as up:
        wait_until(began.exists, timeout=200)
        for process in [psutil.Process(up.pid), *psutil.Process(up.pid).children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
    go.touch()
    stack.run("cancel", "--yes")

    stack.up()

    listed = json.loads(command(stack, "status", "--json").stdout)
    assert [s["name"] for s in listed if s["name"].startswith("killed-")] == [
        stack.outputs()["name"]
    ]
    stack.destroy()
    assert "killed-" not in command(stack, "status").stdout


def contested(stack, rival, name):
    """`--replace`, a rename and a second stack all leave the replicas as they are."""
    program = GOOD | {"name": name, "replicas": 1}
    stack.service(**program)
    stack.up()
    before = traffic.pids(stack.outputs()["replica_info"])

    assert "Skipped the delete" in stack.up("--replace", stack.resources()[0]["urn"])

    stack.service("renamed", **program)
    assert "aliases" in stack.up(ok=False)
    stack.service(
        "renamed", "opts=pulumi.ResourceOptions(aliases=[pulumi.Alias('svc')])", **program
    )
    stack.up()

    rival.service(**program | {"adopt": True, "envs": {"LABEL": "rival"}})
    assert "belongs to organization/tests/dev/service/" in rival.up(ok=False)
    rival.destroy()

    after = live(stack, name)
    assert traffic.pids(after["replica_info"]) == before
    assert stack.unchanged("--refresh")
    stack.destroy()
    assert command(stack, "status", name, "--json").stdout.strip() == "[]"
    return after


def drift_by_hand(stack, change):
    """`change(name, file)` applies a file by hand, and waits for it."""
    task = {"service": {"readiness_probe": PROBE}, "resources": {"ports": 8080}, "run": RUN}
    stack.write("llm.yaml", json.dumps(task))
    stack.service(task_file="llm.yaml", settle_seconds=0)
    stack.up()
    name = stack.outputs()["name"]
    stack.write("hand.yaml", json.dumps(task | {"service": task["service"] | {"replicas": 2}}))

    change(name, stack.folder / "hand.yaml")

    text = stack.refresh("--diff")
    assert "drift: the live task differs in replicas\n" in text
    assert re.search(r"[+-] +replicas *: 2", text), text
    assert "replicas 2 → 1: 1 kept, 1 removed" in stack.up()
    assert live(stack, name)["ready_replicas"] == 1
    assert stack.unchanged("--refresh")
    return name


def recycle(stack):
    """Two `Replica`s of one service. A trigger on the second replaces its replica alone."""
    program = f"""
        web = skyserve.Service("web", **{GOOD | {"settle_seconds": 0}!r})
        pulumi.export("name", web.name)
        for name, trigger in TRIGGERS.items():
            pulumi.export(name, skyserve.Replica(name, service=web, triggers=[trigger]).replica_id)
    """
    stack.program(program.replace("TRIGGERS", "{'a': 1, 'b': 1}"))
    stack.up()
    name = stack.outputs()["name"]
    before = live(stack, name)
    pids = traffic.pids(before["replica_info"])
    assert stack.outputs() == {"name": name, "a": 1, "b": 2}

    stack.program(program.replace("TRIGGERS", "{'a': 1, 'b': 2}"))
    with traffic.Traffic(before["endpoint"]) as load:
        assert f"recycle: replica 2 of {name} is terminated" in stack.up()

    after = traffic.pids(live(stack, name)["replica_info"])
    assert (list(after), after[1]) == ([1, 3], pids[1])
    assert stack.outputs() == {"name": name, "a": 1, "b": 3}
    assert stack.unchanged("--refresh")
    assert load.labels and not load.failures
    return name
