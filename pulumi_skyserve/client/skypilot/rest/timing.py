"""When to send an update that renumbers serving replicas, so that it opens no gap.

Such an update must land early enough for a round of probes to end before the load balancer's next
sync. An API server can't be told when to apply it, so it is sent to land just after a sync.
"""

import itertools
import re
import statistics
from collections.abc import Iterable

#: How many lines of a controller's log reach back over a few syncs.
LOG_LINES = 1000

_SYNC = re.compile(r"\d\d:(\d\d):(\d\d\.\d+) .*POST /controller/load_balancer_sync")
#: Every time zone is a whole number of quarter hours from UTC, so the log's zone needn't be known.
_QUARTER_HOUR = 900
#: An update runs three commands on the controller, each about as slow as a status call. An update
#: that lands early does the most harm, so this estimate is lower than three.
_STATUS_CALLS_TO_LAND = 2
_MARGIN_SECONDS = 0.5
_LONGEST_PERIOD = 30


def pause_seconds(log: Iterable[str], now: float, status_seconds: float) -> float:
    """How long to wait before sending. It is 0 if the log or the two clocks can't be trusted."""
    syncs = [60 * int(found[1]) + float(found[2]) for line in log if (found := _SYNC.search(line))]
    if len(syncs) < 2:
        return 0
    period = statistics.median((b - a) % _QUARTER_HOUR for a, b in itertools.pairwise(syncs))
    since_last = (now - syncs[-1]) % _QUARTER_HOUR
    if not 0 < period <= _LONGEST_PERIOD or since_last > 3 * period + status_seconds:
        return 0
    return (_MARGIN_SECONDS - since_last - _STATUS_CALLS_TO_LAND * status_seconds) % period
