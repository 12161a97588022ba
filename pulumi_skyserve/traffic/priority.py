"""Raising the load balancer's CPU priority, where the system allows it."""

import contextlib
import os
import sys
from pathlib import Path

NICENESS = -10


def raise_priority() -> None:
    """Lower our niceness, given root or `CAP_SYS_NICE`, unless the user has chosen one."""
    if sys.platform != "linux" or os.getpriority(os.PRIO_PROCESS, 0):
        return
    with contextlib.suppress(OSError):
        # Without this, a daemon that we restart would inherit the priority, as would its replicas.
        os.sched_setscheduler(0, os.SCHED_OTHER | os.SCHED_RESET_ON_FORK, os.sched_param(0))
        os.setpriority(os.PRIO_PROCESS, 0, NICENESS)
        # Many kernels share the cores among sessions first, so our own session is raised too.
        if os.getsid(0) != os.getsid(os.getppid()):
            Path("/proc/self/autogroup").write_text(str(NICENESS))
