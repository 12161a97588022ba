"""Pulumi's own options and flags, with the real CLI, on the dynamic providers and the plugin."""

import json
import math
import os
import re
import shutil
import subprocess
import sys
import venv

import pytest

from tests.metrics.helpers import free_port
from tests.native.helpers import DYNAMIC, NATIVE, live
from tests.packaging import tools
from tests.support import ROOT, RUN, machine, proxy, traffic
from tests.support.engine import QUICK

pytestmark = pytest.mark.slow
EXAMPLES = ROOT / "examples"
#: Where the plugin has code of its own for an option, its run is not left to `make test-wide`.
on_both = pytest.mark.parametrize("either", [DYNAMIC, NATIVE], indirect=True)


def task(replicas, **keys):
    service = {"replicas": replicas, "readiness_probe": "/health"}
    return json.dumps({"service": service, "resources": {"ports": 8080}, "run": RUN, **keys})


def status(name):
    (found,) = machine.command_json("status", name)
    return found


def env(name, variable):
    return traffic.get(status(name)["endpoint"], "/env", name=variable)


@on_both
def test_a_saved_plan_applies_through_unknowns_and_its_violation_shows_no_other_secret(either):
    def declare(back=1, rotated="first-rotating", plain="a"):
        either.program(f"""
            back = skyserve.Service("back", name="back", triggers={back}, **{QUICK!r})
            secret = pulumi.Output.secret
            skyserve.Service(
                "front", name="front", task_file="front.yaml", workdir="app", settle_seconds=0,
                envs={{
                    "UP": back.endpoint, "PLAIN": {plain!r}, "WRAPPED": secret("hidden-env"),
                    "OTHERS": back.status.apply(lambda status: secret(f"hidden-{{status}}")),
                }},
                secrets={{"KEPT": "hidden-kept", "ROTATED": {rotated!r}, "LATE": back.status}},
                checks=[{{"path": "/check?{plain}", "headers": {{"Key": "hidden-header"}}}}],
                triggers=[{plain!r}, secret("hidden-trigger"), secret(back.version)],
            )
        """)

    def up_as_planned(between=lambda: None, ok=True):
        either.preview("--save-plan", "plan.json")
        between()
        return either.up("--plan", "plan.json", ok=ok)

    either.env["PULUMI_EXPERIMENTAL"] = "true"
    either.write("front.yaml", task(1, secrets={"FILED": "hidden-filed"}))
    either.write("app/model.txt", "one")
    declare()
    up_as_planned()
    assert env("front", "UP") == status("back")["endpoint"]
    assert [env("front", n) for n in ("KEPT", "FILED", "WRAPPED", "LATE", "OTHERS")] == [
        *("hidden-kept", "hidden-filed", "hidden-env", "READY", "hidden-READY")
    ]

    def depart():
        either.write("app/model.txt", "two")
        declare(back=2, rotated="second-rotating", plain="b")

    declare(back=2)
    assert "violates plan" in up_as_planned(depart, ok=False)

    assert "hidden-" not in either.transcript
    saved = [either.folder / "plan.json", *(either.folder.parent / "state").rglob("*.json")]
    assert not [path for path in saved if re.search("hidden-|-rotating", path.read_text())]


def test_what_a_policy_remediates_is_what_runs(either, tmp_path):
    pack = shutil.copytree(EXAMPLES / "policy-pack", tmp_path / "pack")
    (pack / "venv").symlink_to(tools.policy_environment())
    either.write("llm.yaml", task(3, secrets={"KEY": "hidden-key"}))
    either.service(name="llm", task_file="llm.yaml", settle_seconds=0)

    either.up("--policy-pack", str(pack))

    assert len(status("llm")["replica_info"]) == 1
    assert env("llm", "KEY") == "hidden-key"
    exported = either.export()
    assert "hidden-key" not in exported
    (stored,) = [
        r for r in json.loads(exported)["deployment"]["resources"] if "Service" in r["type"]
    ]
    assert stored["inputs"]["replicas"] == stored["outputs"]["replicas"] == 1

    either.service(name="llm", task_file="llm.yaml", replica_policy={"min_replicas": 2})
    assert "at most 1 replica" in either.preview("--policy-pack", str(pack), ok=False)


