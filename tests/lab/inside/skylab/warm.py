"""Short commands run in a fork of a process that has imported SkyPilot, which takes seconds.

The interpreter that was started for the command hands over its arguments, environment and standard
streams, and then stands in for it: it ends with the fork's status, and the fork ends if it does.
"""

import contextlib
import json
import os
import pathlib
import signal
import socket
import sys
import threading
import traceback

_STREAMS = [0, 1, 2]


def _address():
    return os.path.expanduser("~/.warm")


def hand_over():
    """Return only if this is no such command, or if no warm process listens."""
    words = sys.orig_argv[1:]
    if len(words) < 2 or words[0] != "-u" or not (words[1] == "-c" or "sky_job_" in words[1]):
        return
    with socket.socket(socket.AF_UNIX) as link:
        try:
            link.connect(_address())
        except OSError:
            return
        socket.send_fds(link, [b"."], _STREAMS)
        link.sendall(json.dumps([words[1:], os.getcwd(), dict(os.environ)]).encode() + b"\n")
        os._exit((link.recv(1) or [1])[0])


def serve():
    import sky.serve.serve_utils  # noqa: F401

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(_address())
    listener.listen(64)
    while True:
        with listener.accept()[0] as link:
            if not os.fork():
                try:
                    listener.close()
                    link.send(bytes([_run(*_take_over(link))]))
                finally:
                    os._exit(0)


def _take_over(link):
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for received, stream in zip(socket.recv_fds(link, 1, 3)[1], _STREAMS, strict=True):
        os.dup2(received, stream)
        os.close(received)
    sys.stdin = open(0)  # noqa: SIM115
    words, folder, variables = json.loads(link.makefile("rb").readline())
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    threading.Thread(target=_end_with, args=[link], daemon=True).start()
    return words


def _end_with(link):
    with contextlib.suppress(OSError):
        link.recv(1)
    os.killpg(0, signal.SIGKILL)


def _run(first, *rest):
    source, *arguments = rest if first == "-c" else [pathlib.Path(first).read_text(), *rest]
    sys.argv = [first, *arguments]
    try:
        exec(source, vars(sys.modules["__main__"]))
    except SystemExit as ending:
        return ending.code or 0
    except Exception:
        traceback.print_exc()
        return 1
    return 0
