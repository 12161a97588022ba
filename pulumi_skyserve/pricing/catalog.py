"""One cloud's `vms.csv`. It has a row for each machine in each zone."""

import csv
import functools
import io
import itertools
import math
import operator
from collections.abc import Callable
from typing import NamedTuple

_NEEDED = ("InstanceType", "AcceleratorName", "AcceleratorCount", "vCPUs", "MemoryGiB", "Price")
_OPTIONAL = ("SpotPrice", "Region", "AvailabilityZone")
#: A spreadsheet may have saved it with any of these. The start of the header tells which.
_DELIMITERS, _HEADER_LENGTH = ",;\t", 60


class UnpricedError(Exception):
    """Its text says why there is no price."""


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
    """A task needs few of the tens of thousands of rows, so each stays text until it is needed."""

    def __init__(self, text: str, origin: str) -> None:
        self.origin = origin
        #: Its age, if it is a cached copy that is old enough to mention.
        self.days_old = 0
        delimiter = max(_DELIMITERS, key=text[:_HEADER_LENGTH].count)
        try:
            rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
            header, *lines = [*filter(None, rows)] or [[]]
        except csv.Error as error:
            raise UnpricedError(f"{origin} is no CSV file: {error}") from None
        spellings = {name.lower(): name for name in _NEEDED + _OPTIONAL}
        names = [spellings.get(name.strip().lower()) for name in header]
        if missing := [name for name in _NEEDED if name not in names]:
            raise UnpricedError(
                f"{origin} lacks the column {missing[0]}. Its first line must name the columns"
            )
        self._columns = {name: names.index(name) for name in _NEEDED + _OPTIONAL if name in names}
        width = len(names)
        self._lines = [line if len(line) >= width else line + [""] * width for line in lines]
        self._cells = functools.cache(self._cells_of)
        self._rows = functools.cache(self._rows_with)

    def with_accelerator(self, name: str, count: float) -> list[Row]:
        rows = self._where("AcceleratorName", lambda cell: cell.upper() == name.upper())
        return [row for row in rows if math.isclose(row.gpus, count, abs_tol=0.01)]

    def machines(self, wanted: Callable[[str], object]) -> list[Row]:
        return self._where("InstanceType", wanted)

    def _where(self, column: str, wanted: Callable[[str], object]) -> list[Row]:
        _, distinct = self._cells(column)
        return self._rows(column, frozenset(c for c in distinct if c.strip() and wanted(c.strip())))

    def _cells_of(self, column: str) -> tuple[list[str], set[str]]:
        cells = list(map(operator.itemgetter(self._columns[column]), self._lines))
        return cells, set(cells)

    def _rows_with(self, column: str, values: frozenset[str]) -> list[Row]:
        cells, _ = self._cells(column)
        return list(
            map(self._row, itertools.compress(self._lines, map(values.__contains__, cells)))
        )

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
        return line[self._columns[column]].strip() if column in self._columns else ""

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
