"""Play many schedules, and print each one that fails and how often each kind of event came."""

import argparse
import collections
import contextlib
import multiprocessing
import os
import tempfile
import time
import traceback
from concurrent import futures
from pathlib import Path

from pulumi_skyserve.client import connect
from pulumi_skyserve.client.local import launcher
from pulumi_skyserve.home import Home
from pulumi_skyserve.model import address
from tests.lab import Lab
from tests.lifecycle import drivers
from tests.lifecycle.faults.witness import Bystander
from tests.lifecycle.faults.world import World
from tests.support import PATH, machine, wait_until


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.lifecycle.faults", description=__doc__)
    parser.add_argument("driver", choices=["local", "cli", "grpc", "http"])
    parser.add_argument("seeds", nargs="+", type=_seeds, help="such as 7, or 0-99")
    parser.add_argument("--jobs", type=int, default=1, help="processes, which share one lab")
    parser.add_argument("--changes", type=int, default=2, help="between the create and the destroy")
    options = parser.parse_args()
    seeds = [seed for each in options.seeds for seed in each]
    processes = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as cleanup:
        _isolate(cleanup)
        lab = _shared_lab(cleanup, options.driver) if options.driver in ("grpc", "http") else None
        queue = cleanup.enter_context(processes.Manager()).list(reversed(seeds))
        pool = cleanup.enter_context(futures.ProcessPoolExecutor(options.jobs, processes))
        jobs = [pool.submit(_play, options, queue, lab) for _ in range(options.jobs)]
        counts = sum((job.result() for job in jobs), collections.Counter())
    for kind, count in sorted(counts.items()):
        print(f"{count:6} {kind}")
    print(f"{counts['schedules']} of {len(seeds)} passed")
    return counts["schedules"] != len(seeds)


def _seeds(text):
    first, _, last = text.partition("-")
    return range(int(first), int(last or first) + 1)


def _isolate(cleanup):
    """Give this process a folder, a home and a cache of its own."""
    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory())).resolve()
    home = Home(folder / "home")
    os.environ.update(SKYSERVE_HOME=str(home.root), XDG_CACHE_HOME=str(folder / "cache"), PATH=PATH)
    cleanup.callback(wait_until, lambda: not machine.replica_processes(home))
    cleanup.callback(launcher.stop, home, stop_replicas=True)
    return folder, home


def _shared_lab(cleanup, transport):
    lab = cleanup.enter_context(Lab())
    where = lab.address(transport)
    controller = cleanup.enter_context(contextlib.closing(connect.connect(address.parse(where))))
    return where, lab.home(transport), cleanup.enter_context(Bystander.on(controller))


def _play(options, queue, lab):
    """Play seeds until none is left. Return the counts of those that passed."""
    counts = collections.Counter()
    with contextlib.ExitStack() as cleanup:
        folder, home = _isolate(cleanup)
        if lab:
            where, controller_home, bystander = lab
            driver = drivers.Proxied(where, controller_home)
        else:
            driver = drivers.Local(home) if options.driver == "local" else drivers.Cli(folder)
        cleanup.callback(driver.close)
        if not lab:
            bystander = cleanup.enter_context(Bystander.on(driver.clean))
        while (seed := _take(queue)) is not None:
            world, began = World(driver, folder, bystander), time.monotonic()
            try:
                world.play(seed, options.changes)
            except AssertionError:
                print(f"{traceback.format_exc()}seed {seed} FAILED", flush=True)
                world.clear()
            else:
                counts += world.counts
                seconds = time.monotonic() - began
                print(f"seed {seed} passed in {seconds:.0f} s: {dict(+world.counts)}", flush=True)
    return counts


def _take(queue):
    with contextlib.suppress(IndexError):
        return queue.pop()
    return None
