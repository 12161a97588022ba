"""Count the status requests that one `pulumi up` sends to the lab's API server."""

import argparse
import os
import pathlib
import sys
import tempfile
import time

from tests.lab import Lab
from tests.support import PATH, ROOT, proxy
from tests.support.engine import QUICK
from tests.support.stack import Stack

_STATUS = ("/serve/status", "/jobs/pool_status")


def count(lab, folder, services, boot, venv=sys.prefix):
    """Each service has one replica, which starts to listen after `boot` seconds."""
    arguments = QUICK | {"replicas": 1, "envs": {"BOOT": boot}, "settle_seconds": 1.5}
    with proxy.before(lab.address("http")) as front:
        env = {"SKYSERVE_CONTROLLER": front.address, "SKYSERVE_PRICE_CATALOG": "off"}
        stack = Stack(folder, env=env, venv=venv)
        stack.program(f"for n in range({services}): skyserve.Service(f'n{{n}}', **{arguments!r})")
        try:
            started = time.monotonic()
            stack.up("--parallel", str(services + 1))
            return sum(path in _STATUS for path in front.calls), time.monotonic() - started
        finally:
            stack.destroy()


def main():
    parser = argparse.ArgumentParser(
        prog="python -m tests.lab.status_requests", description=__doc__
    )
    parser.add_argument("--services", type=int, default=20)
    parser.add_argument("--boot", type=float, default=60, help="seconds that a replica takes")
    parser.add_argument("--checkout", default=ROOT, help="another one, after its `make setup`")
    options = parser.parse_args()
    os.environ["PATH"] = PATH
    venv = pathlib.Path(options.checkout, ".venv").resolve()
    with Lab() as lab, tempfile.TemporaryDirectory() as folder:
        sent, seconds = count(lab, pathlib.Path(folder), options.services, options.boot, venv)
    print(f"{sent} status requests in {seconds:.0f} s")


if __name__ == "__main__":
    main()
