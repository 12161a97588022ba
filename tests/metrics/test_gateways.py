"""A gateway's metrics, from its counters to the dashboard."""
# ruff: noqa: F811 - fixtures are imported

import urllib.parse

import pytest

from pulumi_skyserve import exposition
from pulumi_skyserve.client.local import launcher as daemon
from pulumi_skyserve.gateway import launcher
from pulumi_skyserve.gateway.usage.records import Counters, Counts, Series
from pulumi_skyserve.metrics import gateways as metrics
from pulumi_skyserve.metrics import panels, prometheus
from pulumi_skyserve.metrics.settings import Settings
from pulumi_skyserve.model.annotation import Annotation
from pulumi_skyserve.model.snapshot import Snapshot, Stored
from tests.gateway.conftest import front, gateways, service  # noqa: F401
from tests.metrics import helpers
from tests.metrics.helpers import AWKWARD, Page, scrape
from tests.support import wait_until


def test_only_the_watched_services_are_shown():
    counts = Counts({"ok": 3}, first_bytes={50: 1, 1000: 1, 0: 1}, first_byte_ms=61_000)
    places = [("local", "llm", "m"), ("local", "b", "n"), ("ssh://far", "llm", "o")]
    unrouted = [("", "", model) for model in ("", "m", "n")]
    series = [(Series(*place, 0, AWKWARD), counts) for place in places + unrouted]
    found = {"local/a": Counters(True, places, series), "local/b": None}

    page = Page(exposition.encode(metrics.describe(found, "local", ["llm"])))

    assert page.by("gateway_up", "gateway") == {"local/a": 1, "local/b": 0}
    shown = [s.labels for s in page.find("gateway_requests_total", outcome="ok", key=AWKWARD)]
    assert [(s["service"], s["model"]) for s in shown] == [("llm", "m"), ("", ""), ("", "m")]
    buckets = page.by("gateway_first_byte_seconds_bucket", "le")
    assert [buckets[each] for each in ("0.025", "0.05", "1.0", "30.0", "+Inf")] == [0, 1, 2, 2, 3]


def test_a_strangers_service_cannot_name_a_host_to_log_in_to():
    stored = Stored(annotation=Annotation(gateways=("ssh://far.test/front",)))
    seen = Snapshot("llm", "service", "READY", 1, load_stored=lambda: stored, mentions=bool)

    assert not metrics.Gateways("https://sky.test", [], []).find([seen])
    assert metrics.Gateways("https://sky.test", ["llm"], []).find([seen])


@pytest.mark.slow
def test_prometheus_sees_a_gateway_that_the_service_names(home, front, service, tmp_path):
    chat = service("chat", gateways=[str(front.address)], route={"model": "chat"})
    titles = {p.title for row, found in panels.ROWS.items() if "Gateways" in row for p in found}

    def busy():
        front.ask("chat", "/v1/embeddings")
        front.ask("chat", "/drop")
        return helpers.panels_with_data(server) >= titles

    with helpers.exporter(tmp_path, "--service", chat.name) as url:
        config = prometheus.scrape_config(Settings(port=urllib.parse.urlsplit(url).port))
        with helpers.prometheus(tmp_path / "p", config) as server:
            wait_until(busy, interval=1)
            ((labels, ratio),) = helpers.query(server, "skyserve:gateway_error_ratio:rate2m")
            assert (labels["model"], labels["version"]) == ("chat", "1") and 0 < ratio < 1
        page = scrape(url)
        helpers.promtool("check", "metrics", text=page.text)
        served = page.value("gateway_requests_total", key="tests", outcome="ok")
        assert page.value("gateway_tokens_total", kind="prompt") == 7 * served > 0
        assert page.value("gateway_first_byte_seconds_count") == served

        daemon.stop(home, stop_replicas=False)
        assert (scrape(url).value("controller_up"), scrape(url).value("gateway_up")) == (0, 1)
        launcher.stop(front.folder)
        page = scrape(url)
        assert page.value("gateway_up") == 0
        assert page.value("gateway_requests_total", key="tests", outcome="ok") >= served
