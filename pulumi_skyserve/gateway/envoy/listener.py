"""The listener: the filters that a request passes, Envoy's own errors, and the access log."""

from collections.abc import Sequence
from pathlib import Path

from pulumi_skyserve.gateway.envoy import canary_logs, refusals, scripts
from pulumi_skyserve.gateway.envoy.vocabulary import (
    NAMESPACE,
    RETRY_HEADER,
    Json,
    from_agent,
    typed,
)
from pulumi_skyserve.gateway.records import Settings
from pulumi_skyserve.model.gateway import Key

#: The fields of a line of the access log. One that isn't known is null.
LOG_FIELDS = {
    "start": "%START_TIME(%Y-%m-%dT%H:%M:%E3SZ)%",
    **{name: f"%DYNAMIC_METADATA({NAMESPACE}:{name})%" for name in ("key", "key_owner", "model")},
    **{
        name: f"%UPSTREAM_METADATA({NAMESPACE}:{name})%"
        for name in ("controller", "service", "version", "replica")
    },
    "status": "%RESPONSE_CODE%",
    "flags": "%RESPONSE_FLAGS%",
    "details": "%RESPONSE_CODE_DETAILS%",
    "attempts": "%UPSTREAM_REQUEST_ATTEMPT_COUNT%",
    "duration_ms": "%DURATION%",
    "first_byte_ms": "%COMMON_DURATION(DS_RX_BEG:US_RX_BODY_BEG:ms)%",
    **{
        name: f"%DYNAMIC_METADATA({NAMESPACE}:{name})%"
        for name in ("prompt_tokens", "completion_tokens")
    },
}

RETRIES = 8

_LUA = "extensions.filters.http.lua.v3.Lua"
_RATE_LIMIT = "extensions.filters.http.local_ratelimit.v3.LocalRateLimit"
#: Envoy's own replies, by the least status that each is for. The scripts write their 401 and 404.
_ERRORS = {500: refusals.NO_ANSWER, 429: refusals.OVER_LIMIT, 413: refusals.TOO_LARGE}


def listener(settings: Settings, access_log: Path, canary_log: Path) -> Json:
    manager = {"name": "http", "typed_config": _connection_manager(access_log, canary_log)}
    chain: Json = {"filters": [manager]}
    if settings.certificate:
        pair = {
            "certificate_chain": {"inline_string": settings.certificate},
            "private_key": {"inline_string": settings.private_key},
        }
        context = typed(
            "extensions.transport_sockets.tls.v3.DownstreamTlsContext",
            # Over HTTP/2, curl 7 drops a refusal that comes before it has sent the whole body.
            common_tls_context={"tls_certificates": [pair], "alpn_protocols": ["http/1.1"]},
        )
        chain["transport_socket"] = {"name": "envoy.transport_sockets.tls", "typed_config": context}
        chain["transport_socket_connect_timeout"] = "30s"
    host, port = settings.listen.host, settings.listen.port
    address = {"address": host, "port_value": port, "ipv4_compat": host == "::"}
    return typed(
        "config.listener.v3.Listener",
        name="gateway",
        address={"socket_address": address},
        enable_reuse_port=False,  # Or a second gateway on this port would get half of the requests.
        connection_balance_config={"exact_balance": {}},
        filter_chains=[chain],
    )


def dynamic_filters(
    tables: str, peers: str, keys: Sequence[Key], affinity: str, canary: str
) -> dict[str, Json]:
    """The filters that change with the keys, the models and the canaries, by name."""
    limits = [
        {
            "entries": [{"key": "limit", "value": key.digest}],
            "token_bucket": _bucket(key.requests_per_minute),
        }
        for key in keys
        if key.requests_per_minute
    ]
    always = {"default_value": {"numerator": 100}}
    digest = {"key": NAMESPACE, "path": [{"key": "digest"}]}
    return {
        "authenticate": _lua(tables + peers + scripts.source("sha256", "replies", "authenticate")),
        "route": _lua(tables + scripts.source("replies", "route")),
        "limit": typed(
            _RATE_LIMIT,
            stat_prefix="limit",
            filter_enabled=always,
            filter_enforced=always,
            rate_limits=[
                {"actions": [{"metadata": {"descriptor_key": "limit", "metadata_key": digest}}]}
            ],
            descriptors=limits,
            always_consume_default_token_bucket=False,
            token_bucket=_bucket(2**32 - 1),
        ),
        "affinity": _lua(affinity),
        "canary": _lua(canary),
    }


