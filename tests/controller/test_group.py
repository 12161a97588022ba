import asyncio

from pulumi_skyserve.controller.process.group import Group, LaunchSpec
from pulumi_skyserve.controller.process.usage import Times, Usage
from tests.support import machine, wait_until


def test_asking_whether_a_group_lives_never_swallows_a_change(tmp_path):
    group, go = Group(tmp_path, "a-test", tmp_path / "log"), tmp_path / "go"
    step = ["/bin/sh", "-c", f"until [ -e {go} ]; do sleep 0.02; done; exit 3"]

    async def watch():
        ended = asyncio.Event()
        group.spawn(LaunchSpec([("run", step)], tmp_path, {"PATH": "/usr/bin:/bin"}, []))
        try:
            group.watch(lambda: group.alive() and group.progress().code and ended.set())
            go.touch()
            # Without yielding to the loop, as when a sample and a change fall in one turn of it.
            wait_until(lambda: group.progress().code)
            for _ in range(10_000):
                assert group.alive()
            await asyncio.wait_for(ended.wait(), 10)
        finally:
            await group.stop(1)

    asyncio.run(watch())


def test_a_dead_supervisor_is_seen_where_the_event_loop_is_told_nothing(tmp_path):
    """That is how kqueue treats a FIFO on macOS."""
    group = Group(tmp_path, "another-test", tmp_path / "log")

    async def watch():
        dead = asyncio.Event()
        asyncio.get_running_loop().add_reader = lambda *_: None
        group.spawn(LaunchSpec([("run", ["/bin/sh", "-c", ":"])], tmp_path, {}, []))
        try:
            wait_until(lambda: group.progress().code == 0)
            group.watch(lambda: group.alive() or dead.set())
            await asyncio.sleep(0)
            machine.kill(group.leader())
            await asyncio.wait_for(dead.wait(), 10)
        finally:
            await group.stop(1)

    asyncio.run(watch())


def test_a_childs_cpu_time_is_kept_where_its_parent_inherits_none():
    """That is what psutil gives on macOS."""
    usage = Usage(inherits=False)

    usage.add(0, 0, {10: Times(1, 1, 0), 11: Times(10, 5, 0)})
    usage.add(1, 0, {10: Times(1, 2, 0)})

    assert usage.cpu["user"] == 7
