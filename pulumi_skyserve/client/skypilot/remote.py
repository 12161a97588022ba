"""The program that runs on a SkyServe controller, as a job or over ssh.

`serve.v1` can't create a service, receive a file or read a log, so this source is sent along with
an order (a dict that says what to do). It runs under SkyPilot's interpreter, which may be older
than ours: keep to the standard library and Python 3.8. SkyPilot is imported there, never here.
"""

from __future__ import annotations

import base64
import collections
import contextlib
import fcntl
import importlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tarfile
import threading
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

STAGING = "~/.sky/pulumi-skyserve"
#: `TailLogs` withholds a job's output until it has seen these words.
GREETING = "Waiting for task resources on the controller."
REFUSED = "pulumi-skyserve refused: "
FAILED = "pulumi-skyserve failed: "
#: A job can't tell that its reader has gone, so a job that follows a log ends after this long.
FOLLOW_SECONDS = 3600
#: This label precedes each archive that is embedded in a task, so that the archive can be cut out.
ARCHIVE_LABEL = "skyserve-archive:"
ARCHIVE = re.compile(rf"{ARCHIVE_LABEL}[A-Za-z0-9+/=]+")
#: A load balancer logs one of these once it has bound its port, or has failed to.
BALANCER_SETTLED = re.compile(r"Uvicorn running on|address already in use|uvicorn\.run\(")
#: The longest that one create makes the next wait for its load balancer to bind.
BIND_SECONDS = 120
#: This precedes the digest of each source that is here, in the answer to a `content` order.
KEPT = "pulumi-skyserve keeps "

#: The longest that an update waits for the controller's probe and autoscaler loops to be idle.
_LULL_SECONDS = 90
#: The next round of probes may start a second after the last one has ended.
_AFTER_ROUND_SECONDS = 0.3
#: An update must have been applied this long before the autoscaler's next decision.
_BEFORE_DECISION_SECONDS = 3
_DECISION = b"All replica info for autoscaler"
_STAMP = re.compile(rb"^. \d\d-\d\d \d\d:(\d\d):(\d\d\.\d+) ", re.MULTILINE)
_LOG_END_BYTES = 1 << 18
_ABANDONED_SECONDS = 24 * 3600
# A placeholder task: SkyPilot reads each version's file to retire it, and stops at a missing one.
_UNFINISHED = "# An update that did not finish.\nfile_mounts: {}\n_user_specified_yaml: '{}'\n"
_TASK_ON_ONE_LINE = re.compile(
    r"(Replica config changed \(rest\), skipping\.|Updating replica \d+ to version \d+\.) .*"
)
_TASK_STARTS = re.compile(r"(Cleaning up storage for version \d+), yaml_content: .*")
_AFTER_TASK = re.compile(r"Failed to clean up|Service \S+ (terminated|failed)|Starting service")


class RefusalError(Exception):
    """The order was refused before anything changed."""


def service_folder(name: str) -> str:
    return f"~/.sky/serve/{name.replace('-', '_')}"


def staged_source(name: str, stage: str, index: int | str) -> str:
    return f"{STAGING}/{name.replace('-', '_')}/{stage}-{index}"


def without_archives(text: str) -> str:
    return ARCHIVE.sub("[files]", text)


def without_tasks(lines: Iterable[str]) -> Iterator[str]:
    """Cut quoted tasks out of a controller's log. They may have secrets that the live one lacks."""
    inside = False
    for line in lines:
        if _TASK_STARTS.search(line):
            inside = True
            yield _TASK_STARTS.sub(r"\1.", line)
        elif not inside or _AFTER_TASK.search(line):
            inside = False
            yield without_archives(_TASK_ON_ONE_LINE.sub(r"\1", line))


def main(order: dict[str, Any]) -> None:
    os.umask(0o077)
    job = _Job(order["job_id"], order["log_dir"]) if "job_id" in order else None
    succeeded = False
    try:
        if job and order["do"] in ("serve", "logs", "renumber"):
            job.start()
        _ORDERS[order["do"]](order)
        succeeded = True
    except RefusalError as error:
        print(f"{REFUSED}{error}")
    except Exception as error:
        print(f"{FAILED}{type(error).__name__}: {error}")
    sys.stdout.flush()
    if job:
        job.finish(succeeded)
    sys.exit(0 if succeeded else 1)


