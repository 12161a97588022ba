"""Imported by a .pth file, before anything else, in every process of the lab's interpreter."""

import os
import sys
import traceback

try:
    from skylab import faults, guard, hooks, isolation, seams, speed, warm

    guard.install(narrow_wildcards="SKYLAB_REPLICA" in os.environ)
    warm.hand_over()
    hooks.install()
    if "SKYLAB_ROOT" not in os.environ:
        hooks.forbid("sky", "this SkyPilot runs only inside a lab")
    isolation.register()
    seams.register()
    faults.register()
    speed.register(real_periods=bool(os.environ.get("SKYLAB_REAL_PERIODS")))
except Exception:
    # Python would report a failing .pth file and carry on, unguarded.
    traceback.print_exc()
    sys.stderr.flush()
    os._exit(70)
