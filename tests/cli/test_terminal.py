"""The command on a terminal, in a pipe, and under a shell's completion."""

import contextlib
import os
import pty
import re
import subprocess
import sys

from pulumi_skyserve.client.local import launcher
from tests.support import machine
from tests.support.engine import QUICK

GREEN, ERASE_LINE = "\x1b[32m", "\x1b[2K"


def on_a_terminal(*args, **variables):
    reader, writer = pty.openpty()
    env = {"TERM": "xterm", "LANG": "C.UTF-8", **variables}
    env |= {name: os.environ[name] for name in ("PATH", "SKYSERVE_HOME", "SKYSERVE_PRICE_CATALOG")}
    argv, shown = [sys.executable, "-m", "pulumi_skyserve", *args], b""
    with subprocess.Popen(argv, env=env, stdout=writer, stderr=writer) as process:
        os.close(writer)
        with contextlib.suppress(OSError):  # Linux says so when the other end has closed.
            while chunk := os.read(reader, 4096):
                shown += chunk
    os.close(reader)
    assert process.returncode == 0, shown
    return shown.decode()


def test_a_terminal_gets_colour_and_live_progress_and_a_pipe_neither(engine):
    engine.config = {"owner": "[red]me"}
    engine.up(**QUICK, name="web", envs={"BOOT": "0.3"})

    table, wait = on_a_terminal("status"), on_a_terminal("scale", "web", "2")
    piped = machine.command("scale", "web", "3")

    assert f"{GREEN}READY" in table and "[red]me/org" in table
    assert GREEN not in on_a_terminal("status", NO_COLOR="1")
    assert re.search(rf"{re.escape(ERASE_LINE)}.*0:00:\d\d.* version 2: 1/2 ready", wait)
    assert "replicas 1 → 2: 1 kept, 1 added" in wait
    assert "\nversion 3: 2/3 ready" in piped.stderr
    assert re.fullmatch(r"web is READY, version 3 at \S+\n", piped.stdout)
    assert "\x1b" not in piped.stderr + machine.command("status", "web").stdout


def completed(line, folder):
    """What bash offers after this line, with the script that the manual has it load."""
    script = """
        eval "$(_PULUMI_SKYSERVE_COMPLETE=bash_source pulumi-skyserve)"
        COMP_WORDS=(pulumi-skyserve "$@") COMP_CWORD=$#
        $(complete -p pulumi-skyserve | grep -o '_pulumi[a-z_]*') pulumi-skyserve
        echo "${COMPREPLY[@]}"
    """
    argv = ["bash", "-c", script, "bash", *line.split(" ")]
    done = subprocess.run(argv, cwd=folder, capture_output=True, text=True, check=True, timeout=60)
    assert not done.stderr
    return done.stdout.split()


def test_the_shell_completes_verbs_stacks_and_names_and_starts_nothing(engine, home, tmp_path):
    (tmp_path / "Pulumi.prod.eu.yaml").touch()

    assert completed("re", tmp_path) == ["release", "restart"]
    assert completed("scale --stack p", tmp_path) == ["prod.eu"]
    assert completed("scale w", tmp_path) == []
    assert launcher.describe(home) is None
    engine.up(**QUICK, name="web")
    assert completed("scale w", tmp_path) == ["web"]
