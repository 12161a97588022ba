"""Amounts of money, and how they are written."""

import dataclasses

HOURS_A_MONTH = 730


@dataclasses.dataclass(frozen=True)
class Span:
    """From the least to the most. The two are equal for a single figure."""

    low: float = 0
    high: float = 0

    def __add__(self, other: "Span") -> "Span":
        return Span(self.low + other.low, self.high + other.high)

    def __mul__(self, factor: float) -> "Span":
        return Span(self.low * factor, self.high * factor)


def dollars(amount: float) -> str:
    """A price of under a cent gets more digits, so that it doesn't read as free."""
    return f"${amount:.4f}" if 0 < amount < 0.01 else f"${amount:,.2f}"


def hourly(span: Span | None) -> str:
    if span is None:
        return "unknown"
    return "–".join(dict.fromkeys(map(dollars, (span.low, span.high)))) + "/h"


def change(before: Span | None, after: Span | None) -> str:
    one, other = hourly(before), hourly(after)
    return one if one == other else f"{one} → {other}"


def monthly_change(before: Span, after: Span) -> str:
    """How much the cheapest month and the dearest one change."""
    ends = sorted(
        round(HOURS_A_MONTH * n) for n in (after.low - before.low, after.high - before.high)
    )
    return " to ".join(dict.fromkeys(f"{'-' if n < 0 else '+'}${abs(n):,}" for n in ends))
