"""Starting daemons, locking files, and choosing the variables that child processes inherit."""

import contextlib
import fnmatch
import os
import resource
import select
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import psutil
import tenacity

from pulumi_skyserve.errors import SkyServeError

#: These let programs find their tools, devices, caches and package mirrors. Nothing else is passed
#: on, because the caller is often Pulumi, whose environment has its passphrase and cloud
#: credentials.
_INHERITED = (
    *("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_*", "TZ", "TMPDIR", "XDG_CACHE_HOME"),
    *("LD_LIBRARY_PATH", "DYLD_*", "CUDA_*", "NVIDIA_*", "OPENBLAS_*", "PYENV_*"),
    *("SSL_CERT_*", "*_CA_BUNDLE", "GIT_SSL_CAINFO", "*_PROXY", "*_proxy"),
    *("PIP_*", "UV_*", "HF_HOME", "HF_ENDPOINT", "HF_HUB_*"),
)
_NEVER_INHERITED = ("*TOKEN*", "*PASSWORD*", "*SECRET*")
_READY_VARIABLE = "SKYSERVE_READY_FD"
_START_SECONDS = 120


class StartError(SkyServeError):
    """A daemon reported why it can't run, or exited without a report."""


def inheritable(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the part of an environment that replicas and daemons get."""

    def matches(name: str, patterns: Sequence[str]) -> bool:
        return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)

    return {
        name: value
        for name, value in environment.items()
        if matches(name, _INHERITED) and not matches(name, _NEVER_INHERITED)
    }


@contextlib.contextmanager
def locked(path: Path, seconds: float = -1, busy: str = "") -> Iterator[None]:
    """Take a lock that excludes other threads and processes, and ends when this process does.

    With `seconds`, give up after that long, with `busy` as the error. The file is emptied.
    """
    import filelock  # It is slow to import, and many callers of this module take no lock.

    try:
        lock = filelock.FileLock(path, mode=0o600).acquire(seconds, poll_interval=0.01)
    except filelock.Timeout:
        raise SkyServeError(busy) from None
    except OSError as error:
        raise SkyServeError(f"Can't open {path}: {error.strerror}.") from None
    with lock:
        yield


def start_daemon(
    module: str,
    arguments: Sequence[str],
    log: Path,
    environment: Mapping[str, str],
    extra: Mapping[str, str] | None = None,
) -> None:
    """Run `python -m module`, which calls `detach`, and wait for its `report_started`.

    It gets the `inheritable` part of `environment`, and `extra`. It gets none of our stdio:
    Pulumi waits for ever on a provider whose child holds that open.
    """
    reader, writer = os.pipe()
    env = {**inheritable(environment), **(extra or {}), _READY_VARIABLE: str(writer)}
    if "PYTHONPATH" in environment:
        paths = environment["PYTHONPATH"].split(os.pathsep)
        env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths))
    with open(reader, "rb") as report:
        try:
            with open(log, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as output:
                subprocess.run(
                    [sys.executable, "-m", module, *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    cwd="/",
                    env=env,
                    pass_fds=[writer],
                    start_new_session=True,
                    check=False,
                )
        except OSError as error:
            raise StartError(f"{error.strerror} ({error.filename}).") from None
        finally:
            os.close(writer)
        waiting = select.poll()
        waiting.register(report, select.POLLIN)
        if not waiting.poll(_START_SECONDS * 1000):
            raise StartError(f"it was not ready after {_START_SECONDS} s. See {log}.")
        answer = report.read().decode()
    if answer != "ok":
        raise StartError(answer or f"it exited. See {log}.")


def detach() -> None:
    """Fork, so that the parent need never reap this daemon. Call it before any thread starts."""
    if _READY_VARIABLE in os.environ:
        os.set_inheritable(int(os.environ[_READY_VARIABLE]), False)
        if os.fork():
            os._exit(0)


def report_started(problem: str | None = None) -> None:
    """Tell `start_daemon` that this daemon is serving, or why not. Later calls do nothing."""
    if descriptor := os.environ.pop(_READY_VARIABLE, None):
        with contextlib.suppress(BrokenPipeError), open(int(descriptor), "w") as report:
            report.write(problem or "ok")


def raise_file_limit() -> int:
    """Raise the limit on open files, which is only 256 on macOS. Return the new limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (65536, 10240):
        with contextlib.suppress(ValueError, OSError):
            limit = max(soft, wanted if hard == resource.RLIM_INFINITY else min(wanted, hard))
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
            return limit
    return soft


def listening(path: Path) -> bool:
    """Whether a process accepts connections on this Unix socket."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(5)
        return probe.connect_ex(str(path)) == 0


def running(process: psutil.Process) -> bool:
    """Whether this very process, and not a later one with its id, still runs."""
    try:
        # A killed process shows as a zombie while its other threads still have its sockets open.
        ended = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
        return process.is_running() and not ended
    except psutil.Error:
        return False


def wait_for_exit(pid: int, seconds: float) -> bool:
    """Wait for a process that is not our child. Return whether it has gone."""
    try:
        process = psutil.Process(pid)
    except psutil.NoSuchProcess:
        return True
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_result(bool),
        stop=tenacity.stop_after_delay(seconds),
        wait=tenacity.wait_fixed(0.02),
        retry_error_callback=lambda _: True,
    )
    return not retrying(running, process)
