"""From statuses that are hard to bring about for real, to metrics."""

import dataclasses
import sys
import threading

import pytest

from pulumi_skyserve import exposition
from pulumi_skyserve import task as tasks
from pulumi_skyserve.client import errors
from pulumi_skyserve.client.interface import Controller
from pulumi_skyserve.metrics.collector import Collector
from pulumi_skyserve.model import address, statuses
from pulumi_skyserve.model.snapshot import ReplicaRow, Snapshot, Stored
from tests.metrics.helpers import AWKWARD, Page, promtool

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