class _Job:
    """Reports this job's state to the skylet. The whole queue is blocked until a job does so."""

    def __init__(self, job_id: int, log_dir: str) -> None:
        self._id = job_id
        _remove(Path(sys.argv[0]))  # SkyPilot left this script readable by all.
        (_path(log_dir) / "run.log").chmod(0o600)
        print(GREETING, flush=True)

    def start(self) -> None:
        jobs = _sky("skylet.job_lib")
        jobs.set_job_started(self._id)
        jobs.scheduler.schedule_step()

    def finish(self, succeeded: bool) -> None:
        jobs = _sky("skylet.job_lib")
        jobs.set_status(self._id, jobs.JobStatus.SUCCEEDED if succeeded else jobs.JobStatus.FAILED)
        jobs.scheduler.schedule_step()


def _receive(order: dict[str, Any]) -> None:
    """Append a piece to an upload's archive: the order's `data`, or else all of stdin."""
    _path(STAGING).mkdir(parents=True, exist_ok=True)
    for old in _path(STAGING).glob("*.tar.gz"):
        with contextlib.suppress(FileNotFoundError):
            if old.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                old.unlink()
    with open(_archive(order), "ab") as archive:
        if "data" in order:
            archive.write(base64.b64decode(order.pop("data")))
        else:
            shutil.copyfileobj(sys.stdin.buffer, archive)


def _unpack(order: dict[str, Any], task_file: str) -> list[str]:
    """Put an upload's files in their places, and return the secrets that came with them."""
    _receive(order)
    name, stage = order["name"], order["stage"]
    scratch = _path(STAGING) / f"{stage}.unpacking"
    try:
        with tarfile.open(_archive(order)) as archive:
            archive.extraction_filter = lambda member, path: member  # We built it; keep links.
            archive.extractall(scratch)
        _sources(name).mkdir(exist_ok=True)
        for source in scratch.glob("sources/*"):
            source.rename(_path(staged_source(name, stage, source.name)))
        for packed in scratch.glob("packed/*"):
            packed.replace(_packed(name, packed.name))
        for tls_file in scratch.glob("tls_*"):
            shutil.copyfile(tls_file, _path(service_folder(name)) / tls_file.name)
        shutil.copyfile(scratch / "task.yaml", _path(service_folder(name)) / task_file)
        secrets: list[str] = json.loads((scratch / "secrets.json").read_text())
        return secrets
    finally:
        _remove(scratch)
        _remove(_archive(order))


def _stage(order: dict[str, Any]) -> list[str]:
    """Write the task of a reserved version, for `UpdateService` to read. Return its secrets."""
    folder = _path(service_folder(order["name"]))
    secrets = _unpack(order, f"task_v{order['version']}.yaml")
    for earlier in range(2, order["version"]):
        with contextlib.suppress(FileExistsError), open(folder / f"task_v{earlier}.yaml", "x") as f:
            f.write(_UNFINISHED)
    if "copies" in order:
        _keep_copies(order["name"], order["copies"], order["live_copies"], order["keep"])
    return secrets


def _keep_copies(name: str, new: dict[str, str], live: dict[str, str], keep: list[str]) -> None:
    """Keep a copy by digest of the new and the live version's sources, for a rollback.

    SkyPilot deletes a version's own sources when it retires the version, which can be before the
    next one has passed its checks. No task names these copies. They are made of hard links.
    `keep` has the digests that the service's revisions name.
    """
    _copy_by_digest(name, {**live, **new})
    for path, digest in new.items():
        if not _path(path).exists():
            if not _kept(name, digest).exists():
                raise RuntimeError("the files of the earlier version are no longer here.")
            _link(_kept(name, digest), _path(path))
    _prune(name, {*live.values(), *new.values(), *keep})
    _sweep_retired(name, {_path(path) for path in (*live, *new)})


def _copy_by_digest(name: str, digests: dict[str, str]) -> None:
    for path, digest in digests.items():
        source, copy = _path(path), _kept(name, digest)
        if source.exists() and not copy.exists():
            _link(source, copy)