@on_both
def test_ignore_changes_keeps_a_count_from_the_file_and_other_arguments(either):
    def by_hand(count):
        either.write("by-hand.yaml", task(count, workdir="app", envs=live_envs))
        machine.command("apply", "llm", "by-hand.yaml", cwd=either.folder)

    live_envs = {"LABEL": "v1", "KNOB": "file"}
    either.write("llm.yaml", task(1, workdir="app", envs=live_envs))
    either.write("app/model.txt", "first")
    options = 'opts=pulumi.ResourceOptions(ignore_changes=["replicas", "envs.KNOB", "workdir"])'
    either.service(name="llm", task_file="llm.yaml", settle_seconds=0, extra=options)
    either.up()
    live_envs["KNOB"] = "by hand"
    by_hand(3)
    before = live()

    assert "drift" not in either.preview("--refresh", "--expect-no-changes")
    either.up("--refresh", "--expect-no-changes")
    assert live() == before

    by_hand(2)  # With no refresh after it.
    either.write("llm.yaml", task(5, workdir="app", envs={"LABEL": "v2", "KNOB": "edited"}))
    either.write("app/model.txt", "second")
    shown = either.up("--diff")

    assert re.search(r'~ +LABEL *: "v1" => "v2"', shown)
    assert "drift" not in shown
    found = status("llm")
    assert (found["ready_replicas"], env("llm", "LABEL"), env("llm", "KNOB")) == (
        2,
        "v2",
        "by hand",
    )
    assert traffic.get(found["endpoint"], "/file", path="model.txt") == "first"
    assert either.unchanged("--refresh")


@on_both
def test_replace_on_changes_replaces_and_an_option_that_deletes_first_is_called_an_outage(either):
    def declare(label, **changes):
        either.write("llm.yaml", task(1, envs={"LABEL": label}))
        options = (
            'opts=pulumi.ResourceOptions(replace_on_changes=["envs"], delete_before_replace=False)'
        )
        either.service(task_file="llm.yaml", settle_seconds=0, extra=options, **changes)

    declare("v1")
    either.up()
    declare("v2")
    shown = either.up()
    assert "1 replaced" in shown
    assert "outage" not in shown
    (found,) = machine.command_json("status")
    assert traffic.get(found["endpoint"])["label"] == "v2"

    declare("v2", load_balancing_policy="round_robin")
    config = either.folder / "Pulumi.dev.yaml"
    config.write_text(config.read_text() + "config:\n  pulumi:autonaming: {mode: verbatim}\n")
    assert "outage: the old service is deleted before" in either.preview()


def outages(stack, *flags):
    """The names under which `summary` lists an outage."""
    shown = stack.preview("--json", *flags)
    command = [sys.executable, "-m", "pulumi_skyserve", "summary"]
    comment = subprocess.run(command, input=shown, capture_output=True, text=True, check=True)
    return set(re.findall(r"^(\w+): (?:\1: )?(?:possible )?outage: ", comment.stdout, re.MULTILINE))


def test_a_replacement_that_the_engine_decides_on_is_planned_as_it_happens(either):
    def declare(trigger, label="v1", delete_first=False):
        either.program(f"""
            Options = pulumi.ResourceOptions
            options = Options(replacement_trigger={trigger}, delete_before_replace={delete_first})
            a = skyserve.Service("a", options, name="a", envs={{"LABEL": {label!r}}}, **{QUICK!r})
            skyserve.Service("b", Options(replace_with=[a]), name="b", **{QUICK!r})
        """)

    def kept(shown):
        return set(re.findall(r"(\w): replace: .* nothing restarts.*`triggers`", shown))

    declare(1)
    assert "a: create on local" in either.up()
    before, urns = live(), {entry["id"]: entry["urn"] for entry in either.resources()}

    declare(2)
    shown = either.run("up", "--yes").text
    assert kept(shown) == {"a", "b"}
    assert "create on" not in shown
    assert "outage" not in shown
    either.run("state", "taint", "--yes", urns["b"])
    assert kept(shown := either.up()) == {"b"}
    assert "outage" not in shown
    assert live() == before

    declare(3, label="v2")
    shown = either.up()
    assert re.search(r"a: replace: .*rolling update: envs.LABEL changed; 1 replica replaced", shown)
    assert (env("a", "LABEL"), live()["b"]) == ("v2", before["b"])

    declare(3, label="v2", delete_first=True)
    assert outages(either, "--replace", urns["a"]) == {"a", "b"}
    declare(4, label="v2", delete_first=True)
    assert outages(either) == {"a", "b"}
    before = live()
    assert "a: outage: the old service is deleted before the new one starts" in either.up()
    assert all(live()[name][1] != before[name][1] for name in "ab")

    # What a refresh finds gone is created, whatever the stored state says.
    machine.command("down", "a")
    shown = either.preview("--refresh")
    assert "a: create on local" in shown
    assert "outage" not in shown


