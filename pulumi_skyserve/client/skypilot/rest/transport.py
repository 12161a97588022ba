"""The http(s):// transport: a SkyPilot API server."""

import contextlib
import dataclasses
import functools
import urllib.parse
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any

from pulumi_skyserve import task as tasks
from pulumi_skyserve.client import errors, status
from pulumi_skyserve.client.interface import STATUS_TIMEOUT, Controller
from pulumi_skyserve.client.skypilot import archives, logs, preconditions, remote, replies
from pulumi_skyserve.client.skypilot.rest.api import Rest
from pulumi_skyserve.client.skypilot.translation import executables, marks, stored, submissions
from pulumi_skyserve.client.skypilot.translation.normal_form import to_skypilot
from pulumi_skyserve.model.address import Address
from pulumi_skyserve.model.snapshot import LogTarget, Snapshot
from pulumi_skyserve.model.submission import Mode, Submission

#: A first create launches the controller's machine, and an update may fill a bucket.
SUBMIT_SECONDS = 3600
CHANGE_SECONDS = 600


@dataclasses.dataclass(frozen=True)
class _Routes:
    """Services and pools have the same calls under different names."""

    create: str
    update: str
    down: str
    status: str
    logs: str
    name: str
    names: str
    replica_id: str


_ROUTES: dict[tasks.Kind, _Routes] = {
    "service": _Routes(
        create="/serve/up",
        update="/serve/update",
        down="/serve/down",
        status="/serve/status",
        logs="/serve/logs",
        name="service_name",
        names="service_names",
        replica_id="replica_id",
    ),
    "pool": _Routes(
        create="/jobs/pool_apply",
        update="/jobs/pool_apply",
        down="/jobs/pool_down",
        status="/jobs/pool_status",
        logs="/jobs/pool_logs",
        name="pool_name",
        names="pool_names",
        replica_id="worker_id",
    ),
}


