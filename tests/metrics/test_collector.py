"""From statuses that are hard to bring about for real, to metrics."""

import dataclasses
import queue
import sys
import threading
from unittest import mock

import pytest

from pulumi_skyserve import exposition
from pulumi_skyserve import task as tasks
from pulumi_skyserve.client import errors
from pulumi_skyserve.client.interface import Controller
from pulumi_skyserve.metrics import costs, polling
from pulumi_skyserve.metrics.collector import Collector
from pulumi_skyserve.metrics.discovery import Discovery
from pulumi_skyserve.model import address, statuses
from pulumi_skyserve.model.snapshot import ReplicaRow, Snapshot, Stored
from pulumi_skyserve.pricing.prices import Prices
from tests.metrics.helpers import AWKWARD, Page, promtool, source
from tests.support import price_catalog, wait_until

REMOTE = "https://sky.invalid"


class Scripted(Controller):
    """Each kind's answer is a list, an error, or an event to wait for."""

    identity = create = update = terminate = terminate_replica = logs = None

    def __init__(self, service=(), pool=(), where=REMOTE):
        super().__init__(address.parse(where))
        self.answers = {"service": service, "pool": pool}

    def status(self, kind, names=None, timeout=60):
        answer = self.answers[kind]
        if isinstance(answer, Exception):
            raise answer
        if isinstance(answer, threading.Event):
            return answer.wait() and []
        return [seen for seen in answer if names is None or seen.name in names]


def snapshot(*rows, name="llm", status="READY", version=1, task=None, **fields):
    replicas = tuple(dataclasses.replace(row, replica_id=n) for n, row in enumerate(rows, 1))
    stored = Stored(tasks.parse(task) if task else None)
    fields.update(replicas=replicas, load_stored=lambda: stored)
    return Snapshot(name, "service", status, version, **fields)


def row(status="READY", version=1, **fields):
    return ReplicaRow(0, version, status, **fields)


def task(**resources):
    return {"service": {"replicas": 1}, "num_nodes": 2, "resources": {"ports": 80, **resources}}


def collect(controller, services=(), seconds=60):
    return Page(exposition.encode(Collector(controller, services).collect(seconds)))


def page_of(*rows, **fields):
    return collect(Scripted([snapshot(*rows, **fields)]))


@pytest.mark.slow
def test_a_rollout_half_way():
    page = page_of(
        *(row(), row("NOT_READY"), row("SHUTTING_DOWN"), row("FAILED_PROBING"), row(version=2)),
        *(row("STARTING", 2, launched_at=50), row("PROVISIONING", 2, launched_at=70)),
        version=2,
        active_versions=(1, 2),
        target=3,
    )

    expected = {"ready": 2, "target": 3, "updated": 1, "outdated": 2}
    assert {name: page.value(f"replicas_{name}") for name in expected} == expected
    assert page.by("service_active_version", "version") == {"1": 1, "2": 1}
    assert page.value("rollout_in_progress") == 1
    assert page.value("oldest_starting_replica_timestamp_seconds") == 50
    assert page.value("replicas", status="FAILED_PROBING") == 1
    promtool("check", "metrics", text=page.text)


@pytest.mark.parametrize(
    ("rows", "rolling"),
    [([row("STARTING")], 1), ([row(), row("STARTING")], 0), ([row("NOT_READY")], 0), ([], 0)],
)
def test_only_a_first_start_counts_as_a_rollout(rows, rolling):
    assert page_of(*rows, status="REPLICA_INIT").value("rollout_in_progress") == rolling


@pytest.mark.parametrize(("stored", "version", "outdated"), [(None, 1, 0), (task(), 2, 1)])
def test_a_version_counts_once_it_has_a_task(stored, version, outdated):
    page = page_of(row(), version=2, task=stored)

    assert (page.value("service_version"), page.value("replicas_outdated")) == (version, outdated)


def test_unfamiliar_statuses_are_unknown_and_what_is_not_known_is_left_out():
    page = page_of(row("HIBERNATING"), status="MIGRATING")

    assert page.by("service_status", "status") == {
        **dict.fromkeys(statuses.OF_SERVICE, 0),
        "UNKNOWN": 1,
    }
    assert page.by("replicas", "status") == {**dict.fromkeys(statuses.OF_REPLICA, 0), "UNKNOWN": 1}
    for absent in ("replicas_target", "oldest_starting", "gpus_held", "service_present"):
        assert absent not in page.text