def test_the_newer_flags_and_options(either):
    def declare(label):
        either.program(f"""
            def note(args):
                with open("hooks", "a") as file:
                    print(args.name, (args.new_outputs or args.old_outputs)["status"], file=file)

            def label(args):
                props = {{**args.props, "envs": {{"LABEL": {label!r}, "LONG": "long-{label}"}}}}
                return pulumi.ResourceTransformResult(props, args.opts)

            hooks = [pulumi.ResourceHook("note", note)]
            options = pulumi.ResourceOptions(
                hooks=pulumi.ResourceHookBinding(after_update=hooks, before_delete=hooks),
                transforms=[label], hide_diffs=["envs.LONG"],
            )
            for name in "ab":
                skyserve.Service(name, options, name=name, secrets={{"K": "hidden-k"}}, **{QUICK!r})
        """)

    either.env["PULUMI_EXPERIMENTAL"] = "true"
    declare("v1")
    either.run("up", "--yes", "--strict")
    declare("v2")
    shown = either.run("up", "--yes", "--strict", "--diff", "--exclude", "**::b").text
    assert 'envs.LABEL: "v1" → "v2"' in shown
    assert "envs.LONG: " not in shown
    assert (env("a", "LABEL"), env("b", "LABEL"), env("a", "K")) == ("v2", "v1", "hidden-k")

    machine.command("scale", "a", "2")
    assert "drift: the live task differs in replicas" in either.refresh("--run-program")
    either.up("--refresh", "--run-program")
    assert (status("a")["ready_replicas"], env("b", "LABEL")) == (1, "v2")
    assert either.unchanged("--refresh", "--run-program")

    either.destroy("--run-program", "--exclude", "**::b")
    assert list(live()) == ["b"]
    noted = (either.folder / "hooks").read_text().splitlines()
    assert sorted(noted) == ["a READY"] * 3 + ["b READY"]
    assert "hidden-k" not in either.transcript + either.export()


def test_custom_timeouts_bounds_the_wait_of_a_refresh(either):
    timeouts = 'opts=pulumi.ResourceOptions(custom_timeouts=pulumi.CustomTimeouts(read="3s"))'
    either.service(extra=timeouts, **QUICK | {"replicas": 0})
    either.up()
    with proxy.before(f"http://127.0.0.1:{free_port()}") as busy:
        # Without the timeout, a refresh would sit this out for ten minutes.
        busy.inject(proxy.Refuse(503, retry_after=60), times=math.inf)
        either.write("moved.json", either.export().replace('"local"', json.dumps(busy.address)))
        either.run("stack", "import", "--file", "moved.json")

        shown = either.refresh(ok=False)

    assert "503" in shown
    assert len(either.resources()) == 1


def test_a_long_integer_arrives_as_written_or_is_refused_and_a_wrong_argument_is_named(either):
    def refusal(extra):
        either.service(task_file="llm.yaml", extra=extra)
        shown = either.preview(ok=False)
        assert "llm.yaml" not in shown
        return shown

    long, rounds = 2**53 + 1, "Pulumi rounds a number of 2^53 or more. Quote it"
    either.write("llm.yaml", task(1))

    assert f"argument envs.ID: {rounds}" in refusal(f"envs=pulumi.Output.secret(dict(ID={long}))")
    assert f"argument triggers: {rounds}" in refusal("triggers=-10**400")
    assert "argument replicas: must be a whole number" in refusal("replicas='two'")

    either.service(name="llm", task_file="llm.yaml", envs={"ID": long}, settle_seconds=0)
    either.up()
    assert env("llm", "ID") == str(long)


