"""The supervisor, which keeps the agent running: `python -m pulumi_skyserve.gateway FOLDER`.

It imports little, as it does nothing but wait. SIGTERM or Ctrl-C stops the whole gateway.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from pulumi_skyserve import processes
from pulumi_skyserve.gateway import pid_files

#: An agent that keeps failing is started at most this often.
_RESTART_SECONDS = 1


def main(root: Path) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if "--foreground" not in sys.argv:  # `gateway run` has taken the file already.
        pid_files.take(root / "supervisor.pid")
    agent = None
    with contextlib.suppress(KeyboardInterrupt):
        processes.report_started()
        while (root / "gateway.json").exists():
            started = time.monotonic()
            if not pid_files.holder(root / "agent.pid"):  # An earlier supervisor may have left one.
                command = [sys.executable, "-m", f"{__package__}.agent", str(root)]
                agent = subprocess.Popen(command, start_new_session=True)
                while os.wait()[0] != agent.pid:  # As a container's init, it also reaps Envoy.
                    pass
            time.sleep(max(0, started + _RESTART_SECONDS - time.monotonic()))
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    if agent:
        agent.kill()
        agent.wait()
    for name in ("agent.pid", "envoy.pid"):
        pid_files.end(root / name)
    shutil.rmtree(root / "claims", ignore_errors=True)


if __name__ == "__main__":
    processes.detach()
    main(Path(sys.argv[1]))
