"""SkyPilot as teams deploy it: idle controllers, logins, policies, limits and failed launches."""
# ruff: noqa: F811 - a fixture is imported

import contextlib
import json
import random
import re

import pytest
import trustme
import yaml

from pulumi_skyserve import task as tasks
from pulumi_skyserve.client import errors
from pulumi_skyserve.client.connect import connect
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.model import address
from pulumi_skyserve.model.submission import Submission
from pulumi_skyserve.task.document import without
from tests.lab import status_requests
from tests.stacks import scenarios
from tests.stacks.test_skypilot import over, stack  # noqa: F401
from tests.support import traffic
from tests.support.engine import QUICK, Engine

pytestmark = pytest.mark.lab

ONE = QUICK | {"replicas": 1}
POLICIES = "skylab.policies"
CREATOR = "import sky.serve.serve_state as s; print(s.get_service_from_name({!r})['user_hash'])"


@pytest.fixture
def engine(lab, transport, tmp_path, monkeypatch):
    """A stack on the lab, without the CLI. Each test connects anew, as each run would."""
    monkeypatch.setenv("PATH", lab.env["PATH"])
    monkeypatch.chdir(tmp_path)
    where = lab.address(transport)
    with contextlib.closing(connect(address.parse(where))) as controller:
        made = Engine(tmp_path.name, connect=lambda _: controller, config={"controller": where})
        made.controller = controller
        yield made
        made.destroy()


def pids(outputs):
    return traffic.pids(outputs["replica_info"])


@over(wide=["http"])
def test_a_stack_outlives_a_controller_that_has_idled_out(stack, lab):
    stack.service(**ONE)
    with lab.controller("unreachable", "pool"), lab.controller("absent"):
        stack.up()
    name, state = stack.outputs()["name"], stack.folder / "state.json"
    state.write_text(stack.export())
    for trouble, words in [("unreachable", "can't reach its controller"), ("starting", "starting")]:
        with lab.controller(trouble):
            assert words in stack.refresh(ok=False)
            assert words in stack.destroy(ok=False)
    assert len(stack.resources()) == 1
    with lab.controller("unreachable", "pool"):
        scenarios.command(stack, "down", name)

    for idle in ("stopped", "absent"):
        with lab.controller(idle):
            stack.run("stack", "import", "--file", str(state))
            text = stack.refresh()
            assert f"{name!r} is gone" in text and f"look for those named {name}-*" in text
            assert stack.resources() == []
            stack.run("stack", "import", "--file", str(state))
            stack.destroy()
            assert stack.resources() == []


@over("http", wide=["grpc", "ssh"])
def test_a_launch_that_always_fails_ends_the_run_and_leaves_nothing(stack, lab):
    stack.service(**ONE, name="doomed", workdir={"url": "file:///no/such/repository"})
    before = lab.launches("doomed")

    text = stack.up(ok=False)

    assert "2 launches of a replica failed" in text or "3 launches" in text
    assert re.search(r"SkyPilot says: CalledProcessError.*no/such/repository", text), text
    assert "nothing is left running" in text
    assert lab.launches("doomed") - before <= 3
    assert json.loads(scenarios.command(stack, "status", "doomed", "--json").stdout) == []


@over("grpc")
def test_one_failed_launch_is_borne_and_an_update_that_never_launches_is_undone(engine, lab):
    with lab.limited(failed_launches=1):
        before = pids(engine.up(**ONE))
    assert list(before) == [2]

    with pytest.raises(SkyServeError, match=r"(?s)launches of a replica failed.*Rolled back"):
        engine.up(**ONE, file_mounts={"/data": {"source": "s3://models", "mode": "COPY"}})

    assert traffic.get(engine.outputs["endpoint"])["pid"] == before[2]


@over("http")
def test_a_task_that_cannot_launch_is_refused_before_it_is_sent(engine, lab):
    def refused(words, **arguments):
        with pytest.raises(errors.RefusedError, match=rf"(?s){words}.*Nothing was sent"):
            engine.up(**ONE | arguments, name="validated")

    with lab.limited(catalog=True):
        refused("B200", resources={"accelerators": "B200:8"})
        refused("nowhere-1", resources={"infra": "lambda/nowhere-1"})
        with open("blank.yaml", "w") as file:
            file.write("secrets: {HF_TOKEN: null}")
        refused("secrets.HF_TOKEN: has no value", task_file="blank.yaml")
        assert "no value for the secrets HF_TOKEN" in engine.report
        with lab.configured(admin_policy=f"{POLICIES}.Rejecting"):
            refused("needs a cost centre")
        assert lab.launches("validated") == 0

        engine.up(**ONE, name="validated", resources={"accelerators": "A10"})
        refused("B200", resources={"accelerators": "B200:8"})
        # A replacement that deletes first must find that out while the service still runs.
        refused("B200", resources={"accelerators": "B200:8"}, load_balancing_policy="round_robin")
    assert engine.controller.find("validated", "service").version == 1


