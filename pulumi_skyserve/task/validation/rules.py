"""The rules that span keys. Each takes a document whose keys have the right shapes."""

from collections.abc import Iterator

from pulumi_skyserve.task import variables
from pulumi_skyserve.task.document import Document, Key, as_map, kind_of, present, value_at
from pulumi_skyserve.task.errors import Problem
from pulumi_skyserve.task.normal import accelerators, infra, ports, resources, sections

_POLICY = ("service", "replica_policy")
_INSTANCE_AWARE = "instance_aware_least_load"
_NOT_FOR_POOLS: tuple[Key, ...] = (
    ("service", "replicas"),
    _POLICY,
    ("service", "ports"),
    ("service", "tls"),
    ("service", "load_balancing_policy"),
    ("service", "readiness_probe", "post_data"),
    ("service", "readiness_probe", "headers"),
)


def problems(document: Document, *, partial: bool) -> Iterator[Problem]:
    """Every broken rule. With `partial`, only those that no further argument could fix."""
    kind = kind_of(document)
    if kind is None:
        yield Problem((), "has no `service` or `pool` section. Add one; `service: {}` will do.")
    elif document.get("service") is not None and document.get("pool") is not None:
        yield Problem(("pool",), "a task can't have both `service` and `pool`. Keep one.")
    if partial or kind is None:
        return
    section = present(as_map(document.get("resources")))
    candidates = resources.expand(section)
    service = present(as_map(document.get("service")))
    yield from _variables(document)
    yield from _alternatives(section)
    yield from _candidates(candidates)
    if kind == "pool":
        yield from _pool_size(sections.pool_of(document))
        yield from _pool_limits(document, section, candidates)
    else:
        yield from _service_size(service)
        yield from _spot(as_map(service.get("replica_policy")), candidates)
        yield from _port(service.get("ports"), candidates, variables.values_of(document))


def _variables(document: Document) -> Iterator[Problem]:
    envs, secrets = as_map(document.get("envs")), as_map(document.get("secrets"))
    for name, value in envs.items():
        if value is None:
            yield Problem(
                ("envs", name),
                'has no value. Give one in the file ("" for empty), in `envs` or with --env.',
            )
    trio = set(variables.DOCKER_LOGIN.values())
    in_envs, in_secrets = trio & envs.keys(), trio & secrets.keys()
    if (in_envs or in_secrets) and {len(in_envs), len(in_secrets)} != {0, len(trio)}:
        yield Problem(
            ("envs" if in_envs else "secrets",),
            f"a Docker login needs {', '.join(sorted(trio))} together, "
            "all in `envs` or all in `secrets`.",
        )


def _alternatives(section: Document) -> Iterator[Problem]:
    if all(group in section for group in resources.GROUPS):
        yield Problem(("resources",), "takes `any_of` or `ordered`, not both.")
    for part in (section, *resources.alternatives(section)):
        if part.get("gpus") is not None and part.get("accelerators") is not None:
            yield Problem(("resources", "gpus"), "is another name for `accelerators`. Keep one.")
    outer = resources.unaliased(section).get("accelerators")
    if len(set(accelerators.choices(outer))) > 1:
        key = ("resources", "accelerators")
        if section.get("ordered"):
            yield Problem(key, "several can't go with `ordered`. List each under `ordered`.")
        elif section.get("any_of") and isinstance(outer, list):
            yield Problem(key, "a list sets an order, which `any_of` lacks. Write it as {A, B}.")


def _candidates(candidates: list[Document]) -> Iterator[Problem]:
    for candidate in candidates:
        if "infra" in candidate and any(part in candidate for part in infra.PARTS):
            yield Problem(
                ("resources", "infra"),
                "can't go with `cloud`, `region` or `zone`. Write cloud/region/zone in `infra`.",
            )
        if "job_recovery" in resources.normalise(candidate):
            yield Problem(
                ("resources", "job_recovery"),
                "is for managed jobs. Remove it: SkyServe replaces lost replicas by itself.",
            )
        yield from _multi_host(resources.normalise(candidate))
    if len({candidate.get("use_spot", False) for candidate in candidates}) > 1:
        yield Problem(
            ("resources", "use_spot"),
            "must be the same for all candidates. To mix spot and on-demand replicas, use "
            "`dynamic_ondemand_fallback` or `base_ondemand_fallback_replicas`.",
        )