@pytest.fixture
def bare_python(tmp_path, stack):
    """Puts a `python3` without the package first on the stack's PATH."""
    venv.create(tmp_path / "bare")
    stack.env["PATH"] = os.pathsep.join([str(tmp_path / "bare/bin"), os.environ["PATH"]])


@pytest.mark.usefixtures("bare_python")
def test_a_provider_that_would_start_outside_the_programs_environment_is_explained(stack, tmp_path):
    # Today's host chooses the program's environment by the lock file. This one must be told.
    host = tmp_path / "bare/bin/pulumi-language-python"
    real = shutil.which(host.name)
    host.write_text(f'#!/bin/sh\nPULUMI_PYTHON_CMD="$PWD/.venv/bin/python" exec "{real}" "$@"\n')
    host.chmod(0o755)
    (stack.folder / ".venv").symlink_to(sys.prefix)
    stack.write("Pulumi.yaml", "name: tests\nruntime: python\n")
    stack.service(name="svc", **QUICK)

    assert "which lacks pulumi-skyserve" in stack.preview(ok=False)
    stack.write("poetry.lock", "")
    assert "options: {toolchain: poetry}" in stack.preview(ok=False)
    (stack.folder / "poetry.lock").rename(stack.folder / "uv.lock")
    assert "options: {toolchain: uv}" in stack.preview(ok=False)

    (stack.folder / "uv.lock").rename(stack.folder.parent / "uv.lock")
    line = re.search("write `(runtime: .*?)`", stack.preview(ok=False))[1]
    stack.write("Pulumi.yaml", f"name: tests\n{line}\n")
    stack.up()
    assert list(live()) == ["svc"]


def test_a_retained_service_is_adopted_or_imported_elsewhere_after_release(either):
    either.service(
        "old", name="kept", extra="opts=pulumi.ResourceOptions(retain_on_delete=True)", **QUICK
    )
    either.up()
    before = live()
    either.program("")
    either.up()
    if either.module == DYNAMIC:
        either.service("new", name="kept", adopt=True, **QUICK)
    else:
        declared = {name: value for name, value in QUICK.items() if name != "settle_seconds"}
        either.service(
            "new", name="kept", extra='opts=pulumi.ResourceOptions(import_="kept")', **declared
        )

    assert "pulumi-skyserve release kept" in either.up(ok=False)
    assert "no longer belongs to" in machine.command("release", "kept").stdout
    either.up()

    assert live() == before
    either.destroy()
    assert not live()


def test_a_kept_import_option_never_deletes_the_service_however_its_id_is_spelled(stack):
    def up(import_id, label):
        options = f"opts=pulumi.ResourceOptions(import_={import_id!r})"
        arguments = {"task_file": "imp.yaml", "envs": {"LABEL": label}, "controller": "local"}
        stack.service("imp", name="imp", extra=options, **arguments)
        shown = stack.up()
        assert env("imp", "LABEL") == label
        return shown

    stack.write("imp.yaml", task(1, envs={"LABEL": "v1"}))
    machine.command("apply", "imp", stack.folder / "imp.yaml")
    stack.service("imp", extra='opts=pulumi.ResourceOptions(import_="imp")', **QUICK)
    assert "the option `import_` needs the plugin" in stack.preview(ok=False)

    stack.module = NATIVE
    assert "1 imported" in up("imp@local", "v1")
    assert "replace" not in up("imp@local", "v1") + up("imp@local", "v2").replace(
        "replica replaced", ""
    )
    assert "Skipped the delete" in up("local/imp", "v2")
    up("local/imp", "v2")
    stack.destroy()
    assert not live()


def test_what_depends_on_a_failed_service_gives_no_second_error(either):
    either.program(f"""
        bad = skyserve.Service("bad", run="exit 3", ports=8080)
        skyserve.Replica("first", service=bad)
        skyserve.MetricsExporter("metrics", services=[bad], run=False)
        skyserve.Service("next", run="serve", ports=bad.version)
        skyserve.Service("good", name="good", **{QUICK!r})
    """)

    shown = either.up("--continue-on-error", ok=False)

    assert "exited with code 3" in shown
    assert not re.search(r"\((first|metrics|next)\):\n +error", shown), shown
    assert list(live()) == ["good"]


