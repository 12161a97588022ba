"""What each release stored still opens, whole. Each folder here was made by `record.py`."""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import httpx
import pytest

from pulumi_skyserve.controller.store.database import FORMAT_VERSION
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.resources import state_format
from tests.support import machine, wait_until

RECORDED = sorted(path.parent for path in Path(__file__).parent.glob("*/stack.json"))


@pytest.mark.slow
@pytest.mark.parametrize("recorded", RECORDED, ids=lambda path: path.name)
def test_a_released_stack_and_database_work_unchanged(stack, home, recorded):
    shutil.copytree(recorded / "home", home.root)
    shutil.copytree(recorded / "project", stack.folder, dirs_exist_ok=True)
    stack.run("stack", "import", "--file", str(recorded / "stack.json"))
    assert stack.unchanged()
    program = (stack.folder / "__main__.py").read_text()
    stack.write("__main__.py", program.replace('Pool("batch",', 'Pool("batch", max_unavailable=1,'))
    assert "max_unavailable: 0 → 1" in stack.preview()  # Format 1 has no such option.
    stack.write("__main__.py", program)

    def ready():
        return [
            s.get("ready_replicas") or s.get("ready_workers")
            for s in machine.command_json("status")
        ]

    wait_until(lambda: ready() == [2, 1], interval=0.5)
    stack.up("--refresh", "--expect-no-changes")

    with httpx.Client(base_url=stack.outputs()["endpoint"], trust_env=False) as client:
        assert (client.get("/").text, client.get("/token").text) == ("recorded", "recorded-token\n")
    assert machine.command("jobs", "logs", 1).stdout == "from setup\n"
    stack.destroy()
    assert machine.command_json("status") == []


def test_todays_formats_are_among_those_recorded():
    states, databases = set(), set()
    for recorded in RECORDED:
        resources = json.loads((recorded / "stack.json").read_text())["deployment"]["resources"]
        states |= {resource.get("outputs", {}).get("format_version") for resource in resources}
        uri = f"{(recorded / 'home/controller.db').as_uri()}?immutable=1"
        with contextlib.closing(sqlite3.connect(uri, uri=True)) as database:
            databases.add(database.execute("PRAGMA user_version").fetchone()[0])

    assert state_format.FORMAT_VERSION in states
    assert FORMAT_VERSION in databases


def test_a_state_from_a_newer_release_is_refused():
    with pytest.raises(SkyServeError, match="Upgrade the package"):
        state_format.is_format_1({"format_version": state_format.FORMAT_VERSION + 1})
