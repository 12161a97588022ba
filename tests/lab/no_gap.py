"""Count the requests that fail in updates that keep replicas, under SkyPilot's own periods.

Run it as `python -m tests.lab.no_gap`. It is mostly waiting, so CI runs only one such update.
"""

import argparse
import concurrent.futures
import os
import pathlib
import sys
import tempfile

from tests.lab import TRANSPORTS, Lab
from tests.support import SERVER, machine, traffic, wait_until
from tests.support.stack import Stack


def declare(stack, transport, update):
    """Each update changes the probe's timeout alone. The probe's interval is SkyPilot's own."""
    stack.service(
        transport,
        workdir="app",
        run="exec python3 server.py",
        ports=8080,
        replicas=2,
        readiness_probe={"path": "/health", "timeout_seconds": 20 + update},
        settle_seconds=0,
    )


def syncs(stack):
    """How often the service's load balancer has asked which replicas to route to."""
    name, env = stack.outputs()["name"], os.environ | stack.env
    log = machine.command("logs", name, "--target", "controller", env=env).stdout
    return log.count("/controller/load_balancer_sync")


def measure(lab, transport, updates, folder):
    """Return whether no request failed and no replica was replaced."""
    stack = Stack(
        folder / transport, env={**lab.env, "SKYSERVE_CONTROLLER": lab.address(transport)}
    )
    stack.write("app/server.py", SERVER.read_text())
    declare(stack, transport, 0)
    stack.up()
    first = stack.outputs()
    pids = traffic.pids(first["replica_info"])
    with traffic.Traffic(first["endpoint"], seconds=3600 + 300 * updates, pause=0.2) as load:
        for update in range(1, updates + 1):
            declare(stack, transport, update)
            stack.up()
            print(f"{transport}: update {update}, {len(load.failures)} failed so far", flush=True)
        # A gap would open at the load balancer's next sync, and show in the requests after it.
        before = syncs(stack)
        wait_until(lambda: syncs(stack) > before, timeout=120, interval=4)
        sent = len(load.labels) + len(load.failures)
        wait_until(lambda: len(load.labels) + len(load.failures) > sent + 10)
    kept = traffic.pids(stack.outputs()["replica_info"]) == pids
    answered = len(load.labels) + load.streamed.total()
    print(
        f"{transport}: {updates} updates, {answered} requests answered, {len(load.failures)} "
        f"failed {sorted(set(load.failures))}, replicas {'kept' if kept else 'REPLACED'}",
        flush=True,
    )
    return kept and answered > 0 and not load.failures


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.lab.no_gap", description=__doc__)
    parser.add_argument("--updates", type=int, default=20)
    parser.add_argument("--transport", action="append", choices=TRANSPORTS, help="default: all")
    options = parser.parse_args()
    transports = options.transport or TRANSPORTS
    with (
        Lab(real_periods=True) as lab,
        lab.limited(bucket=False),
        tempfile.TemporaryDirectory() as folder,
        concurrent.futures.ThreadPoolExecutor() as threads,
    ):
        lab.start(*transports)
        runs = [
            threads.submit(measure, lab, transport, options.updates, pathlib.Path(folder))
            for transport in transports
        ]
        passed = [run.result() for run in runs]
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
