"""`Pool`, `Replica` and autoscaling on the local controller, with the real CLI."""

import ssl

import httpx
import pytest
import trustme

from tests.stacks import scenarios
from tests.support import RUN, machine, traffic, wait_until

pytestmark = pytest.mark.slow


def test_a_pool_grows_runs_jobs_and_is_not_destroyed_under_one(stack):
    pool = {"cls": "Pool", "name": "batch", "setup": "echo from setup > note"}
    stack.service(**pool, workers=1)
    stack.up()
    stack.service(**pool, workers=3)
    assert "workers 1 → 3: 1 kept, 2 added" in stack.up()
    assert [row["replica_id"] for row in stack.outputs()["replica_info"]] == [1, 2, 3]

    def submit(*argv):
        return machine.command("jobs", "submit", "batch", "--", *argv).stdout.strip()

    assert machine.command("jobs", "logs", submit("cat", "note")).stdout == "from setup\n"
    assert machine.command("jobs", "logs", submit("echo", "$(id); *")).stdout == "$(id); *\n"
    assert machine.command("jobs", "logs", submit("exit 3"), check=False).returncode == 100
    long = submit("sleep", "600")
    assert f"unfinished jobs: {long}" in stack.destroy(ok=False)
    assert machine.command_json("jobs", "queue")[0]["status"] == "RUNNING"
    machine.command("jobs", "cancel", long)
    stack.destroy()
    assert machine.command_json("status") == []


def test_a_trigger_recycles_that_replica_alone(stack):
    name = scenarios.recycle(stack)

    machine.command("terminate-replica", name, 1)
    wait_until(lambda: scenarios.live(stack, name)["ready_replicas"] == 2, interval=0.5)
    stack.up("--refresh", "--expect-no-changes")
    assert stack.outputs() == {"name": name, "a": 4, "b": 3}

    assert "replica 4 is the last one ready, so it keeps running" in stack.destroy()
    assert machine.command_json("status") == []


def test_a_service_scales_from_zero_and_back_behind_tls(stack):
    authority, trust = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trust)
    certificate = authority.issue_cert("127.0.0.1")
    certificate.private_key_pem.write_to_path(stack.folder / "key.pem")
    certificate.cert_chain_pems[0].write_to_path(stack.folder / "cert.pem")
    policy = {"min_replicas": 0, "max_replicas": 3, "target_qps_per_replica": 0.1}
    policy |= {"upscale_delay_seconds": 1, "downscale_delay_seconds": 1}
    tls = {"keyfile": "key.pem", "certfile": "cert.pem"}
    stack.service(run=RUN, ports=8080, name="api", replica_policy=policy, tls=tls)
    stack.up()
    made = stack.outputs()
    assert made["endpoint"].startswith("https://")
    assert made["replica_info"] == []

    def rows():
        return scenarios.live(stack, "api")["replica_info"]

    with httpx.Client(verify=trust, trust_env=False, timeout=60) as client:
        assert [client.get(made["endpoint"]).status_code for _ in range(30)] == [200] * 30
    wait_until(lambda: len(traffic.pids(rows())) == 3)
    assert stack.unchanged("--refresh")
    wait_until(lambda: not rows(), timeout=120, interval=3)
