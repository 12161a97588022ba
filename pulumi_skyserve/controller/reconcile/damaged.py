"""A service whose records can't be read. It is reported as failed, and can only be removed."""

import asyncio
import dataclasses
from collections.abc import Sequence

from pulumi_skyserve.controller.process.group import Group
from pulumi_skyserve.controller.reconcile.replica import GRACE_SECONDS
from pulumi_skyserve.controller.reconcile.runtime import Runtime
from pulumi_skyserve.controller.store import folder
from pulumi_skyserve.controller.store.records import ReplicaRecord, ServiceRecord


@dataclasses.dataclass
class Damaged:
    record: ServiceRecord
    is_pool: bool
    #: These replicas are left running, and go on serving for as long as the load balancer lives.
    replicas: Sequence[ReplicaRecord]
    reason: str

    async def stop_replicas(self, runtime: Runtime) -> None:
        files = folder.ServiceFolder(runtime.home, self.record)
        groups = [
            Group(files.replica(each.replica_id), each.uid, files.log(each.replica_id))
            for each in self.replicas
        ]
        await asyncio.gather(*(group.stop(GRACE_SECONDS) for group in groups))

    async def remove(self, runtime: Runtime) -> None:
        await runtime.balancer.close_unclaimed(self.record.port)
        await self.stop_replicas(runtime)
        await asyncio.to_thread(folder.delete, folder.ServiceFolder(runtime.home, self.record).root)
        runtime.store.erase(self.record.name)
