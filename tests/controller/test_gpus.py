"""Replicas and the machine's GPUs, with a fake of NVIDIA's library."""

import concurrent.futures
import math
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pulumi_skyserve.client.local import launcher
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.model import gpus
from tests.support import machine, traffic, wait_until
from tests.support.engine import QUICK, Engine

FAKE = """
NVMLError = OSError
nvmlShutdown = lambda: None
nvmlDeviceGetCount = lambda: {count}
nvmlDeviceGetHandleByIndex = int
nvmlDeviceGetUUID = lambda handle: f"GPU-{{handle}}abc"

def nvmlInit():
    if not {count}:
        raise NVMLError("no driver")
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Gives the machine some GPUs, for this process and for the daemon that it starts."""

    def with_gpus(count):
        (tmp_path / "driver").mkdir()
        (tmp_path / "driver/pynvml.py").write_text(FAKE.format(count=count))
        monkeypatch.syspath_prepend(tmp_path / "driver")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / "driver"))

    monkeypatch.delenv(gpus.VISIBLE, raising=False)
    monkeypatch.delitem(sys.modules, "pynvml", raising=False)
    gpus._uuids.cache_clear()
    yield with_gpus
    sys.modules.pop("pynvml", None)
    gpus._uuids.cache_clear()


def on(accelerators):
    return {"controller": "local", "resources": {"accelerators": accelerators}}


def seen(made):
    """What each ready replica says that it was given."""
    ready = [row for row in made["replica_info"] if row["status"] == "READY"]
    return sorted(traffic.get(row["endpoint"], "/env", name=gpus.VISIBLE) or "" for row in ready)


def test_replicas_get_their_own_devices_and_keep_them_when_the_daemon_dies(install, engine, home):
    install(5)
    first = engine.up(**QUICK, **on("L4:2"), replicas=2)
    running = launcher.describe(home)
    machine.kill(running.pid, running.balancer_pid)

    second = Engine("other").up(**QUICK, **on("L4:1"))

    assert (seen(first), seen(second)) == (["0,1", "2,3"], ["4"])
    assert "won't fit" not in engine.report
    assert "resources.accelerators" not in engine.report


def test_a_replica_waits_until_another_service_frees_a_device(install, engine, local):
    install(1)
    engine.up(**QUICK, **on("L4:1"))
    other = Engine("other")

    with concurrent.futures.ThreadPoolExecutor() as pool:
        create = pool.submit(other.up, **QUICK, name="waits", **on("L4:1"))
        wait_until(lambda: any("no GPU is free" in line for line in other.report.progress_lines))
        assert [row.status for row in local.find("waits", "service").replicas] == ["PENDING"]
        engine.destroy()

        assert seen(create.result()) == ["0"]
    assert "it needs 1 GPUs, and this machine has 0 of its 1" in other.report


def test_the_preview_names_max_unavailable_and_with_it_the_update_fits(install, engine):
    install(2)
    program = QUICK | on("L4:1") | {"replicas": 2}
    engine.up(**program)
    program |= {"envs": {"LABEL": "2"}}

    engine.preview(**program)
    assert "the rollout won't fit: it needs 4 GPUs" in engine.report
    assert "Set max_unavailable" in engine.report

    made = engine.up(**program, max_unavailable=1)
    assert "won't fit" not in engine.report
    assert seen(made) == ["0", "1"]
    assert {traffic.get(made["endpoint"])["label"] for _ in range(4)} == {"2"}


def test_a_replica_that_can_never_fit_fails_at_once(install, engine):
    install(1)
    with pytest.raises(SkyServeError, match="asks for 2 GPUs, and this machine has 1"):
        engine.up(**QUICK, **on("L4:2"))


@pytest.mark.parametrize(
    ("count", "variable", "program", "expected"),
    [
        (0, None, on("L4:8"), ["", ""]),
        (1, None, {}, ["", ""]),
        (2, None, on("L4:0.5"), ["0", "0"]),
        (1, None, on("L4:1") | {"envs": {gpus.VISIBLE: "0"}}, ["0", "0"]),
        (4, "3, GPU-1a", on("L4:1"), ["1", "3"]),
    ],
)
def test_what_two_replicas_see(install, engine, monkeypatch, count, variable, program, expected):
    install(count)
    if variable:
        monkeypatch.setenv(gpus.VISIBLE, variable)

    assert seen(engine.up(**QUICK, **program, replicas=2)) == expected
    assert "won't fit" not in engine.report


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([0.25, 1 / 3, 0.5, 1, 2, 4]), max_size=12), st.integers(1, 8))
def test_no_device_is_given_out_beyond_its_whole(counts, devices):
    used = dict.fromkeys(range(devices), 0)
    for count in counts:
        shares = gpus.choose(count, range(devices), used)
        if shares is None:
            assert sum(share + min(count, 1) <= 1 for share in used.values()) < math.ceil(count)
            continue
        assert sum(shares.values()) == pytest.approx(count)
        used |= {device: used[device] + share for device, share in shares.items()}
    assert max(used.values()) < 1.001
