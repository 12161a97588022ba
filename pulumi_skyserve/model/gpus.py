"""This machine's NVIDIA GPUs, and which of them the local controller's replicas have.

A replica's share is a file in its folder. So it lasts exactly as long as the replica's processes
may, whatever becomes of the daemon.
"""

import collections
import contextlib
import functools
import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from pulumi_skyserve import task as tasks
from pulumi_skyserve.home import Home

VISIBLE = "CUDA_VISIBLE_DEVICES"
#: How much of each device, by its index.
Shares = Mapping[int, float]

_FILE = "gpus.json"
#: Three thirds of a device must fit on it.
_ROUNDING = 1e-6


def wanted(task: tasks.Task) -> float:
    """How many devices a replica is to be given. A task that names its own is given none."""
    name, count = next(iter(task.accelerators), ("", 0))
    return 0 if name.startswith("tpu") or VISIBLE in task.envs else count


def usable(environment: Mapping[str, str]) -> list[int]:
    """The indices of the machine's devices, as far as the user's own variable allows."""
    if VISIBLE not in environment:
        return list(range(len(_uuids())))
    words = [word.strip() for word in environment[VISIBLE].split(",")]
    prefixes = tuple(word for word in words if word.startswith("GPU-"))
    return [i for i, uuid in enumerate(_uuids()) if str(i) in words or uuid.startswith(prefixes)]


def choose(count: float, devices: Sequence[int], used: Shares) -> Shares | None:
    """The shares for one replica, or None if they aren't free. Fractions are packed together."""
    each = min(count, 1)
    free = [device for device in devices if used.get(device, 0) + each <= 1 + _ROUNDING]
    chosen = sorted(free, key=lambda device: -used.get(device, 0))[: math.ceil(count)]
    return dict.fromkeys(sorted(chosen), each) if len(chosen) == math.ceil(count) else None


def variables(shares: Shares) -> dict[str, str]:
    """CUDA numbers the devices as NVML does only in the order of their buses."""
    if not shares:
        return {}
    return {VISIBLE: ",".join(map(str, shares)), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


def in_use(home: Home, but_service: str = "") -> Shares:
    used: dict[int, float] = collections.defaultdict(float)
    for file in home.services.glob(f"*/replicas/*/{_FILE}"):
        if file.parents[2].name.rpartition("-")[0] != but_service:
            for device, share in of_replica(file.parent).items():
                used[device] += share
    return dict(used)


def of_replica(folder: Path) -> Shares:
    with contextlib.suppress(OSError, ValueError):
        return {int(k): v for k, v in json.loads((folder / _FILE).read_bytes()).items()}
    return {}


def assign(folder: Path, shares: Shares) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _FILE).write_text(json.dumps(shares))


@functools.cache
def _uuids() -> list[str]:
    import pynvml  # Only a task with accelerators gets here.

    try:
        pynvml.nvmlInit()
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        found = list(map(pynvml.nvmlDeviceGetUUID, handles))
        pynvml.nvmlShutdown()
    except pynvml.NVMLError:  # There is no driver.
        return []
    return found
