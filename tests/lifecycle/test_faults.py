"""Whatever the fault, no run is falsely green, leaks a service unreported, or deletes wrongly."""

import contextlib
import itertools

import pytest

from tests.lifecycle import drivers
from tests.lifecycle.faults.drawing import Fault, Schedule, Step
from tests.lifecycle.faults.witness import Bystander
from tests.lifecycle.faults.world import World
from tests.stacks.test_skypilot import over
from tests.support import machine, wait_until


@pytest.fixture
def world_of(home, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with contextlib.ExitStack() as cleanup:

        def make(driver):
            cleanup.callback(driver.close)
            world = World(driver, tmp_path, cleanup.enter_context(Bystander.on(driver.clean)))
            cleanup.callback(world.clear)
            return world

        yield make


@pytest.fixture
def world(world_of, home):
    return world_of(drivers.Local(home))


def test_seeded_schedules(world, home):
    for seed in (3, 6, 59):
        world.play(seed)

    assert world.counts["faults"] > 5
    # Only the bystander's supervisor and server are left.
    wait_until(lambda: len(machine.replica_processes(home)) == 2)


@pytest.mark.slow
def test_a_schedule_on_each_provider_with_the_real_cli(world_of, tmp_path):
    world = world_of(drivers.Cli(tmp_path))
    for seed in (504, 515):
        world.play(seed, changes=1)

    assert world.counts["faults"] >= 2


@over("grpc", wide=["http"])
def test_a_schedule_on_skypilot_through_the_fault_proxy(world_of, lab, transport):
    world = world_of(drivers.Proxied(lab.address(transport), lab.home(transport)))
    world.play(2004, changes=1)

    assert world.counts["faults"]


def test_a_killed_replacement_after_a_rename_leaks_nothing(world):
    world.begin(Schedule(0))
    for change in ("create", "alias"):
        world.step(Step(change))
    kept, _ = world.driver.recorded()

    assert world.step(Step("replace", Fault("killed after", 5), refresh=True))

    assert world.driver.recorded()[0] != kept


@pytest.mark.slow
@pytest.mark.parametrize("change", ["create", "edit", "replace", "destroy"])
def test_a_kill_and_a_lost_reply_at_every_call(world, change):
    world.begin(Schedule(0, named=True))
    for fault in ("killed after", "lost reply"):
        for at in itertools.count(1):
            if (change == "create") == bool(world.driver.recorded()[0]):
                world.step(Step("destroy" if change == "create" else "create"))
            if not world.step(Step(change, Fault(fault, at))):
                break
        assert at > 2
    world.step(Step("destroy"))
