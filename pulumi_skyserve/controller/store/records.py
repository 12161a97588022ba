"""The database's rows. Field names are part of its format: see `database.FORMAT_VERSION`."""

import dataclasses

from pulumi_skyserve.wire import jobs_pb2


@dataclasses.dataclass(frozen=True)
class ServiceRecord:
    name: str
    #: A random value, which differs each time that a service of this name is created.
    hash: str
    #: The load balancer's port; 0 for a pool.
    port: int = 0
    #: The service's ownership annotation, as JSON.
    note: str = ""
    #: The highest version that AddVersion has given out.
    reserved: int = 1
    #: The newest version that was applied.
    current: int = 1
    last_replica_id: int = 0
    #: The number of replicas that the autoscaler has chosen, without `num_overprovision`.
    target: int = 0
    first_ready_at: float | None = None
    closing: bool = False


@dataclasses.dataclass(frozen=True)
class VersionRecord:
    service: str
    number: int
    task_yaml: str = dataclasses.field(repr=False)
    note: str = ""
    secret_values: list[str] = dataclasses.field(default_factory=list, repr=False)
    environment: dict[str, str] = dataclasses.field(default_factory=dict, repr=False)
    checks_json: str = dataclasses.field(default="[]", repr=False)
    settle_seconds: float = 0
    mode: str = "rolling"
    max_unavailable: int = 0
    #: True once any replica of this version has been ready. From then on, failures are replaced.
    ever_ready: bool = False
    #: True once this version has rolled out in full. Later replicas need only pass the probe.
    proven: bool = False
    #: True if a replica failed before any was ready. No more are launched until one becomes ready.
    stalled: bool = False
    #: Why this version was abandoned: a replica failed a check, or failed while it was settling.
    error: str = ""


@dataclasses.dataclass(frozen=True)
class ReplicaRecord:
    service: str
    replica_id: int
    version: int
    status: str
    #: A random id in the environment of each of its processes. Unlike a pid, it is never reused.
    uid: str
    #: The port that the replica serves on; 0 for a worker.
    port: int
    launched_at: float
    detail: str = ""
    #: True once the replica has been given traffic or jobs. It then gets them whenever it is ready.
    routed: bool = False
    #: The replica's lineage: a small number that the replica which replaces it will inherit.
    seat: int = 0


@dataclasses.dataclass(frozen=True)
class JobRecord:
    job_id: int
    name: str
    username: str
    run_timestamp: str
    resources: str
    metadata: str
    submitted_at: float
    status: jobs_pb2.JobStatus
    uid: str
    pool: str = ""
    worker_id: int | None = None
    started_at: float | None = None
    ended_at: float | None = None


Record = ServiceRecord | VersionRecord | ReplicaRecord | JobRecord
