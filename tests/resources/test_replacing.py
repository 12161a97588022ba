"""The plan when the engine checks twice with no diff between, as for `replacement_trigger`."""

import pytest

from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.resources.contract import UNKNOWN, ProgramInfo
from tests.support.engine import QUICK, Report

URN = "urn:pulumi:dev::tests::skyserve:index:Service::svc"
FIXED = {"load_balancing_policy": "round_robin"}


def plan(engine, arguments, declared=1):
    ctx = Context(Report(), engine.connect)
    for olds in (engine.current.inputs, {}):
        engine.handler.check(ctx, olds, arguments, ProgramInfo(URN, "org", declared=declared))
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


def test_through_an_api_server_it_takes_a_version_with_that_updates_risks(engine, local, tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/model").write_text("weights")
    program = QUICK | {"name": "llm"}
    server = {"controller": "https://sky.invalid"}
    engine.connect = lambda _: local  # The plan goes by the address, and only lists the services.

    engine.up(**program)
    kept = plan(engine, program | server)
    engine.up(**program, workdir="app")
    replaced = plan(engine, program | server | {"workdir": "app"})

    assert "with a new version, and nothing restarts" in kept
    assert "possible outage: through an API server" in kept
    assert "with a new version, which replaces its replicas" in replaced
