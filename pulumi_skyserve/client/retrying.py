"""Retries calls after transient errors, in the same way for every transport.

Operations share controllers, so each operation sets its own `RetryPolicy` around its calls, using
`with_retries`. A call that has no policy is retried only briefly.
"""

import contextlib
import contextvars
import dataclasses
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

import tenacity

from pulumi_skyserve.client import errors
from pulumi_skyserve.errors import SkyServeError

Result = TypeVar("Result")

#: How long one attempt at a call may take.
CALL_TIMEOUT = 60.0
#: Every call is retried for at least this long, whatever the retry policy says.
_BRIEF_SECONDS = 2.0
#: A change whose connection was lost may take this long to show on the controller.
_ARRIVAL_SECONDS = 5.0
#: A cancellation is noticed within this time.
TICK_SECONDS = 0.5
_BACKOFF = tenacity.wait_exponential(multiplier=0.1, exp_base=3, max=8)


@dataclasses.dataclass
class RetryPolicy:
    """How long one operation waits for a controller, and where it shows the wait."""

    seconds: float = 0
    show: Callable[[str], None] = lambda text: None
    #: This function raises if the run has been cancelled.
    check_cancelled: Callable[[], None] = lambda: None
    now: Callable[[], float] = time.monotonic
    sleep: Callable[[float], None] = time.sleep
    #: When the current outage began; a successful call resets it. All calls during one outage share
    #: `seconds`, so the clean-up after a failure doesn't wait all over again.
    failing_since: float | None = None

    def pause(self, seconds: float) -> None:
        """Sleep, unless the run is cancelled first."""
        while seconds > 0:
            self.sleep(min(seconds, TICK_SECONDS))
            self.check_cancelled()
            seconds -= TICK_SECONDS


_policy: contextvars.ContextVar[RetryPolicy] = contextvars.ContextVar("retry_policy")


@contextlib.contextmanager
def with_retries(policy: RetryPolicy) -> Iterator[None]:
    """Apply this retry policy to the calls that this thread makes inside the block."""
    token = _policy.set(policy)
    try:
        yield
    finally:
        _policy.reset(token)


def current() -> RetryPolicy:
    return _policy.get(RetryPolicy())


class Link:
    """Retries the calls to one address. It waits out an outage only if the address has answered."""

    def __init__(self) -> None:
        self.answered = False

    def repeat(self, call: Callable[[float], Result], timeout: float | None = None) -> Result:
        """Retry a call that is safe to repeat, until it succeeds.

        Each attempt is told how long it may take. A `timeout` limits all the attempts together, and
        such a call doesn't wait for an outage to end.
        """
        policy = current()
        if timeout is not None:
            policy = RetryPolicy(now=policy.now, sleep=policy.sleep)
        wait = _Wait(self, policy, timeout)
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(errors.TransientError),
            wait=_backoff_seconds,
            stop=wait.is_over,
            before_sleep=wait.show,
            sleep=policy.pause,
            retry_error_callback=wait.give_up,
        )
        result = retrying(lambda: call(wait.attempt_seconds()))
        wait.end()
        return result

    def send_once(
        self,
        send: Callable[[float], Result],
        find_result: Callable[[], Result | None],
        look_for: str,
    ) -> Result:
        """Make a change, and resend it only if the server is known not to have read it.

        After an attempt that may have been read, `find_result` asks the controller. It returns the
        change's result, or None if the change has not arrived, and raises if it can't tell.
        `look_for` is the sentence that tells the user how to find out.
        """
        uncertain: errors.TransientError | None = None
        uncertain_since, now = 0.0, current().now

        def attempt(seconds: float) -> Result:
            nonlocal uncertain, uncertain_since
            if uncertain:
                may_yet_arrive = now() < uncertain_since + _ARRIVAL_SECONDS
                if (result := find_result()) is not None:
                    return result
                if may_yet_arrive or isinstance(uncertain, errors.NoReplyError):
                    raise uncertain
                uncertain = None
            try:
                return send(seconds)
            except errors.TransientError as error:
                if not isinstance(error, errors.NotDeliveredError):
                    uncertain, uncertain_since = error, now()
                raise

        try:
            return self.repeat(attempt)
        except SkyServeError as error:
            if uncertain is None:
                raise
            causes = (
                str(uncertain) if str(error) == str(uncertain) else f"{uncertain} Then: {error}"
            )
            raise unknown(causes, look_for) from None


def unknown(cause: str, look_for: str) -> errors.OutcomeUnknownError:
    return errors.OutcomeUnknownError(
        f"{cause}\nThe outcome is unknown: the change may have been made, or may be made yet. "
        f"{look_for}"
    )


class _Wait:
    """Tracks one call's attempts, shows the wait and decides when to give up."""

    def __init__(self, link: Link, policy: RetryPolicy, timeout: float | None) -> None:
        self._link, self._policy, self._timeout = link, policy, timeout
        self._started = policy.now()
        self._first_failure: float | None = None
        self._outage_began = self._started
        self._shown = False

    def attempt_seconds(self) -> float:
        if self._timeout is None:
            return CALL_TIMEOUT
        return self._started + self._timeout - self._policy.now()

    def is_over(self, state: tenacity.RetryCallState) -> bool:
        """Record a failure, and say whether the next attempt would come too late."""
        policy, now = self._policy, self._policy.now()
        if self._first_failure is None:
            self._first_failure = now
            self._outage_began = now if policy.failing_since is None else policy.failing_since
        policy.failing_since = self._outage_began
        ends = self._started + _BRIEF_SECONDS
        if self._link.answered:
            ends = max(self._first_failure + _BRIEF_SECONDS, self._outage_began + policy.seconds)
        if self._timeout is not None:
            ends = min(ends, self._started + self._timeout)
        return now + state.upcoming_sleep > ends

    def show(self, state: tenacity.RetryCallState) -> None:
        if self._link.answered:
            self._shown = True
            waited = f"{self._waited():.0f} s of {self._policy.seconds:g} s"
            self._policy.show(f"waiting for the controller ({waited}): {_last_error(state)}")

    def end(self) -> None:
        self._policy.failing_since = None
        if self._shown:
            self._policy.show("the controller answers again")

    def give_up(self, state: tenacity.RetryCallState) -> None:
        error = _last_error(state)
        if self._link.answered and self._policy.seconds:
            error.args = (f"{error} Gave up after {self._waited():.0f} s.",)
        raise error

    def _waited(self) -> float:
        return self._policy.now() - self._outage_began


def _backoff_seconds(state: tenacity.RetryCallState) -> float:
    return max(_BACKOFF(state), _last_error(state).retry_after)


def _last_error(state: tenacity.RetryCallState) -> errors.TransientError:
    error = state.outcome.exception() if state.outcome else None
    assert isinstance(error, errors.TransientError)
    return error
