"""Starting and stopping the local controller's daemon."""

import contextlib
import os
import socket
import urllib.parse

from packaging.version import Version

from pulumi_skyserve import processes
from pulumi_skyserve.about import VERSION
from pulumi_skyserve.client import errors
from pulumi_skyserve.client.retrying import CALL_TIMEOUT
from pulumi_skyserve.client.rpc.runner import Runner
from pulumi_skyserve.home import Home
from pulumi_skyserve.wire import local_pb2

_STOP_SECONDS = 180


def label(home: Home) -> str:
    return f"local ({home.root})"


def describe(home: Home, timeout: float = CALL_TIMEOUT) -> local_pb2.DescribeResponse | None:
    """Ask the running daemon about itself. Return None if there is none."""
    if not _listening(home):
        return None
    try:
        with _runner(home) as runner:
            return runner.call(local_pb2.DescribeRequest(), local_pb2.DescribeResponse, timeout)
    except errors.UnreachableError:
        if _listening(home):
            raise
        return None


def require_running(home: Home) -> str:
    """Return the daemon's gRPC target, and never start it."""
    if not _listening(home):
        raise errors.UnreachableError(
            f"The controller at {label(home)} is not running. "
            "Start it with `pulumi-skyserve controller start`."
        )
    return _target(home)


def ensure_running(home: Home) -> str:
    """Return the daemon's gRPC target. However many callers race, one starts it."""
    home.prepare()
    # Most calls find a current daemon and need no lock. A slow one is asked again under the lock.
    with contextlib.suppress(errors.UnreachableError):
        if _is_current(describe(home, timeout=5)):
            return _target(home)
    with processes.locked(home.start_lock):
        running = describe(home)
        if _is_current(running):
            return _target(home)
        if running:
            _shut_down(home, running.pid, stop_replicas=False)  # The package was upgraded.
        try:
            processes.start_daemon(
                "pulumi_skyserve.controller", [str(home.root)], home.log, os.environ
            )
        except processes.StartError as error:
            raise errors.RefusedError(
                f"The controller at {label(home)} did not start: {error}"
            ) from None
    return _target(home)


def stop(home: Home, stop_replicas: bool) -> local_pb2.DescribeResponse | None:
    """Stop the daemon and wait for it. Return what it was running; None if there was none."""
    if not home.root.is_dir():
        return None
    with processes.locked(home.start_lock):
        running = describe(home)
        if running:
            _shut_down(home, running.pid, stop_replicas)
        return running


def _shut_down(home: Home, pid: int, stop_replicas: bool) -> None:
    with _runner(home) as runner:
        request = local_pb2.ShutdownRequest(stop_replicas=stop_replicas)
        runner.call(request, local_pb2.ShutdownResponse)
    if not processes.wait_for_exit(pid, _STOP_SECONDS):
        raise errors.ControllerError(
            f"The controller (pid {pid}) is still running after {_STOP_SECONDS} s. See {home.log}."
        )


def _runner(home: Home) -> contextlib.closing[Runner]:
    return contextlib.closing(Runner(label(home), lambda: _target(home)))


def _target(home: Home) -> str:
    return f"unix:{urllib.parse.quote(str(home.socket))}"


def _listening(home: Home) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(5)
        return probe.connect_ex(str(home.socket)) == 0


def _is_current(running: local_pb2.DescribeResponse | None) -> bool:
    return running is not None and Version(running.package_version) >= Version(VERSION)