def _content(order: dict[str, Any]) -> None:
    """Name those of these digests that an update can use, and print those that are archives."""
    name = order["name"]
    live = {digest for path, digest in order["live_copies"].items() if _path(path).exists()}
    for digest in order["digests"]:
        if digest in live or _kept(name, digest).exists():
            print(f"{KEPT}{digest}")
        with contextlib.suppress(FileNotFoundError):
            print(_packed(name, digest).read_text())


def _sweep_retired(name: str, needed: set[Path]) -> None:
    """Remove the sources of retired versions, which SkyPilot leaves behind after 0.14.1."""
    state, folder = _sky("serve.serve_state"), _path(service_folder(name))
    texts = []
    for version in state.get_service_versions(name):
        staged = folder / f"task_v{version}.yaml"  # A reserved version has its task only here.
        texts += [state.get_yaml_content(name, version) or ""]
        texts += [staged.read_text(encoding="utf-8")] if staged.exists() else []
    for source in _sources(name).iterdir():
        is_named = source in needed or any(source.name in text for text in texts)
        if not is_named and not source.name.startswith("kept-"):
            _remove(source)


def _prune(name: str, needed: set[str]) -> None:
    """Remove the copies that no version needs, and those of services that have gone."""
    for copy in _path(STAGING).glob("*/kept-*"):
        digest = copy.stem.partition("-")[2]
        if copy.parent == _sources(name):
            wanted = digest in needed or _is_named(name, digest)
        else:
            wanted = _path(service_folder(copy.parent.name)).exists()
        if not wanted:
            _remove(copy)


def _is_named(name: str, digest: str) -> bool:
    """Whether an unretired version uses this content, going by the task copy in its annotation."""
    state = _sky("serve.serve_state")
    texts = (state.get_yaml_content(name, v) for v in state.get_service_versions(name))
    return any(digest in text for text in texts if text)


def _link(source: Path, target: Path) -> None:
    """Copy a file or a folder as hard links. The target appears whole or not at all."""
    partial = target.with_name(f"{target.name}.partial")
    _remove(partial)
    if source.is_dir():
        shutil.copytree(source, partial, symlinks=True, copy_function=os.link)
    else:
        os.link(source, partial)
    partial.rename(target)


def _renumber(order: dict[str, Any]) -> None:
    """Stage and apply a version that takes over replicas, without a gap at the endpoint.

    SkyPilot gives those replicas the new number at once, but lists it as active only after its next
    round of probes. A load balancer that syncs in between gets no replicas, so we list the version
    first. Also, a round in progress writes the old numbers back, and an autoscaler that has read
    them replaces those replicas. So we apply the version while both loops are idle.
    """
    secrets = _stage(order)
    name, version, serve = order["name"], order["version"], _sky("serve.serve_utils")
    serve.get_service_status_pickled([name], order["pool"])  # Load what the update will need.
    _await_idle(name, version)
    try:
        serve.update_service_encoded(name, version, order["mode"], order["pool"])
    except Exception as error:  # Its text can quote the task, and a job's output stays on disk.
        raise RuntimeError("".join(_redacted([f"UpdateService: {error}"], secrets))) from None


def _await_idle(name: str, version: int) -> None:
    """Keep the version listed as active until both loops sleep. A probe round resets the list."""
    period = _sky("serve.constants").AUTOSCALER_DEFAULT_DECISION_INTERVAL_SECONDS
    asleep = period - min(_BEFORE_DECISION_SECONDS, 0.6 * period)
    path = _path(service_folder(name)) / "controller.log"
    with open(path, "a+b") as log:
        log.seek(max(0, path.stat().st_size - _LOG_END_BYTES))
        decided = decided_after(log.read(), time.time())
        deadline, probed = time.time() + _LULL_SECONDS, 0.0
        _list_as_active(name, version)
        while (now := time.time()) < deadline:
            if _DECISION in log.read():
                decided = now
            if version not in _service(name)["active_versions"]:
                probed = now
                _list_as_active(name, version)
            if now < probed + _AFTER_ROUND_SECONDS and (decided is None or now < decided + asleep):
                return
            time.sleep(0.02)


