"""Scaling on open requests and by a schedule. This module reads only the time zones."""

import dataclasses
import datetime
import re
import zoneinfo
from typing import Annotated

from msgspec import Meta

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.task.errors import nearest

#: The `target_qps_per_replica` that `scaling` gives a task that has none. The odd value tells it
#: from a target of the user's own, by which the rate of real requests would count too.
SUPPLIED_QPS = 1.0001

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY_MINUTES = 24 * 60
_WEEK_MINUTES = 7 * _DAY_MINUTES
_MOST_WINDOWS = 100


@dataclasses.dataclass(frozen=True)
class ScheduleWindow:
    """A time of the week in which a service keeps a number of replicas, even with no traffic."""

    min_replicas: Annotated[int, Meta(ge=1, le=1_000_000)]
    """The fewest replicas in this window."""
    days: str = "mon-sun"
    """The days on which it starts, such as `mon-fri` or `sat,sun`."""
    start: str = "00:00"
    """When it starts, as `HH:MM`."""
    end: str = "24:00"
    """When it ends. A time before `start` is on the next day."""

    def __post_init__(self) -> None:
        self.spans()

    def spans(self) -> list[tuple[int, int]]:
        """Each start, in minutes since Monday began, with the length in minutes."""
        start, end = _minutes(self.start, "start"), _minutes(self.end, "end")
        if start in (end, _DAY_MINUTES):
            raise SkyServeError(
                "scaling.schedule: a window must start before 24:00, and end at another time. "
                "For a whole day, write 00:00 to 24:00."
            )
        length = end - start if end > start else end - start + _DAY_MINUTES
        return [(day * _DAY_MINUTES + start, length) for day in sorted(_days(self.days))]

    def covers(self, minute: int) -> bool:
        return any((minute - start) % _WEEK_MINUTES < length for start, length in self.spans())


@dataclasses.dataclass(frozen=True)
class Scaling:
    """Scaling on open requests and by a schedule, within the task's own limits and delays."""

    target_concurrency: Annotated[float, Meta(ge=0.1, le=1_000_000)] | None = None
    """How many open and waiting requests one replica should have."""
    schedule: tuple[ScheduleWindow, ...] = ()
    """Windows in which to keep more replicas. Where two overlap, the higher count applies."""
    timezone: str = "UTC"
    """The schedule's time zone, as an IANA name such as `Europe/Berlin`."""

    def __post_init__(self) -> None:
        if self.target_concurrency is None and not self.schedule:
            raise SkyServeError("scaling: it needs `target_concurrency`, a `schedule`, or both.")
        if len(self.schedule) > _MOST_WINDOWS:
            raise SkyServeError(f"scaling.schedule: it may have at most {_MOST_WINDOWS} windows.")

    def scheduled(self, at: float) -> int:
        """The replicas that the schedule keeps at a Unix time, by the wall clock of its zone."""
        wall = datetime.datetime.fromtimestamp(at, zoneinfo.ZoneInfo(self.timezone))
        return self._at_minute(wall.weekday() * _DAY_MINUTES + wall.hour * 60 + wall.minute)

    def week(self) -> dict[int, float]:
        """The fraction of a week for which the schedule keeps each count, 0 included."""
        spans = [span for window in self.schedule for span in window.spans()]
        edges = {(start + each) % _WEEK_MINUTES for start, length in spans for each in (0, length)}
        minutes = sorted({0, *edges})
        found: dict[int, float] = {}
        for begins, ends in zip(minutes, [*minutes[1:], _WEEK_MINUTES], strict=True):
            count = self._at_minute(begins)
            found[count] = found.get(count, 0) + (ends - begins) / _WEEK_MINUTES
        return found

    def _at_minute(self, minute: int) -> int:
        return max((each.min_replicas for each in self.schedule if each.covers(minute)), default=0)


def check_timezone(name: str) -> None:
    known = zoneinfo.available_timezones() - {"localtime"}  # Each machine has its own of that.
    if name not in known:
        guess = nearest(name, known)
        fix = f"Did you mean {guess}?" if guess else "Use one such as Europe/Berlin."
        raise SkyServeError(f"scaling.timezone: should be the IANA name of a time zone. {fix}")


def _minutes(text: str, key: str) -> int:
    match = re.fullmatch(r"(\d?\d):([0-5]\d)", text.strip(), re.ASCII)
    minutes = int(match[1]) * 60 + int(match[2]) if match else None
    if minutes is None or minutes > _DAY_MINUTES:
        raise SkyServeError(
            f"scaling.schedule: `{key}` should be a time from 00:00 to 24:00, such as 08:30."
        )
    return minutes


def _days(text: str) -> set[int]:
    """A range may run over the weekend, as `fri-mon` does."""
    found = set()
    for part in text.split(","):
        first, dash, last = part.partition("-")
        begins, ends = _day(first), _day(last if dash else first)
        found |= {(begins + each) % 7 for each in range((ends - begins) % 7 + 1)}
    return found


def _day(text: str) -> int:
    name = text.strip().lower()
    for number, day in enumerate(_DAYS):
        if len(name) >= 3 and day.startswith(name):
            return number
    raise SkyServeError(
        "scaling.schedule: `days` should be days or ranges of days with commas between them, "
        "such as mon-fri or sat,sun."
    )
