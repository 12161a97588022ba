"""One cloud's `vms.csv`. It has a row for each machine in each zone."""

import collections
import csv
import functools
import io
import math
import operator
import re
from collections.abc import Callable
from typing import NamedTuple

_NEEDED = ("InstanceType", "AcceleratorName", "AcceleratorCount", "vCPUs", "MemoryGiB", "Price")
_EMPTY = ("", "nan")
_OPTIONAL = ("SpotPrice", "Region", "AvailabilityZone")
#: A spreadsheet may have saved it with any of these. The start of the header tells which.
_DELIMITERS, _HEADER_LENGTH = ",;\t", 60


class UnpricedError(Exception):
    """There is no price. The message is the reason, worded to follow "as"."""


class Row(NamedTuple):
    """On GCP, a row is either a machine or the accelerators that are attached to one."""

    machine: str
    #: None if the row names an accelerator, but not how many.
    gpus: float | None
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

    def __init__(self, text: str, origin: str, days_old: int = 0) -> None:
        self.origin = origin
        #: Its age, if it is a cached copy that is old enough to mention.
        self.days_old = days_old
        delimiter = max(_DELIMITERS, key=text[:_HEADER_LENGTH].count)
        self._split = functools.partial(csv.reader, delimiter=delimiter)
        self._lines = io.StringIO(text, newline="").readlines()
        #: Where in the lines the rows of each machine with each accelerator start and end.
        self._spans: dict[tuple[str, str], list[tuple[int, int]]] = collections.defaultdict(list)
        self._rows = functools.cache(self._rows_of)
        try:
            self._index()
        except csv.Error as error:
            raise UnpricedError(f"{origin} is no CSV file: {error}") from None

    def with_accelerator(self, name: str, count: float) -> list[Row]:
        """The rows that have this many of it, or may."""
        pairs = (pair for pair in self._spans if pair[1].strip().upper() == name.upper())
        rows = self._rows(tuple(pairs))
        return [row for row in rows if math.isclose(row.gpus or count, count, abs_tol=0.01)]

    def completions(self, part: str) -> list[str]:
        """The accelerators that SkyPilot may take a name for, if none has exactly that name.

        It looks the name up as a pattern within theirs.
        """
        names = {name for pair in self._spans if (name := pair[1].strip().upper())}
        if part.upper() in names:
            return []
        is_pattern = re.search(r"[^\w -]", part)
        return sorted(name for name in names if is_pattern or part.upper() in name)

    def machines(self, wanted: Callable[[str], object]) -> list[Row]:
        pairs = (pair for pair in self._spans if (name := pair[0].strip()) and wanted(name))
        return self._rows(tuple(pairs))

    def _index(self) -> None:
        reader = self._split(self._lines)
        spellings = {name.lower(): name for name in _NEEDED + _OPTIONAL}
        names = [spellings.get(name.strip().lower()) for name in next(filter(None, reader), [])]
        if missing := [name for name in _NEEDED if name not in names]:
            raise UnpricedError(
                f"{self.origin} lacks the column {missing[0]}. Its first line must name the columns"
            )
        self._columns = {name: names.index(name) for name in _NEEDED + _OPTIONAL if name in names}
        pair = operator.itemgetter(self._columns["InstanceType"], self._columns["AcceleratorName"])
        start, width = reader.line_num, len(names)
        for cells in reader:
            padded = cells if len(cells) >= width else cells + [""] * width
            self._spans[pair(padded)].append((start, reader.line_num))
            start = reader.line_num

    def _rows_of(self, pairs: tuple[tuple[str, str], ...]) -> list[Row]:
        """They are in the file's order, which decides between machines of one price."""
        spans = sorted(span for pair in pairs for span in self._spans[pair])
        lines = (line for start, end in spans for line in self._lines[start:end])
        return [self._row(cells) for cells in self._split(lines)]

    def _row(self, line: list[str]) -> Row:
        uncounted = None if self._text(line, "AcceleratorName").lower() not in _EMPTY else 0
        return Row(
            machine=self._text(line, "InstanceType"),
            gpus=self._number(line, "AcceleratorCount") or uncounted,
            cpus=self._number(line, "vCPUs") or 0,
            memory=self._number(line, "MemoryGiB") or 0,
            on_demand=self._number(line, "Price"),
            spot=self._number(line, "SpotPrice"),
            region=self._text(line, "Region"),
            zone=self._text(line, "AvailabilityZone"),
        )

    def _text(self, line: list[str], column: str) -> str:
        place = self._columns.get(column, len(line))
        return line[place].strip() if place < len(line) else ""

    def _number(self, line: list[str], column: str) -> float | None:
        text = self._text(line, column)
        if text.lower() in _EMPTY:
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
