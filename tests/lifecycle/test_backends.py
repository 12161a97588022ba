"""Stacks of one name in two backends, on one controller."""

import dataclasses

import pytest

from pulumi_skyserve.lifecycle import importing, manual_changes, releasing
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.errors import OwnershipError
from pulumi_skyserve.lifecycle.ownership.interrupted import InterruptedCreate
from pulumi_skyserve.model import address
from pulumi_skyserve.model.annotation import Annotation
from tests.support.engine import QUICK, Engine, Report

IDLE = QUICK | {"replicas": 0, "name": "llm"}


def in_backend(backend, state=None):
    made = Engine()
    made.backend, made.current = backend, state
    return made


def annotation(local):
    return local.find("llm", "service").stored.annotation


def test_only_the_state_that_holds_the_token_may_take_a_service_from_another_backend(engine, local):
    engine.up(**IDLE)
    before, other = annotation(local), in_backend("s3://other")

    with pytest.raises(OwnershipError, match=r"in the backend s3://tests\. .* in s3://other"):
        other.up(**IDLE, adopt=True)
    with pytest.raises(OwnershipError, match="in the backend s3://tests"):
        ctx = Context(Report(), stack=other)
        importing.find(ctx, address.LOCAL, "llm", "service", [before.owner])
    assert annotation(local) == before

    moved = in_backend("s3://other", engine.current)
    assert not moved.preview(**IDLE).changed
    moved.up(**IDLE, replace=True)
    assert annotation(local).backend == "s3://other"
    with pytest.raises(OwnershipError, match="in the backend s3://other"):
        engine.up(**IDLE, replace=True)
    engine.destroy()
    moved.destroy()
    assert "Skipped the delete" in engine.report and not local.status("service")


def test_every_version_carries_the_backend_until_the_service_is_released(engine, local):
    engine.up(**IDLE)
    engine.up(**IDLE, envs={"LABEL": "second"})
    live = local.find("llm", "service")
    edited = dataclasses.replace(
        live.stored.task, document=live.stored.task.document | {"setup": ":"}
    )
    after = manual_changes.apply(Context(Report()), live, Desired("llm", address.LOCAL, edited))
    assert after.version > live.version and annotation(local).backend == "s3://tests"

    releasing.release(Context(Report()), local, after)
    assert annotation(local).backend == ""
    in_backend("s3://other").up(**IDLE, adopt=True)
    assert annotation(local).backend == "s3://other"


@pytest.mark.parametrize("change", [{"replace": True}, {"envs": {"LABEL": "second"}}])
def test_a_service_that_records_no_backend_stays_with_its_state(engine, local, change):
    engine.up(**IDLE)
    unrecorded = dataclasses.replace(annotation(local), backend="")
    local.rewrite_annotation(local.find("llm", "service"), unrecorded)

    assert not engine.preview(**IDLE).changed
    with pytest.raises(OwnershipError, match="a backend that it doesn't record"):
        in_backend("s3://other").up(**IDLE)
    engine.up(**IDLE, **change)
    assert annotation(local).backend == "s3://tests"


@pytest.mark.parametrize(
    ("fields", "made"),
    [
        ({}, True),
        ({"interrupted": 1}, True),
        ({"interrupted": 2}, False),  # A third create took it over, and finished.
        ({"from_program": False}, False),
        ({"backend": "s3://other"}, False),
        ({"backend": ""}, False),
        ({"owner": "another"}, False),
    ],
)
def test_what_an_interrupted_create_made(fields, made):
    found = Annotation(**{"owner": "me", "backend": "s3://tests", "from_program": True} | fields)
    twice = InterruptedCreate("me", "service", address.LOCAL, times=2)
    assert twice.made(found, "s3://tests") is made
