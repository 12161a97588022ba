"""What a status doesn't tell is left out, and never given as 0."""

import dataclasses
import types

from pulumi_skyserve.metrics import discovery, status
from pulumi_skyserve.model.snapshot import ReplicaRow, Snapshot

ROW = ReplicaRow(1, 1, "READY", "http://127.0.0.1:8080")
WHOLE = Snapshot("llm", "service", "READY", 1, replicas=(ROW,))
FAILED = dataclasses.replace(WHOLE, status="UNKNOWN", replicas=(), replicas_unknown=True)


def series(seen):
    return {each.name for each in status.describe([seen], provisions=True) if each.samples}


def test_a_hidden_task_lacks_only_whether_it_is_held():
    hidden = dataclasses.replace(WHOLE, withheld="It is another user's.")
    assert series(WHOLE) - series(hidden) == {"skyserve_version_held"}


def test_unknown_replicas_are_not_counted():
    assert series(FAILED) == {"skyserve_service_info", "skyserve_service_status"}


def test_unknown_replicas_stay_targets_until_their_service_has_gone():
    answers = iter([[WHOLE], [FAILED], [FAILED], []])
    controller = types.SimpleNamespace(address="here", status=lambda *_: next(answers))
    found = discovery.Discovery(controller)
    assert [len(found.groups(60)) for _ in range(4)] == [1, 1, 1, 0]