SPOT = QUICK | {"resources": {"use_spot": True}}
FALLBACK = {"replica_policy": {"min_replicas": 1, "base_ondemand_fallback_replicas": 1}}


def resize(controller, name, size):
    """Change the count or the policy with none of the lifecycle's care."""
    live = controller.find(name, "service")
    section = without(live.stored.task.document["service"], "replicas", "replica_policy")
    task = tasks.from_stored({**live.stored.task.document, "service": section | size})
    controller.update(live, Submission(task, live.stored.annotation), "rolling")


@over("http", wide=["grpc"])
def test_turning_fallback_off_never_ends_green(stack, engine):
    stack.service(**SPOT | FALLBACK)
    stack.up()
    name = stack.outputs()["name"]
    stack.service(**SPOT, replicas=1)
    assert "can't turn off on-demand fallback" in stack.preview(ok=False)
    assert "can't turn off on-demand fallback" in stack.up(ok=False)
    assert engine.controller.find(name, "service").version == 1

    # Another client does it all the same, and SkyPilot is stuck with the old autoscaler.
    with pytest.raises(errors.HalfAppliedError):
        resize(engine.controller, name, {"replicas": 1})
    assert "can't turn off on-demand fallback" in stack.up("--refresh", ok=False)


@over("grpc", wide=["http"])
def test_no_update_is_green_once_another_client_has_turned_fallback_off(engine):
    name = engine.up(**SPOT, replicas=1)["name"]
    resize(engine.controller, name, FALLBACK)
    with pytest.raises(errors.HalfAppliedError):
        resize(engine.controller, name, {"replicas": 1})

    for _ in range(2):
        with pytest.raises(SkyServeError, match="the old autoscaler stays in charge"):
            engine.up(**SPOT, replicas=2)


@over("http")
def test_a_service_is_made_in_its_workspace_and_stays_there(stack, lab, tmp_path):
    account, token = lab.service_account("deployer")
    private = {"private": True, "allowed_users": [account]}
    others = {"private": True, "allowed_users": ["admin@lab.invalid"]}
    where, config = lab.address("http"), tmp_path / "sky.yaml"
    stack.env["SKYPILOT_GLOBAL_CONFIG"] = str(config)

    def log_in(workspace):
        login = {"endpoint": where, "service_account_token": token}
        config.write_text(yaml.safe_dump({"api_server": login, "active_workspace": workspace}))

    def launched_in():
        folder = stack.outputs()["name"].replace("-", "_")
        kept = lab.home("http") / ".sky/serve" / folder / "config.yaml"
        return yaml.safe_load(kept.read_text())["active_workspace"]

    with lab.workspaces({"default": others, "red": private, "blue": private, "green": others}):
        stack.service(**ONE)
        log_in(None)
        assert "skyserve:workspace" in stack.up(ok=False)
        stack.service(**ONE, workspace="green")
        assert "green" in stack.up(ok=False)

        log_in("red")
        stack.service(**ONE)
        assert f"create on {where} in workspace red" in stack.up()
        assert launched_in() == "red"
        assert lab.sky(CREATOR.format(stack.outputs()["name"]), on="http").split()[-1] == account

        log_in("blue")  # As on a colleague's machine.
        assert stack.unchanged("--refresh")
        stack.service(**ONE, load_balancing_policy="round_robin")
        stack.up()
        assert launched_in() == "red"

        stack.run("config", "set", "skyserve:workspace", "red")
        assert "state only" in stack.preview()
        stack.service(**ONE, load_balancing_policy="round_robin", workspace="blue")
        assert "replace the service: workspace changed" in stack.up()
        assert launched_in() == "blue"

        log_in("red")
        scenarios.command(stack, "down", "svc", "--stack", "dev")
        again = {"service": {"readiness_probe": "/health"}, "resources": {"ports": 8080}}
        stack.write("again.yaml", yaml.safe_dump(again | {"run": ONE["run"]}))
        scenarios.command(stack, "apply", "svc", "again.yaml", "--stack", "dev")
        assert launched_in() == "blue"
        scenarios.command(stack, "down", "svc", "--stack", "dev")
        stack.destroy()
    assert token not in stack.transcript