def test_gpus_are_counted_while_a_replica_has_a_cluster():
    page = page_of(
        row(resources="2x(gpus=A100-80GB:8, cpus=96, mem=1152, p4de.24xlarge, disk=256)"),
        row("FAILED_CLEANUP", resources="1x(gpus=A100-80GB:8, p4de.24xlarge, ...)"),
        row(is_spot=True, resources="1x[spot](gpus=A10:0.167, cpus=6)"),
        row(resources="1x(cpus=4, mem=16)", launched_at=1),
        row("FAILED_PROVISION"),
        row("PROVISIONING", launched_at=1),
        task=task(accelerators="L4:4"),
    )

    assert page.by("gpus_held", "accelerator", spot="false") == {"A100-80GB": 24, "L4": 8}
    assert page.by("gpus_held", "accelerator", spot="true") == {"A10": 0.167}


def test_a_description_of_another_shape_leaves_the_task_to_tell():
    page = page_of(row(resources="1x(lab process)", launched_at=1), task=task(accelerators="L4"))

    assert page.by("gpus_held", "accelerator") == {"L4": 2}


def test_each_replica_is_priced_by_the_machines_that_it_got(tmp_path):
    west = {"cloud": "AWS", "region": "us-west-2"}
    seen = snapshot(
        row(resources="2x(gpus=L4:1, cpus=16, mem=64, g6.4xlarge, disk=256, ports=['80'])", **west),
        row(resources="1x[spot](cpus=2, mem=8, m6i.large, ...)", is_spot=True, **west),
        row(version=2, resources="1x(gpus=H100:2, cpus=4, mem=16, disk=256)", cloud="Kubernetes"),
        row(version=3, resources="1x(gpus=B200:1, cpus=4, mem=16, disk=256)", cloud="Kubernetes"),
        row(version=3, resources="1x(gpus=L4:1, g6.xlarge, ...)", **west),
        row(version=4, resources="1x(cpus=2, mem=8, Standard_D2s..., ...)", cloud="Azure"),
        row("PROVISIONING", 5, launched_at=1),
        row("PENDING", 5),
        version=5,
        task=task(accelerators="T4", infra="aws"),
    )
    prices = Prices(str(price_catalog.write(tmp_path)), {"H100": 3})

    page = Page(exposition.encode(costs.describe([seen], REMOTE, prices)))

    expected = {"1": 2 * 1.3 * 1.1 + 0.1 * 0.4, "2": 6, "4": 0.11, "5": 2 * 0.55}
    assert page.by("cost_dollars_per_hour", "version", controller=REMOTE) == pytest.approx(expected)
    assert page.by("replicas_unpriced", "version") == {"1": 0, "2": 0, "3": 1, "4": 0, "5": 0}


def test_a_catalog_that_hangs_delays_the_cost_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    released, body = threading.Event(), (price_catalog.write(tmp_path) / "aws/vms.csv").read_text()
    controller = Scripted([snapshot(row(resources="1x(gpus=L4:1, g6.xlarge, ...)", cloud="AWS"))])
    with source(body, before=released.wait) as catalog:
        collector = Collector(controller, prices=Prices(catalog.url))
        early = Page(exposition.encode(collector.collect(0.5)))
        released.set()
        later = wait_until(
            lambda: Page(exposition.encode(collector.collect())).find("cost_dollars_per_hour")
        )

    assert (early.value("replicas_ready"), early.value("cost_dollars_per_hour")) == (1, None)
    assert [sample.value for sample in later] == [0.8]


def test_targets_are_the_ready_replicas_whatever_their_endpoints():
    endpoints = ["http://10.0.0.1:80", "https://[::1]/skypilot/ns/llm-2/80/", None, "http://[", "x"]
    rows = [*(row(version=3, endpoint=e) for e in endpoints), row("STARTING", endpoint="http://a")]
    controller = Scripted([snapshot(*rows), snapshot(rows[0], name="other")])

    first, second = Discovery(controller, ["llm"]).groups(60)

    ours = {"controller": REMOTE, "service": "llm", "version": "3", "replica": "1"}
    labels = {**ours, "__scheme__": "http", "__metrics_path__": "/metrics"}
    assert first == {"targets": ["10.0.0.1:80"], "labels": labels}
    assert (second["targets"], second["labels"]["__scheme__"]) == (["[::1]"], "https")
    assert second["labels"]["__metrics_path__"] == "/skypilot/ns/llm-2/80/metrics"


def test_targets_outlast_a_controller_that_is_slow_or_down():
    controller, released = Scripted(errors.UnreachableError("No answer.")), threading.Event()
    released.wait = mock.Mock(wraps=released.wait)
    discovery = Discovery(controller)
    assert discovery.groups(60) is None
    controller.answers["service"] = [snapshot(row(endpoint="http://a:1"))]
    (listed,) = discovery.groups(60)

    for error in (errors.UnreachableError("No answer."), errors.NeverStartedError("It is INIT.")):
        controller.answers["service"] = error
        assert discovery.groups(60) == [listed]
    controller.answers["service"] = released
    assert [discovery.groups(0.02) for _ in range(3)] == [[listed]] * 3
    wait_until(lambda: released.wait.call_count == 1)

    controller.answers["service"] = threading.Event()  # Only the late answer can change the list.
    released.set()
    wait_until(lambda: discovery.groups(0.02) == [])
    controller.answers["service"].set()


