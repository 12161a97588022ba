"""No bad version gets a green `up`: the real CLI, locally and through an API server."""
# ruff: noqa: F811 - fixtures are imported

import json

import pytest

from tests.stacks import scenarios
from tests.stacks.test_skypilot import over, stack  # noqa: F401
from tests.support import traffic, wait_until

SAME = {"path": "/check", "contains": "good", "same_as_live": ["colour"]}
ONE = scenarios.GOOD | {"replicas": 1, "settle_seconds": 0, "checks": [SAME]}
SLEEPY = {"min_replicas": 0, "max_replicas": 1, "target_qps_per_replica": 1}
SLEEPY |= {"upscale_delay_seconds": 0, "downscale_delay_seconds": 0}
SERVICES = {
    "asleep": {key: ONE[key] for key in ONE if key != "replicas"} | {"replica_policy": SLEEPY},
    "scaled": ONE,
    "single": ONE,
    "chat": ONE | {"checks": [SAME, {"path": "/events", "contains": "good"}]},
}
CRASH = {"envs": {"LABEL": "bad", "BEHAVIOUR": "crash"}}
BLUE = {"envs": {"LABEL": "bad", "COLOUR": "blue"}}
CRASHED, DIFFERS, BACK = "out of cheese", "differs from", "Rolled back"


def declare(stack, **changes):
    """A service answers 500 to its check while the file `fault` exists, unless it has changed."""
    envs = {"envs": {"LABEL": "good", "FAILS_IF": str(stack.folder / "fault")}}
    lines = []
    for name, usual in SERVICES.items():
        arguments = usual | envs | {"name": name} | changes.get(name, {})
        ignored = ["replicas"] if name == "scaled" else []
        options = f"pulumi.ResourceOptions(ignore_changes={ignored})"
        lines.append(f"skyserve.Service({name!r}, **{arguments!r}, opts={options})")
    stack.program("\n".join(lines))


def assert_fails(stack, **expected):
    errors = scenarios.failures(stack)
    assert errors.keys() == expected.keys(), errors
    for name, words in expected.items():
        assert all(each in errors[name] for each in words), errors[name]


def listed(stack):
    return {s["name"]: s for s in json.loads(scenarios.command(stack, "status", "--json").stdout)}


def running(service):
    return [row for row in service["replica_info"] if not row["status"].startswith("FAILED")]


def answering(stack, *names):
    services = listed(stack)
    urls = [services[name]["endpoint"] for name in names]
    return {wait_until(lambda url=url: traffic.answers(url), interval=0.5) for url in urls}


@pytest.mark.timeout(1500)
@over(wide=["http"], group="evidence", local=True)
def test_each_bad_version_fails_with_its_cause_and_the_old_one_answers(stack):
    def wait_until_at_zero():
        at_zero = ("asleep", "scaled")
        wait_until(lambda: not any(map(running, map(listed(stack).get, at_zero))), interval=1)

    declare(stack)
    stack.up()
    scenarios.command(stack, "scale", "scaled", 0)
    stack.refresh()
    wait_until_at_zero()

    broken_stream = {"envs": {"LABEL": "bad", "STREAM_ERROR": "the engine is dead"}}
    declare(
        stack, asleep=CRASH, scaled=BLUE, single=BLUE | {"max_unavailable": 1}, chat=broken_stream
    )
    assert_fails(
        stack,
        asleep=[CRASHED, BACK],
        scaled=[DIFFERS, BACK],
        single=[DIFFERS, 'live: "red"', BACK],
        chat=["the engine is dead", BACK],
    )
    assert answering(stack, "single", "chat") == {"good"}
    for name in ("asleep", "scaled"):  # A request would keep it awake for a minute.
        assert "LABEL: good" in scenarios.command(stack, "get", name).stdout
    wait_until_at_zero()
    process = traffic.get(listed(stack)["single"]["endpoint"])

    renamed, unwaited = BLUE | {"name": "renamed"}, BLUE | {"wait": False}
    declare(stack, asleep=BLUE, scaled=CRASH, single=renamed, chat=unwaited)
    assert_fails(stack, asleep=[DIFFERS, BACK], scaled=[CRASHED, BACK], single=[DIFFERS])
    scenarios.command(stack, "scale", "scaled", 1)
    assert answering(stack, "asleep", "scaled", "single") == {"good"}
    services = listed(stack)
    assert "renamed" not in services
    wait_until(lambda: traffic.answers(services["chat"]["endpoint"]) == "bad", interval=0.5)

    declare(stack, scaled={"readiness_probe": scenarios.PROBE | {"path": "/missing"}}, chat=BLUE)
    with traffic.Traffic(services["scaled"]["endpoint"], streams=False, pause=0.2) as load:
        tried = "tried on a live replica, and GET /missing answered 404"
        assert_fails(stack, scaled=[tried], chat=[DIFFERS, BACK])
    assert load.labels and not load.failures
    assert listed(stack)["scaled"]["version"] == services["scaled"]["version"]
    assert answering(stack, "scaled", "chat") == {"good"}

    # This replacement deletes first. If such a delete fails, `--continue-on-error` hangs Pulumi.
    declare(stack, single=BLUE | {"load_balancing_policy": "round_robin"})
    text = stack.up(ok=False)
    assert DIFFERS in text and BACK in text, text
    assert answering(stack, "single") == {"good"}
    assert traffic.get(services["single"]["endpoint"]) == process

    stack.write("fault", "")
    declare(stack, single={"envs": {"LABEL": "fixed"}})
    text = stack.up()
    assert answering(stack, "single") == {"fixed"}, text