def _connection_manager(access_log: Path, canary_log: Path) -> Json:
    return typed(
        "extensions.filters.network.http_connection_manager.v3.HttpConnectionManager",
        stat_prefix="gateway",
        # Every client then counts as external, so its `x-envoy-` headers are dropped.
        use_remote_address=True,
        normalize_path=True,
        http_protocol_options={"accept_http_10": True},  # nginx speaks that to an upstream.
        request_headers_timeout="60s",
        stream_idle_timeout="3600s",
        upgrade_configs=[{"upgrade_type": "websocket"}],
        http_filters=_filters(),
        route_config=_routes(),
        local_reply_config={
            "mappers": [_error(status, refusal) for status, refusal in _ERRORS.items()]
        },
        access_log=[
            _log(access_log, LOG_FIELDS) | {"filter": _has("is_peer", is_wanted=False)},
            _log(canary_log, canary_logs.END_FIELDS) | {"filter": _has("lease", is_wanted=True)},
        ],
    )


def _has(key: str, *, is_wanted: bool) -> Json:
    """Log only the requests that have this metadata, or only those that don't."""
    matcher = {"filter": NAMESPACE, "path": [{"key": key}], "value": {"present_match": is_wanted}}
    return {"metadata_filter": {"matcher": matcher, "match_if_key_not_found": not is_wanted}}


def _log(path: Path, fields: Json) -> Json:
    log = typed(
        "extensions.access_loggers.file.v3.FileAccessLog",
        path=str(path),
        log_format={"json_format": fields},
    )
    return {"name": "envoy.access_loggers.file", "typed_config": log}


def _filters() -> list[Json]:
    """The key is checked first, so that no body is read for a stranger."""
    model = {"metadata_namespace": NAMESPACE, "key": "asked", "type": "STRING"}
    stream = {"metadata_namespace": NAMESPACE, "key": "stream"}
    read_model = typed(
        "extensions.filters.http.json_to_metadata.v3.JsonToMetadata",
        request_rules={
            "rules": [
                {"selectors": [{"key": "model"}], "on_present": model},
                {"selectors": [{"key": "stream"}], "on_present": stream},
            ],
            "allow_content_types_regex": {"regex": r"(?i)application/json\s*(;.*)?"},
        },
    )
    router = typed(
        "extensions.filters.http.router.v3.Router",
        suppress_envoy_headers=True,
        upstream_http_filters=upstream_filters(has_balancer=False),
    )
    return [
        _dynamic("authenticate", _LUA),
        {"name": "read_model", "typed_config": read_model},
        _dynamic("route", _LUA),
        _dynamic("limit", _RATE_LIMIT),
        _dynamic("affinity", _LUA),
        _dynamic("canary", _LUA),
        {"name": "own_pool", "typed_config": _own_pool()},
        {"name": "tokens", "typed_config": _lua(scripts.source("tokens"))},
        {"name": "envoy.filters.http.router", "typed_config": router},
    ]


def _own_pool() -> Json:
    """Requests share connections to a replica only if they agree in this state."""
    text = {"inline_string": f"%DYNAMIC_METADATA({NAMESPACE}:own_pool)%"}
    state = {
        "object_key": f"{NAMESPACE}.own_pool",
        "factory_key": "envoy.hashable_string",
        "format_string": {"text_format_source": text, "omit_empty_values": True},
        "skip_if_empty": True,
        "shared_with_upstream": "ONCE",
    }
    return typed("extensions.filters.http.set_filter_state.v3.Config", on_request_headers=[state])


def upstream_filters(*, has_balancer: bool) -> list[Json]:
    """These run for each attempt, once its replica is chosen."""

    def header(name: str, value: str) -> Json:
        action = "OVERWRITE_IF_EXISTS_OR_ADD"
        return {"append": {"header": {"key": name, "value": value}, "append_action": action}}

    # A backend behind an ingress has a path of its own.
    path = f"%UPSTREAM_METADATA({NAMESPACE}:path)%%DYNAMIC_METADATA({NAMESPACE}:path)%"
    mutations = [
        {"remove": scripts.CONVERSATION_HEADER},
        {"remove": "authorization"},
        header("authorization", f"%UPSTREAM_METADATA({NAMESPACE}:authorization)%"),
        header("x-skyserve-path", path),
    ]
    mutate = typed(
        "extensions.filters.http.header_mutation.v3.HeaderMutation",
        mutations={"request_mutations": mutations},
    )
    codec = typed("extensions.filters.http.upstream_codec.v3.UpstreamCodec")
    balancer = {"name": "empty_balancer", "typed_config": _lua(scripts.empty_balancer())}
    return [
        {"name": "backend", "typed_config": mutate},
        {"name": "path", "typed_config": _lua(scripts.source("path"))},
        *([balancer] if has_balancer else []),
        {"name": "envoy.filters.http.upstream_codec", "typed_config": codec},
    ]


