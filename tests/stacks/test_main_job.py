"""The main job, with the real Pulumi CLI and the local controller."""

import os
import shutil

import pytest

from tests.packaging import tools
from tests.stacks import scenarios
from tests.support import RUN, machine


@pytest.mark.parametrize("cli", ["current", pytest.param("oldest", marks=pytest.mark.slow)])
def test_main_job(stack, home, monkeypatch, cli):
    if cli == "oldest":
        monkeypatch.setenv("PATH", tools.oldest_pulumi(), os.pathsep)
        assert "3.125." in stack.run("version").text
        stack.run("stack", "select", stack.name)
    scenarios.prepare(stack)
    assert "create on local: 2 replicas" in stack.preview()
    assert not home.root.exists()

    seen = scenarios.main_job(stack)

    assert not any(map(machine.alive, seen))
    assert not machine.replica_processes(home)
    assert not list(home.services.iterdir())


def test_a_crash_fails_the_create_with_its_log_and_leaves_nothing(stack, home):
    stack.service(run=RUN, ports=8080, envs={"BEHAVIOUR": "crash"})

    text = stack.up(ok=False)

    assert "replica 1 is FAILED: run exited with code 1" in text
    assert "| out of cheese" in text
    assert "nothing is left running" in text
    assert machine.command_json("status") == []
    assert not stack.resources()
    assert not machine.replica_processes(home)


@pytest.mark.slow
def test_twenty_services_deploy_in_one_wave(stack, tmp_path):
    """No replica serves until all twenty have started, so waves of four would never end."""
    started = tmp_path / "started"
    started.mkdir()
    setup = f'touch {started}/$N; until [ "$(ls {started} | wc -l)" -ge 20 ]; do sleep 0.2; done'
    stack.program(f"""
        for n in range(20):
            skyserve.Service(
                f"s{{n}}", setup={setup!r}, run={RUN!r}, ports=8080, envs={{"N": n}},
                timeout_seconds=90,
            )
    """)

    stack.up("--parallel", "32")

    assert [found["ready_replicas"] for found in machine.command_json("status")] == [1] * 20


def test_a_bad_file_fails_the_preview_in_one_line(stack, home):
    stack.write("llm.yaml", "service:\n  replcas: 2\nresources: {ports: 8080}\n")
    stack.service(task_file="llm.yaml")

    lines = [line for line in stack.preview(ok=False).splitlines() if "replcas" in line]

    assert "llm.yaml: service.replcas" in lines[-1]
    assert "`replicas`" in lines[-1]
    assert not home.root.exists()


@pytest.mark.slow
def test_another_controller_at_the_same_address_is_never_taken_for_a_deletion(stack, home):
    stack.service(run=RUN, ports=8080, settle_seconds=0)
    stack.up()
    other = home.root.with_name("other-home")
    stack.env["SKYSERVE_HOME"] = str(other)
    try:
        assert "is not the one that ran" in stack.refresh(ok=False)
        assert "is not the one that ran" in stack.destroy(ok=False)
    finally:
        machine.command("controller", "stop", env=stack.env)
        shutil.rmtree(other)
    assert len(stack.resources()) == 1