def decided_after(log: bytes, now: float) -> float | None:
    """A time just before the autoscaler's last decision, if any. That log line has no timestamp."""
    earlier, decision, _ = log.rpartition(_DECISION)
    if not decision:
        return None
    stamps = _STAMP.findall(earlier)
    if not stamps:
        return 0
    minutes, seconds = map(float, stamps[-1])
    return now - (now - 60 * minutes - seconds) % 900  # Time zones differ by quarters of an hour.


def _list_as_active(name: str, version: int) -> None:
    """Add the version, unless none is active: with no traffic, blue-green would retire the rest."""
    state, service = _sky("serve.serve_state"), _service(name)
    if service["active_versions"] and service["status"] == state.ServiceStatus.READY:
        versions = sorted({*service["active_versions"], version})
        state.set_service_status_and_active_versions(name, service["status"], versions)


def _service(name: str) -> Any:
    service = _sky("serve.serve_state").get_service_from_name(name)
    if service is None:
        raise RuntimeError(f"{name!r} was removed during the update.")
    return service


def _discard(order: dict[str, Any]) -> None:
    """Remove what a failed call left, unless the controller took the version after all."""
    _remove(_archive(order))
    name, version = order["name"], order.get("version")
    if not version:
        return
    with contextlib.suppress(FileNotFoundError):  # Do this first, so no late update lands.
        (_path(service_folder(name)) / f"task_v{version}.yaml").write_text(_UNFINISHED)
    if order["stage"] not in (_sky("serve.serve_state").get_yaml_content(name, version) or ""):
        for source in _sources(name).glob(f"{order['stage']}-*"):
            _remove(source)
        _prune(name, set(order["keep"]))


def _forget(order: dict[str, Any]) -> None:
    """Remove the script of a job that was cancelled before it could remove its own."""
    _remove(_path(f"~/.sky/sky_app/sky_job_{int(order['job'])}"))


def _serve(order: dict[str, Any]) -> None:
    """Run a service for its whole life."""
    name = order["name"]
    folder = _path(service_folder(name))
    try:
        with _locked(_sources(name)):  # The lock blocks another create of this name.
            if other := _conflicting_name(name):
                raise RefusalError(f"a service or pool named {other!r} exists already.")
            try:
                folder.mkdir(parents=True, exist_ok=True)
                secrets = _unpack(order, "task.yaml.tmp")
                _copy_by_digest(name, order["copies"])
                with _locked(_path(STAGING)):
                    service = _launch(order, folder)
                    _await_port(name, service)
                if not _conflicting_name(name):
                    raise RuntimeError(f"the service ended at once:\n{_ending(folder, secrets)}")
            finally:
                if not _conflicting_name(name):
                    _remove(folder)
        if service.wait():
            raise RuntimeError(f"the service ended:\n{_ending(folder, secrets)}")
    finally:
        _remove(_archive(order))
        with _locked(_sources(name)):
            # SkyPilot leaves behind the files of a pool's old versions.
            if not _conflicting_name(name):
                for source in _sources(name).iterdir():
                    _remove(source)


def _launch(order: dict[str, Any], folder: Path) -> subprocess.Popen[bytes]:
    environment = {
        **os.environ,
        **order["env"],
        "SKYPILOT_USER_ID": _sky("utils.common_utils").get_user_hash(),
        "SKYPILOT_SKIP_CLOUD_IDENTITY_CHECK": "1",
    }
    # Like SkyPilot's own jobs, it needs what ~/.bashrc sets up for the clouds' tools.
    shell = ["/bin/bash", "-i", "-c", 'PATH="$0:$PATH" exec "$@"', os.path.dirname(sys.executable)]
    service = [sys.executable, "-u", "-m", "sky.serve.service", "--service-name", order["name"]]
    service += ["--task-yaml", str(folder / "task.yaml.tmp"), "--job-id", str(order["job_id"])]
    service += ["--entrypoint", order["entrypoint"]]
    source = Path(_sky("serve").__file__).with_name("service.py").read_bytes()
    if b"--user-hash" in source:  # An older SkyPilot rejects this flag.
        service += ["--user-hash", order["creator"]]
    with open(folder / "controller.log", "ab") as log:
        return subprocess.Popen(shell + service, env=environment, stdout=log, stderr=log)


