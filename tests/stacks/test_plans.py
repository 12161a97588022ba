"""Plans and their prices, with the real CLI, on the dynamic providers and the plugin."""

import json
import shutil

import pytest

from tests.native.helpers import DYNAMIC, NATIVE
from tests.packaging import tools
from tests.support import ROOT, machine, price_catalog
from tests.support.engine import QUICK

pytestmark = pytest.mark.slow


def summary(stack):
    preview = stack.run("preview", "--json", "--show-sames").text
    return machine.command("summary", input=preview).stdout


def test_a_file_a_variable_and_a_secret_are_named_once_and_no_secret_shows(either):
    def declare(word):
        either.write("app/prompt.txt", word)
        given = QUICK | {"envs": {"MODEL": word}, "secrets": {"KEY": f"hidden-{word}"}}
        either.program(f"""
            llm = skyserve.Service("llm", workdir="app", on_failure="keep", **{given!r})
            skyserve.Service("front", envs={{"LLM": llm.endpoint}}, **{QUICK!r})
        """)

    declare("one")
    either.up()
    declare("two")

    table, diff, markdown = either.preview(), either.preview("--diff"), summary(either)

    lead, _, plans = markdown.partition("**Total:**")
    assert "llm: secrets.KEY: changed (secret)" in lead
    for text in (table, diff, plans):
        for line in ('envs.MODEL: "one" → "two"', "secrets.KEY: changed (secret)", "edited prompt"):
            assert text.count(line) == 1, text
        assert "front:" not in text or "Pulumi doesn't know yet" in text
    (row,) = [line for line in table.splitlines() if "Service llm update" in line]
    assert "llm: rolling update" in row, "A warning has displaced the plan."
    assert "readiness_probe" not in diff
    assert "hidden-" not in either.transcript


def test_drift_has_one_direction_and_summary_leads_with_what_clients_will_notice(stack):
    def declare(n):
        check = {"headers": {"Authorization": f"hidden-header-{n}"}}
        stack.module = NATIVE
        stack.program(f"""
            quick, options = {QUICK!r}, pulumi.ResourceOptions
            skyserve.Service("llm", name="llm", secrets={{"KEY": "hidden-{n}"}}, **quick)
            skyserve.Service("moved", name="moved-{n}", **quick)
            skyserve.Service("checked", checks=[{check!r}], **quick)
            first = options(replacement_trigger={n}, delete_before_replace=True)
            skyserve.Service("cut", **quick, opts=first)
        """)

    declare(1)
    stack.up()
    machine.command("scale", "llm", 2)
    declare(2)

    preview = stack.run("preview", "--json", "--refresh").text
    steps = json.JSONDecoder().raw_decode(preview, preview.index("{"))[0]["steps"]
    markdown = machine.command("summary", input=f"a banner\n{preview}\nerror: more").stdout
    steps_alone = machine.command("summary", input=json.dumps({"steps": steps})).stdout

    assert steps_alone.startswith("**Outages**\n\n```text\ncut: outage: it is deleted before its")
    lead, _, rest = markdown.partition("**Total:**")
    assert lead.count("outage:") == lead.count("cut: outage:") == 1
    assert "moved: the endpoint changes" in lead
    assert "llm: secrets.KEY: changed (secret)" in lead
    assert "checked: checks: changed (secret)" in lead
    assert "| `llm` | update | `2 → 1` |" in rest and "| `cut` | replace | `1` |" in rest
    refreshed = stack.refresh()
    assert (rest.count("replicas: 2 → 1"), refreshed.count("replicas: 2 → 1")) == (1, 0)
    for text in (rest, refreshed):
        assert "the live task differs in replicas" in text and "replicas is now 2" in text
        assert "1 → 2" not in text
    assert "hidden-" not in stack.transcript


@pytest.mark.lab
@pytest.mark.xdist_group("stacks-skylet")
def test_costs_and_ceilings_need_no_controller(either, lab, tmp_path):
    def declare(replicas, **ceiling):
        given = QUICK | {"resources": {"accelerators": "A10G"}, "replicas": replicas, **ceiling}
        either.program(f'pulumi.export("cost", skyserve.Service("llm", **{given!r}).cost_per_hour)')

    prices = price_catalog.write(tmp_path / "prices") / "aws/vms.csv"
    either.env["SKYSERVE_CONTROLLER"] = lab.address("grpc")
    either.run("config", "set", "--plaintext", "skyserve:price_catalog", str(tmp_path / "prices"))
    declare(2)
    assert "$0.00/h → $4.00/h" in either.up()
    assert either.outputs() == {"cost": 4}

    with lab.stopped("grpc"):
        declare(3)
        text = either.preview()
        assert "$4.00/h → $6.00/h" in text and "+$1,460 a month; peak $6.00/h" in text
        assert "The plan rests on Pulumi's state alone" in text
        declare(3, max_cost_per_hour=5)
        refusal = either.preview(ok=False)
        assert "peak is $6.00/h, and max_cost_per_hour is $5.00/h" in refusal
        assert "at most 2 replicas" in refusal
        declare(1, max_cost_per_hour=1)
        assert "It is let through" in either.preview()

    declare(3, max_cost_per_hour=5)
    assert "This plan is refused" in either.up(ok=False)
    declare(2)
    prices.write_text(prices.read_text().replace(",2,1.0,us-east-1", ",1.5,1.0,us-east-1"))
    assert either.unchanged("--refresh")
    declare(1, max_cost_per_hour=1)
    either.up()
    assert either.outputs() == {"cost": 1.5}
    assert "-$1,095 a month" in either.destroy()


@pytest.mark.parametrize("either", [DYNAMIC, NATIVE], indirect=True)
def test_the_budget_pack_adds_up_the_whole_stack(either, tmp_path):
    def declare(second):
        given = QUICK | {"resources": {"accelerators": "H100"}, "controller": "local"}
        either.program(f"""
            skyserve.Service("first", replicas=2, secrets={{"K": "hidden"}}, **{given!r})
            skyserve.Service("second", **{given | second!r})
        """)

    pack = shutil.copytree(ROOT / "examples/budget-pack", tmp_path / "pack")
    (pack / "venv").symlink_to(tools.policy_environment())
    either.run("config", "set", "--path", "skyserve:gpu_prices.H100", "12.5")

    declare({"replicas": 1})
    either.preview("--policy-pack", str(pack))
    either.up("--policy-pack", str(pack))
    declare({"replicas": 2})
    assert "up to $50.00/h" in either.preview("--policy-pack", str(pack), ok=False)
    declare({"controller": "grpc://127.0.0.1:1", "resources": {"accelerators": "L4"}})
    assert "second has no known cost" in either.preview("--policy-pack", str(pack), ok=False)
