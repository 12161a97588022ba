"""The errors that a call to a controller can raise. No message contains a secret."""

from pulumi_skyserve.errors import SkyServeError


class ControllerError(SkyServeError):
    """A call failed. Unless it is a `RefusedError`, it may have taken effect all the same."""


class UnreachableError(ControllerError):
    """No answer came. This says nothing about whether a service exists."""


class NeverStartedError(UnreachableError):
    """An API server's controller has not finished starting, so a create may go ahead."""


class NoControllerError(ControllerError):
    """An API server's controller is stopped or has gone, so it runs nothing."""


class HalfAppliedError(ControllerError):
    """The controller stored a service or a version, and then failed to act on all of it."""


class TransientError(UnreachableError):
    """A failure that may clear up. If the server read the call at all, it has done so by now."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        #: How many seconds the server asked us to wait before the next attempt.
        self.retry_after = retry_after


class NotDeliveredError(TransientError):
    """The server is known not to have read the call, so it is safe to send again."""


class NoReplyError(TransientError):
    """No answer came in time, and the call may still be on its way."""


class OutcomeUnknownError(UnreachableError):
    """A change may have been made, or may be made yet. The message names what to look for."""


class RefusedError(ControllerError):
    """The controller rejected the call, and changed nothing."""


class NoWorkspaceError(RefusedError):
    """An API server needs the call to name a workspace, or a different one."""


class UnsupportedError(RefusedError):
    """This kind of controller can't do that."""