def _routes() -> Json:
    script = typed(
        "extensions.router.cluster_specifiers.lua.v3.LuaConfig",
        source_code={"inline_string": scripts.choose_cluster()},
        default_cluster="none",
    )
    chosen = {
        "inline_cluster_specifier_plugin": {
            "extension": {"name": "choose", "typed_config": script}
        },
        "hash_policy": [{"header": {"header_name": scripts.CONVERSATION_HEADER}}],
    }

    def having(header: str) -> Json:
        return {"headers": [{"name": header, "present_match": True}]}

    routes = [
        # A request that can't connect to a canary goes to the live version at its next attempt.
        _route(having(scripts.SHARE_HEADER), chosen, attempts_per_priority=1),
        _route(having(scripts.CONVERSATION_HEADER), chosen, attempts_per_priority=3),
        _route({}, {"cluster_header": scripts.CLUSTER_HEADER}, attempts_per_priority=3),
    ]
    ours = [scripts.CLUSTER_HEADER, scripts.SHARE_HEADER]
    return {
        "internal_only_headers": [*ours, scripts.CONVERSATION_HEADER],
        "request_headers_to_remove": [*ours, "authorization", "x-api-key"],
        "response_headers_to_remove": [RETRY_HEADER],
        "virtual_hosts": [{"name": "gateway", "domains": ["*"], "routes": routes}],
    }


def _route(match: Json, cluster: Json, attempts_per_priority: int) -> Json:
    other_hosts = typed("extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate")
    next_priority = typed(
        "extensions.retry.priority.previous_priorities.v3.PreviousPrioritiesConfig",
        update_frequency=attempts_per_priority,
    )
    retries = {
        # In each case, no replica can have begun it.
        "retry_on": "connect-failure,reset-before-request,retriable-headers",
        "retriable_headers": [{"name": RETRY_HEADER, "present_match": True}],
        "num_retries": RETRIES,
        "retry_back_off": {"base_interval": "0.01s", "max_interval": "0.25s"},
        "rate_limited_retry_back_off": {"reset_headers": [{"name": RETRY_HEADER}]},
        "retry_host_predicate": [{"name": "previous_hosts", "typed_config": other_hosts}],
        "host_selection_retry_max_attempts": 5,
        "retry_priority": {"name": "previous_priorities", "typed_config": next_priority},
    }
    return {
        "match": {"prefix": "/", **match},
        "request_body_buffer_limit": scripts.BODY_BYTES,
        "route": {**cluster, "timeout": "0s", "auto_host_rewrite": True, "retry_policy": retries},
    }


def _error(status: int, refusal: refusals.Refusal) -> Json:
    value = {"default_value": status, "runtime_key": f"status_{status}"}
    comparison = {"op": "GE" if status == 500 else "EQ", "value": value}
    headers = dict(refusal.headers)
    content_type = headers.pop("content-type")
    return {
        "filter": {"status_code_filter": {"comparison": comparison}},
        "headers_to_add": [{"header": {"key": k, "value": v}} for k, v in headers.items()],
        "body_format_override": {
            "text_format_source": {"inline_string": refusal.body},
            "content_type": content_type,
        },
    }


def _dynamic(name: str, message: str) -> Json:
    source = {"config_source": from_agent(), "type_urls": [typed(message)["@type"]]}
    return {"name": name, "config_discovery": source}


def _lua(source: str) -> Json:
    """With no script, no Lua is run."""
    return typed(_LUA, default_source_code={"inline_string": source}) if source else typed(_LUA)


def _bucket(per_minute: int) -> Json:
    return {"max_tokens": per_minute, "tokens_per_fill": per_minute, "fill_interval": "60s"}
