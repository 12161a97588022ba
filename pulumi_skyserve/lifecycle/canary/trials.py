"""Which requests count in a test. The e-values need trials that were each assigned by chance.

With `affinity`, it is the conversation that was. So safety takes only its first request, and in
harm all of its bad ones together weigh as one at most. Any other request counts in full.
"""

import collections
import dataclasses
from collections.abc import Mapping

from pulumi_skyserve.lifecycle.canary.e_values import Trial
from pulumi_skyserve.model.canary import Observation


@dataclasses.dataclass(frozen=True)
class Conversations:
    """Those that one test has met."""

    first_requests: Mapping[str, str] = dataclasses.field(default_factory=dict)
    #: What each has weighed in harm so far.
    weights: Mapping[str, float] = dataclasses.field(default_factory=dict)


class Trials:
    """One batch's trials for one test."""

    def __init__(self, earlier: Conversations, weight: float) -> None:
        """`weight` is that of a bad request in harm."""
        self.for_harm: dict[Trial, float] = collections.defaultdict(float)
        #: For safety.
        self.ended: collections.Counter[Trial] = collections.Counter()
        self.open: collections.Counter[Trial] = collections.Counter()
        self._first_requests, self._weights = dict(earlier.first_requests), dict(earlier.weights)
        self._weight = weight

    @property
    def conversations(self) -> Conversations:
        return Conversations(self._first_requests, self._weights)

    def is_first(self, seen: Observation) -> bool:
        """It is settled when a request is first reported, so how it ends plays no part."""
        return (
            not seen.conversation
            or self._first_requests.setdefault(seen.conversation, seen.id) == seen.id
        )

    def add(self, seen: Observation, bad: bool) -> None:
        trial = Trial(int(seen.began), seen.to_canary, seen.share, bad)
        # A good request on the live version moves no e-value.
        if self.is_first(seen) and (bad or seen.to_canary):
            self.ended[trial] += 1
        if bad:
            before = self._weights.get(seen.conversation, 0)
            after = min(1, before + self._weight)
            self.for_harm[trial] += after - before
            if seen.conversation:
                self._weights[seen.conversation] = after

    def add_open(self, seen: Observation) -> None:
        """At worst it is bad on the canary, and good on the live version."""
        if self.is_first(seen) and seen.to_canary:
            self.open[Trial(int(seen.began), True, seen.share, True)] += 1
