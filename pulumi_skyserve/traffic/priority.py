"""Putting traffic ahead of the machine's other work, where the system allows it."""

import contextlib
import os
import sys
from pathlib import Path

NICENESS = -10


def go_first() -> None:
    """It takes root or `CAP_SYS_NICE`. A niceness that the user has chosen is left alone."""
    if sys.platform != "linux" or os.getpriority(os.PRIO_PROCESS, 0):
        return
    with contextlib.suppress(OSError):
        # Else a daemon that we start again would inherit it, and so would its replicas.
        os.sched_setscheduler(0, os.SCHED_OTHER | os.SCHED_RESET_ON_FORK, os.sched_param(0))
        os.setpriority(os.PRIO_PROCESS, 0, NICENESS)
        # Many kernels share the cores out by session first, and we have one to ourselves.
        if os.getsid(0) != os.getsid(os.getppid()):
            Path("/proc/self/autogroup").write_text(str(NICENESS))
