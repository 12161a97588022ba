"""One version is one set of bytes: the real CLI, on every controller."""
# ruff: noqa: F811 - fixtures are imported

import functools
import json

import pytest

from tests.native.helpers import DYNAMIC, NATIVE
from tests.pins import hosts
from tests.stacks import scenarios
from tests.stacks.test_skypilot import over, stack  # noqa: F401
from tests.support import traffic, wait_until
from tests.support.git_remote import git, push
from tests.support.stack import Stack


@pytest.fixture
def program(hub, repository):
    return scenarios.GOOD | {
        "model": {"repo": "org/gated"},
        "workdir": {"url": f"file://{repository}", "ref": "trunk"},
        "envs": {"HF_ENDPOINT": hub.url},
        "secrets": {"HF_TOKEN": hosts.HF_TOKEN},
        "replicas": 1,
        "settle_seconds": 0,
        "checks": [{"path": "/file?path=f", "contains": "new"}],
    }


def declare(stack, extra="", **services):
    lines = [
        f"made = skyserve.Service({name!r}, name={name!r}, **{arguments!r}, {extra})\n"
        f"pulumi.export({name!r}, made.revision)"
        for name, arguments in services.items()
    ]
    stack.program("\n".join(lines))


def ready(stack, name):
    rows = scenarios.live(stack, name)["replica_info"]
    return {row["replica_id"]: row["endpoint"] for row in rows if row["status"] == "READY"}


def has_healed(stack, name, killed):
    urls = set(ready(stack, name).values())
    return len(urls) == 2 and urls.isdisjoint(killed.values())


def runs(stack, name):
    """The model's commit and the workdir's file that each ready replica has."""
    return [
        (
            traffic.get(url, "/env", name="SKYSERVE_MODEL_REVISION"),
            traffic.get(url, "/file", path="f").strip(),
        )
        for url in ready(stack, name).values()
    ]


@over("grpc", wide=["http", "ssh"], local=True)
def test_late_replicas_run_what_the_first_ran_until_the_triggers_change(
    stack, program, hub, repository
):
    tagged = program | {"workdir": program["workdir"] | {"ref": "new"}}
    old, names = (hub.branches["org/gated"], "new"), ("on-branch", "on-tag")
    declare(stack, **dict(zip(names, (program, tagged), strict=True)))
    assert f"model: org/gated@main → {old[0][:7]}" in stack.up()
    revisions = stack.outputs()
    new, commit = (hub.push("org/gated"), "newer"), push(repository, "newer", tag="new")

    program, tagged = program | {"replicas": 2}, tagged | {"replicas": 2}
    declare(stack, **dict(zip(names, (program, tagged), strict=True)))
    hub.requests.clear()
    first = {name: ready(stack, name) for name in names}
    stack.up()
    for name in names:
        assert first[name].items() < ready(stack, name).items(), stack.transcript
        scenarios.command(stack, "terminate-replica", name, *first[name])
    for name in names:
        wait_until(functools.partial(has_healed, stack, name, first[name]), interval=0.5)
        assert runs(stack, name) == [old, old]
    assert not hub.requests

    text = stack.preview("--refresh", "--expect-no-changes")
    for moved in (f"trunk has moved to {commit[:7]}", f"new has moved to {commit[:7]}"):
        assert moved in text, text
    assert all(f"{n}: model org/gated@main has moved to {new[0][:7]}" in text for n in names)
    assert len(hub.requests) == 1 and "drift" not in text

    declare(stack, **dict(zip(names, (program | {"triggers": 1}, tagged), strict=True)))
    assert "steps: hold 2 replicas back from traffic, then check" in stack.up()
    assert [runs(stack, name) for name in names] == [[new, new], [old, old]]
    assert stack.outputs()["on-branch"] != revisions["on-branch"]

    scenarios.command(stack, "rollback", "on-branch")
    assert runs(stack, "on-branch") == [old, old]
    stack.refresh()
    assert {r["id"]: r["outputs"]["revision"] for r in stack.resources()} == revisions
    assert "someone left with `pulumi-skyserve rollback" in stack.preview(ok=False)
    assert hosts.HF_TOKEN not in stack.transcript + stack.export()


@over("http", wide=["grpc"])
def test_skypilot_launches_an_image_by_its_digest(stack, program, private_registry, lab):
    host, (user, password) = private_registry.host, hosts.LOGIN
    digest = private_registry.push("org/app", "1.0", "first")
    login = {"USERNAME": user, "PASSWORD": password, "SERVER": host}
    arguments = {name: program[name] for name in scenarios.GOOD} | {"checks": []}
    arguments["resources"] = {"image_id": "docker:org/app:1.0"}
    arguments["secrets"] = {f"SKYPILOT_DOCKER_{name}": value for name, value in login.items()}
    declare(stack, imaged=arguments)

    assert f"image: org/app:1.0 → {digest[:19]}" in stack.up()
    moved = private_registry.push("org/app", "1.0", "second")
    assert f"has moved to {moved[:19]}" in stack.preview("--refresh", "--expect-no-changes")

    source = (
        "import sky; from sky.serve import serve_state\n"
        "task = sky.Task.from_yaml_str(serve_state.get_yaml_content('imaged', 1))\n"
        "[resources] = task.resources\n"
        "print(resources.docker_login_config.format_image(resources.extract_docker_image()))"
    )
    side = "http" if stack.env["SKYSERVE_CONTROLLER"].startswith("http") else "grpc"
    assert lab.sky(source, on=side).split()[-1] == f"{host}/org/app@{digest}"
    assert password not in stack.transcript + stack.export()


