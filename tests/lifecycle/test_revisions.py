"""What a revision keeps of a task, and the limit on a history's size."""

import random

from hypothesis import given, settings
from hypothesis import strategies as st

from pulumi_skyserve import task as tasks
from pulumi_skyserve.lifecycle import counts, live_task
from pulumi_skyserve.lifecycle.revisions import content, masking
from pulumi_skyserve.model.check_result import CheckResult
from pulumi_skyserve.model.revision import PACKED_BYTES, History, Revision
from pulumi_skyserve.redaction.redactor import Redactor
from pulumi_skyserve.task.document import canonical

HIDDEN = [("envs", "URL")]
KEYS = st.text("XYZ9/+ '\"", min_size=1, max_size=12).map(lambda text: f"Q{text}7_Q")


def task(key="first-key", run="serve", **service):
    probe = {"path": "/", "headers": {"Authorization": f"Bearer {key}"}, "post_data": {"k": key}}
    return tasks.parse(
        {
            "service": {"readiness_probe": probe, **service},
            "resources": {"ports": 8080},
            "envs": {"URL": f"db://{key[::-1]}", "MODEL": "m"},
            "secrets": {"KEY": key},
            "run": f"{run} --key {key}",
        }
    )


@settings(derandomize=True, deadline=None, max_examples=60)
@given(KEYS, KEYS)
def test_a_revision_has_no_secret_and_takes_the_old_or_a_new_one(old, new):
    before, after = task(old), task(new)
    revision = content.revision_of(before, HIDDEN)

    assert not any(needle in canonical(revision.task) for needle in Redactor([old]).needles)
    assert revision.id == content.id_of(after, HIDDEN)
    served = masking.served_with(revision, [after, before])
    assert masking.unmasked(revision.task, served) == before.document
    today = masking.secrets_of(after.document, HIDDEN)
    assert masking.unmasked(revision.task, today) == after.document


def test_counts_a_restart_and_fixed_settings_make_no_revision_and_all_else_does():
    first = content.id_of(task(), HIDDEN)
    policy = {"min_replicas": 0, "max_replicas": 3, "target_qps_per_replica": 1}
    added = tasks.Task(task().document | {"secrets": {"KEY": "first-key", "NEW": "new-key"}})
    same = [task(replicas=4), task(replica_policy=policy), live_task.restarted(task(), "x"), added]
    same.append(task(load_balancing_policy="round_robin"))
    triggered = tasks.Task(task().document | {"_metadata": {"pulumi_skyserve_triggers": "t"}})

    assert {content.id_of(each, HIDDEN) for each in same} == {first}
    assert first not in {content.id_of(each, HIDDEN) for each in (task(run="other"), triggered)}


def test_a_value_that_becomes_a_secret_is_taken_out_of_earlier_revisions():
    plain = tasks.Task(task().document | {"envs": {"URL": "db://open"}, "setup": "get db://open"})
    earlier = content.revision_of(plain, [])

    hidden = masking.masked(earlier, masking.secrets_of(plain.document, HIDDEN))

    assert "db://open" in canonical(earlier.task) and "db://open" not in canonical(hidden.task)
    assert masking.unmasked(hidden.task, masking.served_with(hidden, [plain])) == plain.document


def test_a_history_gives_up_its_oldest_parts_to_stay_within_its_limit():
    def revision(number, size):
        noise = random.Random(number).randbytes(size).hex()
        results = (CheckResult("c", 1, "r", {"": noise[:64]}),)
        return Revision(
            str(number), number, task={"run": noise, "workdir": "content:d"}, results=results
        )

    for size, count in [(100, 10), (5500, 3), (100_000, 1)]:
        packed = History(Revision("new"), tuple(revision(n, size) for n in range(12, 0, -1))).pack()
        kept = History.unpack(packed).earlier

        assert len(packed) <= PACKED_BYTES
        assert [each.version for each in kept] == list(range(12, 12 - count, -1))
        assert (kept[0].task is None) == (size == 100_000)
        assert History.unpack(packed).content == ["d"] * count
    assert History.unpack("not a history") == History()


def test_a_rollback_keeps_an_autoscaler_that_skypilot_cannot_turn_off():
    policy = {"min_replicas": 4, "base_ondemand_fallback_replicas": 3}
    newer = tasks.Task(counts.with_size(task().document, {"replica_policy": policy}))

    scaling = counts.with_autoscaler_of(task(replicas=2), newer).scaling

    assert (scaling.least, scaling.most, scaling.base_on_demand) == (2, 2, 2)
