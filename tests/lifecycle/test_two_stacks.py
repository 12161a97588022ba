"""Two stacks at once on one controller."""

import concurrent.futures

import pytest

from pulumi_skyserve.errors import SkyServeError
from tests.support import machine, traffic
from tests.support.engine import QUICK, Engine

pytestmark = pytest.mark.slow


def test_two_stacks_never_disturb_each_other_fifty_times_over(engine, local, home, tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/shared").write_text("the same content")

    def cycle(stack, name):
        mine = Engine(stack)
        try:
            made = mine.up(**QUICK, **name, workdir="app", envs={"LABEL": stack})
        except SkyServeError as error:
            assert "already" in str(error)
            return None
        assert traffic.get(made["endpoint"])["label"] == stack
        return mine

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        for attempt in range(50):
            name = {"name": "contested"} if attempt % 2 else {}
            winners = list(filter(None, pool.map(cycle, ["dev", "prod"], [name] * 2)))
            assert len(winners) == len(local.status("service")) == (1 if name else 2)
            list(pool.map(Engine.destroy, winners))

    assert not local.status("service")
    assert not machine.replica_processes(home)
