"""A retry policy on a fake clock, whose sleep only moves its time forward."""

import contextlib

from pulumi_skyserve.lifecycle import watching
from pulumi_skyserve.lifecycle.context import Context
from tests.support.engine import Report


class Clock:
    def __init__(self):
        self.time, self.report, self._alarms = 0.0, Report(), []
        self.ctx = Context(self.report, now=lambda: self.time, sleep=self._sleep)
        self.cancelled = self.ctx.run.cancelled

    def at(self, time, action):
        """Do something in the sleep that reaches this time."""
        self._alarms.append((time, action))

    @contextlib.contextmanager
    def with_retries(self, timeout=None):
        with watching.with_retries(self.ctx, timeout):
            yield self

    def _sleep(self, seconds):
        self.time += seconds
        for alarm in [alarm for alarm in self._alarms if alarm[0] <= self.time]:
            self._alarms.remove(alarm)
            alarm[1]()
