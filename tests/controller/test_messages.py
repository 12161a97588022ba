"""A daemon and a load balancer of different releases must understand each other."""

import json

import msgspec
import pytest

from pulumi_skyserve.traffic import messages

ROUTE = (
    '{"type": "Route", "port": 1, "least_load": true, "stream_timeout_seconds": 2.0, "tls": null,'
    ' "log": "l", "secrets": [], "targets": [{"replica_id": 3, "port": 4, "sockets": [5]}],'
    ' "wakes": true, "call": 0}'
)


@pytest.mark.parametrize(
    "released",
    [
        ROUTE,
        '{"type": "Attached", "pid": 1, "build": "0.1.0+1", "call": 2}',
        '{"type": "Demand", "port": 1, "requests": 2, "held": true, "call": 0}',
        '{"type": "Suspect", "port": 1, "replica_id": 2, "call": 0}',
        '{"type": "Broken", "port": 1, "reason": "r", "call": 0}',
    ],
)
def test_a_released_message_is_read_and_written_unchanged(released):
    message = msgspec.json.decode(released, type=messages.Message)

    assert json.loads(msgspec.json.encode(message)) == json.loads(released)
