"""What `setup`, `run` and jobs find around them."""

import json

import pytest

from pulumi_skyserve.client.local import launcher
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.home import Home
from tests.support import RUN, machine, traffic
from tests.support.engine import QUICK, Engine

BASHRC = """
cat >> ~/.bashrc <<'END'
case $- in *i*) ;; *) return ;; esac
export PATH=$HOME/tools:$PATH FROM_RC=yes GIVEN=overridden
alias greet='echo hello!there'
cd /
END
mkdir -p ~/tools ~/conda/etc/profile.d
printf '#!/bin/sh\\necho $HOME/conda\\n' > ~/tools/conda
echo 'conda() { echo "conda $1"; }' > ~/conda/etc/profile.d/conda.sh
chmod +x ~/tools/conda
"""


def read(made, path):
    return traffic.get(made["endpoint"], "/file", path=path)


def test_run_starts_as_on_skypilot_and_the_log_has_no_noise(engine, local):
    lines = ["greet", "echo $FROM_RC $GIVEN ${PWD#$HOME}", "bash -c 'conda activate'", RUN]
    made = engine.up(**QUICK | {"run": "\n".join(lines)}, setup=BASHRC, envs={"GIVEN": "it's $x"})

    log = "".join(local.logs(local.find(made["name"], "service"), "replica", 1))

    said = ["hello!there", "yes it's $x /sky_workdir", "conda activate", "starting "]
    assert log.splitlines()[1:] == said


def test_so_does_a_job(engine):
    Engine(kind="pool").up(name="p", workers=1, setup=BASHRC)

    machine.command("jobs", "submit", "p", "--", "echo $FROM_RC $SKYPILOT_JOB_RANK; conda activate")

    assert machine.command("jobs", "logs", 1).stdout == "yes 0\nconda activate\n"


def test_setup_and_run_each_get_skypilots_variables(engine):
    made = engine.up(
        **QUICK | {"run": f"env > run; {RUN}"},
        name="llm",
        controller="local",
        setup="env > setup",
        resources={"accelerators": "L4:0.5"},
    )

    setup, run = (
        {
            name.removeprefix("SKYPILOT_"): value
            for name, _, value in (line.partition("=") for line in read(made, step).splitlines())
            if name.startswith("SKYPILOT_")
        }
        for step in ("setup", "run")
    )
    both = dict(setup.items() & run.items())
    assert both.keys() == {"CLUSTER_INFO", "NUM_NODES", "SERVE_REPLICA_ID", "TASK_ID", "USER"}
    assert json.loads(both["CLUSTER_INFO"])["cluster_name"] == "llm-1"
    node = {"NODE_IPS": "127.0.0.1", "NODE_RANK": "0", "NUM_GPUS_PER_NODE": "1"}
    assert setup == both | {f"SETUP_{name}": value for name, value in node.items()}
    assert run == both | node | {"INTERNAL_JOB_ID": "1"}


@pytest.mark.parametrize(
    "run", ["no-such-server 2>&1 | tee log", "no-such-server &", "echo no-such"]
)
def test_a_run_that_ends_well_and_leaves_nothing_fails_at_once(engine, run):
    with pytest.raises(SkyServeError, match=r"(?s)code 0, and left nothing running.*no-such"):
        engine.up(**QUICK | {"run": run}, timeout_seconds=60)


@pytest.mark.parametrize("folder", ["Application Support", "it's $a [b]*"])
def test_an_unquoted_home_works_wherever_the_controllers_is(tmp_path, monkeypatch, folder):
    home = Home(tmp_path.resolve() / folder / "skyserve")
    monkeypatch.setenv("SKYSERVE_HOME", str(home.root))
    setup = "set -e; mkdir $HOME/bin; cd $(pwd); echo kept > $HOME/bin/f; cp $HOME/bin/f $PWD"
    try:
        assert read(Engine().up(**QUICK, setup=setup), "f") == "kept\n"
    finally:
        launcher.stop(home, stop_replicas=True)

    assert not home.shell_safe_root.is_symlink()