@over(wide=["http"])
def test_under_an_appending_policy_a_new_count_keeps_the_replicas(stack, lab):
    program = ONE | {"setup": "echo ours", "workdir": "app", "secrets": {"TOKEN": "p0licy-s3cret"}}
    stack.write("app/greeting.txt", "hello")
    with lab.configured(admin_policy=f"{POLICIES}.Appending"):
        stack.service(**program)
        assert "the server's policy has changed setup" in stack.up()
        before, name = pids(stack.outputs()), stack.outputs()["name"]

        stack.service(**program | {"replicas": 2})
        text = stack.up()
        assert "1 kept, 1 added" in text and "can't recover" not in text
        both = pids(stack.outputs())
        assert before.items() < both.items()
        assert "drift" not in stack.preview("--refresh", "--expect-no-changes")

        stack.service(**program | {"replicas": 2, "envs": {"BEHAVIOUR": "crash"}})
        assert "Rolled back" in stack.up(ok=False)
        scenarios.command(stack, "scale", name, "3")
        scenarios.command(stack, "release", name)

        live = scenarios.live(stack, name)
        assert pids(live).items() > both.items()
        assert traffic.get(live["endpoint"], "/file", path="~/audit") == "audited\n"
        scenarios.command(stack, "down", name)


@over("http")
def test_a_policy_that_drops_the_annotation_is_lived_with(engine, lab):
    with lab.configured(admin_policy=f"{POLICIES}.Rebuilding"):
        with pytest.raises(SkyServeError, match="nothing is left running"):
            engine.up(**ONE, envs={"BEHAVIOUR": "crash"})
        before = pids(engine.up(**ONE))
        assert "drops the ownership annotation" in engine.report

        grown = pids(engine.up(**ONE | {"replicas": 2}))

        assert before.items() < grown.items()
        engine.refresh()
        assert "drift" not in engine.report
        assert not engine.preview(**ONE | {"replicas": 2}).changed


@over(wide=["http", "grpc"])
def test_a_full_controller_refuses_a_replacement_and_says_how_to_go_on(engine, lab):
    before = pids(engine.up(**ONE))
    with lab.limited(services=1), pytest.raises(SkyServeError) as raised:
        engine.up(**ONE, load_balancing_policy="round_robin")

    assert "the controller needs room for both" in engine.report
    assert re.search(r"(?s)Max number of services.*delete_before_replace", str(raised.value))
    assert pids(engine.outputs) == before
    engine.up(**ONE, load_balancing_policy="round_robin")


@over(wide=["http"])
def test_an_update_of_large_files_says_that_it_needs_a_bucket(engine, lab, tmp_path):
    (tmp_path / "app/models").mkdir(parents=True)
    (tmp_path / "app/models/v1").write_text(random.Random(1).randbytes(300_000).hex())
    (tmp_path / "app/latest").symlink_to("models/v1")
    engine.up(**ONE, workdir="app")

    with lab.limited(bucket=False), pytest.raises(SkyServeError, match="needs a bucket") as raised:
        engine.up(**ONE, workdir="app", envs={"LABEL": "second"})
    assert "unknown" not in str(raised.value)

    # As a real bucket does, the lab's stand-in drops links.
    endpoint = engine.up(**ONE, workdir="app", envs={"LABEL": "second"})["endpoint"]
    assert len(traffic.get(endpoint, "/file", path="latest")) == 600_000


@over(wide=["http"])
def test_a_replica_that_boots_for_a_minute_costs_few_status_requests(lab, transport, tmp_path):
    sent, _ = status_requests.count(lab, tmp_path / "stack", services=1, boot=60)
    assert 10 < sent <= 30


@over(wide=["http"])
def test_a_service_with_tls_takes_updates(engine, tmp_path):
    certificate = trustme.CA().issue_cert("127.0.0.1")
    certificate.private_key_pem.write_to_path(tmp_path / "key.pem")
    certificate.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    program = ONE | {"tls": {"keyfile": "key.pem", "certfile": "cert.pem"}}
    before = pids(engine.up(**program))

    assert before.items() < pids(engine.up(**program | {"replicas": 2})).items()
    assert before.keys().isdisjoint(pids(engine.up(**program, envs={"LABEL": "second"})))

    engine.refresh()
    assert "drift" not in engine.report
