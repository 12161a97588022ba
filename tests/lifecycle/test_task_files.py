"""What the plan says about local files on SkyPilot, and about making room."""

import dataclasses
import random

import pytest

from pulumi_skyserve.client.skypilot.translation import submissions
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import desired as desiring
from pulumi_skyserve.lifecycle.plan import decision, describe
from pulumi_skyserve.lifecycle.plan.decision import Action
from pulumi_skyserve.lifecycle.rollout import submit
from pulumi_skyserve.lifecycle.state import State
from pulumi_skyserve.model import address
from pulumi_skyserve.model.options import ServiceOptions
from pulumi_skyserve.model.snapshot import Stored
from pulumi_skyserve.task import parse

SKYLET, SERVER = "grpc://127.0.0.1:1", "http://127.0.0.1:1"
BUCKET = {"file_mounts": {"/models": "s3://models"}}


@pytest.fixture
def asking(tmp_path):
    """Makes what a program asks for, with a workdir of this content."""

    def make(content="a", on=SKYLET, count=2, kib=256, pool=False, options=None, **keys):
        (tmp_path / "model").write_text(content)
        task = {"workdir": str(tmp_path), "resources": {"ports": 8080}, "run": "serve", **keys}
        task |= {"pool": {"workers": count}} if pool else {"service": {"replicas": count}}
        if pool:
            del task["resources"], task["run"]
        pinned, sources = desiring.pin(parse(task), "task", kib)
        return desiring.Desired(
            "llm",
            address.parse(on),
            pinned,
            owner="org/tests/dev/llm",
            sources=sources,
            options=ServiceOptions(**options or {}),
            inline_files_kib=kib,
        )

    return make


def large(seed):
    return random.Random(seed).randbytes(300_000).hex()


def rolled_out(was, **fields):
    fields = {"files_inside": was.files_inside} | fields
    return State(was, None, "hash", "token", {"status": "READY"}, **fields)


def planned(old, new):
    plan = decision.decide(old, new)
    words = describe.update(plan, old, new)
    return plan.action, words.summary, " ".join(words.warnings)


@pytest.mark.parametrize("on", [SKYLET, SERVER])
def test_small_files_keep_replicas_and_can_be_rolled_back(asking, on):
    old = rolled_out(asking(on=on))

    assert "2 kept, 1 added" in planned(old, asking(on=on, count=3))[1]
    assert planned(old, asking("b", on))[2] == ""


def test_a_service_with_its_files_outside_is_unchanged_until_a_real_change_moves_them(asking):
    old = rolled_out(asking(kib=0))

    assert decision.decide(old, asking()).action is Action.NONE
    for new in (asking(count=3), asking("b")):
        action, summary, _ = planned(old, new)
        assert action is Action.REPLACE_REPLICAS
        assert "the files move inside the task" in summary


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        ({"kib": 0}, "skyserve:inline_files_kib is 0"),
        ({"content": large(1)}, "the files are 585.9 KiB, and compress to more than"),
        (BUCKET, "the task mounts a bucket"),
    ],
    ids=["off", "large", "bucket"],
)
def test_the_plan_says_why_replicas_are_not_kept(asking, arguments, why):
    action, summary, _ = planned(rolled_out(asking(**arguments)), asking(count=3, **arguments))

    assert action is Action.REPLACE_REPLICAS
    assert why in summary


def test_the_limit_is_on_the_compressed_size(asking):
    assert asking("x" * 5_000_000).files_inside
    assert not asking(large(1)).files_inside
    assert asking(large(1), kib=400).files_inside


@pytest.mark.parametrize(("place", "inside"), [("/models", True), ("models", False)])
def test_files_are_never_unpacked_over_a_bucket(asking, place, inside):
    assert asking(file_mounts={place: {"source": "s3://models"}}).files_inside == inside


def test_only_an_api_server_has_a_gap_to_warn_of(asking):
    def warnings(on):
        return planned(rolled_out(asking(on=on)), asking(on=on, count=3))[2]

    assert warnings(SKYLET) == warnings("local") == ""
    assert "window of 10 s. If it misses, the endpoint can be down for 20 s" in warnings(SERVER)


@pytest.mark.parametrize(
    ("on", "peak"),
    [("local", "peak 3 replicas"), (SKYLET, "peak 6 replicas, or as many as the quota allows")],
)
def test_max_unavailable_gives_the_lowest_count_and_the_peak(asking, on, peak):
    old, room = rolled_out(asking(on=on, count=3)), {"max_unavailable": 1}

    _, summary, warnings = planned(old, asking("b", on, 3, options=room))

    assert summary.endswith(f"3 replicas replaced; at least 2 ready; {peak}")
    assert warnings == ""
    assert planned(old, asking("b", on, 1, options=room))[2].startswith("outage")


def test_max_unavailable_is_never_silently_ignored(asking):
    room = {"max_unavailable": 1}
    old = rolled_out(asking())
    assert "has no effect" in planned(old, asking("b", options=room | {"wait": False}))[2]
    assert decision.decide(old, asking(options=room, resources={"ports": 9000})).mode == "rolling"
    with pytest.raises(SkyServeError, match="blue-green"):
        dataclasses.replace(ServiceOptions(**room), update_mode="blue_green")
    with pytest.raises(SkyServeError, match="can't end a single worker"):
        planned(rolled_out(asking(pool=True)), asking(pool=True, options=room, **BUCKET))


@pytest.mark.parametrize("on", [SKYLET, SERVER])
def test_credentials_that_a_skyignore_lets_through_make_every_file_a_mount(asking, tmp_path, on):
    for name, text in {".env": "KEY=hidden", ".gitignore": ".env", ".skyignore": "*.log"}.items():
        (tmp_path / name).write_text(text)
    new = asking(on=on, file_mounts={"/model": str(tmp_path / "model")})

    sent = submit.submission(new, "owner", "token")
    payload = submissions.for_api_server("llm", sent, 1)

    assert "H4sI" not in str(payload.task)  # Every archive starts with this.
    assert ".env" in [entry.path for tree in payload.trees.values() for entry in tree.entries]
    assert "as mounts, since credentials (.env) never" in describe.creation(new).warnings[0]
    assert not describe.creation(asking(on="local")).warnings
    (tmp_path / ".skyignore").write_text(".env")
    assert asking(on=on).files_inside


def test_credentials_inside_a_live_task_stay_until_its_next_update(asking, tmp_path):
    (tmp_path / ".env").write_text("KEY=hidden")
    was = asking()
    inside = {key: desiring.Source(s.path, s.index, small=True) for key, s in was.sources.items()}
    old = rolled_out(dataclasses.replace(was, sources=inside))
    live = Stored(was.task, files_inside=True)

    assert decision.decide(old, asking()).action is Action.NONE
    action, summary, warnings = planned(old, asking(count=3))
    assert action is Action.REPLACE_REPLICAS
    assert "can't keep any: credentials (.env) never travel inside the task" in summary
    assert "no rollback" not in warnings
    sent = submit.submission(asking(count=3), "owner", "token")
    payload = submissions.for_api_server("llm", sent, 2, live)
    assert payload.trees and not payload.keeps and "H4sI" not in str(payload.task)
