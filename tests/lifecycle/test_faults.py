"""Whatever the fault, no run is falsely green, leaks a service unreported, or deletes wrongly."""

import contextlib
import itertools

import pytest

from tests.lifecycle import drivers
from tests.lifecycle.faults import World
from tests.stacks.test_skypilot import over
from tests.support import machine, wait_until


@pytest.fixture
def world(home, tmp_path):
    with contextlib.closing(World(drivers.Local(home), tmp_path)) as made:
        yield made


def test_seeded_schedules(world, home):
    for seed in range(5):
        world.schedule(seed)

    assert world.counts["faults"] > 10
    # Only the bystander's supervisor and server are left.
    wait_until(lambda: len(machine.replica_processes(home)) == 2)


@pytest.mark.slow
def test_a_schedule_on_each_provider_with_the_real_cli(home, tmp_path):
    with contextlib.closing(World(drivers.Cli(tmp_path), tmp_path)) as world:
        for seed in (0, 1):
            world.schedule(seed, changes=1)

    assert world.counts["faults"] >= 2


@over("grpc", wide=["http"])
def test_a_schedule_on_skypilot_through_the_fault_proxy(lab, transport, tmp_path):
    with contextlib.closing(World(drivers.Proxied(lab.address(transport)), tmp_path)) as world:
        world.schedule(1, changes=1)

    assert world.counts["faults"]


def test_a_killed_replacement_after_a_rename_leaks_nothing(world):
    world.begin(named=False)
    for change in ("create", "alias"):
        world.step(change, None, 0)
    kept, _ = world.driver.recorded()

    assert world.step("replace", "killed after", 5, refresh=True)

    assert world.driver.recorded()[0] != kept


@pytest.mark.slow
@pytest.mark.parametrize("change", ["create", "edit", "replace", "destroy"])
def test_a_kill_and_a_lost_reply_at_every_call(world, change):
    world.begin(named=True)
    for fault in ("killed after", "lost reply"):
        for at in itertools.count(1):
            if (change == "create") == bool(world.driver.recorded()[0]):
                world.step("destroy" if change == "create" else "create", None, 0)
            if not world.step(change, fault, at):
                break
        assert at > 2
    world.step("destroy", None, 0)
