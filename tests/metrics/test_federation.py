import base64
import contextlib
import socketserver
import threading
import urllib.parse

import pytest
import yaml

from pulumi_skyserve import exposition
from pulumi_skyserve.metrics import federation
from tests.metrics import helpers
from tests.metrics.helpers import AWKWARD, Page, source
from tests.support import wait_until


def collect(sources, seconds=60):
    return Page(exposition.encode(federation.Federation(sources).collect(seconds)))


def test_every_sample_gets_its_cluster_whatever_its_labels():
    body = (
        "DCGM_BARE 1\n"
        'DCGM_SUFFIX{note="my cluster=",braces="} {\u2028"} 2 1700000000000\n'
        'DCGM_OWN{cluster="theirs"} 3\n'
        'DCGM_TWICE{cluster="b",exported_cluster="a"} 4\n'
    )
    with source(body) as server:
        page = collect({AWKWARD: server.url})

    assert {sample.labels.pop("cluster") for sample in page.samples} == {AWKWARD}
    assert [(s.labels, s.value, s.timestamp) for s in page.samples[:4]] == [
        ({}, 1, None),
        ({"note": "my cluster=", "braces": "} {\u2028"}, 2, 1700000000),
        ({"exported_cluster": "theirs"}, 3, None),
        ({"exported_cluster": "a", "exported_exported_cluster": "b"}, 4, None),
    ]


@pytest.mark.slow
def test_a_family_appears_once_and_keeps_its_name_whatever_type_the_sources_give_it():
    body = "# TYPE dcgm_energy {0}\ndcgm_energy 5\n# TYPE cpu_total {0}\ncpu_total 6\n"
    with source(body.format("counter")) as east, source(body.format("untyped")) as west:
        page = collect({"east": east.url, "west": west.url})

    assert page.by("dcgm_energy", "cluster") == {"east": 5, "west": 5}
    assert page.text.count("# TYPE cpu_total") == 1
    helpers.promtool("check", "metrics", text=page.text)


def test_sources_are_asked_at_once():
    everyone = threading.Barrier(3, timeout=30)
    with source("DCGM_X 1\n", before=everyone.wait) as server:
        page = collect(dict.fromkeys("abc", server.url))

    assert page.by("DCGM_X", "cluster") == {"a": 1, "b": 1, "c": 1}


def test_a_source_that_is_always_late_is_served_by_the_next_scrape():
    turn = threading.Semaphore(0)
    with source("DCGM_X 1 1700000000000\n", before=turn.acquire) as server:
        federated = federation.Federation({"a": server.url})

        def samples():
            return Page(exposition.encode(federated.collect(0.02))).find("DCGM_X")

        assert not samples()
        turn.release()
        (sample,) = wait_until(samples)
        turn.release(10)

    assert sample.timestamp == 1700000000


def test_a_source_that_closes_a_kept_connection_as_it_is_used_is_not_down():
    class Once(socketserver.StreamRequestHandler):
        def handle(self):
            while self.rfile.readline().strip():
                pass
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nDCGM_X 1\n")
            self.rfile.read(1)

    with helpers.listening(Once) as server:
        federated = federation.Federation({"a": server.url})
        pages = [Page(exposition.encode(federated.collect(60))) for _ in range(2)]

    assert [page.by("DCGM_X", "cluster") for page in pages] == [{"a": 1}] * 2