def _await_port(name: str, service: subprocess.Popen[bytes]) -> None:
    """Wait for the load balancer to bind. Until then SkyPilot could give its port to another."""
    while service.poll() is None and not _conflicting_name(name):
        time.sleep(0.2)
    log, deadline = _path(service_folder(name)) / "load_balancer.log", time.time() + BIND_SECONDS
    while service.poll() is None and time.time() < deadline:
        record = _sky("serve.serve_state").get_service_from_name(name)
        if record is None or (record["pool"] and record["load_balancer_port"]):
            return
        with contextlib.suppress(FileNotFoundError):
            if BALANCER_SETTLED.search(log.read_text(errors="replace")):
                return
        time.sleep(0.2)


def _logs(order: dict[str, Any]) -> None:
    """Print a log through SkyPilot's own functions, as its API server would."""
    if "job_id" not in order:
        threading.Thread(target=_end_with_stdin, daemon=True).start()
    elif order["follow"]:
        cancel = _sky("skylet.job_lib").cancel_jobs
        timer = threading.Timer(FOLLOW_SECONDS, cancel, args=[[order["job_id"]]])
        timer.daemon = True
        timer.start()
    serve = _sky("serve.serve_utils")
    options = {key: order[key] for key in ("follow", "tail", "pool")}
    with _redacting_stdout(order.get("secrets", [])):
        if order["target"] == "replica":
            print(serve.stream_replica_logs(order["name"], order["replica_id"], **options))
        else:
            of_controller = order["target"] == "controller"
            print(serve.stream_serve_process_logs(order["name"], of_controller, **options))


def _end_with_stdin() -> None:
    with contextlib.suppress(PermissionError):  # Raised if it leads its session, and so its group.
        os.setpgid(0, 0)
    while os.read(0, 1024):
        pass
    os.killpg(os.getpid(), signal.SIGTERM)


@contextlib.contextmanager
def _redacting_stdout(secrets: list[str]) -> Iterator[None]:
    """Redact stdout, since a job's output stays on disk. The descriptor covers child processes."""
    original = os.dup(1)
    reading, writing = os.pipe()

    def copy() -> None:
        with open(reading, encoding="utf-8", errors="replace") as lines:
            for line in _redacted(lines, secrets):
                os.write(original, line.encode())

    copier = threading.Thread(target=copy, daemon=True)
    copier.start()
    os.dup2(writing, 1)
    os.close(writing)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(original, 1)
        copier.join(30)


def _redacted(lines: Iterable[str], secrets: list[str]) -> Iterator[str]:
    """Mask the secrets in these lines. A very short secret is matched only as a whole word."""
    pattern = "|".join(
        re.escape(secret) if len(secret) > 3 else rf"(?<!\w){re.escape(secret)}(?!\w)"
        for secret in sorted(filter(None, secrets), key=len, reverse=True)
    )
    for line in without_tasks(lines):
        yield re.sub(pattern, "[secret]", line) if pattern else line


def _ending(folder: Path, secrets: list[str]) -> str:
    with open(folder / "controller.log", encoding="utf-8", errors="replace") as log:
        return "".join(collections.deque(_redacted(log, secrets), maxlen=15))


def _conflicting_name(name: str) -> str | None:
    """The service or pool that has this name, or one that shares its folder."""
    names = _sky("serve.serve_state").get_glob_service_names(None)
    return next((other for other in names if service_folder(other) == service_folder(name)), None)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _sky(module: str) -> Any:
    return importlib.import_module(f"sky.{module}")


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _sources(name: str) -> Path:
    return _path(staged_source(name, "", "")).parent


def _kept(name: str, digest: str) -> Path:
    return _path(staged_source(name, "kept", digest))


def _packed(name: str, digest: str) -> Path:
    """Where files that were inside a task are kept, as the text of their archive."""
    return _kept(name, f"{digest}.packed")


def _archive(order: dict[str, Any]) -> Path:
    return _path(STAGING) / f"{order['stage']}.tar.gz"


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


_ORDERS = {
    "receive": _receive,
    "stage": _stage,
    "renumber": _renumber,
    "content": _content,
    "discard": _discard,
    "forget": _forget,
    "serve": _serve,
    "logs": _logs,
}
