"""The controller's SQLite database."""

import contextlib
import dataclasses
import json
import sqlite3
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from pulumi_skyserve.controller.errors import StoreError
from pulumi_skyserve.controller.store import records
from pulumi_skyserve.controller.store.records import Record

R = TypeVar("R", bound=Record)

#: The database keeps its format in `PRAGMA user_version`. A change to the tables or to `records`
#: must raise this number and add a migration to `Store._open`.
FORMAT_VERSION = 1

#: Each record's table, and the fields that identify a row. The row's `body` is its JSON.
_TABLES: dict[type, tuple[str, tuple[str, ...]]] = {
    records.ServiceRecord: ("services", ("name",)),
    records.VersionRecord: ("versions", ("service", "number")),
    records.ReplicaRecord: ("replicas", ("service", "replica_id")),
    records.JobRecord: ("jobs", ("job_id",)),
}
_Row = tuple[type, tuple[object, ...]]


def _row(record: Record) -> _Row:
    return type(record), tuple(getattr(record, key) for key in _TABLES[type(record)][1])


class Store:
    """The database. Each write is one transaction, and is on disk before it returns."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._deferred: dict[_Row, Record | None] = {}
        #: The services that have a row which `load` could not decode.
        self.unreadable: set[str] = set()
        with self._errors("open"):
            self._db = sqlite3.connect(path, isolation_level=None)
            self.identity = self._open()

    def load(self, kind: type[R]) -> list[R]:
        """Return a table's records. A row that can't be decoded is noted in `unreadable`."""
        (table, keys), found = _TABLES[kind], []
        with self._errors("read"):
            query = f"SELECT {keys[0]}, body FROM {table} ORDER BY {', '.join(keys)}"
            for owner, body in self._db.execute(query):
                try:
                    found.append(kind(**json.loads(body)))
                except (ValueError, TypeError):
                    if kind is not records.JobRecord:
                        self.unreadable.add(owner)
        return found

    def write(self, *save: Record, delete: Iterable[Record] = (), defer: bool = False) -> None:
        """Save and delete records. With `defer`, a write that fails is retried with the next."""
        changes = dict(self._deferred)
        changes.update({_row(record): None for record in delete})
        changes.update({_row(record): record for record in save})
        if not changes:
            return
        if defer:
            self._deferred = changes
        with self._errors("write"), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            for (kind, values), record in changes.items():
                table, keys = _TABLES[kind]
                if record is None:
                    match = " AND ".join(f"{key} = ?" for key in keys)
                    self._db.execute(f"DELETE FROM {table} WHERE {match}", values)
                else:
                    self._db.execute(
                        f"INSERT OR REPLACE INTO {table} VALUES ({'?, ' * len(keys)}?)",
                        [*values, json.dumps(dataclasses.asdict(record))],
                    )
        self._deferred = {}

    def erase(self, service: str) -> None:
        """Delete all of a service's rows, even those that can't be read."""
        with self._errors("write"), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            for kind, (table, keys) in _TABLES.items():
                if kind is not records.JobRecord:
                    self._db.execute(f"DELETE FROM {table} WHERE {keys[0]} = ?", [service])
        self.scrub()

    def scrub(self) -> None:
        """Empty the write-ahead log, where deleted tasks and their secrets would linger."""
        with contextlib.suppress(sqlite3.Error):
            self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self._db.close()

    def _open(self) -> str:
        (found,) = self._db.execute("PRAGMA user_version").fetchone()
        if found > FORMAT_VERSION:
            raise StoreError(
                f"{self._path} has format {found}, from a newer pulumi-skyserve; this one reads "
                f"up to format {FORMAT_VERSION}. Upgrade the package. Nothing was changed."
            )
        for setting in ("journal_mode = WAL", "synchronous = FULL", "secure_delete = ON"):
            self._db.execute(f"PRAGMA {setting}")
        if not found:
            self._create()
        return str(self._db.execute("SELECT identity FROM controller").fetchone()[0])

    def _create(self) -> None:
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            self._db.execute("CREATE TABLE controller (identity TEXT NOT NULL)")
            self._db.execute("INSERT INTO controller VALUES (?)", [str(uuid.uuid4())])
            for table, keys in _TABLES.values():
                columns = ", ".join(keys)
                self._db.execute(
                    f"CREATE TABLE {table} ({columns}, body TEXT NOT NULL, PRIMARY KEY ({columns}))"
                )
            self._db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    @contextlib.contextmanager
    def _errors(self, verb: str) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise StoreError(
                f"Can't {verb} {self._path}: {error}. Nothing was changed. "
                "Check that its disk has free space, and try again."
            ) from None
        except sqlite3.DatabaseError as error:
            raise StoreError(
                f"Can't {verb} {self._path}: {error}. Restore it from a backup, or move it away "
                "to start with no services."
            ) from None
