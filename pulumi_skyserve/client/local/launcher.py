"""Starting and stopping the local controller's daemon."""

import contextlib
import os
import socket
import urllib.parse

import msgspec
from packaging.version import Version

from pulumi_skyserve import processes
from pulumi_skyserve.about import VERSION
from pulumi_skyserve.client import errors
from pulumi_skyserve.client.retrying import CALL_TIMEOUT
from pulumi_skyserve.client.rpc.runner import Runner
from pulumi_skyserve.home import Home
from pulumi_skyserve.traffic import messages
from pulumi_skyserve.wire import local_pb2

_STOP_SECONDS = 180


def label(home: Home) -> str:
    return f"local ({home.root})"


def describe(home: Home, timeout: float = CALL_TIMEOUT) -> local_pb2.DescribeResponse | None:
    """Ask the running daemon about itself. Return None if there is none."""
    if not processes.listening(home.socket):
        return None
    try:
        with _runner(home) as runner:
            return runner.call(local_pb2.DescribeRequest(), local_pb2.DescribeResponse, timeout)
    except errors.UnreachableError:
        if processes.listening(home.socket):
            raise
        return None


def require_running(home: Home) -> str:
    """Return the daemon's gRPC target, and never start it."""
    if not processes.listening(home.socket):
        raise errors.UnreachableError(
            f"The controller at {label(home)} is not running. "
            "Start it with `pulumi-skyserve controller start`."
        )
    return _target(home)


def ensure_running(home: Home) -> str:
    """Start the daemon if needed, and return its gRPC target. If callers race, one starts it."""
    home.prepare()
    # Most calls find an up-to-date daemon without the lock. A slow daemon is asked again below.
    with contextlib.suppress(errors.UnreachableError):
        if _is_current(describe(home, timeout=5)):
            return _target(home)
    with processes.locked(home.start_lock):
        running = describe(home)
        if _is_current(running):
            return _target(home)
        if running:  # The package was upgraded.
            _shut_down(home, running.pid, local_pb2.ShutdownRequest(keep_traffic=True))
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
    """Stop the daemon and the load balancer. Return the daemon's description, if it was running."""
    if not home.root.is_dir():
        return None
    with processes.locked(home.start_lock):
        running = describe(home)
        if running:
            _shut_down(home, running.pid, local_pb2.ShutdownRequest(stop_replicas=stop_replicas))
        _stop_balancer(home)
        return running


def _shut_down(home: Home, pid: int, request: local_pb2.ShutdownRequest) -> None:
    with _runner(home) as runner:
        runner.call(request, local_pb2.ShutdownResponse)
    if not processes.wait_for_exit(pid, _STOP_SECONDS):
        raise errors.ControllerError(
            f"The controller (pid {pid}) is still running after {_STOP_SECONDS} s. See {home.log}."
        )


def _stop_balancer(home: Home) -> None:
    """Stop a load balancer that has outlived its daemon, since it would start a new daemon."""
    with socket.socket(socket.AF_UNIX) as connection, contextlib.suppress(OSError):
        connection.settimeout(_STOP_SECONDS)
        connection.connect(str(home.balancer_socket))
        connection.sendall(msgspec.json.encode(messages.Stop()) + b"\n")
        with connection.makefile("rb") as replies:
            if reply := replies.readline():
                pid = msgspec.json.decode(reply, type=messages.Attached).pid
                processes.wait_for_exit(pid, _STOP_SECONDS)


def _runner(home: Home) -> contextlib.closing[Runner]:
    return contextlib.closing(Runner(label(home), lambda: _target(home)))


def _target(home: Home) -> str:
    return f"unix:{urllib.parse.quote(str(home.socket))}"


def _is_current(running: local_pb2.DescribeResponse | None) -> bool:
    return running is not None and Version(running.package_version) >= Version(VERSION)
