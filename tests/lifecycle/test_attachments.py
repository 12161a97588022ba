import dataclasses

from hypothesis import given, settings
from hypothesis import strategies as st

from pulumi_skyserve.lifecycle.replica.attachments import Attachment, follow
from pulumi_skyserve.model.snapshot import ReplicaRow
from tests.lifecycle.scripted import snapshot


def service(ids, launched_at=1.0):
    rows = tuple(ReplicaRow(i, 1, "READY", launched_at=launched_at) for i in sorted(ids))
    return dataclasses.replace(snapshot(), replicas=rows)


@settings(max_examples=200, derandomize=True)
@given(st.integers(1, 6), st.sets(st.integers(1, 6)))
def test_resources_that_cannot_see_each_other_follow_different_successors(count, lost):
    ids = set(range(1, count + 1))
    before = service(ids)
    after = service(ids - lost | set(range(10, 10 + len(ids & lost))))

    followed = {
        row.replica_id: follow(Attachment.on(before, row), after) for row in before.replicas
    }

    assert len({row.replica_id for row in followed.values()}) == count
    assert all(followed[kept].replica_id == kept for kept in ids - lost)


def test_an_id_that_is_given_out_again_is_another_replica():
    before = service({1})
    assert Attachment.on(before, before.replicas[0]).row(service({1}, launched_at=2.0)) is None


def test_a_replica_stays_itself_when_it_gets_its_machines():
    before = snapshot((1, "PROVISIONING", None, 1.0))
    assert Attachment.on(before, before.replicas[0]).row(service({1}, launched_at=2.0))


def test_a_replica_that_was_scaled_away_has_no_successor():
    before = service({1, 2})
    assert follow(Attachment.on(before, before.replicas[1]), service({1})) is None
