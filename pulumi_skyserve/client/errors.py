"""What a call to a controller can raise. No message holds a secret."""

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
    """A failure that may pass. If the call was read at all, that has happened by now."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        #: The seconds for which the server asked to be left alone.
        self.retry_after = retry_after


class UnreadError(TransientError):
    """The call is known not to have been read."""


class SilenceError(TransientError):
    """No answer came in time, and the call may still be on its way."""


class OutcomeUnknownError(UnreachableError):
    """A change may have been made, or may be made yet. The message names what to look for."""


class RefusedError(ControllerError):
    """The controller said no, and changed nothing."""


class NoWorkspaceError(RefusedError):
    """An API server wants a workspace to be named, or another one."""


class UnsupportedError(RefusedError):
    """This kind of controller can't do that."""
