"""Calls to the local controller that are refused, cut off or left unfinished."""

import contextlib

import pytest

from pulumi_skyserve.client import errors
from pulumi_skyserve.client.local.transport import LocalController
from tests.conformance import driving
from tests.support.clock import Clock


class Killed(BaseException):
    pass


def interfere(controller, faults):
    """`faults` maps a call to its first attempt's error, and to whether that is delivered."""
    real = controller._runner.call

    def call(request, *args):
        error, delivered = faults.pop(type(request).__name__.removesuffix("Request"), (None, True))
        reply = real(request, *args) if delivered else None
        if error:
            raise error
        return reply

    controller._runner.call = call


def sent(label, **keys):
    return driving.submission(driving.service(0, envs={"LABEL": label}, **keys))


@pytest.fixture
def faulty(home):
    with contextlib.closing(LocalController(home)) as made, Clock().with_retries():
        yield made


def test_an_update_that_is_refused_or_left_unfinished_changes_nothing(faulty):
    faulty.create("llm", sent("first"))
    before = faulty.find("llm", "service")

    def assert_unchanged():
        after = faulty.find("llm", "service")
        assert (after.version, after.stored) == (1, before.stored)

    other_policy = sent("refused", service={"load_balancing_policy": "round_robin"})
    with pytest.raises(errors.RefusedError, match="can't change"):
        faulty.update(before, other_policy, "rolling")
    assert_unchanged()
    for last_call in ("AddVersion", "StageVersion"):
        interfere(faulty, {last_call: (Killed(), True)})
        with pytest.raises(Killed):
            faulty.update(before, sent("unfinished"), "rolling")
        assert_unchanged()

    last = sent("last")
    version = faulty.update(before, last, "rolling")
    after = faulty.find("llm", "service")
    assert (after.version, after.stored.annotation) == (version, last.annotation)


def test_each_change_is_made_though_its_link_is_cut_before_or_after_it(faulty):
    for name, delivered in (("before", False), ("after", True)):
        calls = ["CreateService", "AddVersion", "StageVersion", "UpdateService"]
        calls += ["TerminateServices"]
        faults = dict.fromkeys(calls, (errors.TransientError("cut"), delivered))
        interfere(faulty, faults)

        faulty.create(name, sent("first"))
        second = sent("second")
        version = faulty.update(faulty.find(name, "service"), second, "rolling")
        seen = faulty.find(name, "service")
        assert (seen.version, seen.stored.annotation) == (version, second.annotation)
        driving.tear_down(faulty, name)
        assert not faults
