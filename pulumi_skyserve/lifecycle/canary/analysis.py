"""A running canary: its leases, its evidence and its verdict. This module does no I/O."""

import dataclasses
from collections.abc import Mapping

from pulumi_skyserve.lifecycle.canary import observations
from pulumi_skyserve.lifecycle.canary.observations import Leased
from pulumi_skyserve.lifecycle.canary.verdict import Evidence, Side, Verdict, fold, judge
from pulumi_skyserve.model.canary import Canary
from pulumi_skyserve.model.check_result import CanaryResult, SideResult
from pulumi_skyserve.model.lease import LEASE_SECONDS, Batch, Lease

_WAIVE = 'To let it out on less evidence, set `undecided` to "pass"'


@dataclasses.dataclass(frozen=True)
class Analysis:
    settings: Canary
    #: When it began, by the run's clock.
    began: float
    #: By the gateway's address: every lease, and those whose gateways still report.
    leases: Mapping[str, Lease]
    reporting: Mapping[str, Leased]
    evidence: Evidence = dataclasses.field(default_factory=Evidence)
    elapsed: float = 0
    #: Why it can't go on, if that is for another cause than its verdict.
    fault: str = ""

    @classmethod
    def of(cls, settings: Canary, began: float, leases: Mapping[str, Lease]) -> "Analysis":
        return cls(settings, began, leases, {key: Leased(each) for key, each in leases.items()})

    @property
    def share(self) -> float:
        return next(iter(self.leases.values())).share

    @property
    def verdict(self) -> Verdict:
        return judge(self.evidence, self.settings, self.elapsed)

    @property
    def is_over(self) -> bool:
        return bool(self.fault) or self.verdict.decision != "continue"

    @property
    def failure(self) -> str:
        """Why the version may not go live, once the canary is over. It is empty if it may."""
        verdict = self.verdict
        if self.fault:
            return f"{self.fault} ({verdict.counts})"
        if verdict.decision != "undecided":
            return "" if verdict.decision == "pass" else str(verdict)
        if all(each.in_force_at is None for each in self.reporting.values()):
            return "no gateway could send the canary its share"
        if self.settings.undecided == "pass":
            return ""
        return f"{verdict}. A larger `share` or `max_seconds` gives it more requests. {_WAIVE}"

    @property
    def result(self) -> CanaryResult:
        verdict = self.verdict
        sides = (_stored(each) for each in (verdict.canary, verdict.live))
        return CanaryResult(verdict.decision == "pass", self.share, round(self.elapsed, 1), *sides)


def advanced(
    analysis: Analysis, batches: Mapping[str, Batch], errors: Mapping[str, str], now: float
) -> tuple[Analysis, dict[str, str]]:
    """Take in one round of reports. Also return the gateways that drop out, with their causes."""
    elapsed, reporting, lost, seen = now - analysis.began, dict(analysis.reporting), {**errors}, []
    for address, batch in batches.items():
        reporting[address], found = observations.read(reporting[address], batch, elapsed)
        seen += found
        if elapsed - (reporting[address].in_force_at or 0) > LEASE_SECONDS:
            lost[address] = "it doesn't find the canary's replicas on the controller"
    for address in lost:
        seen += observations.abandoned(reporting.pop(address))
    causes = "; ".join(f"{address}: {cause.rstrip('.')}" for address, cause in lost.items())
    after = dataclasses.replace(
        analysis,
        reporting=reporting,
        evidence=fold(analysis.evidence, seen, analysis.settings),
        elapsed=elapsed,
        fault="" if reporting else f"no gateway is left to report on the canary. {causes}",
    )
    return after, lost


def _stored(side: Side) -> SideResult:
    return SideResult(side.requests, side.failed, round(side.p90.seconds, 4) if side.p90 else None)