@pytest.mark.slow
@pytest.mark.parametrize("transport", ["local"])
@pytest.mark.parametrize("module", [DYNAMIC, NATIVE])
def test_a_saved_plan_and_a_forced_replacement_keep_the_pins(
    stack, module, program, hub, repository
):
    stack.module, stack.env["PULUMI_EXPERIMENTAL"] = module, "true"
    declare(stack, web=program)
    planned = [(hub.branches["org/gated"], "new")]
    stack.preview("--save-plan", "plan.json")
    hub.push("org/gated"), push(repository, "newer")

    stack.up("--plan", "plan.json")
    assert runs(stack, "web") == planned

    [resource] = stack.resources()
    stack.program(f"skyserve.Service('web', name='renamed', **{program!r})")
    stack.up("--replace", resource["urn"])
    assert runs(stack, "renamed") == planned

    stack.run("config", "set", "skyserve:pin", "off")
    hub.requests.clear()
    assert stack.unchanged("--refresh")
    assert not hub.requests


@over(wide=["http"], local=True)
def test_production_gets_stagings_commit_and_refuses_another_script(
    stack, program, hub, repository, tmp_path
):
    production = Stack(tmp_path / "production", name="production", env=stack.env)
    source = "promoted_from=pulumi.StackReference('organization/tests/dev').get_output('staging')"
    declare(production, source, production=program | {"envs": program["envs"] | {"LABEL": "p"}})
    assert "promoted_from: should be another service's `revision`" in production.preview(ok=False)
    declare(stack, staging=program)
    stack.run("stack", "select", stack.name)
    stack.up()
    staged = [(hub.branches["org/gated"], "new")]
    assert git(repository, "rev-parse", "HEAD") in stack.outputs()["staging"]
    hub.push("org/gated"), push(repository, "newer")

    production.run("stack", "select", production.name)
    try:
        production.up()
        assert runs(production, "production") == staged
        assert production.outputs()["production"] == stack.outputs()["staging"]

        declare(production, source, production=program | {"run": program["run"] + " --other"})
        assert "not what that service runs: run differs" in production.preview(ok=False)
    finally:
        production.destroy()


@pytest.mark.slow
@pytest.mark.parametrize("transport", ["local"])
def test_a_secret_reference_or_script_stays_out_of_plans_and_of_the_readable_state(
    stack, program, repository
):
    git(repository, "branch", "hidden-branch")
    workdir = program.pop("workdir") | {"ref": "hidden-branch"}
    run, model = program.pop("run") + " hidden-key", program.pop("model")
    secrets = {"workdir": workdir, "run": run, "model": model}
    extra = ", ".join(f"{name}=pulumi.Output.secret({value!r})" for name, value in secrets.items())
    declare(stack, extra, web=program)

    stack.up()
    push(repository, "newer")
    git(repository, "branch", "--force", "hidden-branch")
    assert "has moved" in stack.refresh()

    assert runs(stack, "web")[0][1] == "new" and stack.unchanged()
    for word in ("hidden-", "org/gated", str(repository)):
        assert word not in stack.transcript + stack.export()
    assert "ciphertext" in json.dumps(stack.outputs()["web"])


@pytest.mark.slow
@pytest.mark.parametrize("transport", ["local"])
def test_a_secret_url_does_not_keep_a_rollback_from_the_earlier_commit(
    stack, program, repository, private_url
):
    del program["workdir"]
    url = private_url.replace("//", "//user:own-login@")
    extra = f"workdir={{'url': pulumi.Output.secret({url!r}), 'ref': 'trunk'}}"
    declare(stack, extra, web=program)
    stack.up()
    commit = push(repository, "newer")
    declare(stack, extra, web=program | {"triggers": 1})
    assert f"workdir: trunk → {commit[:7]}" in stack.up()

    scenarios.command(stack, "rollback", "web")

    assert runs(stack, "web")[0][1] == "new"
    assert "own-login" not in stack.transcript + stack.export()


@pytest.mark.slow
@pytest.mark.parametrize("transport", ["local"])
def test_a_secret_image_stays_out_of_the_plan(stack, registry):
    registry.push("hidden-app", "hidden-tag", "first")
    arguments = scenarios.GOOD | {"controller": f"grpc://127.0.0.1:{hosts.free_port()}"}
    for tag, words in {"hidden-tag": "→ sha256:", "hidden-absent": "is not pinned"}.items():
        image = f"docker:{registry.host}/hidden-app:{tag}"
        declare(stack, f"resources={{'image_id': pulumi.Output.secret({image!r})}}", web=arguments)

        text = stack.preview("--diff")

        assert words in text and "hidden-" not in text, text
