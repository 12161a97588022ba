"""Each model server's own names through `promtool test rules`, to the names that they share."""

import itertools

import pytest

from tests.metrics.helpers import panels, rule_test

pytestmark = pytest.mark.slow

VERSION = 'controller="c",service="llm",version="2"'


def histogram(name):
    return {f'{name}_bucket{{le="{edge}"': count for edge, count in [(1, 0), (3, 1), ("+Inf", 1)]}


#: What one replica counts in a second. Each is doing the same work, as far as it can tell.
COUNTERS = {
    "vLLM": {
        'http_requests_total{method="POST",status="2xx"': 2,
        'http_requests_total{method="POST",status="4xx"': 1,
        'http_requests_total{method="POST",status="5xx"': 1,
        'http_requests_total{method="GET",status="5xx"': 7,
        'vllm:request_success_total{finished_reason="stop"': 2,
        "vllm:generation_tokens_total{": 50,
        "vllm:prompt_tokens_total{": 200,
        **histogram("vllm:time_to_first_token_seconds"),
        **histogram("vllm:e2e_request_latency_seconds"),
    },
    "vLLM's engine alone": {
        'vllm:request_success_total{finished_reason="stop"': 3,
        'vllm:request_success_total{finished_reason="error"': 1,
    },
    "SGLang": {
        'sglang:http_responses_total{method="POST",status_code="200"': 2,
        'sglang:http_responses_total{method="POST",status_code="400"': 1,
        'sglang:http_responses_total{method="POST",status_code="503"': 1,
        'sglang:http_responses_total{method="GET",status_code="503"': 7,
        "sglang:num_requests_total{": 2,
        "sglang:generation_tokens_total{": 50,
        "sglang:prompt_tokens_total{": 200,
        **histogram("sglang:time_to_first_token_seconds"),
        **histogram("sglang:e2e_request_latency_seconds"),
    },
    "SGLang's engine alone": {"sglang:num_requests_total{": 4},
    "TGI": {
        "tgi_request_count{": 4,
        'tgi_request_failure{err="validation"': 1,
        'tgi_request_failure{err="overloaded"': 1,
        "tgi_request_generated_tokens_sum{": 50,
        "tgi_request_input_length_sum{": 200,
        **histogram("tgi_request_duration"),
    },
    "llama.cpp": {"llamacpp:tokens_predicted_total{": 50, "llamacpp:prompt_tokens_total{": 200},
}
#: The names of the requests that wait, and of those that run.
GAUGES = {
    "vLLM": ("vllm:num_requests_waiting{", "vllm:num_requests_running{"),
    "SGLang": ("sglang:num_queue_reqs{", "sglang:num_running_reqs{"),
    "TGI": ("tgi_queue_size{", "tgi_batch_current_size{"),
    "llama.cpp": ("llamacpp:requests_deferred{", "llamacpp:requests_processing{"),
}
#: What two such replicas come to, at $1.80 an hour together.
REQUESTS = {"requests:rate2m": 8, "errors:rate2m": 2, "error_ratio:rate2m": 0.25}
REPLY = {"reply_seconds:p50": 2, "reply_seconds:p95": 2.9}
FIRST_TOKEN = {"first_token_seconds:p50": 2, "first_token_seconds:p95": 2.9}
LOAD = {
    "output_tokens:rate2m": 100,
    "prompt_tokens:rate2m": 400,
    "requests_waiting:sum": 6,
    "requests_running:sum": 10,
    "dollars_per_million_tokens:rate2m": 5,
}
RECORDED = {
    "vLLM": REQUESTS | REPLY | FIRST_TOKEN | LOAD,
    "vLLM's engine alone": REQUESTS,
    "SGLang": REQUESTS | REPLY | FIRST_TOKEN | LOAD,
    "SGLang's engine alone": REQUESTS | {"errors:rate2m": 0, "error_ratio:rate2m": 0},
    "TGI": REQUESTS | REPLY | LOAD,
    "llama.cpp": LOAD,
}


def asking(expression, samples):
    found = [{"labels": labels, "value": value} for labels, value in samples.items()]
    return {"expr": f"round({expression}, 0.01)", "eval_time": "5m", "exp_samples": found}


@pytest.mark.parametrize(
    ("server", "colon"),
    [*((server, ":") for server in RECORDED), ("SGLang", "_"), ("vLLM", "_"), ("llama.cpp", "_")],
)
def test_a_server_gets_the_shared_names_for_what_it_exports_and_no_others(server, colon, tmp_path):
    exported = {start: f"0+{60 * rate}x6" for start, rate in COUNTERS[server].items()}
    exported |= zip(GAUGES.get(server, ()), ("3+0x6", "5+0x6"), strict=False)
    exported = {start.replace(":", colon): values for start, values in exported.items()}
    series = {f'skyserve_cost_dollars_per_hour{{{VERSION},job="skyserve"}}': "1.8+0x6"}
    for job, replica in [("skyserve-replicas", 1), ("skyserve-replicas", 2), ("another", 1)]:
        labels = f'{VERSION},job="{job}",replica="{replica}"}}'
        series |= {f"{start},{labels}".replace("{,", "{"): v for start, v in exported.items()}
    wanted = RECORDED[server]

    rule_test(
        tmp_path,
        series=series,
        promql_expr_test=[
            asking(f"skyserve:{name}", {f"{{{VERSION}}}": wanted[name]} if name in wanted else {})
            for name in RECORDED["vLLM"]
        ],
    )


