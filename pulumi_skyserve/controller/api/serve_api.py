"""`serve.v1`, as the local controller answers it."""

import base64
import pickle
from typing import Any

from pulumi_skyserve.controller.reconcile.damaged import Damaged
from pulumi_skyserve.controller.reconcile.replica import Replica
from pulumi_skyserve.controller.reconcile.service import Service
from pulumi_skyserve.controller.reconcile.service_table import ServiceTable
from pulumi_skyserve.model import statuses
from pulumi_skyserve.traffic.listening import LOOPBACK
from pulumi_skyserve.wire import serve_pb2 as wire


class ServeApi:
    def __init__(self, table: ServiceTable) -> None:
        self._table = table

    async def get_service_status(
        self, request: wire.GetServiceStatusRequest
    ) -> wire.GetServiceStatusResponse:
        services: dict[str, Service | Damaged] = {**self._table.services, **self._table.damaged}
        names = request.service_names.names if request.HasField("service_names") else services
        reply = wire.GetServiceStatusResponse()
        for name in sorted(set(names)):
            if (found := services.get(name)) and found.is_pool == request.pool:
                encoded = reply.statuses.add().status
                record = _damaged(found) if isinstance(found, Damaged) else self._record(found)
                for key, value in record.items():
                    encoded[key] = base64.b64encode(pickle.dumps(value, protocol=4)).decode()
        return reply

    async def add_version(self, request: wire.AddVersionRequest) -> wire.AddVersionResponse:
        return wire.AddVersionResponse(version=self._table.add_version(request.service_name))

    async def update_service(self, request: wire.UpdateServiceRequest) -> None:
        self._table.update(request.service_name, request.version, request.mode)

    async def terminate_services(
        self, request: wire.TerminateServicesRequest
    ) -> wire.TerminateServicesResponse:
        names = request.service_names.names if request.HasField("service_names") else None
        message = self._table.terminate(names, request.pool, request.purge)
        return wire.TerminateServicesResponse(message=message)

    async def terminate_replica(
        self, request: wire.TerminateReplicaRequest
    ) -> wire.TerminateReplicaResponse:
        name, replica_id = request.service_name, request.replica_id
        message = self._table.terminate_replica(name, replica_id, request.purge)
        return wire.TerminateReplicaResponse(message=message)

    async def wait_service_registration(
        self, request: wire.WaitServiceRegistrationRequest
    ) -> wire.WaitServiceRegistrationResponse:
        # CreateService registers before it returns, so there is never anything to wait for.
        port = self._table.get(request.service_name).record.port
        return wire.WaitServiceRegistrationResponse(lb_port=port)

    def _record(self, service: Service) -> dict[str, Any]:
        """Return a status with SkyPilot's keys. The last four keys are our own additions."""
        record, version = service.record, service.current
        active = {r.record.version for r in service.replicas.values() if r.serving}
        status = statuses.READY if active else statuses.NO_REPLICA
        if service.failure:
            status = statuses.CONTROLLER_FAILED
        unserved = service.runtime.balancer.problem if service.endpoint else ""
        policy = None if service.is_pool else version.task.load_balancing_policy
        return {
            "name": record.name,
            "status": statuses.SHUTTING_DOWN if record.closing else status,
            # SkyPilot reports the highest reserved version here, even before it is applied.
            "version": record.current,
            "active_versions": sorted(active),
            "replica_info": [self._row(service, replica) for replica in service.replicas.values()],
            "target_num_replicas": record.target,
            "yaml_content": version.record.task_yaml,
            "pool": service.is_pool,
            "hash": record.hash,
            "uptime": record.first_ready_at and int(record.first_ready_at),
            "load_balancing_policy": policy,
            "tls_encrypted": version.task.tls is not None,
            "load_balancer_port": record.port or None,
            "note": record.note,
            "max_unavailable": version.record.max_unavailable,
            "revision": service.change_count,
            "rollout_error": service.redact(service.failure or unserved or version.blocked_reason),
        }

    def _row(self, service: Service, replica: Replica) -> dict[str, Any]:
        record = replica.record
        reachable = record.port and record.status not in statuses.REPLICA_FAILED
        row = {
            "replica_id": replica.id,
            "name": f"{service.name}-{replica.id}",
            "status": record.status,
            "version": record.version,
            "endpoint": f"http://{LOOPBACK}:{record.port}" if reachable else None,
            "is_spot": False,
            "launched_at": record.launched_at,
            "handle": None,
            "seat": record.seat,
            "status_detail": service.redact(record.detail),
        }
        if service.is_pool:
            jobs = self._table.queue.on_worker(service.name, replica.id)
            row["used_by"] = [job.id for job in jobs]
        return row


def _damaged(service: Damaged) -> dict[str, Any]:
    record = service.record
    return {
        "name": record.name,
        "status": statuses.SHUTTING_DOWN if record.closing else statuses.CONTROLLER_FAILED,
        "version": record.current,
        "yaml_content": "",
        "pool": service.is_pool,
        "hash": record.hash,
        "note": record.note,
        "rollout_error": service.reason,
    }
