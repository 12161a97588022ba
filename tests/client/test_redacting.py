"""A transport that never thinks of secrets still shows none."""

import dataclasses
import traceback

import pytest

from pulumi_skyserve.client import errors
from pulumi_skyserve.client.interface import Controller
from pulumi_skyserve.model import address
from pulumi_skyserve.model.snapshot import Snapshot, Stored
from pulumi_skyserve.redaction import earlier_secrets
from tests.conformance import driving

OLD = driving.submission(driving.service(secrets={"TOKEN": "hush"}))
NEW = driving.submission(driving.service(secrets={"TOKEN": "hush-more"}))
ANNOTATION = dataclasses.replace(
    OLD.annotation, earlier_secrets=earlier_secrets.remember((), ["gone"], "h")
)
LIVE = Snapshot("a", "service", "READY", 1, "h", load_stored=lambda: Stored(OLD.task, ANNOTATION))
QUOTED = "from hush to hush-\x1b[0mmore"


class Careless(Controller):
    identity = status = create = update = terminate = terminate_replica = None

    def new_call(self, live, submission):
        raise errors.RefusedError(QUOTED) from ValueError(QUOTED)

    def logs(self, live):
        yield "hush, and once gone\n"
        raise errors.UnreachableError("lost at hush")


def test_the_error_of_a_new_call_keeps_its_type_and_loses_both_versions_secrets():
    with pytest.raises(errors.RefusedError) as raised:
        Careless(address.LOCAL).new_call(LIVE, submission=NEW)
    assert str(raised.value) == "from [secret] to [secret]"
    assert "hush" not in "".join(traceback.format_exception(raised.value))


def test_a_log_and_its_error_lose_present_and_earlier_secrets():
    lines = Careless(address.LOCAL).logs(LIVE)
    assert next(lines) == "[secret], and once [secret]\n"
    with pytest.raises(errors.UnreachableError, match=r"^lost at \[secret\]$"):
        next(lines)