def test_a_workdir_that_another_resource_builds_is_awaited(either):
    program = """
        import pathlib
        from pulumi import dynamic

        class Builder(dynamic.ResourceProvider):
            def create(self, props):
                pathlib.Path("dist").mkdir()
                pathlib.Path("dist/page").write_text("built")
                return dynamic.CreateResult("built", {{}})

        class Build(dynamic.Resource):
            pass

        build = Build(Builder(), "build", {{}})
        options = pulumi.ResourceOptions(depends_on={depends_on})
        skyserve.Service("web", options, name="web", workdir="dist", **{quick!r})
    """
    either.program(program.format(depends_on="[]", quick=QUICK))
    assert re.search(r"dist does not exist.*`depends_on`", either.preview(ok=False))

    either.program(program.format(depends_on="[build]", quick=QUICK))
    assert "may change with workdir" in either.run("up", "--yes").text

    assert traffic.get(status("web")["endpoint"], "/file", path="page") == "built"


def test_targets_timeouts_transformations_and_secret_outputs(either):
    def declare(label, run=RUN):
        either.program(f"""
            def label(args):
                props = {{**args.props, "envs": {{"LABEL": {label!r}}}}}
                return pulumi.ResourceTransformationResult(props, args.opts)

            options = pulumi.ResourceOptions(
                transformations=[label], additional_secret_outputs=["endpoint"], protect=True,
                custom_timeouts=pulumi.CustomTimeouts(update={"1m" if run == RUN else "2s"!r}),
            )
            for name in "ab":
                made = skyserve.Service(name, options, name=name, **{QUICK | {"run": run}!r})
            pulumi.export("endpoint", made.endpoint)
        """)

    declare("v1")
    assert "endpoint: [secret]" in either.up("--parallel", "1")
    declare("v2")
    either.up("--target", "**::a")
    assert (env("a", "LABEL"), env("b", "LABEL")) == ("v2", "v1")

    declare("v2", run="sleep 600")
    assert "not done within timeout_seconds (2 s)" in either.up("--target", "**::a", ok=False)
    assert "protect" in either.destroy(ok=False)
    assert (env("a", "LABEL"), env("b", "LABEL")) == ("v2", "v1")


def test_an_explicit_provider_gives_its_settings(stack):
    stack.env |= {"SKYSERVE_CONTROLLER": "no such address", "TEAM_PLACE": "local"}
    stack.module = NATIVE
    stack.program(f"""
        mapped = pulumi.ResourceOptions(env_var_mappings={{"TEAM_PLACE": "SKYSERVE_CONTROLLER"}})
        team = skyserve.Provider("team", mapped, owner="team-a", secrets={{"key": "hidden-key"}})
        skyserve.Service(
            "svc", pulumi.ResourceOptions(provider=team), name="svc",
            secrets={{"KEY": "[skyserve:secrets.key]"}}, **{QUICK!r},
        )
    """)
    stack.up()

    assert env("svc", "KEY") == "hidden-key"
    assert "hidden-key" not in stack.export()
    assert "belongs to team-a/" in machine.command("release", "svc").stdout


def test_the_example_of_mocks(tmp_path):
    shutil.copy(EXAMPLES / "mocks/test_program.py", tmp_path)

    assert "1 passed" in tools.run(sys.executable, "-m", "pytest", "-q", cwd=tmp_path)


@pytest.mark.usefixtures("bare_python")
def test_the_example_of_the_automation_api(stack, monkeypatch):
    for name, value in stack.env.items():
        monkeypatch.setenv(name, value)
    source = (EXAMPLES / "automation/deploy.py").read_text()
    stack.write("untold.py", source.replace("PULUMI_PYTHON_CMD", "UNUSED"))

    untold = subprocess.run(
        [sys.executable, stack.folder / "untold.py"], capture_output=True, text=True, check=False
    )

    assert '`env_vars={"PULUMI_PYTHON_CMD": sys.executable}`' in untold.stderr
    assert "could not read plugin" not in untold.stderr
    assert tools.run(sys.executable, EXAMPLES / "automation/deploy.py") == "Hello\n"
    assert not live()
