"""A replica that has ended stays ended, whatever a late probe reports."""

import asyncio
from unittest import mock

import pytest

from pulumi_skyserve.controller.reconcile.replica import Replica
from pulumi_skyserve.controller.store.records import ReplicaRecord


@pytest.mark.parametrize("late", ["READY", "NOT_READY", "STARTING"])
def test_a_late_probe_does_not_revive_it(late):
    async def story():
        record = ReplicaRecord("web", 1, 1, "READY", uid="uid", port=1, launched_at=0)
        replica = Replica(mock.MagicMock(is_pool=False), record)
        replica.retire("not needed", drain=False)
        replica.update(status=late, detail="from a probe")
        return replica.record

    assert asyncio.run(story()).status == "SHUTTING_DOWN"