def test_a_bad_source_costs_only_its_own_series_and_is_the_one_blamed(caplog, monkeypatch):
    monkeypatch.setattr(federation, "MAX_BODY_BYTES", 1000)
    released = threading.Event()
    with contextlib.ExitStack() as stack:
        servers = {
            "broken": source("DCGM_X 1\n", status=500),
            "garbled": source("DCGM_X 1\n<html>\n"),
            "good": source("DCGM_X 7\n"),
            "huge": source("DCGM_X 1\n" * 200),
            "slow": source("DCGM_X 1\n", before=released.wait),
            "timeless": source("DCGM_X 1 NaN\n"),
        }
        urls = {name: stack.enter_context(server).url for name, server in servers.items()}
        urls["dead"] = f"http://127.0.0.1:{stack.enter_context(helpers.closed_port())}"
        stack.callback(released.set)
        page = collect({n: url.replace("//", "//me:hunter2@") for n, url in urls.items()}, 3)

    assert page.by("DCGM_X", "cluster") == {"good": 7}
    assert page.by("gpu_source_up", "cluster") == {name: name == "good" for name in urls}
    assert page.by("gpu_source_scrape_duration_seconds", "cluster").keys() == urls.keys()
    for blame in ("'broken': it answered /federate with HTTP 500", "'dead': no connection"):
        assert blame in caplog.text
    assert "'good'" not in caplog.text
    assert "hunter2" not in caplog.text + page.text


def test_a_redirect_is_followed_without_the_login_and_a_loop_is_blamed(caplog):
    with (
        source("DCGM_X 7\n") as moved,
        source("", status=302, location=moved.url) as old,
        source("", status=307, location="/again") as loop,
    ):
        page = collect({"east": old.url.replace("//", "//me:hunter2@"), "loop": loop.url})

    assert page.by("DCGM_X", "cluster") == {"east": 7}
    assert ["Authorization" in headers for _, headers in old.requests + moved.requests] == [
        True,
        False,
    ]
    assert "'loop': it redirects more than 10 times" in caplog.text


@pytest.mark.parametrize("path", ["/a%20b", "/a%20b/", "/a%20b/federate"])
def test_a_url_keeps_its_prefix_query_and_login(path):
    with source("") as server:
        collect({"east": server.url.replace("//", "//me:p%40ss@") + f"{path}?tenant=7"})

    ((target, headers),) = server.requests
    url = urllib.parse.urlsplit(target)
    assert url.path == "/a%20b/federate"
    assert urllib.parse.parse_qs(url.query) == {
        "tenant": ["7"],
        "match[]": list(federation.SELECTORS),
    }
    assert headers["Authorization"] == f"Basic {base64.b64encode(b'me:p@ss').decode()}"


@pytest.mark.slow
def test_a_real_prometheus_gives_the_wanted_series_and_no_others(tmp_path):
    wanted = [
        'DCGM_FI_DEV_GPU_UTIL{gpu="0"}',
        *("node_memory_MemAvailable_bytes", "node_memory_MemTotal_bytes", "kube_pod_labels"),
        'node_cpu_seconds_total{mode="idle"}',
        'container_cpu_usage_seconds_total{container="model"}',
        'container_memory_working_set_bytes{container="model"}',
        'kube_pod_container_resource_requests{resource="nvidia_com_gpu"}',
        'kube_node_status_allocatable{resource="amd_com_gpu"}',
    ]
    others = [
        *("node_load1", "container_memory_working_set_bytes"),
        'node_cpu_seconds_total{mode="user"}',
        'container_cpu_usage_seconds_total{container="POD"}',
        'kube_node_status_allocatable{resource="cpu"}',
    ]
    body = "".join([*(f"{s} 1\n" for s in wanted), *(f"{s} 2\n" for s in others)])
    with source(body) as node:
        targets = [{"targets": [node.url.removeprefix("http://")]}]
        job = {"job_name": "node", "scrape_interval": "1s", "static_configs": targets}
        with helpers.prometheus(tmp_path, yaml.safe_dump({"scrape_configs": [job]})) as server:
            wait_until(lambda: helpers.values(server, "node_load1"))
            page = collect({"east": server})

    federated = [s for s in page.samples if not s.name.startswith("skyserve_")]
    assert sorted(s.name for s in federated) == sorted(s.partition("{")[0] for s in wanted)
    assert {(s.value, s.labels["cluster"]) for s in federated} == {(1, "east")}
