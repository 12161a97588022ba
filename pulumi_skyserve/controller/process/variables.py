"""The variables of a replica's scripts and of a worker's jobs. This module does no I/O."""

import json
import math
import os
import sys
import time
from collections.abc import Mapping
from pathlib import Path

from pulumi_skyserve import task as tasks
from pulumi_skyserve.controller.store.records import JobRecord, ReplicaRecord
from pulumi_skyserve.controller.store.stored_version import Version
from pulumi_skyserve.task.variables import for_git
from pulumi_skyserve.traffic.listening import LOOPBACK


def of_machine(version: Version, home: Path) -> dict[str, str]:
    """Return the variables that a shell starts with, and that `~/.bashrc` may change."""
    inherited = version.record.environment
    path = [inherited.get("PATH", os.defpath), os.path.dirname(sys.executable)]
    user_cache = os.path.join(inherited.get("HOME", "/"), ".cache")
    return {
        **inherited,
        "PATH": os.pathsep.join(path),
        "HOME": str(home),
        # The replicas share a cache, so that a model or a wheel is downloaded only once.
        "XDG_CACHE_HOME": inherited.get("XDG_CACHE_HOME", user_cache),
    }


def of_task(version: Version, replica: ReplicaRecord) -> dict[str, str]:
    """Return the variables that `setup`, `run` and jobs all get."""
    task, cluster = version.task, f"{replica.service}-{replica.replica_id}"
    cluster_info = {"cluster_name": cluster, "cloud": "local", "region": None, "zone": None}
    return {
        "SKYPILOT_TASK_ID": f"sky-{_stamp(replica.launched_at)}_{cluster}_1",
        **task.envs,
        **for_git(task.document),
        **task.secrets,
        "SKYPILOT_CLUSTER_INFO": json.dumps(cluster_info),
        "SKYPILOT_NUM_NODES": "1",
        "SKYPILOT_SERVE_REPLICA_ID": str(replica.replica_id),
        "SKYPILOT_USER": _user(version.record.environment),
    }


def of_setup(task: tasks.Task) -> dict[str, str]:
    return {
        "SKYPILOT_SETUP_NODE_IPS": LOOPBACK,
        "SKYPILOT_SETUP_NODE_RANK": "0",
        "SKYPILOT_SETUP_NUM_GPUS_PER_NODE": _gpus(task),
    }


def of_run(task: tasks.Task) -> dict[str, str]:
    return {
        "SKYPILOT_INTERNAL_JOB_ID": "1",
        "SKYPILOT_NODE_IPS": LOOPBACK,
        "SKYPILOT_NODE_RANK": "0",
        "SKYPILOT_NUM_GPUS_PER_NODE": _gpus(task),
    }


def of_job(job: JobRecord) -> dict[str, str]:
    task_id = f"sky-managed-{_stamp(job.submitted_at)}_{job.name}_{job.job_id}-0"
    return {
        "SKYPILOT_JOB_RANK": "0",
        "SKYPILOT_MANAGED_JOB_ID": str(job.job_id),
        "SKYPILOT_TASK_ID": task_id,
        "SKYPILOT_TASK_IDS": task_id,
    }


def _stamp(seconds: float) -> str:
    return (
        f"{time.strftime('%Y-%m-%d-%H-%M-%S', time.localtime(seconds))}-{seconds % 1 * 1e6:06.0f}"
    )


def _gpus(task: tasks.Task) -> str:
    return str(math.ceil(task.accelerators[0][1])) if task.accelerators else "0"


def _user(inherited: Mapping[str, str]) -> str:
    return inherited.get("LOGNAME") or inherited.get("USER") or str(os.getuid())
