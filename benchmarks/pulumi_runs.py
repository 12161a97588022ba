"""Whole runs of the real Pulumi CLI."""

import os
import shutil
import subprocess
from pathlib import Path

from benchmarks.harness import medians, peak_megabytes, report
from tests.support import price_catalog
from tests.support.engine import QUICK
from tests.support.stack import Stack

PROVIDER_PROCESS = "pulumi.dynamic"
NOTHING = """
    from pulumi import dynamic

    class Provider(dynamic.ResourceProvider):
        serialize_as_secret_always = False

        def create(self, props):
            return dynamic.CreateResult("id", props)

        def diff(self, _id, olds, news):
            return dynamic.DiffResult(changes=False)

    class Nothing(dynamic.Resource):
        pass
"""


def services(folder: Path, count: int, **arguments: object) -> Stack:
    stack = Stack(folder)
    stack.program(f"for n in range({count}): skyserve.Service(f's{{n}}', **{QUICK | arguments!r})")
    stack.up()
    return stack


def hundred_services(folder: Path) -> None:
    """100 live services, against a dynamic provider that does nothing with the same arguments."""
    ours = services(folder / "ours", 100)
    nothing = Stack(folder / "nothing", module="nothing")
    nothing.write("nothing.py", NOTHING)
    nothing.program(
        f"for n in range(100): skyserve.Nothing(skyserve.Provider(), f's{{n}}', {QUICK!r})"
    )
    nothing.up()
    report("preview", *medians(ours.preview, nothing.preview, rounds=21), "s")
    report("refresh", *medians(ours.refresh, nothing.refresh, rounds=21), "s")


def prices(folder: Path) -> None:
    """A preview of 100 new services with three catalogs of 4 MB, against one with no prices."""
    catalog = price_catalog.write(folder / "catalog", least_bytes=4_000_000)
    shutil.rmtree(catalog / "lambda")

    stack, given = Stack(folder / "stack"), QUICK | {"controller": "grpc://127.0.0.1:1"}
    stack.program(f"""
        for n in range(100):
            gpu = ["T4", "L4", "A100:8", "H100:8", None][n % 5]
            resources = {{"accelerators": gpu, "use_spot": n % 2 == 0}}
            skyserve.Service(f"s{{n}}", resources=resources, **{given!r})
    """)

    def preview(source: object) -> str:
        stack.env["SKYSERVE_PRICE_CATALOG"] = str(source)
        return stack.preview()

    assert "assumed: $" in preview(catalog)
    report("preview", *medians(lambda: preview(catalog), lambda: preview("off"), rounds=7), "s")


def five_hundred_services(folder: Path) -> None:
    """A refresh of 500 services with no replicas, against one of 50."""
    stacks = [services(folder / str(count), count, replicas=0) for count in (500, 50)]
    report("time", *medians(*(stack.refresh for stack in stacks), rounds=3), "s")
    memory = [peak_megabytes(stack.refresh, PROVIDER_PROCESS) for stack in stacks]
    report("the provider's memory", *memory, "MB")


def large_workdir(folder: Path) -> None:
    """A preview with an unchanged workdir of 1 GB in 20,000 files, against sha256sum."""
    large, small, empty = (_workdir(folder / str(count), count) for count in (20_000, 2_000, 0))
    stacks = [
        services(path / "stack", 1, workdir=str(path / "app")) for path in (large, small, empty)
    ]

    def sha256sum() -> None:
        command = ["find", large / "app", "-type", "f", "-exec", "sha256sum", "{}", "+"]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)

    whole, floor, baseline = medians(stacks[0].preview, stacks[2].preview, sha256sum, rounds=5)
    report("the whole preview", whole, baseline, "s")
    report("what the workdir adds to it", max(whole - floor, 0.001), baseline, "s")
    memory = [peak_megabytes(stack.preview, PROVIDER_PROCESS) for stack in stacks[:2]]
    report("the provider's memory, against a tenth of the files", *memory, "MB")

    edited = large / "app/7/7"
    before = edited.stat()
    edited.write_bytes(os.urandom(before.st_size))
    os.utime(edited, ns=(before.st_atime_ns, before.st_mtime_ns))
    print(f"  an edit that keeps size and time is seen: {not stacks[0].unchanged()}")


def _workdir(folder: Path, files: int) -> Path:
    (folder / "app").mkdir(parents=True)
    for number in range(files):
        path = folder / "app" / str(number % 200) / str(number)
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(os.urandom(50_000))
    return folder
