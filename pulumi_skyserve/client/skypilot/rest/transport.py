"""The http(s):// transport: a SkyPilot API server."""

import contextlib
import dataclasses
import threading
import time
import urllib.parse
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from typing import Any

from pulumi_skyserve import files
from pulumi_skyserve import task as tasks
from pulumi_skyserve.client import colours, errors, retrying, status
from pulumi_skyserve.client.interface import Controller, Polled
from pulumi_skyserve.client.skypilot import archives, batching, logs, preconditions, remote, replies
from pulumi_skyserve.client.skypilot.rest import timing, validation
from pulumi_skyserve.client.skypilot.rest.api import API_VERSION_OF_0_14_1, Rest
from pulumi_skyserve.client.skypilot.rest.writes import Change
from pulumi_skyserve.client.skypilot.translation import (
    annotations,
    earlier_files,
    stored,
    submissions,
)
from pulumi_skyserve.model import sky_config, statuses
from pulumi_skyserve.model.address import Address
from pulumi_skyserve.model.snapshot import LogTarget, Snapshot, Stored
from pulumi_skyserve.model.submission import Mode, Submission
from pulumi_skyserve.task.document import without

#: A first create launches the controller's machine, and an update may fill a bucket.
SUBMIT_SECONDS = 3600
CHANGE_SECONDS = 600

#: Pools have the routes and fields of services, under these names.
_FOR_POOLS = {
    "/serve/up": "/jobs/pool_apply",
    "/serve/update": "/jobs/pool_apply",
    "/serve/down": "/jobs/pool_down",
    "/serve/status": "/jobs/pool_status",
    "/serve/logs": "/jobs/pool_logs",
    "service_name": "pool_name",
    "service_names": "pool_names",
    "replica_id": "worker_id",
}


