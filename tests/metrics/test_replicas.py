"""A real Prometheus that finds replicas through `/targets`, and the panels on what they export."""

import contextlib
import os
import shlex
import urllib.parse

import pytest

from pulumi_skyserve.client import connect
from pulumi_skyserve.metrics import prometheus
from pulumi_skyserve.metrics.settings import Settings
from pulumi_skyserve.model import address
from tests.conformance import driving
from tests.metrics import helpers, tiny_model
from tests.metrics.helpers import CLIENT, panels_with_data, query, scrape, values
from tests.packaging import tools
from tests.stacks.test_skypilot import over
from tests.support import model_app, wait_until

L4 = {"ports": 8080, "accelerators": "L4"}
TOKENS = {"Output tokens a second", "Dollars for a million output tokens"}


@contextlib.contextmanager
def watching(folder, *args):
    """Yields the URLs of an exporter, and of a Prometheus with its `scrape_config`."""
    with helpers.exporter(folder, "--gpu-price", "L4=0.8", *args) as url:
        config = prometheus.scrape_config(Settings(port=urllib.parse.urlsplit(url).port))
        with helpers.prometheus(folder / "prometheus", config) as server:
            yield url, server


@over("grpc", wide=["http", "ssh"], group="by-hand")
def test_replicas_on_skypilot_are_followed_through_a_rollout_and_dropped(
    lab, transport, tmp_path, monkeypatch
):
    monkeypatch.setenv("PATH", lab.env["PATH"])
    where, name = lab.address(transport), driving.unique("metered")
    model_app.write(tmp_path)

    def version(label):
        task = driving.service(
            2, run=model_app.RUN, workdir="app", resources=L4, envs={"MODEL": label}
        )
        return driving.submission(task, tmp_path, inside=True)

    def scraped():
        found = query(server, f'up{{job="skyserve-replicas",service="{name}"}}')
        return sorted((labels["version"], labels["replica"], up) for labels, up in found)

    def busy(seen):
        for row in filter(lambda row: row.ready, seen.replicas):
            CLIENT.post(row.endpoint).raise_for_status()
        return panels_with_data(server)

    with (
        contextlib.closing(connect.connect(address.parse(where))) as controller,
        watching(tmp_path, "--controller", where, "--service", name) as (url, server),
    ):
        controller.create(name, version("first"))
        try:
            first = driving.rolled_out(controller, name, 1, 2)
            wait_until(lambda: scraped() == [("1", "1", 1), ("1", "2", 1)], interval=0.5)
            page = wait_until(lambda: (p := scrape(url)).value("replicas_target") and p)
            controller.update(first, version("second"), "rolling")
            second = driving.rolled_out(controller, name, 2, 2)
            wait_until(lambda: scraped() == [("2", "3", 1), ("2", "4", 1)], interval=0.5)
            # A scrape can land between two rules, so one panel with data doesn't imply another.
            wait_until(lambda: busy(second) >= {*TOKENS, "Error ratio by version"}, interval=0.5)
            shown = busy(second)
        finally:
            driving.tear_down(controller, name)
        wait_until(lambda: scraped() == [], interval=0.5)
        after = scrape(url)
        tokens = query(server, "last_over_time(vllm:generation_tokens_total[1h])")

    assert {labels["version"] for labels, _ in tokens} == {"1", "2"}
    assert shown >= {"Requests by version", "Error ratio by version", "Queue depth", "GPUs held"}
    for title, panel in helpers.panels().items():
        assert title in shown or len(panel["fieldConfig"]["defaults"]["noValue"].split()) > 3
    assert page.by("controller_up", "controller") == {where: 1}
    assert page.value("service_status", service=name, status="READY") == 1
    for count in ("replicas_ready", "replicas_target", "replicas_updated"):
        assert page.value(count, service=name) == 2
    assert page.by("gpus_held", "accelerator") == {"L4": 2}
    assert page.by("cost_dollars_per_hour", "version") == {"1": 1.6}
    assert (page.value("service_version"), page.value("rollout_in_progress")) == (1, 0)
    assert not page.find("lb_requests_total")
    helpers.promtool("check", "metrics", text=page.text)
    assert (after.value("service_present"), after.value("replicas_ready")) == (0, None)


@pytest.mark.slow
def test_llama_cpp_fills_the_panels_for_what_it_exports(local, tmp_path):
    model = tiny_model.write(tmp_path / "model.gguf")
    serve = shlex.join(map(os.fspath, [tools.llama_server(), "--model", model]))
    run = f"exec {serve} --metrics --offline --threads 1 --host 127.0.0.1 --port $SKYSERVE_PORT"
    task = driving.service(run=run, resources=L4, service={"readiness_probe": "/health"})
    asked = {"prompt": "word", "n_predict": 20, "ignore_eos": True, "grammar": 'root ::= "word"+'}
    answers = []

    def busy():
        reply = CLIENT.post(f"{endpoint}/completion", json=asked | {"cache_prompt": False})
        answers.append(reply.raise_for_status().json())
        return panels_with_data(server)

    with watching(tmp_path) as (_, server):
        endpoint = helpers.deploy(local, "llm", task).endpoint
        wait_until(lambda: busy() >= TOKENS, interval=0.5)
        shown = busy()
        generated = sum(answer["tokens_predicted"] for answer in answers)
        wait_until(lambda: values(server, "llamacpp:tokens_predicted_total") == [generated])
        price = "skyserve:dollars_per_million_tokens:rate2m * skyserve:output_tokens:rate2m"
        wait_until(lambda: values(server, f"{price} * 3600 / 1e6") == [pytest.approx(0.8)])

    assert shown >= {"Prompt tokens a second", "Queue depth", "Requests running", "Cost an hour"}
    assert not shown & {"Requests by version", "Time to first token", "Time to the whole reply"}
