"""When an update that keeps replicas is sent, going by the controller's log."""

import pytest

from pulumi_skyserve.client.skypilot import remote
from pulumi_skyserve.client.skypilot.rest import timing

NOON = 1_800_000_000 // 3600 * 3600


def log(*times):
    line = 'I 12-25 {} PID=1 httptools_impl.py:476] "POST /controller/load_balancer_sync" 200\n'
    return ["No scaling needed.\n", *map(line.format, times)]


@pytest.mark.parametrize(
    ("lines", "now", "status_seconds", "pause"),
    [
        (log("11:59:40.000", "12:00:00.000"), 3, 0, 17.5),
        (log("11:59:40.000", "12:00:00.000"), 3, 2, 13.5),
        (log("11:59:40.000", "12:00:00.000"), 19, 2, 17.5),
        (log("17:44:40.000", "17:45:00.000"), 3, 2, 13.5),
        (log("11:59:40.000", "12:00:00.000"), 200, 2, 0),
        (log("11:59:40.000", "12:00:00.000"), -5, 2, 0),
        (log("12:00:00.000"), 3, 2, 0),
    ],
)
def test_pause(lines, now, status_seconds, pause):
    assert timing.pause_seconds(lines, NOON + now, status_seconds) == pytest.approx(pause)


DECISION = "All replica info for autoscaler: []\n"


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([*log("11:59:40.000"), DECISION, *log("12:00:00.500"), DECISION], NOON + 0.5),
        ([*log("17:45:00.500"), DECISION, *log("17:45:03.000")], NOON + 0.5),
        ([DECISION, *log("12:00:00.500")], 0),
        (log("12:00:00.500"), None),
    ],
)
def test_a_decision_is_dated_by_the_line_before_it(lines, expected):
    assert remote.decided_after("".join(lines).encode(), NOON + 5) == expected
