"""Envoy's configuration, as pure functions of the stored records and the live replicas.

Each model is one cluster, in which each service is a locality with its priority and weight. So a
change of replicas, or a switch between services, is one update of one cluster's endpoints. Keys and
limits are filters that are updated by themselves, since a change to the listener drains it.

A model with no replica has the agent for its one endpoint, where its requests wait.

While a model has a canary, each of its shares has a cluster too. That has the share's replicas at
the first priority, and the model's others behind them, for a request that can't connect.
"""

import collections
import dataclasses
import hashlib
import re
import ssl
import urllib.parse
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import certifi

from pulumi_skyserve.gateway import shares
from pulumi_skyserve.gateway.backends import Backend, Service
from pulumi_skyserve.gateway.envoy import affinity, listener, scripts
from pulumi_skyserve.gateway.envoy.canary_logs import CanaryLogs
from pulumi_skyserve.gateway.envoy.vocabulary import AGENT, NAMESPACE, Json, from_agent, typed
from pulumi_skyserve.gateway.records import Stored, StoredRoute
from pulumi_skyserve.gateway.shares import Grant, Share
from pulumi_skyserve.task.document import digest

#: A kind of resource as Envoy asks for it, and its name if Envoy asks by name.
Subject = tuple[str, str]
Member = shares.Member

LISTENERS: Subject = ("listeners", "")
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
#: The priority of a share's own replicas. No route can have it.
_PREFERRED = -1
_NO_LIMIT = 1_000_000
_UNLIMITED = {
    "thresholds": [
        dict.fromkeys(
            ("max_connections", "max_pending_requests", "max_requests", "max_retries"), _NO_LIMIT
        )
    ]
}


def bootstrap(admin_socket: Path, discovery_socket: Path, max_connections: int) -> Json:
    """What Envoy starts with. It asks the agent for everything else."""
    agent = {"endpoint": {"address": {"pipe": {"path": str(discovery_socket)}}}}
    connections = typed(
        "extensions.resource_monitors.downstream_connections.v3.DownstreamConnectionsConfig",
        max_active_downstream_connections=max_connections,
    )
    monitor = "envoy.resource_monitors.global_downstream_max_connections"
    kept = [{"suffix": "upstream_rq_active"}, {"prefix": "server."}]  # Hashing bounds load by it.
    return {
        "node": {"id": "gateway", "cluster": "gateway"},
        "admin": {"address": {"pipe": {"path": str(admin_socket), "mode": 0o600}}},
        "dynamic_resources": {"lds_config": from_agent(), "cds_config": from_agent()},
        "static_resources": {
            "clusters": [
                {
                    "name": AGENT,
                    "circuit_breakers": _UNLIMITED,
                    "load_assignment": {
                        "cluster_name": AGENT,
                        "endpoints": [{"lb_endpoints": [agent]}],
                    },
                }
            ]
        },
        "overload_manager": {"resource_monitors": [{"name": monitor, "typed_config": connections}]},
        # Give back the memory that large bodies took.
        "memory_allocator_manager": {"bytes_to_release": 64 << 20, "memory_release_interval": "2s"},
        "stats_config": {"stats_matcher": {"inclusion_list": {"patterns": kept}}},
    }


def resources(
    stored: Stored,
    services: Mapping[str, Service],
    access_log: Path,
    waiting_socket: Path,
    grants: Collection[Grant] = (),
) -> dict[Subject, list[Json]]:
    """Everything that Envoy asks for. `services` is by `ServiceRoute.service_id`."""
    logs = CanaryLogs(access_log.parent)
    found = {LISTENERS: [listener.listener(stored.settings, access_log, logs.ends)]}
    clusters = found["clusters", ""] = []
    divided, affinities = {}, {}
    for model, group in sorted(members(stored, services).items()):
        parts = shares.of_model(group, grants, stored, services)
        if parts:
            divided[model] = _draw(model, group, parts)
        if kind := affinity.of_model(group):
            affinities[model] = kind
        for cluster, backends in _clusters(model, group, parts):
            localities = _localities(backends)
            endpoints = localities or [_waiting_room(model, waiting_socket)]
            for each in affinity.clusters(cluster, bool(localities)) if kind else [cluster]:
                clusters.append(each)
                if source := each.get("eds_cluster_config"):
                    name = source["service_name"]
                    found["endpoints", name] = [_endpoints(name, endpoints)]
    hashing = scripts.affinity(affinities) if affinities else ""
    canary = scripts.canary(divided, logs.beginnings) if divided else ""
    keys = list(stored.keys.values())
    models = {model: cluster_name(model) for model in sorted(stored.models)}
    peers = scripts.peers(token for token, each in stored.routes.items() if each.route.peers)
    filters = listener.dynamic_filters(scripts.tables(keys, models), peers, keys, hashing, canary)
    for name, config in filters.items():
        extension = typed("config.core.v3.TypedExtensionConfig", name=name, typed_config=config)
        found["extension_configs", name] = [extension]
    return found


