import asyncio

from pulumi_skyserve.controller.process.group import Group, Orders
from tests.support import wait_until


def test_asking_whether_a_group_lives_never_swallows_its_news(tmp_path):
    group, go = Group(tmp_path, "a-test", tmp_path / "log"), tmp_path / "go"
    step = ["/bin/sh", "-c", f"until [ -e {go} ]; do sleep 0.02; done; exit 3"]

    async def watch():
        ended = asyncio.Event()
        group.spawn(Orders([("run", step)], tmp_path, {"PATH": "/usr/bin:/bin"}, []))
        try:
            group.watch(lambda: group.alive() and group.progress().code and ended.set())
            go.touch()
            # Without yielding to the loop, as when a sample and the news fall in one turn of it.
            wait_until(lambda: group.progress().code)
            for _ in range(10_000):
                assert group.alive()
            await asyncio.wait_for(ended.wait(), 10)
        finally:
            await group.stop(1)

    asyncio.run(watch())
