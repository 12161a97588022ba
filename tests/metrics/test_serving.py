"""The command, the local controller and a real Prometheus."""

import json
import os
import re
import socket
import threading
import urllib.parse

import psutil
import pytest

from pulumi_skyserve.client.local import launcher
from pulumi_skyserve.metrics import costs, gateways, grafana, prometheus, recording_rules, status
from pulumi_skyserve.metrics.settings import Settings
from pulumi_skyserve.pricing.prices import Prices
from tests.conformance import driving
from tests.metrics import helpers
from tests.metrics.helpers import AWKWARD, CLIENT, scrape, values
from tests.support import ROOT, RUN, machine, traffic, wait_until

DCGM = """\
DCGM_FI_DEV_GPU_UTIL{gpu="0"} 87
DCGM_FI_DEV_FB_USED{gpu="0"} 2048
DCGM_FI_PROF_GR_ENGINE_ACTIVE{gpu="0"} 0.5
"""
#: What the local controller has no cause to show once its replicas are ready.
ELSEWHERE = {
    *("skyserve_gpus_held", "skyserve_oldest_starting_replica_timestamp_seconds"),
    *("skyserve_cost_dollars_per_hour", "skyserve_replicas_unpriced"),
}
#: `test_gateways.py` checks these against a real gateway.
OF_GATEWAYS = {
    family.name + "_total" * (family.type == "counter")
    for family in gateways.Gateways("local", (), ()).collect()
}


def service(replicas):
    section = {"replicas": replicas, "readiness_probe": "/health"}
    return {"service": section, "resources": {"ports": 8080}, "run": RUN}


def dashboard_queries():
    board = json.loads(grafana.dashboard())
    found = [query for panel in helpers.panels().values() for query in panel["queries"]]
    found += [annotation["expr"] for annotation in board["annotations"]["list"]]
    for variable in board["templating"]["list"][1:]:
        found.append(re.fullmatch(r"label_values\((\w+), \w+\)", variable["query"])[1])
    return list(map(helpers.filled, found))


def metric_names(expression):
    bare = re.sub(r"\{[^}]*\}|\[\w+\]|\b(by|without|ignoring|on) \([^)]*\)|\w+\(", " ", expression)
    return set(re.findall(r"\b[A-Za-z][\w:]*", bare)) - {
        *("sum", "min", "max", "avg", "count", "and", "or", "unless", "offset", "group_left")
    }


@pytest.mark.slow
def test_prometheus_sees_a_service_from_its_first_request_to_its_teardown(local, tmp_path):
    llm = helpers.deploy(local, "llm", service(2))
    helpers.deploy(local, "batch", {"pool": {"workers": 1}})
    watched = ["--service", "llm", "--service", "batch", "--service", AWKWARD]
    with (
        helpers.source(DCGM) as gpus,
        helpers.exporter(tmp_path, *watched, "--gpu-source", f"{AWKWARD}={gpus.url}") as url,
    ):
        assert scrape(url).value("lb_requests_total") == 0
        for _ in range(10):
            traffic.get(llm.endpoint)
        spiked, calm = llm.replicas
        traffic.get(spiked.endpoint, "/hold", mb=200, seconds=2)  # Nothing scrapes meanwhile.

        settings = Settings(port=urllib.parse.urlsplit(url).port, gpu_sources={"a": gpus.url})
        with helpers.prometheus(tmp_path / "p", prometheus.scrape_config(settings)) as server:
            wait_until(lambda: values(server, 'up{job=~"skyserve(-gpu)?"}') == [1, 1])
            assert values(server, 'skyserve_replicas_ready{service="llm"}') == [2]
            assert values(server, "skyserve_lb_requests_total") == [10]
            peak = 'skyserve_process_peak_rss_bytes{{service="llm",replica_id="{}"}}'
            assert values(server, peak.format(spiked.replica_id))[0] > 200e6
            assert 1e6 < values(server, peak.format(calm.replica_id))[0] < 100e6
            ((labels, value),) = helpers.query(server, "DCGM_FI_DEV_GPU_UTIL")
            assert (labels["cluster"], value) == (AWKWARD, 87)
            ((labels, _),) = helpers.query(server, "skyserve_service_present == 0")
            assert labels["service"] == AWKWARD

            page, gpu_page = scrape(url), scrape(url.replace("/metrics", "/gpu-metrics"))
            helpers.promtool("check", "metrics", text=page.text)
            check_types(page)
            check_queries(server, [page, gpu_page])
            check_manual([page, gpu_page])

            driving.tear_down(local, "llm")
            assert [s.name for s in scrape(url).samples if s.labels.get("service") == "llm"] == [
                "skyserve_service_present"
            ]
            wait_until(lambda: values(server, '{service="llm"}') == [0])


def check_types(page):
    types = {family.name: family.type for family in page.families}
    assert types["skyserve_process_cpu_seconds"] == "counter"
    assert types["skyserve_controller_cpu_seconds"] == "counter"
    assert page.value("process_cpu_seconds_total", service="llm", replica_id="1", mode="user") > 0
    assert page.by("service_info", "kind") == {"service": 1, "pool": 1}
    assert page.by("replica_starts_total", "service") == {"llm": 2, "batch": 1}
    assert page.value("replica_time_to_ready_seconds_count", service="llm") == 2
    assert page.by("controller_operation_duration_seconds_count", "operation").keys() == {
        *("stage", "launch", "probe", "reconcile")
    }