def members(stored: Stored, services: Mapping[str, Service]) -> dict[str, list[Member]]:
    """The routes of each model that take traffic, with their backends."""
    found: dict[str, list[Member]] = collections.defaultdict(list)
    for entry in sorted(stored.routes.values(), key=lambda each: each.route.service_id):
        if not entry.standby:
            service = services.get(entry.route.service_id, Service())
            backends = service.backends(entry.route.options.via)
            found[entry.route.model].append((entry, backends))
    return dict(found)


def cluster_name(model: str) -> str:
    """The names of the model's other clusters begin with this one."""
    return f"model-{digest(model)[:16]}"


def _share_cluster_name(model: str, group: Sequence[Member], share: Share) -> str:
    if [share.member] == list(group):
        return cluster_name(model)
    side = "canary" if share.is_canary else "live" if share.grant else "others"
    return f"{cluster_name(model)}-{side}-{digest(share.member[0].route.service_id)[:16]}"


def _draw(model: str, group: Sequence[Member], parts: Sequence[Share]) -> Json:
    """The salt is the same on every gateway, and another for each canary."""
    leases = sorted({each.grant.lease.id for each in parts if each.grant})
    drawn = [_drawn(model, group, each, parts) for each in parts]
    return {"salt": digest(leases)[:16], "shares": drawn}


def _drawn(model: str, group: Sequence[Member], share: Share, parts: Sequence[Share]) -> Json:
    """A share as `canary.lua` takes it."""
    grants = [share.grant] if share.grant else [each.grant for each in parts if each.grant]
    return {
        "fraction": share.fraction,
        "cluster": _share_cluster_name(model, group, share),
        "renewed_at": max(each.renewed_at for each in grants),
        "lease": share.grant.lease.id if share.grant else False,
        "side": "canary" if share.is_canary else "live",
    }


def _clusters(
    model: str, group: Sequence[Member], parts: Sequence[Share]
) -> list[tuple[Json, Sequence[Member]]]:
    found = [(_cluster(cluster_name(model), group), group)]
    for share in parts:
        name, (entry, backends) = _share_cluster_name(model, group, share), share.member
        if name == cluster_name(model):
            continue
        options = dataclasses.replace(entry.route.options, priority=_PREFERRED)
        first = dataclasses.replace(entry, route=dataclasses.replace(entry.route, options=options))
        ordered = [(first, backends)]
        for other, theirs in group:
            if left := [each for each in theirs if each not in backends]:
                ordered.append((other, left))
        cluster = _cluster(name, ordered)
        if share.is_canary:  # Ejection would hide a bad one.
            del cluster["outlier_detection"]
        found.append((cluster, ordered))
    return found


def _cluster(name: str, group: Sequence[Member]) -> Json:
    secure = [(entry, each) for entry, backends in group for each in backends if _is_secure(each)]
    sockets = {digest(tls := _tls(entry, each)): tls for entry, each in secure}
    least_request = typed(
        "extensions.load_balancing_policies.least_request.v3.LeastRequest",
        selection_method="FULL_SCAN",
        locality_lb_config={"locality_weighted_lb_config": {}},
    )
    policy = {"name": "envoy.load_balancing_policies.least_request", "typed_config": least_request}
    http = typed(
        "extensions.upstreams.http.v3.HttpProtocolOptions",
        # Servers close an idle connection after 2 s or more. A request that met that would fail.
        common_http_protocol_options={"idle_timeout": "1s"},
        explicit_http_config={"http_protocol_options": {}},
    )
    if any(entry.route.options.via == "endpoint" for entry, _ in group):
        http["http_filters"] = listener.upstream_filters(has_balancer=True)  # For the router's.
    return typed(
        "config.cluster.v3.Cluster",
        name=name,
        type="EDS",
        # The name changes with the sockets, so an endpoint can't arrive before its TLS settings.
        eds_cluster_config={
            "service_name": f"{name}-{digest(sorted(sockets))[:8]}",
            "eds_config": from_agent(),
        },
        transport_socket_matches=[
            {"name": key, "match": {"tls": key}, "transport_socket": tls}
            for key, tls in sockets.items()
        ],
        connect_timeout="3s",
        upstream_connection_options={
            "tcp_keepalive": {"keepalive_time": 30, "keepalive_interval": 10, "keepalive_probes": 3}
        },
        typed_extension_protocol_options={
            "envoy.extensions.upstreams.http.v3.HttpProtocolOptions": http
        },
        load_balancing_policy={"policies": [{"typed_extension_config": policy}]},
        # Ejected replicas are used only when every replica of the model is ejected.
        common_lb_config={"healthy_panic_threshold": {"value": 1}, "update_merge_window": "0s"},
        circuit_breakers=_UNLIMITED,
        outlier_detection={
            "split_external_local_origin_errors": True,
            "consecutive_local_origin_failure": 2,
            "consecutive_5xx": 5,
            "enforcing_success_rate": 0,
            "enforcing_local_origin_success_rate": 0,
            "max_ejection_percent": 100,
            "interval": "1s",
            "base_ejection_time": "5s",
            "max_ejection_time": "30s",
        },
    )


