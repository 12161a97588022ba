"""The usage records on disk, in SQLite. Several processes may use them at once."""

import collections
import contextlib
import logging
import sqlite3
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import msgspec

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.gateway.usage import records
from pulumi_skyserve.gateway.usage.access_log import Batch
from pulumi_skyserve.gateway.usage.records import Counts, Machines, Replica, Series, Source

#: Increase this, and add a migration, for any change that an older release can't read.
FORMAT_VERSION = 1
#: The oldest hours go once either is passed.
MOST_HOURS, MOST_BYTES = 400 * 24, 256 << 20
#: Past this many sets of labels, further keys are counted together. An unused set goes after a day.
MOST_SERIES, _SERIES_SECONDS = 500, 86400

_SCHEMA = f"""
    PRAGMA journal_mode = WAL;
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS hours (
        hour INTEGER, kind TEXT, label TEXT, value BLOB, PRIMARY KEY (hour, kind, label)
    ) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS series (label TEXT PRIMARY KEY, value BLOB, used_at INTEGER);
    CREATE TABLE IF NOT EXISTS followed (service_id TEXT PRIMARY KEY, seen_at INTEGER);
    CREATE TABLE IF NOT EXISTS position (generation INTEGER, offset INTEGER);
    INSERT INTO position SELECT 0, 0 WHERE NOT EXISTS (SELECT * FROM position);
    PRAGMA user_version = {FORMAT_VERSION};
    COMMIT;
"""


@contextlib.contextmanager
def opened(path: Path) -> Iterator["Store"]:
    """A damaged file is set aside, or else the access log could never be emptied again."""
    try:
        path.parent.mkdir(mode=0o700, exist_ok=True)
        connection = sqlite3.connect(path, 30, isolation_level=None, check_same_thread=False)
        with contextlib.closing(connection):
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise SkyServeError(
                    f"{path} was written by a newer pulumi-skyserve. Upgrade the package on the "
                    "gateway's machine."
                )
            if not version:
                connection.executescript(_SCHEMA)
            connection.execute("PRAGMA synchronous = NORMAL")
            yield Store(connection, path)
    except (OSError, sqlite3.Error) as error:
        if type(error) is sqlite3.DatabaseError:  # Its subclasses are for every other trouble.
            logging.error("%s is damaged, and is set aside.", path)
            with contextlib.suppress(OSError):
                path.replace(path.with_suffix(".damaged"))
                for suffix in ("-wal", "-shm"):
                    Path(f"{path}{suffix}").unlink(missing_ok=True)
        raise SkyServeError(f"Can't use the usage records in {path}: {error}.") from None


class Store:
    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        self._path, self._inode = path, path.stat().st_ino
        self._connection, self._run = connection, connection.execute

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Every write belongs in one. Only one is open at a time."""
        if self._path.stat().st_ino != self._inode:
            raise sqlite3.OperationalError("the file was replaced")
        with self._connection:
            self._run("BEGIN IMMEDIATE")
            yield

    def position(self) -> tuple[int, int]:
        """How many access logs have been read to their end, and how many bytes of the next."""
        generation, offset = self._run("SELECT * FROM position").fetchone()
        return generation, offset

    def move_to(self, generation: int, offset: int) -> None:
        self._run("UPDATE position SET generation = ?, offset = ?", (generation, offset))

    def add(self, batch: Batch, now: int) -> None:
        for (hour, source), counts in batch.requests.items():
            place = (hour, "requests", records.label(source))
            self._put(place, _sum(self._get(place), counts))
        for (hour, replica), bits in batch.busy.items():
            self._add_seconds((hour, "busy", records.label(replica)), bits)
        known = {label for (label,) in self._run("SELECT label FROM series")}
        for series, counts in batch.series.items():
            label = records.label(series)
            if label not in known and len(known) >= MOST_SERIES:
                label = records.label(series._replace(key=records.OTHER_KEYS))
            known.add(label)
            (old,) = self._run("SELECT max(value) FROM series WHERE label = ?", [label]).fetchone()
            self._run("REPLACE INTO series VALUES (?, ?, ?)", (label, _sum(old, counts), now))

    def add_running(
        self, service_id: str, replicas: Iterable[tuple[Replica, Machines, float]], now: int
    ) -> None:
        """Each of these has run since its launch, or since the service was last seen."""
        query = "SELECT max(seen_at) FROM followed WHERE service_id = ?"
        seen_at = self._run(query, [service_id]).fetchone()[0] or now
        for replica, machines, launched_at in replicas:
            since = min(now, max(seen_at, int(launched_at), now - MOST_HOURS * records.HOUR))
            for hour, bits in records.seconds(since, now):
                self._add_seconds((hour, "running", records.label([replica, machines])), bits)
        self._run("REPLACE INTO followed VALUES (?, ?)", (service_id, now))

    def follow_only(self, service_ids: Collection[str]) -> None:
        for (each,) in self._run("SELECT service_id FROM followed").fetchall():
            if each not in service_ids:
                self._run("DELETE FROM followed WHERE service_id = ?", [each])

    def prune(self, now: int) -> None:
        self._run("DELETE FROM series WHERE used_at < ?", [now - _SERIES_SECONDS])
        self._run("DELETE FROM hours WHERE hour < ?", [now // records.HOUR - MOST_HOURS])
        oldest = "DELETE FROM hours WHERE hour = (SELECT min(hour) FROM hours)"
        while self._bytes() > MOST_BYTES and self._run(oldest).rowcount:
            pass

    def page(self, start: int, stop: int) -> records.Page:
        hours: dict[int, records.Hour] = collections.defaultdict(records.Hour)
        decode, query = msgspec.json.decode, "SELECT * FROM hours WHERE hour >= ? AND hour < ?"
        for hour, kind, label, value in self._run(query, (start, stop)):
            if kind == "requests":
                hours[hour].requests.append((Source(*decode(label)), decode(value, type=Counts)))
            elif kind == "busy":
                hours[hour].busy.append((Replica(*decode(label)), value))
            else:
                replica, machines = decode(label, type=tuple[Replica, Machines])
                hours[hour].running.append((replica, machines, value))
        (later,) = self._run("SELECT min(hour) FROM hours WHERE hour >= ?", [stop]).fetchone()
        return records.Page(dict(hours), later)

    def series(self) -> list[tuple[Series, Counts]]:
        decode, rows = msgspec.json.decode, self._run("SELECT label, value FROM series")
        return [(Series(*decode(label)), decode(value, type=Counts)) for label, value in rows]

    def _add_seconds(self, place: tuple[int, str, str], bits: int) -> None:
        old = self._get(place)
        self._put(place, records.pack(bits | (records.unpack(old) if old else 0)))

    def _get(self, place: tuple[int, str, str]) -> bytes | None:
        query = "SELECT value FROM hours WHERE hour = ? AND kind = ? AND label = ?"
        row = self._run(query, place).fetchone()
        return bytes(row[0]) if row else None

    def _put(self, place: tuple[int, str, str], value: bytes) -> None:
        self._run("REPLACE INTO hours VALUES (?, ?, ?, ?)", (*place, value))

    def _bytes(self) -> int:
        names = ("page_count", "freelist_count", "page_size")
        pages, free, size = (self._run(f"PRAGMA {name}").fetchone()[0] for name in names)
        return int((pages - free) * size)


def _sum(stored: bytes | None, more: Counts) -> bytes:
    counts = msgspec.json.decode(stored or b"{}", type=Counts)
    counts.add(more)
    return msgspec.json.encode(counts)
