"""What a call to a controller can raise. No message holds a secret."""

from pulumi_skyserve.errors import SkyServeError


class ControllerError(SkyServeError):
    """A call failed. Unless it is a `RefusedError`, it may have taken effect all the same."""


class UnreachableError(ControllerError):
    """No answer came. This says nothing about whether a service exists."""


class NeverStartedError(UnreachableError):
    """An API server answered that it has no running controller, so a create may go ahead."""


class OutcomeUnknownError(UnreachableError):
    """A change may have been made, or may be made yet. The message names what to look for."""


class RefusedError(ControllerError):
    """The controller said no, and changed nothing."""


class UnsupportedError(RefusedError):
    """This kind of controller can't do that."""