def ranks(**sizes):
    """A label set for each scheduler, as SGLang numbers them."""
    places = itertools.product(*map(range, sizes.values()))
    return [dict(zip(sizes, place, strict=True)) for place in places]


#: Each scheduler's labels, and how many separate queues they come to.
SCHEDULERS = {
    "tensor": (ranks(tp_rank=4), 1),
    "tensor and pipeline": (ranks(tp_rank=2, pp_rank=2), 1),
    "expert": ([{"tp_rank": n, "moe_ep_rank": n} for n in range(4)], 1),
    "data and tensor": (ranks(dp_rank=3, tp_rank=2), 3),
    "data-parallel attention": ([{"tp_rank": n, "dp_rank": n // 2} for n in range(4)], 2),
    "workers behind a gateway": (ranks(worker_addr=2, tp_rank=2), 2),
}


@pytest.mark.parametrize("prefix", ["sglang:", "sglang_"])
def test_sglang_counts_each_request_once_whatever_its_ranks_and_priorities(prefix, tmp_path):
    series, queues = {}, {}
    for service, (schedulers, count) in SCHEDULERS.items():
        version = f'controller="c",service="{service}",version="2"'
        queues[f"{{{version}}}"] = 2 * count
        for replica, priority in itertools.product((1, 2), ("", "0", "5")):
            labels = f'{version},job="skyserve-replicas",replica="{replica}",priority="{priority}"'
            # A counter has a request under its own priority alone. A gauge adds the total.
            series[f"{prefix}num_requests_total{{{labels}}}"] = "0+60x6"
            waiting = {"": 3, "0": 1, "5": 2}[priority]
            for scheduler in schedulers:
                own = labels + "".join(f',{name}="{rank}"' for name, rank in scheduler.items())
                series[f"{prefix}num_queue_reqs{{{own}}}"] = f"{waiting}+0x6"
                series[f"{prefix}num_running_reqs{{{own}}}"] = f"{2 * waiting}+0x6"
    asked = [
        asking("skyserve:requests_waiting:sum", {key: 3 * n for key, n in queues.items()}),
        asking("skyserve:requests_running:sum", {key: 6 * n for key, n in queues.items()}),
        asking("skyserve:requests:rate2m", dict.fromkeys(queues, 6)),
    ]

    rule_test(tmp_path, series=series, promql_expr_test=asked)


def test_an_idle_version_has_no_ratio_latency_or_price_of_a_token(tmp_path):
    labels = f'{VERSION},job="skyserve-replicas"}}'
    series = {f"{start},{labels}".replace("{,", "{"): "9+0x6" for start in COUNTERS["vLLM"]}
    series[f"skyserve_cost_dollars_per_hour{{{VERSION}}}"] = "2+0x6"
    absent = ["error_ratio:rate2m", *FIRST_TOKEN, "dollars_per_million_tokens:rate2m"]
    asked = [asking(f"skyserve:{name}", {}) for name in absent]
    asked.append(asking("skyserve:requests:rate2m", {f"{{{VERSION}}}": 0}))

    rule_test(tmp_path, series=series, promql_expr_test=asked)


def test_a_gpu_that_is_split_by_mig_has_its_use_shown_and_no_other_is_counted_twice(tmp_path):
    series = {
        'DCGM_FI_DEV_GPU_UTIL{cluster="whole",gpu="0"}': "80+0x6",
        'DCGM_FI_PROF_GR_ENGINE_ACTIVE{cluster="whole",gpu="0"}': "0.1+0x6",
        'DCGM_FI_PROF_GR_ENGINE_ACTIVE{cluster="split",gpu="0",GPU_I_ID="1"}': "0.25+0x6",
    }
    (query,) = panels()["GPU utilisation"]["queries"]
    asked = asking(query, {'{cluster="whole"}': 80, '{cluster="split"}': 25})

    rule_test(tmp_path, series=series, promql_expr_test=[asked])


def test_the_dashboard_keeps_namesakes_on_two_controllers_apart(tmp_path):
    series = {f'skyserve_gpus_held{{service="llm",instance="{at}"}}': "4+0x6" for at in "ab"}
    (query,) = panels()["GPUs held"]["queries"]
    asked = asking(query, {f'{{service="llm",instance="{at}"}}': 4 for at in "ab"})

    rule_test(tmp_path, series=series, promql_expr_test=[asked])