def _localities(group: Sequence[Member]) -> list[Json]:
    """The first priority is never empty, since Envoy's workers take an update one at a time."""
    serving = [(entry, backends) for entry, backends in group if backends]
    ranks = sorted({entry.route.options.priority for entry, _ in serving})  # Envoy allows no gaps.
    return [
        {
            "locality": {"zone": digest(entry.route.service_id)[:16]},
            "priority": ranks.index(entry.route.options.priority),
            "load_balancing_weight": entry.route.options.weight,
            "lb_endpoints": [_endpoint(entry, each, ranks[0]) for each in backends],
        }
        for entry, backends in serving
    ]


def _waiting_room(model: str, socket: Path) -> Json:
    endpoint = {
        "endpoint": {"address": {"pipe": {"path": str(socket)}}, "hostname": AGENT},
        "metadata": {"filter_metadata": {NAMESPACE: {"path": cluster_name(model)}}},
    }
    return {"locality": {"zone": AGENT}, "load_balancing_weight": 1, "lb_endpoints": [endpoint]}


def _endpoints(name: str, localities: Sequence[Json]) -> Json:
    return typed(
        "config.endpoint.v3.ClusterLoadAssignment",
        cluster_name=name,
        endpoints=localities,
        # With this, a service keeps all of its traffic for as long as one replica is healthy.
        policy={"overprovisioning_factor": _NO_LIMIT},
    )


def _endpoint(entry: StoredRoute, backend: Backend, first_priority: int) -> Json:
    url, key = urllib.parse.urlsplit(backend.url), entry.backend_key(backend.version)
    facts: dict[str, Any] = {
        "controller": entry.route.controller,
        "service": entry.route.service,
        "path": url.path.rstrip("/"),
        "authorization": key and f"Bearer {key}",
    }
    if backend.replica_id:
        facts |= {"version": backend.version, "replica": backend.replica_id}
    if first_priority == _PREFERRED:
        facts["is_fallback"] = entry.route.options.priority != _PREFERRED
    metadata = {NAMESPACE: facts}
    if _is_secure(backend):
        metadata["envoy.transport_socket_match"] = {"tls": digest(_tls(entry, backend))}
    address = {"socket_address": {"address": backend.ip, "port_value": backend.port}}
    return {
        "endpoint": {"address": address, "hostname": url.netloc},
        "metadata": {"filter_metadata": metadata},
    }


def _is_secure(backend: Backend) -> bool:
    return backend.url.startswith("https:")


def _tls(entry: StoredRoute, backend: Backend) -> Json:
    """Trust the service's own certificate if it is known, and else the public authorities."""
    host = urllib.parse.urlsplit(backend.url).hostname
    is_name = host != backend.ip
    san = {"san_type": "DNS" if is_name else "IP_ADDRESS", "matcher": {"exact": host}}
    trust: Json = {
        "trusted_ca": {"filename": certifi.where()},
        "match_typed_subject_alt_names": [san],
    }
    if leaf := _CERTIFICATE.search(entry.route.certificate):
        pinned = hashlib.sha256(ssl.PEM_cert_to_DER_cert(leaf[0])).hexdigest()
        trust = {"verify_certificate_hash": [pinned]}
    context = typed(
        "extensions.transport_sockets.tls.v3.UpstreamTlsContext",
        sni=host if is_name else "",
        common_tls_context={
            "validation_context": trust,
            "tls_params": {"tls_maximum_protocol_version": "TLSv1_3"},
        },
    )
    return {"name": "envoy.transport_sockets.tls", "typed_config": context}
