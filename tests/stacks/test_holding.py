"""Versions are tried before they take traffic: the real CLI, on every controller, under load."""

import signal

import pytest

from tests.lifecycle.drivers import end_orphans, interrupt
from tests.stacks import scenarios
from tests.stacks.test_skypilot import over
from tests.support import SERVER, traffic
from tests.support.stack import Stack

#: It fails if the file `fail` exists. While `gate` does, it says that it has come, and waits.
EVAL = """\
    import os, pathlib, time, urllib.request
    for side in ("NEW", "LIVE"):
        if url := os.environ.get(f"SKYSERVE_{side}_URL"):
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url + "/check")
    while os.path.exists("gate"):
        pathlib.Path("waiting").touch()
        time.sleep(0.1)
    if os.path.exists("fail"):
        raise SystemExit("accuracy 0.41")
"""
ANSWER = {"name": "answer", "path": "/check", "json": {"verdict": "good"}}
PROGRAM = scenarios.GOOD | {
    "workdir": "app",
    "run": "exec python3 server.py",
    "settle_seconds": 0,
    "envs": {"LABEL": "good", "DELAY": "0.4"},
    "checks": [
        ANSWER | {"same_as_live": ["colour"], "max_slowdown": 2},
        {"name": "eval", "command": ["python", "eval.py"]},
    ],
}
#: The variables of each bad version, and the words that `up` must fail with.
BAD = [
    ({"ANSWER": "bad"}, """'answer' has "bad" at verdict, not "good\""""),
    ({"COLOUR": "blue"}, "'answer' differs from the live version at colour"),
    ({"DELAY": "1.2"}, "and max_slowdown is 2"),
    ({}, "| accuracy 0.41"),
]


@pytest.fixture
def stack(request, transport, tmp_path, home):
    env = {"SKYSERVE_CONTROLLER": "local"}
    if transport != "local":
        lab = request.getfixturevalue("lab")
        env = {**lab.env, "SKYSERVE_CONTROLLER": lab.address(transport)}
    made = Stack(tmp_path / "stack", env=env)
    made.write("app/server.py", SERVER.read_text())
    made.write("eval.py", EVAL)
    yield made
    made.run("destroy", "--yes", "--skip-preview", ok=None)


def declare(stack, label="good", envs=None, **arguments):
    """Each replica adds a line to the file `launched`. A bad one lists its requests in `trace`."""
    envs = PROGRAM["envs"] | {"LABEL": label} | (envs or {})
    envs |= {"TRACE": str(stack.folder / "trace")} if label == "bad" else {}
    setup = f'echo "$LABEL" >> {stack.folder}/launched'
    stack.service(**PROGRAM | {"envs": envs, "setup": setup} | arguments)


def launched(stack, label):
    return (stack.folder / "launched").read_text().split().count(label)


def processes(stack, name):
    return traffic.pids(scenarios.live(stack, name)["replica_info"])


def assert_released_as_held(stack, transport, text, launches):
    """Only an API server may launch held replicas again, and then the plan has warned of it."""
    warned = "now and then replaces the held replicas" in stack.transcript
    assert warned == (transport == "http"), text
    assert launched(stack, "better") in range(launches, (2 if warned else 1) * launches + 1)


def assert_undisturbed(load, transport, labels):
    assert set(load.labels) == set(load.streamed) == labels
    # See "SkyPilot's races" in docs/contributing/lab.md.
    assert transport == "http" or not load.failures


@over("http", wide=["grpc", "ssh"], group="holding", local=True)
def test_bad_versions_reach_nobody_and_a_trial_costs_one_replica(stack, transport):
    declare(stack, replicas=3)
    assert "check 'answer' passed in" in stack.up()
    first = stack.outputs()
    name, before = first["name"], traffic.pids(first["replica_info"])

    with traffic.Traffic(first["endpoint"], pause=0.2, seconds=900) as load:
        for number, (envs, words) in enumerate(BAD):
            stack.write("fail", "")
            declare(stack, "bad", envs, replicas=3, trial=number > 0)
            text = stack.up(ok=False)
            for expected in (words, "The log of replica", "it got no traffic", "Rolled back"):
                assert expected in text, text
            assert (launched(stack, "bad"), processes(stack, name)) == (3 + number, before)

        (stack.folder / "fail").unlink()
        declare(stack, "better", replicas=3, trial=True)
        text = stack.up()

    assert "steps: hold 1 replica back from traffic, then check 'answer', 'eval'" in text
    assert "check 'answer' passed in" in text and "(live: " in text
    assert len(processes(stack, name)) == 3
    assert_released_as_held(stack, transport, text, launches=3)
    assert not (stack.folder / "trace").exists()
    assert_undisturbed(load, transport, {"good", "better"})
    assert stack.unchanged("--refresh")


@over(wide=["grpc", "ssh", "http"], group="holding", local=True)
def test_a_run_that_is_killed_in_the_hold_is_undone_or_finished(stack, transport):
    def kill_in_the_hold():
        stack.write("gate", "")
        waiting = stack.folder / "waiting"
        words = ["up", "--yes", "--skip-preview"]
        assert interrupt(stack, words, signal.SIGKILL, waiting.exists, orphans).reached
        end_orphans(orphans)
        (stack.folder / "gate").unlink()
        waiting.unlink()

    simple, orphans = {"replicas": 1, "checks": [ANSWER, PROGRAM["checks"][1]]}, []
    declare(stack, **simple)
    stack.up()
    first = stack.outputs()
    name, before = first["name"], traffic.pids(first["replica_info"])

    with traffic.Traffic(first["endpoint"], pause=0.2) as load:
        declare(stack, "bad", **simple)
        kill_in_the_hold()
        declare(stack, **simple)
        assert "back to the last good task: " in stack.up()
        assert processes(stack, name) == before

        declare(stack, "better", **simple)
        kill_in_the_hold()
        shown = stack.refresh()
        assert "is held back from traffic" in shown and "differs in envs.LABEL\n" in shown
        assert set(load.labels) == {"good"}
        text = stack.up()
        assert traffic.get(first["endpoint"])["label"] == "better"

    assert_released_as_held(stack, transport, text, launches=1)
    assert not (stack.folder / "trace").exists()
    assert transport == "http" or not load.failures
    assert stack.unchanged("--refresh")