def check_queries(server, pages):
    declared = [*status.describe([], provisions=True), *costs.describe([], "", Prices("off"))]
    assert {family.name for family in declared} >= ELSEWHERE
    exported = {sample.name for page in pages for sample in page.samples} | ELSEWHERE | {"up"}
    exported |= recording_rules.RULES.keys() | OF_GATEWAYS
    exported.add("skyserve_gateway_first_byte_seconds_bucket")
    for expression in [*dashboard_queries(), *(alert.expression for alert in prometheus.ALERTS)]:
        helpers.query(server, expression)
        assert set() < metric_names(expression) <= exported, expression


def check_manual(pages):
    text = "".join(page.text for page in pages)
    exported = {
        *re.findall(r"^# TYPE (skyserve_\w+)", text, re.MULTILINE),
        *ELSEWHERE,
        *OF_GATEWAYS,
    }
    manual = (ROOT / "docs/reference/metrics.md").read_text()
    assert set(re.findall(r"^\| `(skyserve_\w+)`", manual, re.MULTILINE)) == exported
    assert set(re.findall(r"`(skyserve:\w+:\w+)`", manual)) == recording_rules.RULES.keys()
    alerts = re.findall(r"^\| `(SkyServe\w+)` \| (\w+) \| (\w+) \|", manual, re.MULTILINE)
    assert alerts == [(alert.name, alert.severity, alert.duration) for alert in prometheus.ALERTS]


def test_counters_outlive_an_exporter_and_a_filter_covers_them(local, tmp_path):
    endpoint = helpers.deploy(local, "llm", service(1)).endpoint
    helpers.deploy(local, "other", {"pool": {"workers": 1}})
    with helpers.exporter(tmp_path) as url:
        CLIENT.get(f"{endpoint}/missing")
        CLIENT.request("PROPFIND", endpoint)
        CLIENT.get(f"{endpoint}/stream?chunks=2&pause=0.2")
        with CLIENT.stream("GET", f"{endpoint}/stream?chunks=1000"):
            wait_until(lambda: scrape(url).value("lb_streams_open", service="llm") == 1)
        wait_until(lambda: scrape(url).value("lb_streams_open", service="llm") == 0)
        assert scrape(url).services == {"llm", "other"}

    with helpers.exporter(tmp_path, "--service", "llm") as url:
        page = scrape(url)

    assert page.services == {"llm"}
    assert page.by("lb_requests_total", "code", method="GET") == {"2xx": 2, "4xx": 1}
    assert page.by("lb_requests_total", "code", method="other") == {"5xx": 1}
    assert page.by("lb_streams_closed_total", "reason") == {"done": 1, "client": 1, "replica": 0}


def test_a_scrape_never_starts_the_controller_and_follows_it_up_and_down(home, tmp_path):
    with helpers.exporter(tmp_path) as url:
        assert scrape(url).by("controller_up", "controller") == {"local": 0}
        assert CLIENT.get(url.replace("/metrics", "/targets")).status_code == 503
        assert launcher.describe(home) is None
        for _ in range(2):
            launcher.ensure_running(home)
            assert scrape(url).value("controller_up") == 1
            launcher.stop(home, stop_replicas=True)
            assert scrape(url).value("controller_up") == 0
        assert launcher.describe(home) is None


@pytest.mark.slow
def test_a_controller_that_stalls_keeps_its_series_in_prometheus(local, home, tmp_path):
    helpers.deploy(local, "batch", {"pool": {"workers": 1}})
    daemon = psutil.Process(launcher.describe(home).pid)
    with helpers.exporter(tmp_path) as url:
        config = prometheus.scrape_config(Settings(port=urllib.parse.urlsplit(url).port))
        with helpers.prometheus(tmp_path / "p", config) as server:
            wait_until(lambda: values(server, "skyserve_replicas_ready"))
            daemon.suspend()
            try:
                wait_until(lambda: values(server, "skyserve_status_age_seconds > 9"))
                assert values(server, "min_over_time(skyserve_controller_up[1m])") == [1]
                assert values(server, "skyserve_replicas_ready") == [1]
            finally:
                daemon.resume()
            wait_until(lambda: values(server, "skyserve_status_age_seconds < 9"))


def test_a_private_source_comes_from_the_environment_and_stays_out_of_the_log(home, tmp_path):
    released = threading.Event()
    with helpers.source(DCGM) as fast, helpers.source(DCGM, before=released.wait) as slow:
        urls = {"fast": f"{fast.url}?key=hunter2", "slow": f"{slow.url}?key=hunter2"}
        env = {**os.environ, "SKYSERVE_GPU_SOURCES": json.dumps(urls)}
        try:
            with helpers.exporter(
                tmp_path, "--gpu-source=fast", "--gpu-source=slow", env=env
            ) as url:
                headers = {"X-Prometheus-Scrape-Timeout-Seconds": "3"}
                page = scrape(url.replace("/metrics", "/gpu-metrics"), headers=headers)
        finally:
            released.set()

    assert page.by("gpu_source_up", "cluster") == {"fast": 1, "slow": 0}
    log = (tmp_path / "exporter.log").read_text()
    assert "'slow': no answer" in log
    assert "hunter2" not in log + page.text


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "the port is already in use"),
        (["--gpu-price", "2.5"], "--gpu-price takes a name and dollars"),
        (["--gpu-price", "L4=$1"], "--gpu-price takes a name and dollars"),
        (["--listen", "9464"], "--listen takes HOST:PORT"),
        (["--gpu-source", "http://me:hunter2@prometheus.invalid"], "number 1 has no URL"),
        (["--gpu-source", "a=http://me:hunter2@prometheus.invalid:x"], "'a' needs the URL"),
    ],
)
def test_bad_input_is_one_clear_line(args, message):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        listen = f"127.0.0.1:{taken.getsockname()[1]}"
        done = machine.command("exporter", "--listen", listen, *args, check=False)

    (line,) = done.stderr.splitlines()
    assert done.returncode == 1
    assert message in line
    assert "hunter2" not in line