class ApiServerController(Controller):
    poll_seconds = 2.0

    def __init__(self, address: Address) -> None:
        super().__init__(address)
        self._rest = Rest(address)

    def identity(self) -> None:
        """An API server states nothing that would tell it from its successor."""

    def status(
        self, kind: tasks.Kind, names: Sequence[str] | None = None, timeout: float = STATUS_TIMEOUT
    ) -> list[Snapshot]:
        return [self._snapshot(record, kind) for record in self._records(kind, names, timeout)]

    def create(self, name: str, submission: Submission) -> None:
        preconditions.check_name(name)
        kind = submission.task.kind
        with contextlib.suppress(errors.NeverStartedError):
            if self._records(kind, [name]):  # The server would restart it, or update a pool.
                raise errors.RefusedError(f"A {kind} named {name!r} exists already.")
        with replies.redacting(submission.secret_values):
            fields = self._task_fields(name, submission, version=1)
            fields["entrypoint_command"] = marks.entrypoint(submission.mark.owner)
            if kind == "pool":
                fields["mode"] = "rolling"
            self._submit(_ROUTES[kind].create, {_ROUTES[kind].name: name, **fields})

    def update(self, live: Snapshot, submission: Submission, mode: Mode) -> int:
        record = preconditions.updatable(live, self._records(live.kind, [live.name]))
        document, routes = submission.task.document, _ROUTES[live.kind]
        version: int = record["version"] + 1
        with replies.redacting(submission.secret_values | live.stored.secret_values):
            if kept := submissions.keeping_replicas(live.name, record, document):
                task = marks.marked(kept, document, submission.mark, version)
                fields = {"task": tasks.dumps(task)}
            else:
                fields = self._task_fields(live.name, submission, version)
            self._submit(routes.update, {routes.name: live.name, "mode": mode, **fields})
        # The reply has no number, and someone else may have taken the next one in between.
        after = self.find(live.name, live.kind)
        if after and after.stored.task and after.stored.mark == submission.mark:
            return after.version
        return version

    def terminate(self, name: str, kind: tasks.Kind, purge: bool = False) -> str:
        preconditions.check_name(name)
        fields = {_ROUTES[kind].names: [name], "all": False, "purge": purge}
        request_id = self._submit(_ROUTES[kind].down, fields, CHANGE_SECONDS)
        return replies.teardown_message(self._rest.output(request_id))

    def terminate_replica(self, name: str, replica_id: int, purge: bool = False) -> str:
        preconditions.check_terminable(self.find(name, "service"), name, replica_id, purge)
        fields = {"service_name": name, "replica_id": replica_id, "purge": purge}
        request_id = self._submit("/serve/terminate-replica", fields, CHANGE_SECONDS)
        return replies.plain(self._rest.output(request_id))

    def logs(
        self,
        live: Snapshot,
        target: LogTarget,
        replica_id: int | None = None,
        follow: bool = False,
        tail: int | None = None,
    ) -> Iterator[str]:
        routes = _ROUTES[live.kind]

        def fetch(follow: bool, tail: int | None) -> Generator[str, None, None]:
            fields = {routes.name: live.name, routes.replica_id: replica_id, "target": target}
            return self._rest.stream(
                routes.logs, {**fields, "follow": follow, "tail": tail}, follow
            )

        return logs.read(fetch, live, target, replica_id, follow, tail)

    def close(self) -> None:
        self._rest.close()

    def _records(
        self, kind: tasks.Kind, names: Sequence[str] | None, timeout: float = STATUS_TIMEOUT
    ) -> list[Mapping[str, Any]]:
        if names is not None and not names:
            return []
        fields = {_ROUTES[kind].names: None if names is None else list(names)}
        records = self._rest.read(_ROUTES[kind].status, fields, timeout)
        if not isinstance(records, list) or not all(isinstance(r, dict) for r in records):
            raise errors.ControllerError(
                f"The API server at {self.address} sent a status that is no list of records."
            )
        return records

    def _snapshot(self, record: Mapping[str, Any], kind: tasks.Kind) -> Snapshot:
        host = dataclasses.replace(self.address, port=None).netloc
        seen = status.snapshot(record, kind, host, functools.partial(stored.read, record))
        return dataclasses.replace(seen, endpoint=_endpoint(record.get("endpoint"), seen.endpoint))

    def _submit(self, path: str, fields: Mapping[str, Any], timeout: float = SUBMIT_SECONDS) -> str:
        request_id = self._rest.submit(path, fields)
        try:
            self._rest.result(request_id, timeout)
        except errors.UnreachableError:
            raise
        except errors.ControllerError as error:  # Its message is often just "check the logs".
            raise type(error)(f"{error}{self._last_output(request_id)}") from None
        return request_id

    def _last_output(self, request_id: str) -> str:
        try:
            printed = replies.plain(self._rest.output(request_id)).splitlines()
        except errors.ControllerError:
            return ""
        return "".join(f"\n  {line}" for line in list(remote.without_tasks(printed))[-15:])

    def _task_fields(self, name: str, submission: Submission, version: int) -> dict[str, Any]:
        """Upload the task's files, and return the fields of a call that submits it."""
        document = submission.task.document
        trees = submissions.trees(submission, with_tls=version == 1)
        paths = submissions.tls_paths(name, document)
        paths.update({key: f"files/{index}" for index, key in enumerate(trees)})
        task = executables.restoring(to_skypilot(tasks.with_sources(document, paths)), trees)
        fields = {}
        if trees:
            with archives.as_zip({paths[key]: tree for key, tree in trees.items()}) as archive:
                fields["file_mounts_blob_id"] = self._rest.upload(archive)
            # With no mapping, a path would mean the server's own disk.
            task["file_mounts_mapping"] = {path: path for path in paths.values()}
        fields["task"] = tasks.dumps(marks.marked(task, document, submission.mark, version))
        return fields


def _endpoint(reported: Any, on_the_server: str | None) -> str | None:
    """A server that runs services itself says `localhost`, and one that doesn't know, `None`."""
    try:
        host = urllib.parse.urlsplit(reported).hostname if isinstance(reported, str) else None
    except ValueError:
        return None
    if host == "localhost":
        return on_the_server
    return None if host in (None, "none") else str(reported)
