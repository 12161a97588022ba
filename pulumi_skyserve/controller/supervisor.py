"""The parent of one replica's or job's processes. It outlives the controller.

It runs as a script, with the standard library alone, so that it is small and an upgrade of the
package can't disturb it. It reads a `LaunchSpec` as JSON from stdin, runs the steps in turn, writes
their output to a bounded log with secrets removed, and records its progress in a file. It then
stays until it is told to stop, which keeps its process group's id from being reused.
"""

import contextlib
import json
import os
import re
import select
import signal
import sys
import time
from typing import Any

_CHUNK = 1 << 16
_POLL_SECONDS = 2
#: A shorter secret counts only as a whole word.
_SHORTEST_NEEDLE = 4
_PR_SET_CHILD_SUBREAPER = 36


class Log:
    """A log that buffers an unfinished line, so that a secret split across two reads is found."""

    def __init__(self, path: str, limit: int, secrets: list[str]) -> None:
        self._path, self._limit = path, limit
        needles = sorted((s.encode(errors="replace") for s in secrets), key=len, reverse=True)
        patterns = [
            re.escape(n) if len(n) >= _SHORTEST_NEEDLE else rb"(?<!\w)%s(?!\w)" % re.escape(n)
            for n in needles
        ]
        self._secret = re.compile(b"|".join(patterns) or b"(?!)")
        self._longest = len(needles[0]) if needles else 0
        self._pending = b""

    def write(self, data: bytes) -> None:
        data = self._pending + data
        cut = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        if len(data) - cut > _CHUNK + self._longest:
            cut = len(data) - self._longest
        for match in self._secret.finditer(data):
            if match.start() < cut < match.end():
                cut = match.end()
        self._pending = data[cut:]
        self._append(data[:cut])

    def flush(self) -> None:
        if self._pending:
            self._append(self._pending + b"\n")
            self._pending = b""

    def _append(self, data: bytes) -> None:
        with contextlib.suppress(OSError):  # A full disk costs log lines, not the replica.
            with open(self._path, "ab") as file:
                file.write(self._secret.sub(b"[secret]", data))
                size = file.tell()
            if size > self._limit:
                os.replace(self._path, self._path + ".1")


class Supervisor:
    def __init__(self, spec: dict[str, Any]) -> None:
        self._spec = spec
        self._log = Log(spec["log"], spec["log_limit"], spec["secrets"])
        self._output, self._output_end = os.pipe()
        self._signals, signals_end = os.pipe()
        for descriptor in (self._output, signals_end, spec["bell"]):
            os.set_blocking(descriptor, False)
        os.set_inheritable(spec["bell"], False)
        self._stopping = False
        self._polled_at = time.monotonic()
        signal.set_wakeup_fd(signals_end)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, self._stop)

    def run(self) -> None:
        self._log.write(self._spec["banner"].encode(errors="replace"))
        step, code = "", 0
        for step, argv in self._spec["steps"]:
            if self._stopping:
                break
            self._record(step, None)
            code = self._wait(self._spawn(argv))
            if code:
                break
        self._record(step, code)
        while self._reap()[1] or not self._stopping:
            self._pump()
        self._drain()

    def _stop(self, *_: object) -> None:
        self._stopping = True

    def _spawn(self, argv: list[str]) -> int | None:
        try:
            child = os.posix_spawn(
                argv[0],
                argv,
                self._spec["env"],
                file_actions=[
                    (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                    (os.POSIX_SPAWN_DUP2, self._output_end, 1),
                    (os.POSIX_SPAWN_DUP2, self._output_end, 2),
                ],
                setsigdef=[signal.SIGPIPE, signal.SIGXFSZ],  # Python ignores these two.
            )
        except (OSError, ValueError) as error:
            self._log.write(f"Can't start {argv[0]}: {error}\n".encode(errors="replace"))
            return None
        if self._stopping:  # The group's signal came too early for this child.
            os.kill(child, signal.SIGTERM)
        return child

    def _wait(self, child: int | None) -> int:
        if child is None:
            return 127
        while child not in (ended := self._reap()[0]):
            self._pump()
        self._drain()
        return ended[child]

    def _reap(self) -> tuple[dict[int, int], bool]:
        """Return the exit codes of the children that have ended, and whether any are left."""
        ended = {}
        try:
            while (found := os.waitpid(-1, os.WNOHANG))[0]:
                ended[found[0]] = os.waitstatus_to_exitcode(found[1])
        except ChildProcessError:
            return ended, False
        return ended, True

    def _pump(self) -> None:
        readable, _, _ = select.select([self._output, self._signals], [], [], _POLL_SECONDS)
        if time.monotonic() - self._polled_at >= _POLL_SECONDS:
            self._polled_at = time.monotonic()
            # We look for the FIFO and not its folder, since a replica may create the folder again.
            if _deleted(os.path.join(os.path.dirname(self._spec["progress"]), "bell")):
                self._kill_all()  # With our folder gone, no controller can ever stop us.
        if self._signals in readable:
            os.read(self._signals, _CHUNK)
        if self._output in readable:
            self._log.write(os.read(self._output, _CHUNK))

    def _kill_all(self) -> None:
        """Kill every descendant. On Linux, one that left the group is our child once orphaned."""
        while children := _children():
            for child in children:
                with contextlib.suppress(OSError):
                    os.kill(child, signal.SIGKILL)
            time.sleep(0.01)
            self._reap()
        os.killpg(0, signal.SIGKILL)

    def _drain(self) -> None:
        # The reads are limited, since a process left in the background may write for ever.
        with contextlib.suppress(BlockingIOError):
            for _ in range(32):
                self._log.write(os.read(self._output, _CHUNK))
        self._log.flush()

    def _record(self, step: str, code: int | None) -> None:
        # The file is overwritten at a fixed size, so later writes succeed on a full disk.
        text = json.dumps({"pid": os.getpid(), "step": step, "code": code}).ljust(100)
        with contextlib.suppress(OSError):
            descriptor = os.open(self._spec["progress"], os.O_WRONLY | os.O_CREAT, 0o600)
            os.write(descriptor, text.encode())
            os.close(descriptor)
        with contextlib.suppress(OSError):
            os.write(self._spec["bell"], b".")


def _children() -> list[int]:
    found = []
    for name in os.listdir("/proc") if sys.platform == "linux" else ():
        with (
            contextlib.suppress(OSError, ValueError, IndexError),
            open(f"/proc/{int(name)}/stat", "rb") as file,
        ):
            if int(file.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(name))
    return found


def _deleted(path: str) -> bool:
    """Return whether the path is gone. Any other error may be a network disk's brief failure."""
    try:
        os.stat(path)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False


def main() -> None:
    try:
        spec = json.load(sys.stdin)
    except ValueError:
        return  # The controller died while it started us. The next one launches a new replica.
    if sys.platform == "linux":
        with contextlib.suppress(ImportError):
            import ctypes

            # Orphans become our children, so that one that left the group can still be found.
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    Supervisor(spec).run()


if __name__ == "__main__":
    main()
