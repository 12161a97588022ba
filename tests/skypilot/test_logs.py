import pytest

from pulumi_skyserve.client import errors
from pulumi_skyserve.client.interface import Controller
from pulumi_skyserve.client.skypilot import logs
from pulumi_skyserve.model import address
from pulumi_skyserve.model.snapshot import Snapshot, Stored
from tests.conformance import driving

SENT = driving.submission(driving.service(secrets={"TOKEN": "hush-hush"}))
LIVE = Snapshot("a", "service", "READY", 1, load_stored=lambda: Stored(SENT.task, SENT.annotation))


def read(pieces, target="controller", replica_id=None, tail=None):
    def fetch(follow, tail):
        yield from pieces

    class Replaying(Controller):
        identity = status = create = update = terminate = terminate_replica = None

        def logs(self, live):
            return logs.read(fetch, live, target, replica_id, False, tail)

    return list(Replaying(address.LOCAL).logs(LIVE))


def test_a_secret_split_across_pieces_is_redacted():
    assert read(["a hush-", "hush b\r\n\nla", "st"]) == ["a [secret] b\n", "\n", "last\n"]


def test_skypilots_remarks_are_left_out():
    pieces = ["\x1b[33mStart streaming logs for x\x1b[0m\n<sky-payload>1</sky-payload>\none\n\n"]
    assert read(pieces, "replica", 1) == ["one\n"]
    assert read(pieces, "replica", 1, tail=0) == []


def test_the_log_of_a_removed_replica_is_refused_in_plain_words():
    said = "ValueError: \x1b[31mFailed to find replica 4. Please use `sky serve status`\n"

    with pytest.raises(errors.RefusedError, match="Replica 4 has been removed"):
        read(["Traceback (most recent call last):\n", said], "replica", 4)


def test_tasks_are_cut_from_a_controllers_log():
    log = (
        "Replica config changed (rest), skipping. old: {'secrets': {'TOKEN': 'retired'}}\n"
        "Cleaning up storage for version 1, yaml_content: run: retired\n"
        "secrets:\n\n  TOKEN: retired\n"
        "Service a failed to clean up.\n"
    )
    assert read([log]) == [
        "Replica config changed (rest), skipping.\n",
        "Cleaning up storage for version 1.\n",
        "Service a failed to clean up.\n",
    ]


def test_a_service_that_has_gone_is_an_error_and_no_log_line():
    with pytest.raises(errors.RefusedError, match="does not exist"):
        read(["Service 'a' does not exist.\n"])
