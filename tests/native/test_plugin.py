"""The plugin, under the real Pulumi CLI."""

import contextlib
import json
import re
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.native.helpers import SECRET, json_preview, live
from tests.support import RUN, machine, traffic, wait_until
from tests.support.engine import QUICK


def kinds(step):
    return {path: entry["kind"] for path, entry in step["detailedDiff"].items()}


@pytest.mark.slow
def test_diffs_by_property_with_known_outputs_and_no_secret_shown(native):
    def declare(replicas, **changes):
        native.write("llm.yaml", f"service: {{replicas: {replicas}}}")
        native.program(f"""
            token = pulumi.Output.secret({changes.pop("token", SECRET)!r})
            made = skyserve.Service(
                "svc", task_file="llm.yaml", secrets={{"TOKEN": token}},
                setup=token.apply("# {{}}".format),
                triggers=[token], **{QUICK | changes!r},
            )
            for key in ("name", "endpoint", "version"):
                getattr(made, key).apply(lambda _, key=key: pulumi.log.info(f"{{key}} is known"))
                pulumi.export(key, getattr(made, key))
        """)

    declare(1, envs={"OLD": "1"})
    plan = native.preview("--diff")
    assert "name is known" in plan
    assert "endpoint is known" not in plan
    native.up()
    first = native.outputs()
    assert traffic.get(first["endpoint"], "/env", name="TOKEN") == SECRET

    declare(2, envs={"NEW": "1"}, token=SECRET + "2", purge=True)
    assert kinds(json_preview(native)["svc"]) == {
        "replicas": "update",
        "envs.OLD": "delete",
        "envs.NEW": "add",
        "secrets.TOKEN": "update",
        "setup": "update",
        "triggers": "update",
        "purge": "add",
    }
    plan = native.preview("--diff")
    assert re.search(r"~ replicas *: 1 => 2", plan)
    assert "rolling update: replicas 1 → 2" in plan
    assert "endpoint is known" in plan
    assert "version is known" not in plan
    native.up()
    assert native.outputs() == first | {"version": 2}

    by_hand = {"service": {"replicas": 1}, "resources": {"ports": 8080}, "run": RUN}
    native.write("by-hand.yaml", json.dumps(by_hand))
    machine.command("apply", first["name"], native.folder / "by-hand.yaml")
    drift = kinds(json_preview(native, "--refresh")["svc"])
    assert drift.items() >= {("replicas", "update"), ("envs", "add")}

    declare(2, envs={"NEW": "1"}, token=SECRET + "2", purge=True, name="other")
    assert kinds(json_preview(native)["svc"]) == {"name": "add-replace"}

    machine.command("down", first["name"])
    native.refresh()
    assert not native.resources()
    assert SECRET not in native.transcript
    states = list((native.folder.parent / "state").rglob("*.json"))
    assert states
    assert not any(SECRET in path.read_text() for path in states)


@pytest.mark.slow
def test_ctrl_c_records_the_service_and_the_next_up_finishes_it(native, tmp_path):
    gate = tmp_path / "gate"
    native.service(**QUICK | {"run": f"until [ -e {gate} ]; do sleep 0.1; done; {RUN}"})

    with native.start("up", "--yes", "--skip-preview") as process:
        wait_until(lambda: any(s["replica_info"] for s in machine.command_json("status")))
        process.send_signal(signal.SIGINT)
        text, _ = process.communicate(timeout=120)

    assert process.returncode
    assert "Cancelled. The controller carries on" in text
    (recorded,) = native.resources()
    assert recorded["initErrors"]
    assert json.loads(recorded["outputs"]["record"])["trouble"] == "unfinished"

    gate.touch()
    native.up()
    outputs = native.outputs()
    assert (outputs["version"], list(traffic.pids(outputs["replica_info"]))) == (1, [1])
    native.destroy()
    assert not live()


def test_the_plugin_ends_with_a_killed_engine(native):
    native.service(**QUICK | {"run": "sleep 600"})

    with native.start("up", "--yes", "--skip-preview") as process:
        wait_until(lambda: machine.command_json("status"))
        children = psutil.Process(process.pid).children()
        (plugin,) = [c for c in children if "pulumi-resource-skyserve" in " ".join(c.cmdline())]
        others = [p for c in children if c != plugin for p in (c, *c.children(recursive=True))]
        process.kill()
        try:
            wait_until(lambda: not machine.alive(plugin.pid))
        finally:
            for other in others:
                with contextlib.suppress(psutil.NoSuchProcess):
                    other.kill()


def test_a_first_preview_copes_with_what_is_not_known_yet(native):
    native.program(f"""
        back = skyserve.Service("back", **{QUICK!r})
        front = skyserve.Service(
            "front", envs={{"BACK": back.endpoint}}, secrets={{"KEY": back.status}},
            replicas=back.ready_replicas, **{QUICK!r},
        )
        skyserve.Replica("replica", service=front, triggers=[back.version])
        skyserve.MetricsExporter("metrics", services=[back, front])
    """)

    plan = native.preview()

    assert "this may change with envs, replicas, secrets" in plan
    assert "6 to create" in plan


def test_bad_arguments_are_named_without_a_traceback(native):
    native.program(f"""
        skyserve.Service("typo", replcas=2, **{QUICK!r})
    """)
    assert "Did you mean `replicas`?" in native.preview(ok=False)

    native.program(f"""
        skyserve.Service("asset", workdir=pulumi.FileArchive("."), **{QUICK!r})
    """)
    assert "workdir: can't hold an asset" in native.preview(ok=False)


def test_a_plugins_entry_finds_it_off_the_path(native):
    pulumi, plugin = (Path(shutil.which(n)) for n in ("pulumi", "pulumi-resource-skyserve"))
    project = json.loads((native.folder / "Pulumi.yaml").read_text())
    project["plugins"] = {"providers": [{"name": "skyserve", "path": str(plugin.parent)}]}
    native.write("Pulumi.yaml", json.dumps(project))
    native.env["PATH"] = f"{pulumi.parent}:/usr/bin:/bin"
    native.service(**QUICK)

    assert "create on local: 1 replica" in native.preview()


def test_run_by_hand_it_says_what_it_is():
    done = subprocess.run(["pulumi-resource-skyserve"], capture_output=True, text=True, check=False)

    assert done.returncode == 1
    assert "The command for people is `pulumi-skyserve`" in done.stderr
