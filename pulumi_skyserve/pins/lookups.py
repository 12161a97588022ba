"""The look-ups of one run. Each is made once, beside the others, and is given up after a while."""

import dataclasses
import pkgutil

from pulumi_skyserve import background
from pulumi_skyserve.pins.query import SECONDS, Query, UnavailableError

#: They are imported late, as their libraries take longer to load than a whole preview's work.
_CLIENTS = {"model": "hub:commit", "workdir": "git:commit", "image": "registry:digest"}


class Lookups(background.Calls[Query, str]):
    def __init__(self, seconds: float = SECONDS) -> None:
        super().__init__(_ask)
        self._seconds = seconds

    def target(self, query: Query) -> str:
        """Return the commit or the digest, or raise `UnavailableError`."""
        try:
            return self.result(query, self._seconds)
        except TimeoutError:
            raise UnavailableError(f"there was no answer within {self._seconds:g} s") from None


def _ask(query: Query) -> str:
    if query.obstacle:
        raise UnavailableError(query.obstacle)
    target: str = pkgutil.resolve_name(f"{__package__}.{_CLIENTS[query.reference.kind]}")(query)
    if not dataclasses.replace(query.reference, ref=target).is_fixed:
        raise UnavailableError("the answer named no commit or digest")
    return target
