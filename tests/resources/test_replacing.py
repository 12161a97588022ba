"""The plan when the engine checks twice with no diff between, as for `replacement_trigger`."""

import pytest

from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.resources.contract import UNKNOWN, Setting
from tests.support.engine import QUICK, Report

URN = "urn:pulumi:dev::tests::skyserve:index:Service::svc"
FIXED = {"load_balancing_policy": "round_robin"}


def plan(engine, arguments, declared=1):
    ctx = Context(Report())
    for olds in (engine.current.inputs, {}):
        engine.handler.check(ctx, olds, arguments, Setting(URN, "org", declared=declared))
    return "\n".join(ctx.report.lines)


@pytest.mark.parametrize(
    ("name", "words"),
    [(None, "the endpoint changes: the new service starts first"), ("llm", "will fail")],
)
def test_it_follows_from_what_is_live(engine, name, words):
    program = QUICK | {"replicas": 0, "secrets": {"KEY": "hidden-old"}}
    program |= {"name": name} if name else {}
    engine.up(**program)

    assert words in plan(engine, program | FIXED)
    assert "if its name stays" in plan(engine, program | {"name": UNKNOWN})
    rotated = plan(engine, program | {"secrets": {"OTHER": "hidden-new"}})
    assert "secrets.KEY: removed (secret)" in rotated
    assert "hidden-" not in rotated
    assert "outage" not in plan(engine, program)
    assert "possible outage" in plan(engine, program, declared=0)
