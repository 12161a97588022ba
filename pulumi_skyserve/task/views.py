"""A task in normal form, with typed views that fill in the defaults."""

import contextlib
import dataclasses
import functools
from typing import Any

from pulumi_skyserve.task import variables
from pulumi_skyserve.task.declared import DEFAULTS
from pulumi_skyserve.task.document import Document, Kind, as_map, read_json
from pulumi_skyserve.task.normal import accelerators, resources, sections


@dataclasses.dataclass(frozen=True)
class Probe:
    """How a replica shows that it is ready. With `post_data` the request is a POST."""

    path: str
    initial_delay_seconds: float
    timeout_seconds: float
    interval_seconds: float
    failure_threshold_seconds: float
    post_data: Any = dataclasses.field(repr=False)
    headers: dict[str, str] = dataclasses.field(repr=False)


@dataclasses.dataclass(frozen=True)
class Scaling:
    """How many replicas or workers there are. The two counts are equal for a fixed size."""

    min_replicas: int
    max_replicas: int
    target_qps_per_replica: float | dict[str, float] | None
    upscale_delay_seconds: float
    downscale_delay_seconds: float
    num_overprovision: int
    queue_length_threshold: int
    spot_settings: list[str]
    #: How many of a spot service's replicas are always on demand.
    base_on_demand: int = 0
    #: True if an extra on-demand replica runs for each spot replica that is not ready.
    dynamic_on_demand: bool = False

    @property
    def target_qps(self) -> float:
        """The highest target of any kind of GPU, or 0 if it doesn't scale on requests."""
        target = self.target_qps_per_replica
        if not target or self.min_replicas == self.max_replicas:
            return 0
        return max(target.values()) if isinstance(target, dict) else target

    @property
    def least(self) -> int:
        return self.min_replicas + self.num_overprovision

    @property
    def most(self) -> int:
        return self.max_replicas + self.num_overprovision

    @property
    def fallback_replicas(self) -> int:
        """How many such extra on-demand replicas there can be, on top of `most`."""
        return max(0, self.max_replicas - self.base_on_demand) if self.dynamic_on_demand else 0


@dataclasses.dataclass(frozen=True)
class Tls:
    """The load balancer's key and certificate."""

    keyfile: str
    certfile: str


@dataclasses.dataclass(frozen=True, repr=False)
class Task:
    """A service or pool. Two are equal when their normal forms are.

    `written` is the task before it was normalised, with its variables filled in.
    """

    document: Document
    written: Document = dataclasses.field(default_factory=dict, compare=False)
    warnings: list[str] = dataclasses.field(default_factory=list, compare=False)

    def __repr__(self) -> str:
        return f"<Task: {self.kind}>"

    @property
    def kind(self) -> Kind:
        return "pool" if "pool" in self.document else "service"

    @property
    def run(self) -> str | None:
        return self.document.get("run")

    @property
    def setup(self) -> str | None:
        return self.document.get("setup")

    @property
    def envs(self) -> dict[str, str]:
        """The task's variables, with those that a git workdir implies."""
        return {**variables.for_git(self.document), **self.document.get("envs", {})}

    @property
    def secrets(self) -> dict[str, str]:
        """The secrets that have values."""
        return dict(self.document.get("secrets", {}))

    @property
    def secret_references(self) -> list[str]:
        """The names of the secrets that a SkyPilot server must supply."""
        entries = self.document.get("managed_secrets", [])
        return sorted({e if isinstance(e, str) else next(iter(e)) for e in entries})

    @property
    def blank_secrets(self) -> list[str]:
        """The secrets that are named with no value, which may be because it was forgotten."""
        written = as_map(self.written.get("secrets"))
        return [name for name in self.secret_references if written.get(name, "") is None]

    @property
    def num_nodes(self) -> int:
        nodes: int = self.document.get("num_nodes", 1)
        return nodes

    @property
    def port(self) -> int | None:
        """The port that replicas serve on. None for a pool, or while it is unknown."""
        port = self._service.get("ports")
        return port if isinstance(port, int) else None

    @functools.cached_property
    def probe(self) -> Probe:
        probe = {**sections.PROBE_DEFAULTS, **self._service.get("readiness_probe", {})}
        if self.kind == "pool":
            probe["consecutive_failure_threshold_timeout"] = sections.POOL_FAILURE_THRESHOLD_SECONDS
        body = probe.get("post_data")
        if isinstance(body, str):
            with contextlib.suppress(ValueError):
                body = read_json(body)
        return Probe(
            path=probe["path"],
            initial_delay_seconds=probe["initial_delay_seconds"],
            timeout_seconds=probe["timeout_seconds"],
            interval_seconds=probe["endpoint_probe_interval_seconds"],
            failure_threshold_seconds=probe["consecutive_failure_threshold_timeout"],
            post_data=body,
            headers=dict(as_map(probe.get("headers"))),
        )

    @functools.cached_property
    def scaling(self) -> Scaling:
        if self.kind == "pool":
            policy = {**sections.POOL_DEFAULTS, **self.document["pool"]}
            least = policy.get("workers", policy["min_workers"])
            most = policy.get("max_workers", least)
        else:
            policy = {**sections.POOL_DEFAULTS, **self._service.get("replica_policy", {})}
            least = policy.get("min_replicas", self._service["replicas"])
            most = policy.get("max_replicas", least)
        return Scaling(
            min_replicas=least,
            max_replicas=most,
            target_qps_per_replica=policy.get("target_qps_per_replica"),
            upscale_delay_seconds=policy["upscale_delay_seconds"],
            downscale_delay_seconds=policy["downscale_delay_seconds"],
            num_overprovision=policy.get("num_overprovision", 0),
            queue_length_threshold=policy["queue_length_threshold"],
            spot_settings=[name for name in sections.SPOT_SETTINGS if name in policy],
            base_on_demand=policy.get("base_ondemand_fallback_replicas", 0),
            dynamic_on_demand=policy.get("dynamic_ondemand_fallback", False),
        )

    @property
    def load_balancing_policy(self) -> str:
        return str(self._service["load_balancing_policy"])

    @property
    def stream_timeout_seconds(self) -> float:
        balancer = {**DEFAULTS["LoadBalancer"], **self._service.get("load_balancer", {})}
        seconds: float = balancer["stream_timeout_seconds"]
        return seconds

    @property
    def tls(self) -> Tls | None:
        tls = self._service.get("tls")
        return Tls(tls.get("keyfile", ""), tls.get("certfile", "")) if tls else None

    @property
    def candidates(self) -> list[Document]:
        """The resources that a replica may get. There is always at least one."""
        return resources.expand(self.document.get("resources", {}))

    @property
    def accelerators(self) -> list[tuple[str, float]]:
        """Each distinct name, and count per node, among the candidates."""
        found: dict[tuple[str, float], None] = {}
        for candidate in self.candidates:
            with contextlib.suppress(ValueError):
                accelerator = accelerators.read(candidate.get("accelerators"))
                found[accelerator.name, accelerator.number] = None
        return list(found)

    @property
    def _service(self) -> Document:
        return {**DEFAULTS["Service"], **self.document.get("service", {})}