def test_gpus_are_not_guessed():
    undescribed = row(launched_at=1)
    one = task(accelerators="L4")

    assert not page_of(undescribed, task=task(accelerators=["L4", "T4"])).find("gpus_held")
    assert not page_of(undescribed, version=2, task=one).find("gpus_held")
    local = Scripted([snapshot(undescribed, task=one)], where="local")
    assert not collect(local).find("gpus_held")


@pytest.mark.slow
def test_names_stay_text_and_a_missing_one_shows():
    controller = Scripted([snapshot(row(), name=AWKWARD), snapshot(name="other")])

    page = collect(controller, [AWKWARD, "gone", "gone"])

    assert page.by("service_present", "service") == {AWKWARD: 1, "gone": 0}
    assert page.by("replicas_ready", "service") == {AWKWARD: 1}
    promtool("check", "metrics", text=page.text)


def test_a_kind_whose_controller_never_started_is_not_an_outage():
    page = collect(Scripted([snapshot(row())], errors.NeverStartedError("No pools.")))

    assert page.by("controller_up", "controller") == {REMOTE: 1}
    assert page.value("replicas_ready") == 1


@pytest.mark.parametrize("error", [errors.UnreachableError("No answer."), KeyError("hunter2")])
def test_half_an_answer_is_an_outage_which_is_logged_once(error, caplog):
    collector = Collector(Scripted([snapshot(row())], error), ["llm"])

    pages = [Page(exposition.encode(collector.collect())) for _ in range(2)]

    assert [(page.value("controller_up"), page.services) for page in pages] == [(0, set())] * 2
    assert len(caplog.records) == 1
    assert "hunter2" not in caplog.text


def test_a_controller_that_hangs_costs_the_deadline_and_then_recovers():
    released = threading.Event()
    collector = Collector(Scripted(released))
    try:
        for _ in range(12):
            assert Page(exposition.encode(collector.collect(0.02))).value("controller_up") == 0
    finally:
        released.set()

    assert Page(exposition.encode(collector.collect(60))).value("controller_up") == 1


def test_a_late_status_is_served_with_its_age_until_it_is_too_old_or_a_read_fails(monkeypatch):
    class Slow(Scripted):
        def status(self, kind, names=None, timeout=60):
            assert timeout > polling.DEADLINE_SECONDS
            answer = answers.get() if kind == "service" else []
            if isinstance(answer, Exception):
                raise answer
            return answer

    def page():
        return Page(exposition.encode(collector.collect(0.02)))

    answers, collector = queue.SimpleQueue(), Collector(Slow())
    assert (page().value("controller_up"), page().value("status_age_seconds")) == (0, None)
    answers.put([snapshot(row())])
    wait_until(lambda: page().value("controller_up"))

    earlier, later = page(), page()
    assert earlier.value("replicas_ready") == later.value("replicas_ready") == 1
    assert 0.04 <= earlier.value("status_age_seconds") < later.value("status_age_seconds")

    with monkeypatch.context() as patch:
        patch.setattr(polling.Poller, "age", polling.MAX_AGE_SECONDS + 1)
        assert (page().value("controller_up"), page().services) == (0, set())
    answers.put([snapshot(row(), row())])
    wait_until(lambda: page().value("replicas_ready") == 2)
    answers.put(errors.UnreachableError("No answer."))
    wait_until(lambda: page().value("controller_up") == 0)
    assert not page().services
    answers.put([])


def test_a_read_that_never_ends_is_abandoned(monkeypatch):
    controller = Scripted(hung := threading.Event())
    collector = Collector(controller)
    collector.collect(0.02)
    controller.answers["service"] = [snapshot(row())]
    monkeypatch.setattr(polling, "MAX_AGE_SECONDS", 0.5)

    wait_until(lambda: Page(exposition.encode(collector.collect(0.02))).value("replicas_ready"))
    hung.set()


@pytest.mark.parametrize("per_service", [1, 1000])
def test_the_work_grows_linearly(per_service):
    def steps(replicas):
        rows = [row(resources="1x(gpus=L4:1)")] * min(replicas, per_service)
        count = replicas // len(rows)
        collector = Collector(Scripted([snapshot(*rows, name=f"s{n}") for n in range(count)]))
        calls = iter(range(10**9))
        sys.setprofile(lambda *_: next(calls))
        try:
            exposition.encode(collector.collect(60))
        finally:
            sys.setprofile(None)
        return next(calls)

    assert steps(1000) <= 12 * steps(100)