def _multi_host(candidate: Document) -> Iterator[Problem]:
    key = ("resources", "accelerator_args", "multi_host")
    asked = value_at(candidate, key[1:])
    if asked is False:
        yield Problem(key, "can only be true. For one host, remove it.")
    elif asked and candidate.get("accelerators") not in ("tpu-v6e-8:1", "tpu-v6e-slice:8"):
        yield Problem(key, "needs `accelerators: tpu-v6e-8`, or `tpu-v6e-slice:8`.")
    elif asked and infra.of(candidate).cloud != "kubernetes":
        yield Problem(key, "is for Kubernetes. Set `infra: kubernetes`, or remove it.")


def _service_size(service: Document) -> Iterator[Problem]:
    sizes = [name for name in ("replicas", "workers", "replica_policy") if name in service]
    if len(sizes) > 1:
        yield Problem(("service", sizes[0]), f"can't go with `{sizes[1]}`. Keep one.")
    policy = as_map(service.get("replica_policy"))
    least, most = policy.get("min_replicas", 1), policy.get("max_replicas")
    target = policy.get("target_qps_per_replica")
    if most is None and target is not None:
        yield Problem((*_POLICY, "max_replicas"), "is required with `target_qps_per_replica`.")
    elif most is not None and most < least:
        yield Problem((*_POLICY, "max_replicas"), "must be at least `min_replicas`.")
    elif most not in (None, least) and target is None:
        yield Problem(
            (*_POLICY, "target_qps_per_replica"),
            "is required to autoscale from `min_replicas` to `max_replicas`. "
            "Set it, or make the two equal.",
        )
    if isinstance(target, dict) != (service.get("load_balancing_policy") == _INSTANCE_AWARE):
        yield Problem(
            ("service", "load_balancing_policy"),
            f"`{_INSTANCE_AWARE}` and a map in `target_qps_per_replica` each need the other.",
        )
    elif target == {}:
        yield Problem((*_POLICY, "target_qps_per_replica"), "must not be empty.")


def _spot(policy: Document, candidates: list[Document]) -> Iterator[Problem]:
    if not any(candidate.get("use_spot") for candidate in candidates):
        for name in filter(policy.get, sections.SPOT_SETTINGS):
            yield Problem((*_POLICY, name), "needs spot replicas. Set `resources.use_spot: true`.")


def _port(port: int | None, candidates: list[Document], values: Document) -> Iterator[Problem]:
    key = ("resources", "ports")
    opened = [candidate.get("ports") for candidate in candidates]
    single = {ports.only(value) for value in opened}
    if port is not None:
        if not all(ports.opens(value, port) for value in opened):
            yield Problem(key, f"must open {port}, the `service.ports`, in every candidate.")
    elif not all(ports.spans(value) for value in opened):
        yield Problem(key, "must name the port that replicas serve on, as in `ports: 8080`.")
    elif None in single:
        yield Problem(key, "opens multiple ports. Name the one that serves in `service.ports`.")
    elif len(single) > 1:
        yield Problem(key, "must be the same port in every candidate.")
    else:
        port = single.pop()
    if port is not None and values.get(variables.PORT, str(port)) != str(port):
        yield Problem(
            ("envs", variables.PORT), "is set for you, to the port that serves. Remove it."
        )


def _pool_size(pool: Document) -> Iterator[Problem]:
    if "max_workers" in pool:
        if pool["max_workers"] < pool.get("min_workers", pool.get("workers", 1)):
            yield Problem(
                ("pool", "max_workers"),
                "must be at least `min_workers`, which defaults to `workers`, or else to 1.",
            )
    elif not pool:
        yield Problem(("pool",), "needs `workers`, or `max_workers` to autoscale.")
    else:
        for name in sorted(pool.keys() - {"workers"}):
            yield Problem(("pool", name), "is for autoscaling, so it needs `max_workers`.")


def _pool_limits(
    document: Document, section: Document, candidates: list[Document]
) -> Iterator[Problem]:
    for key in _NOT_FOR_POOLS:
        if value_at(document, key) is not None:
            yield Problem(key, "is not for a pool, which has only `workers`. Remove it.")
    if any(ports.spans(candidate.get("ports")) for candidate in candidates):
        yield Problem(("resources", "ports"), "a pool opens no ports. Remove it.")
    if resources.is_ordered(section):
        yield Problem(
            ("resources",),
            "a pool takes neither `ordered` nor a list of `accelerators`. "
            "Use `any_of`, or write them as {A, B}.",
        )
