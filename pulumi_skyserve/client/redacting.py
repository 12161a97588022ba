"""Removes secrets from a controller's errors and logs, for every transport."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from pulumi_skyserve.client import colours
from pulumi_skyserve.client.errors import ControllerError
from pulumi_skyserve.model.snapshot import Snapshot, Stored
from pulumi_skyserve.model.submission import Submission
from pulumi_skyserve.redaction import earlier_secrets, labelled
from pulumi_skyserve.redaction.redactor import Redactor


def call(method: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a method, so that its errors show no secret of a snapshot or submission given to it."""

    @functools.wraps(method)
    def redacted(*args: Any, **kwargs: Any) -> Any:
        with errors_about(*args, *kwargs.values()):
            return method(*args, **kwargs)

    return redacted


def logs(method: Callable[..., Iterator[str]]) -> Callable[..., Iterator[str]]:
    """Wrap `Controller.logs`, so that it shows no secret of any version, nor a labelled key."""

    @functools.wraps(method)
    def redacted(self: Any, live: Snapshot, *args: Any, **kwargs: Any) -> Iterator[str]:
        earlier = set(live.stored.annotation.earlier_secrets)
        with errors_about(live):
            for line in method(self, live, *args, **kwargs):
                text = earlier_secrets.redact(live.stored.redactor.text(line), earlier, live.hash)
                yield labelled.redact(text)

    return redacted


@contextlib.contextmanager
def errors_about(*subjects: object) -> Iterator[None]:
    """Remove the subjects' secrets from a controller's errors, which can quote tasks and logs."""
    try:
        yield
    except ControllerError as error:
        from pulumi_skyserve.client.skypilot import remote  # Only an error needs this import.

        known = [each.stored if isinstance(each, Snapshot) else each for each in subjects]
        # One redactor handles all the secrets, since one secret can be part of another.
        secrets = [each.secret_values for each in known if isinstance(each, Stored | Submission)]
        text = remote.without_archives(colours.plain(str(error)))
        error.args = (Redactor(set().union(*secrets)).text(text),)
        raise error from None
