"""Hiding a live task's secrets, putting them back, and changing its count."""

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import counts, live_task
from pulumi_skyserve.model import effects
from pulumi_skyserve.model.annotation import Annotation
from pulumi_skyserve.model.snapshot import Snapshot, Stored
from pulumi_skyserve.redaction import earlier_secrets
from pulumi_skyserve.task.document import replaced, strings
from pulumi_skyserve.task.errors import Problem

quick = settings(max_examples=60, derandomize=True, database=None, deadline=None)
HEADER = ("service", "readiness_probe", "headers", "Authorization")
HIDDEN = [("envs", "PLAIN"), ("run",), ("resources",), ("service", "replicas"), ("file_mounts",)]
secrets = st.text("ab1 '\"\\\n:#[]é", min_size=1, max_size=8) | st.sampled_from(["80", "[secret]"])


def document(key="hunter22", other="swordfish", **keys):
    probe = {
        "path": "/",
        "headers": {"Authorization": "Bearer $KEY"},
        "post_data": {"$KEY": ["$KEY"]},
    }
    return {
        "service": {"replicas": 2, "readiness_probe": probe},
        "resources": {"ports": 80},
        "envs": {"PLAIN": "a b"},
        "secrets": {"KEY": key, "OTHER": other},
        "file_mounts": {"/data": "s3://bucket"},
        "setup": f"login {key} {other}",
        "run": f"serve --key {key}\necho {key}",
        **keys,
    }


def live(written, **annotation):
    stored = Stored(tasks.parse(written), Annotation(**annotation))
    return Snapshot("web", "service", "READY", 1, "hash", load_stored=lambda: stored)


def printed(seen):
    return tasks.loads(tasks.dumps(live_task.shown(seen)))


def applied(edited, seen):
    restored, warnings = live_task.restored(edited, seen)
    return tasks.parse(restored), warnings


@quick
@given(secrets, secrets, st.lists(st.sampled_from(HIDDEN), max_size=2, unique=True))
def test_a_printed_task_shows_no_secret_and_an_edit_changes_only_itself(key, other, hidden):
    assume("\n" not in key and key == key.strip() and key.isascii())  # It goes into a header.
    seen = live(document(key, other), hidden=tuple(hidden))
    file = printed(seen)

    task, _ = applied({**file, "num_nodes": 2}, seen)

    assert live_task.is_unedited(file, seen)
    assert tasks.changed_keys(seen.stored.task.document, task.document) == [("num_nodes",)]
    for _, text in strings(file):
        for secret in {key.strip(), other.strip()}:
            assert len(secret) < 4 or secret not in text.replace("[secret]", "\0")


def test_an_edited_script_keeps_its_one_secret_and_is_refused_if_it_had_two():
    seen = live(document())
    file = printed(seen)

    task, warnings = applied({**file, "run": "serve --fast --key [secret]"}, seen)

    assert (task.run, warnings) == ("serve --fast --key hunter22", [])
    with pytest.raises(Problem, match="unclear what each") as refusal:
        applied({**file, "setup": "login [secret]"}, seen)
    assert refusal.value.key == ("setup",)


def test_a_new_key_reaches_the_probe_and_a_script_that_spells_the_old_one_is_named():
    seen = live(document())

    task, warnings = applied(replaced(printed(seen), ("secrets", "KEY"), "rotated"), seen)

    assert tasks.value_at(task.document, HEADER) == "Bearer rotated"
    assert task.probe.post_data == {"rotated": ["rotated"]}
    assert warnings == [f"{name} still holds the old value of KEY" for name in ("run", "setup")]
    later = live(task.document, earlier_secrets=earlier_secrets.remember((), ["hunter22"], "hash"))
    assert printed(later)["run"] == "serve --key [secret]\necho [secret]"
    assert applied(printed(later), later)[0] == task


def test_a_plain_variable_that_was_filled_in_is_warned_of_when_it_changes():
    service = {"readiness_probe": {"path": "/", "post_data": {"model": "$MODEL"}}}
    seen = live(document(service=service, envs={"MODEL": "large"}))

    task, warnings = applied(replaced(printed(seen), ("envs", "MODEL"), "small"), seen)

    assert task.probe.post_data == {"model": "large"}
    assert warnings == [
        "service.readiness_probe.post_data.model still holds the old value of MODEL"
    ]
    assert applied(document(service=service, envs={"MODEL": "small"}), seen)[1] == []


@pytest.mark.parametrize("mask", ["[secret]", ["secret"]], ids=["quoted", "unquoted"])
def test_a_mask_keeps_a_live_secret_and_never_becomes_one(mask):
    seen = live(document())

    task, _ = applied(replaced(printed(seen), ("secrets", "KEY"), mask), seen)

    assert task == seen.stored.task
    for place in (seen, None):
        with pytest.raises(Problem, match="there is none in this place"):
            applied(replaced(document(), ("secrets", "NEW"), mask), place)


def test_a_script_may_mention_the_mask():
    task, warnings = applied(document(run="echo '[secret]'"), None)

    assert task.run == "echo '[secret]'"
    assert warnings == ["run: `[secret]` hides nothing live, so it stays as text"]


def sized(kind, least, spread, spot):
    if kind == "pool":
        return tasks.parse({"pool": {"min_workers": least, "max_workers": least + spread}})
    policy = {"min_replicas": least, "max_replicas": least + spread, "target_qps_per_replica": 2}
    policy |= {"base_ondemand_fallback_replicas": 1, "num_overprovision": 1} if spot else {}
    resources = {"ports": 80, "use_spot": spot}
    return tasks.parse(document(service={"replica_policy": policy}, resources=resources))


@quick
@given(
    st.builds(
        sized,
        st.sampled_from(["service", "pool"]),
        st.integers(1, 3),
        st.integers(0, 3),
        st.booleans(),
    ),
    st.integers(0, 8),
)
def test_a_count_changes_nothing_else_and_gives_a_valid_task(task, count):
    was = task.scaling

    scaled = counts.scaled(task, count)

    most = count if was.min_replicas == was.max_replicas else max(count, was.max_replicas)
    assert (scaled.scaling.min_replicas, scaled.scaling.max_replicas) == (count, most)
    assert scaled.scaling.num_overprovision == was.num_overprovision
    assert most == count or scaled.scaling.target_qps_per_replica == was.target_qps_per_replica
    assert effects.replica_part(scaled.document) == effects.replica_part(task.document)
    assert tasks.parse(scaled.document) == scaled
    assert counts.scaled(task, was.min_replicas) == task


def test_a_most_is_for_a_task_that_autoscales():
    assert counts.scaled(sized("service", 1, 9, False), 2, 3).scaling.max_replicas == 3
    with pytest.raises(SkyServeError, match="at least the count"):
        counts.scaled(sized("service", 1, 9, False), 4, 3)
    with pytest.raises(SkyServeError, match="has a fixed size"):
        counts.scaled(sized("pool", 1, 0, False), 2, 3)
