"""Recording rules that give the model servers' own metrics one set of names, and sum the gateways'.

Each rule lists the servers' names for one quantity. A version gets the first that it exports.
`docs/reference/metrics.md` says where each name comes from.
"""

import re
from collections.abc import Iterable

JOB = "skyserve-replicas"

_BY = "controller, service, version"
#: Probes and scrapes are GETs, so they are left out.
_POST = 'method="POST"'
_PREFIX = re.compile(r"\b(vllm|sglang|llamacpp):")

_REQUESTS = (
    ("http_requests_total", _POST),  # vLLM
    ("vllm:request_success_total",),
    ("sglang:http_responses_total", _POST),
    ("sglang:num_requests_total",),
    ("tgi_request_count",),
)
_ERRORS = (
    ("http_requests_total", _POST, 'status=~"5.."'),
    ("vllm:request_success_total", 'finished_reason="error"'),  # A stream can fail after its 200.
    ("sglang:http_responses_total", _POST, 'status_code=~"5.."'),
    ("tgi_request_failure", 'err!~"validation|template|dropped"'),  # Those are the client's doing.
)
_FIRST_TOKEN = ("vllm:time_to_first_token_seconds", "sglang:time_to_first_token_seconds")
_WHOLE_REPLY = (
    "vllm:e2e_request_latency_seconds",
    "sglang:e2e_request_latency_seconds",
    "tgi_request_duration",
)
_OUTPUT_TOKENS = (
    "vllm:generation_tokens_total",
    "sglang:generation_tokens_total",
    "tgi_request_generated_tokens_sum",
    "llamacpp:tokens_predicted_total",
)
_PROMPT_TOKENS = (
    "vllm:prompt_tokens_total",
    "sglang:prompt_tokens_total",
    "tgi_request_input_length_sum",
    "llamacpp:prompt_tokens_total",
)
_WAITING = (
    "vllm:num_requests_waiting",
    "sglang:num_queue_reqs",
    "tgi_queue_size",
    "llamacpp:requests_deferred",
)
_RUNNING = (
    "vllm:num_requests_running",
    "sglang:num_running_reqs",
    "tgi_batch_current_size",
    "llamacpp:requests_processing",
)


def _series(name: str, *matchers: str) -> str:
    return name + "{" + ",".join([f'job="{JOB}"', *matchers]) + "}"


def _rate(name: str, *matchers: str, by: str = _BY) -> str:
    return f"sum by ({by}) (rate({_series(name, *matchers)}[2m]))"


def _sum(name: str) -> str:
    series = _series(name)
    if name.startswith("sglang:"):
        # The total has no priority. Only data-parallel ranks have requests of their own.
        total = _series(name, 'priority=""')
        series = f"max without (tp_rank, pp_rank, moe_ep_rank) ({total})"
    return f"sum by ({_BY}) ({series})"


def _first(choices: Iterable[str]) -> str:
    """Some releases and gateways write `sglang_x` for `sglang:x`, so each is tried both ways."""
    spellings = (each for choice in choices for each in (choice, _PREFIX.sub(r"\1_", choice)))
    return " or ".join(dict.fromkeys(spellings))


def _percentiles(measure: str, histograms: Iterable[str]) -> dict[str, str]:
    """With no request a quantile is NaN, which the comparison drops."""
    buckets = _first(_rate(f"{name}_bucket", by=f"{_BY}, le") for name in histograms)
    return {
        f"skyserve:{measure}:p{percent}": f"histogram_quantile({percent / 100}, {buckets}) >= 0"
        for percent in (50, 95)
    }


def _at_gateways(name: str, by: str = _BY) -> str:
    """Two exporters may watch one gateway, and it must count once."""
    return f"sum by (model, {by}) (max without (instance) (rate(skyserve_gateway_{name}[2m])))"


#: A request that the gateway refused, or that its client left, says nothing of a version.
_ANSWERED = _at_gateways('requests_total{outcome!~"refused|cancelled"}')
_FAILED = _at_gateways('requests_total{outcome=~"server_error|broken"}')
_FIRST_BYTES = _at_gateways("first_byte_seconds_bucket", f"{_BY}, le")

#: In the order in which they are evaluated.
RULES = {
    "skyserve:replicas_scraped:sum": _sum("up"),
    "skyserve:requests:rate2m": _first(_rate(*each) for each in _REQUESTS),
    # A server has no series for errors until its first.
    "skyserve:errors:rate2m": _first(
        [*(f"{_rate(*each)} > 0" for each in _ERRORS), "0 * skyserve:requests:rate2m"]
    ),
    "skyserve:error_ratio:rate2m": "skyserve:errors:rate2m / (skyserve:requests:rate2m > 0)",
    **_percentiles("first_token_seconds", _FIRST_TOKEN),
    **_percentiles("reply_seconds", _WHOLE_REPLY),
    "skyserve:output_tokens:rate2m": _first(map(_rate, _OUTPUT_TOKENS)),
    "skyserve:prompt_tokens:rate2m": _first(map(_rate, _PROMPT_TOKENS)),
    "skyserve:requests_waiting:sum": _first(map(_sum, _WAITING)),
    "skyserve:requests_running:sum": _first(map(_sum, _RUNNING)),
    "skyserve:dollars_per_million_tokens:rate2m": (
        f"max by ({_BY}) (skyserve_cost_dollars_per_hour) * 1000000 "
        "/ (3600 * skyserve:output_tokens:rate2m > 0)"
    ),
    "skyserve:gateway_requests:rate2m": _ANSWERED,
    "skyserve:gateway_errors:rate2m": _FAILED,
    "skyserve:gateway_error_ratio:rate2m": (
        "skyserve:gateway_errors:rate2m / (skyserve:gateway_requests:rate2m > 0)"
    ),
    "skyserve:gateway_first_byte_seconds:p90": f"histogram_quantile(0.9, {_FIRST_BYTES}) >= 0",
}
