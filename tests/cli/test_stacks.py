"""The verbs in a stack's folder, with the real Pulumi CLI."""

import json
import os

import pytest

from tests.metrics import helpers
from tests.stacks.test_skypilot import over
from tests.support import machine, model_app, traffic, wait_until
from tests.support.stack import Stack

PROGRAM = """
    headers = {{"Authorization": "Bearer $API_KEY"}}
    probe = {{"path": "/health", "headers": headers, "endpoint_probe_interval_seconds": 1}}
    web = skyserve.Service(
        "web",
        workdir="app",
        run="exec python3 model_server.py",
        ports=8080,
        replicas=2,
        resources={{"accelerators": "L4"}},
        readiness_probe=probe,
        envs={{"MODEL": {model!r}}},
        secrets={{"API_KEY": pulumi.Config().require_secret("api_key")}},
        settle_seconds=0,
        {extra}
    )
"""


class Deployed(Stack):
    def command(self, line, ok=True):
        done = machine.command(*line.split(), check=False, **self.shell)
        self.transcript += done.stdout + done.stderr
        assert (done.returncode == 0) == ok, done.stdout + done.stderr
        return done

    @property
    def shell(self):
        """The variable names another controller, which `--stack` must not take."""
        elsewhere = {"SKYSERVE_CONTROLLER": "not an address", "NEW_KEY": "rotated-key"}
        return {"env": {**os.environ, **self.env, **elsewhere}, "cwd": self.folder}

    def status(self):
        (found,) = json.loads(self.command("status --stack prod --json").stdout)
        return found

    def answers(self):
        """Each ready replica's, by its process."""
        rows = [row for row in self.status()["replica_info"] if row["status"] == "READY"]
        return {(said := traffic.get(row["endpoint"]))["pid"]: said for row in rows}


@pytest.fixture
def prod(request, transport, tmp_path, home):
    lab = None if transport == "local" else request.getfixturevalue("lab")
    made = Deployed(tmp_path / "stack", name="prod", env=lab.env if lab else {})
    model_app.write(made.folder)
    made.program(PROGRAM.format(model="previous", extra=""))
    made.run(
        *("config", "set-all", "--secret", "api_key=hunter22"),
        *("--plaintext", f"skyserve:controller={lab.address(transport) if lab else 'local'}"),
        *("--plaintext", 'skyserve:gpu_prices={"L4": 0.8}'),
    )
    yield made
    if lab:
        made.run("destroy", "--yes", "--skip-preview", ok=None)


@over(wide=["grpc", "http", "ssh"], group="by-hand", local=True)
def test_a_service_is_scaled_restarted_and_printed_and_the_program_takes_it_back(prod, transport):
    prod.up()
    before, first = prod.status(), prod.answers()
    (prod.folder / "app/weights.txt").write_text("not deployed")

    with traffic.Traffic(before["endpoint"], streams=False) as scaling:
        plan = prod.command("scale web 3 --stack prod").stderr
    grown = prod.answers()
    with traffic.Traffic(before["endpoint"], streams=False) as restarting:
        prod.command("restart web --stack prod")
    after, renewed = prod.status(), prod.answers()
    prod.write("live.yaml", prod.command("get web --stack prod").stdout)
    prod.command("apply web live.yaml --stack prod")

    assert "replicas 2 → 3: 2 kept, 1 added; peak 3 replicas, 3 × L4; $1.60/h → $2.40/h" in plan
    assert "possible outage" in plan if transport == "http" else not scaling.failures
    assert restarting.labels and not restarting.failures
    assert first.keys() < grown.keys() and len(grown) == len(renewed) == 3
    assert not grown.keys() & renewed.keys()
    everyone = [*grown.values(), *renewed.values()]
    assert {(said["key"], said["weights"]) for said in everyone} == {("hunter22", "first")}
    assert (before["gpus"], before["cost_per_hour"], before["progress"]) == ({"L4": 2}, 1.6, None)
    assert before["age_seconds"] < after["age_seconds"]
    assert after["owner"] == before["owner"] == "organization/tests/prod/service/web"
    assert prod.status()["version"] == after["version"] == 3

    (prod.folder / "app/weights.txt").write_text("first")
    assert "the live task differs in triggers, replicas" in prod.up("--refresh")
    assert len(prod.answers()) == 2
    assert "hunter22" not in prod.transcript


@over(wide=["grpc"], local=True)
def test_ignore_changes_covers_them_and_a_stack_reaches_only_its_own(prod, transport):
    options = 'ignore_changes=["replicas", "triggers"], additional_secret_outputs=["name"]'
    prod.program(PROGRAM.format(model="m", extra=f"opts=pulumi.ResourceOptions({options})"))
    prod.up()
    prod.command("scale web 1 --stack prod")
    prod.command("restart web --stack prod")
    assert prod.unchanged("--refresh")

    name = prod.status()["name"]
    with helpers.exporter(prod.folder, "--stack", "prod", **prod.shell) as url:
        cost = wait_until(lambda: helpers.scrape(url).by("cost_dollars_per_hour", "service"))
    assert cost == {name: 0.8}

    prod.write("Pulumi.dev.yaml", (prod.folder / "Pulumi.prod.yaml").read_text())
    prod.run("stack", "init", "dev", "--no-select")
    assert "belongs to organization/tests/prod" in prod.command(f"down {name} -s dev", False).stderr
    assert "The stack's resources: web." in prod.command("get wbe -s prod", False).stderr
    assert "no stack named 'absent'" in prod.command("get web -s absent", False).stderr
