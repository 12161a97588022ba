"""Status pickles, from friend and foe."""

import base64
import contextlib
import os
import pickle
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pulumi_skyserve.client import status
from pulumi_skyserve.client.errors import ControllerError
from pulumi_skyserve.client.rpc import pickles
from pulumi_skyserve.model.snapshot import Stored
from pulumi_skyserve.redaction import earlier_secrets

ROWS = [{"replica_id": 1, "version": 1, "status": "READY", "used_by": [4], "novel": {"a": (1,)}}]
ENUM = b"csky.serve.serve_state\nReplicaStatus\n"


def record(**raw):
    return pickles.Record({key: base64.b64encode(value).decode() for key, value in raw.items()})


def test_both_spellings_of_an_enum_become_its_word():
    assert pickles.loads(ENUM + b"(VREADY\ntR.") == "READY"
    assert pickles.loads(b"cbuiltins\ngetattr\n(" + ENUM + b"VNEW_WORD\ntR.") == "NEW_WORD"


@pytest.mark.parametrize("protocol", range(6))
def test_a_pickle_that_would_run_code_runs_nothing(tmp_path, protocol):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    data = pickle.dumps([{"replica_id": 7, "handle": Payload()}], protocol)

    assert pickles.loads(data) == [{"replica_id": 7, "handle": None}]
    assert not (tmp_path / "ran").exists()


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=12, max_size=30))
def test_a_dropped_secret_is_hidden_by_its_fingerprint_alone(secret):
    known = earlier_secrets.remember(
        earlier_secrets.remember((), [secret], "salt"), ["a later one"], "salt"
    )

    assert secret not in "".join(known)
    assert earlier_secrets.redact(f"KEY={secret}, more\n", known, "salt") == "KEY=[secret], more\n"
    assert earlier_secrets.redact(f"KEY={secret}", known, "another salt") == f"KEY={secret}"


def test_getattr_reaches_nothing_else():
    assert pickles.loads(b"cbuiltins\ngetattr\n(Vtext\nV__class__\ntR.") is None


BOMBS = {
    "a huge length": r"b'\x8e' + (1 << 40).to_bytes(8, 'little')",
    "a huge memo index": r"b'Nr\xff\xff\xff\x7f.'",
    "shared lists": r"b']' + b'2\x86' * 60 + b'.'",
    "a cycle": r"b']2a.'",
    "deep lists": r"b']' * 100000 + b'a' * 99999 + b'.'",
    "a deep key": r"b'})' + b'\x85' * 1000000 + b'Ns.'",
    "a shared key": r"b'})' + b'2\x86' * 60 + b'Ns.'",
    "a shared key by memo": r"b'})' + b'q\x00h\x00\x86' * 60 + b'Ns.'",
}


def test_bombs_are_refused_or_defused_under_a_cap_on_memory_and_time():
    script = f"""
import base64, resource, sys
from pulumi_skyserve.client import errors
from pulumi_skyserve.client.rpc import pickles
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
if sys.platform == "linux":
    resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
for name, bomb in {BOMBS!r}.items():
    try:
        assert not pickles.Record({{"key": base64.b64encode(eval(bomb)).decode()}})["key"]
    except errors.ControllerError as error:
        assert "MemoryError" not in str(error)
        print(name)
"""
    refused = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert refused.splitlines() == ["a huge length", "shared lists", "a cycle", "deep lists"]


@settings(max_examples=500, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 200), st.binary(max_size=3)), max_size=4))
def test_a_damaged_pickle_decodes_or_is_a_typed_error(edits):
    data = bytearray(pickle.dumps(ROWS, 4))
    for position, replacement in edits:
        data[position % len(data) : position % len(data) + 1] = replacement
    found = record(name=pickle.dumps("llm"), replica_info=bytes(data))

    with contextlib.suppress(ControllerError):
        seen = status.snapshot(found, "service", "host", Stored)
        assert all(isinstance(row.replica_id, int) for row in seen.replicas)


JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from([*ROWS[0], "endpoint", "launched_at"]), inner, max_size=4)
    ),
    max_leaves=12,
)
KEYS = ["status", "version", "active_versions", "replica_info", "load_balancer_port", "hash"]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.dictionaries(st.sampled_from(KEYS), JSON))
def test_any_shape_decodes_or_is_a_typed_error(fields):
    with contextlib.suppress(ControllerError):
        seen = status.snapshot({"name": "llm", **fields}, "service", "host", Stored)
        assert isinstance(seen.status, str)
        assert isinstance(seen.version, int)


@pytest.mark.parametrize(
    ("fields", "unknown", "shown"),
    [
        ({"status": "READY"}, True, "UNKNOWN"),
        ({"status": "CONTROLLER_INIT"}, True, "UNKNOWN"),
        ({"status": "NO_REPLICA", "workspace": None}, False, "NO_REPLICA"),
        ({"status": "CONTROLLER_FAILED"}, True, "CONTROLLER_FAILED"),
        ({"status": "CONTROLLER_INIT", "workspace": None}, False, "CONTROLLER_INIT"),
        ({"status": "NO_REPLICA", "workspace": "default"}, False, "NO_REPLICA"),
        ({"status": "NO_REPLICA", "target_num_replicas": 0}, False, "NO_REPLICA"),
    ],
)
def test_a_failed_record_is_told_from_one_with_no_replicas(fields, unknown, shown):
    bare = {"name": "llm", "serve_version": 6, "replica_info": [], "target_num_replicas": None}
    seen = status.snapshot(bare | fields, "service", "host", Stored)
    assert (seen.replicas_unknown, seen.status) == (unknown, shown)
