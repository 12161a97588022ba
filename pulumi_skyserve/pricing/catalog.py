"""One cloud's `vms.csv`. It has a row for each machine in each zone."""

import csv
import io
import math
from collections.abc import Callable
from typing import NamedTuple

_NEEDED = ("InstanceType", "AcceleratorName", "AcceleratorCount", "vCPUs", "MemoryGiB", "Price")
#: A spreadsheet may have saved it with any of these. The start of the header tells which.
_DELIMITERS, _HEADER_LENGTH = ",;\t", 60


class UnpricedError(Exception):
    """There is no price. The message is the reason, worded to follow "as"."""


class Row(NamedTuple):
    """On GCP, a row is either a machine or the accelerators that are attached to one."""

    machine: str
    gpus: float
    cpus: float
    memory: float
    on_demand: float | None
    spot: float | None
    region: str
    zone: str

    def price(self, spot: bool) -> float | None:
        return self.spot if spot else self.on_demand


class Catalog:
    """A task needs few of the tens of thousands of rows, so only those are converted."""

    def __init__(self, text: str, origin: str, days_old: int = 0) -> None:
        self.origin = origin
        #: Its age, if it is a cached copy that is old enough to mention.
        self.days_old = days_old
        delimiter = max(_DELIMITERS, key=text[:_HEADER_LENGTH].count)
        try:
            lines = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
            header, *self._lines = list(filter(None, lines)) or [[]]
        except csv.Error as error:
            raise UnpricedError(f"{origin} is no CSV file: {error}") from None
        self._columns = {name.strip().lower(): index for index, name in enumerate(header)}
        if missing := [name for name in _NEEDED if name.lower() not in self._columns]:
            raise UnpricedError(
                f"{origin} lacks the column {missing[0]}. Its first line must name the columns"
            )

    def with_accelerator(self, name: str, count: float) -> list[Row]:
        rows = self._where("AcceleratorName", lambda found: found.upper() == name.upper())
        return [row for row in rows if math.isclose(row.gpus, count, abs_tol=0.01)]

    def machines(self, wanted: Callable[[str], object]) -> list[Row]:
        return self._where("InstanceType", lambda found: found and wanted(found))

    def _where(self, column: str, wanted: Callable[[str], object]) -> list[Row]:
        """The rows keep the file's order, which decides between machines of one price."""
        return [self._row(line) for line in self._lines if wanted(self._text(line, column))]

    def _row(self, line: list[str]) -> Row:
        return Row(
            machine=self._text(line, "InstanceType"),
            gpus=self._number(line, "AcceleratorCount") or 0,
            cpus=self._number(line, "vCPUs") or 0,
            memory=self._number(line, "MemoryGiB") or 0,
            on_demand=self._number(line, "Price"),
            spot=self._number(line, "SpotPrice"),
            region=self._text(line, "Region"),
            zone=self._text(line, "AvailabilityZone"),
        )

    def _text(self, line: list[str], column: str) -> str:
        index = self._columns.get(column.lower(), len(line))
        return line[index].strip() if index < len(line) else ""

    def _number(self, line: list[str], column: str) -> float | None:
        text = self._text(line, column)
        if text.lower() in ("", "nan"):
            return None
        try:
            number = float(text)
        except ValueError:
            number = -1
        if not 0 <= number < math.inf:
            raise UnpricedError(
                f"{self.origin} has {text[:20]!r} under {column}. Write a plain number such as 1.25"
            )
        return number
