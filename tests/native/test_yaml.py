"""What the plugin does for a program that has none of our Python classes to speak for it."""

import json
import math
import re
import textwrap

import pytest

from tests.metrics.helpers import free_port
from tests.native.helpers import SECRET
from tests.support import machine, proxy, traffic
from tests.support.engine import QUICK

pytestmark = pytest.mark.slow


def declare(stack, resources, options="{}", properties="{}"):
    """Write a YAML program. The options and properties are those of its service, `svc`."""
    service = f"""
        svc:
          type: skyserve:index:Service
          options: {options}
          properties: {{{json.dumps(QUICK)[1:-1]}, {properties[1:-1]}}}
    """
    body = textwrap.indent(textwrap.dedent(service) + textwrap.dedent(resources), "  ")
    outputs = "outputs:\n  name: ${svc.name}\n  endpoint: ${svc.endpoint}\n"
    stack.write("Pulumi.yaml", f"name: tests\nruntime: yaml\nresources:{body}\n{outputs}")


def ready():
    (service,) = machine.command_json("status")
    return sorted(traffic.pids(service["replica_info"]))


def test_a_number_is_refused_as_text_and_arrives_as_written_once_quoted(stack):
    declare(stack, "", properties="{envs: {PY: 3.10, N: 007}}")
    assert "envs.N: must be a string. Put it in quotes" in stack.up(ok=False)
    declare(stack, "p: {type: 'pulumi:providers:skyserve', properties: {owner: 007}}")
    assert "owner: must be a string. Put it in quotes" in stack.preview(ok=False)

    stack.run("config", "set", "skyserve:owner", "1.10")
    stack.run("config", "set", "--path", "--type", "string", "versions.go", "1.20")
    envs = "{PY: '3.10', N: '007', GO: '${versions.go}'}"
    declare(stack, "", properties=f"{{envs: {envs}, secrets: {{S: {SECRET}}}}}")
    stack.up()

    endpoint = stack.outputs()["endpoint"]
    seen = [traffic.get(endpoint, "/env", name=name) for name in ("PY", "N", "GO")]
    assert seen == ["3.10", "007", "1.20"]
    assert stack.resources()[0]["inputs"]["place"]["owner"].startswith("1.10/tests/dev/")
    assert SECRET not in stack.export() + stack.transcript


def test_pulumis_options_reach_into_the_task_file_and_the_plan_tells_of_an_outage(stack):
    def label():
        return traffic.get(stack.outputs()["endpoint"], "/env", name="LABEL")

    declare(stack, "", "{ignoreChanges: [envs.LABEL]}", "{task_file: task.yaml}")
    stack.write("task.yaml", "envs: {LABEL: first, COLOUR: red}")
    stack.up()
    stack.write("task.yaml", "envs: {LABEL: second, COLOUR: blue}")
    assert "cannot ignore changes" in stack.up(), "The docs say that Pulumi prints this."
    assert traffic.get(stack.outputs()["endpoint"], "/check")["colour"] == "blue"
    assert label() == "first"

    declare(stack, "", "{replaceOnChanges: [envs.LABEL]}", "{task_file: task.yaml}")
    assert "1 replaced" in stack.up()
    assert label() == "second"

    declare(stack, "", properties="{load_balancing_policy: round_robin}")
    assert "if it has the option `deleteBeforeReplace`" in stack.preview()
    config = stack.folder / "Pulumi.dev.yaml"
    config.write_text(config.read_text() + "config:\n  pulumi:autonaming: {mode: verbatim}\n")
    assert "outage: the old service is deleted before" in stack.preview()


def test_replicas_keep_apart_and_go_one_at_a_time_until_one_fails(stack, tmp_path):
    broken = tmp_path / "broken"

    def up(trigger, *names, ok=True):
        replica = {"service": "${svc.name}", "triggers": trigger}
        entry = json.dumps({"type": "skyserve:index:Replica", "properties": replica})
        service = f"{{replicas: 2, setup: test ! -e {broken}}}"
        declare(stack, "\n".join(f"{name}: {entry}" for name in names), properties=service)
        return stack.up(ok=ok)

    def held():
        found = [r for r in stack.resources() if "Replica" in r["type"]]
        return sorted(r["outputs"]["replica_id"] for r in found)

    up("first", "b")
    up("first", "a", "b")
    assert held() == [1, 2]
    assert stack.unchanged()

    with traffic.Traffic(stack.outputs()["endpoint"], streams=False) as requests:
        up("second", "a", "b")
        assert held() == ready() == [3, 4]
        broken.touch()
        assert "The successor of replica" in up("third", "a", "b", ok=False)
        assert ready() in ([3], [4])
    assert not requests.failures


def test_a_saved_plan_allows_for_another_resources_secret_and_never_prints_it(stack):
    """With bare resources in Python, which can derive a secret from an output."""

    def declare(plain):
        stack.program(f"""
            token, idle = "skyserve:index:Service", {QUICK | {"replicas": 0}}
            back = pulumi.CustomResource(token, "back", idle | {{"endpoint": None}})
            key = back.endpoint.apply(lambda _: pulumi.Output.secret({SECRET!r}))
            envs = {{"KEY": key, "PLAIN": {plain!r}}}
            pulumi.CustomResource(token, "front", idle | {{"envs": envs}})
        """)

    stack.env["PULUMI_EXPERIMENTAL"] = "true"
    declare("a")
    stack.preview("--save-plan", "plan.json")
    declare("b")
    refusal = stack.up("--plan", "plan.json", ok=False)

    assert set(re.findall(r"[-+~=]([\w:.]+)\[", refusal.partition("violates plan")[2])) == {"envs"}
    assert SECRET not in refusal


def test_the_engines_read_timeout_bounds_a_refresh(stack):
    """With a bare resource in Python, as the YAML host is older than this option."""
    stack.program(f"""
        options = pulumi.ResourceOptions(custom_timeouts=pulumi.CustomTimeouts(read="3s"))
        pulumi.CustomResource("skyserve:index:Service", "svc", {QUICK | {"replicas": 0}}, options)
    """)
    stack.up()
    with proxy.before(f"http://127.0.0.1:{free_port()}") as busy:
        # Without the timeout, a refresh would sit this out for ten minutes.
        busy.inject(proxy.Refuse(503, retry_after=60), times=math.inf)
        stack.write("moved.json", stack.export().replace('"local"', json.dumps(busy.address)))
        stack.run("stack", "import", "--file", "moved.json")

        assert "503" in stack.refresh(ok=False)