class ApiServerController(Controller, Polled):
    def __init__(self, address: Address) -> None:
        super().__init__(address)
        self._rest = Rest(address)
        self._statuses = batching.by_kind(self._rest.link, self._status_attempts)
        self._why_empty: dict[tasks.Kind, str] = {}
        self._creating = threading.Lock()

    def identity(self) -> None:
        """Return None: an API server reports nothing that tells it from a later one."""

    def status(
        self, kind: tasks.Kind, names: Sequence[str] | None = None, timeout: float | None = None
    ) -> list[Snapshot]:
        return [self._snapshot(each, kind) for each in self._statuses[kind].read(names, timeout)]

    def poll(self, name: str, kind: tasks.Kind, within: float) -> Snapshot | None:
        records = self._statuses[kind].read([name], within=within)
        return status.with_replicas(self._snapshot(records[0], kind)) if records else None

    def why_empty(self, kind: tasks.Kind) -> str:
        return self._why_empty.get(kind, "")

    def forgets_versions(self) -> bool:
        return self._rest.api_version() <= API_VERSION_OF_0_14_1

    def default_workspace(self) -> str:
        return sky_config.workspace_for_create(self.address) or self._rest.chosen_workspace()

    def validate(self, submission: Submission) -> None:
        validation.validate(self._rest, submission.task, submission.annotation.workspace)

    def create(self, name: str, submission: Submission) -> None:
        preconditions.check_name(name)
        kind = submission.task.kind
        with contextlib.suppress(errors.NeverStartedError):
            if self.find(name, kind):  # The server would restart it, or update a pool.
                raise errors.RefusedError(f"A {kind} named {name!r} exists already.")
        fields = self._upload(submissions.for_api_server(name, submission, version=1))
        fields |= self._rest.acting_in(submission.annotation.workspace)
        fields["entrypoint_command"] = annotations.entrypoint(submission.annotation, whole=True)
        if kind == "pool":
            fields["mode"] = "rolling"
        while not self._creating.acquire(timeout=retrying.TICK_SECONDS):
            retrying.current().show("waiting for another service to take its port")
            retrying.current().check_cancelled()
        try:
            self._submit(*_call(kind, "/serve/up", service_name=name, **fields))
            log = self._await_port(name) if kind == "service" else ""
        finally:
            self._creating.release()
        if "address already in use" in log:
            raise errors.HalfAppliedError(
                f"SkyPilot gave {name!r} the port of a service that another client was creating "
                "at the same moment, so its endpoint would reach that one. Create it again."
            )

    def update(self, live: Snapshot, submission: Submission, mode: Mode) -> int:
        started = time.monotonic()
        # This request isn't batched, since its duration is used to estimate that of the update.
        fresh = self._rest.link.repeat(self._status_attempts(live.kind, [live.name]))
        record = preconditions.updatable(live, fresh)
        status_seconds, now = time.monotonic() - started, self._snapshot(record, live.kind)
        version: int = record["version"] + 1
        kept = submissions.keeping_replicas(live.name, record, submission, version)
        payload = kept or submissions.for_api_server(live.name, submission, version, now.stored)
        if self._rest.api_version() > API_VERSION_OF_0_14_1:
            payload = submissions.with_tls_mapped(payload)
        fields = self._upload(payload) | {"service_name": live.name, "mode": mode}
        if workspace := now.workspace_id or submission.annotation.workspace:
            fields |= self._rest.acting_in(workspace)
        if submissions.may_renumber_serving(now, payload, submission):
            self._await_sync(now, status_seconds)
        self._submit(*_call(live.kind, "/serve/update", **fields))
        # The reply has no version number, and someone else may have taken the next one meanwhile.
        sent = submission.annotation.submission
        with contextlib.suppress(errors.ControllerError):  # The update has succeeded already.
            after = self.find(live.name, live.kind)
            if after and after.stored.task and after.stored.annotation.submission == sent:
                return after.version
        return version

    def terminate(self, name: str, kind: tasks.Kind, purge: bool = False) -> str:
        preconditions.check_name(name)
        call = _call(kind, "/serve/down", service_names=[name], all=False, purge=purge)
        return replies.teardown_message(self._rest.output(self._submit(*call, CHANGE_SECONDS)))

    def terminate_replica(self, name: str, replica_id: int, purge: bool = False) -> str:
        preconditions.check_terminable(self.find(name, "service"), name, replica_id, purge)
        fields = {"service_name": name, "replica_id": replica_id, "purge": purge}
        request_id = self._submit("/serve/terminate-replica", fields, CHANGE_SECONDS)
        return colours.plain(self._rest.output(request_id))

    def logs(
        self,
        live: Snapshot,
        target: LogTarget,
        replica_id: int | None = None,
        follow: bool = False,
        tail: int | None = None,
    ) -> Iterator[str]:
        def fetch(follow: bool, tail: int | None) -> Generator[str, None, None]:
            fields = {"service_name": live.name, "replica_id": replica_id, "target": target}
            call = _call(live.kind, "/serve/logs", **fields, follow=follow, tail=tail)
            return self._rest.stream(*call)

        return logs.read(fetch, live, target, replica_id, follow, tail)

    def content(self, live: Snapshot, digests: Collection[str]) -> dict[str, files.Archive | None]:
        inside = earlier_files.available(live.stored)
        return {digest: inside[digest] for digest in digests if digest in inside}

    def close(self) -> None:
        self._rest.close()

    def _await_port(self, name: str) -> str:
        """Return a new load balancer's log, once it has bound its port or has failed to.

        SkyPilot picks the first free port, which looks free until then. So creates take turns.
        """
        policy, log = retrying.current(), ""
        deadline = policy.now() + remote.BIND_SECONDS
        with contextlib.suppress(errors.ControllerError):  # The service exists already.
            live = self.find(name, "service")
            while live and not remote.BALANCER_SETTLED.search(log) and policy.now() < deadline:
                policy.sleep(1)
                with contextlib.suppress(errors.RefusedError):  # It is still initializing.
                    log = "".join(self.logs(live, "load_balancer"))
        return log

    def _await_sync(self, live: Snapshot, status_seconds: float) -> None:
        log: list[str] = []
        with contextlib.suppress(errors.ControllerError):  # Without the log, send it untimed.
            log += self.logs(live, "controller", tail=timing.LOG_LINES)
        policy = retrying.current()
        policy.show("waiting for the load balancer's next sync")
        policy.pause(timing.pause_seconds(log, time.time(), status_seconds))

    def _status_attempts(self, kind: tasks.Kind, names: batching.Names) -> batching.Attempt:
        ask = self._rest.attempts(*_call(kind, "/serve/status", service_names=names))

        def attempt(seconds: float) -> batching.Records:
            try:
                records = ask(seconds)
            except errors.NoControllerError as error:
                self._why_empty[kind] = (
                    f"{error} SkyPilot lets that happen only when it has no {kind} left. If it was "
                    "stopped or deleted in another way, machines that it launched may still bill"
                )
                return []
            if not isinstance(records, list) or not all(isinstance(r, dict) for r in records):
                raise errors.ControllerError(
                    f"The API server at {self.address} sent a status that is no list of records."
                )
            self._why_empty.pop(kind, None)
            return records

        return attempt

    def _snapshot(self, record: Mapping[str, Any], kind: tasks.Kind) -> Snapshot:
        host = dataclasses.replace(self.address, port=None).netloc
        # A failed record is recognised by having no workspace, but the server may add a null one.
        is_idle = record.get("status") in (statuses.CONTROLLER_INIT, *statuses.PAST_SERVING)
        if record.get("workspace") is None and not is_idle:
            record = without(record, "workspace")
        withheld = replies.why_withheld(str(self.address), record)
        seen = status.snapshot(record, kind, host, lambda: self._stored(record, withheld))
        endpoint = _endpoint(record.get("endpoint"), seen.endpoint)
        return dataclasses.replace(seen, endpoint=endpoint, withheld=withheld)

    def _stored(self, record: Mapping[str, Any], withheld: str) -> Stored:
        """No workspace in an annotation means `default`, so take any other from the status."""
        if withheld:
            raise errors.RefusedError(withheld)
        found = stored.read(record)
        if found.annotation.workspace or record.get("workspace") in (None, "default"):
            return found
        workspace = self._rest.workspace_name(record["workspace"])
        return dataclasses.replace(
            found, annotation=dataclasses.replace(found.annotation, workspace=workspace)
        )

    def _submit(self, path: str, fields: Mapping[str, Any], timeout: float = SUBMIT_SECONDS) -> str:
        change = Change(self._rest, path, fields)
        request_id = change.send()
        try:
            change.follow(request_id, timeout)
        except errors.UnreachableError:
            raise
        except errors.ControllerError as error:  # Its message is often just "check the logs".
            printed = []
            with contextlib.suppress(errors.ControllerError):
                printed = colours.plain(self._rest.output(request_id)).splitlines()
            ending = list(remote.without_tasks(printed))[-15:]
            raise replies.submission_error(
                type(error)("\n  ".join([str(error), *ending]))
            ) from None
        return request_id

    def _upload(self, payload: submissions.Payload) -> dict[str, Any]:
        """Upload the task's files, and return the fields of a call that submits it."""
        fields = {"task": tasks.dumps(payload.task)}
        if payload.trees:
            with archives.as_zip(payload.trees) as archive:
                fields["file_mounts_blob_id"] = self._rest.upload(archive)
        return fields


def _call(kind: tasks.Kind, path: str, **fields: Any) -> tuple[str, dict[str, Any]]:
    """The path and the fields of a call, as they are named for this kind."""
    names = _FOR_POOLS if kind == "pool" else {}
    renamed = {names.get(key, key): value for key, value in fields.items()}
    return names.get(path, path), renamed


def _endpoint(reported: Any, on_the_server: str | None) -> str | None:
    """A server reports the host `localhost` if it runs services itself, and `None` if unsure."""
    try:
        host = urllib.parse.urlsplit(reported).hostname if isinstance(reported, str) else None
    except ValueError:
        return None
    if host == "localhost":
        return on_the_server
    return None if host in (None, "none") else str(reported)
