"""The stand-ins for SkyPilot's cloud calls, under SkyPilot's own names."""

import os
import pathlib
import shutil
import sys
import time

import filelock
from sky import backends, clouds, exceptions, execution, global_user_state, resources
from sky import task as task_lib
from sky.provision import common as provision
from sky.serve import constants
from sky.skylet import job_lib, log_lib
from sky.utils import common_utils, controller_utils, dag_utils, status_lib

from skylab import limits
from skylab.machine import Machine, copy, machines

#: A launch on a cloud takes minutes to fail, and SkyPilot then takes 20 s to start the next.
_FAILED_LAUNCH_SECONDS = 0 if os.environ.get("SKYLAB_REAL_PERIODS") else 6


def _create_if_room(machine, task, log):
    with filelock.FileLock(pathlib.Path.home() / "machines.lock"):
        capacity = limits.get("capacity")
        if capacity is not None and len(machines()) >= capacity:
            return False
        machine.create(task.workdir, task.file_mounts or {}, log)
        return True


def launch_cluster(replica_id, yaml_content, cluster_name, log_file, requests, cancelled, *_, **__):
    machine, handle = Machine(cluster_name), handle_of(cluster_name)
    with open(pathlib.Path(os.environ["SKYLAB_ROOT"], "launches.log"), "a") as launches:
        print(cluster_name, file=launches)
    with open(log_file, "a", buffering=1) as log:
        print(f"Launching {cluster_name} as a process in the lab.", file=log)
        try:
            task = task_lib.Task.from_yaml_str(yaml_content)
            execution._resolve_managed_secrets(dag_utils.convert_entrypoint_to_dag(task))
            if replica_id <= limits.get("failed_launches"):
                raise exceptions.ResourcesMismatchError("The lab was told to fail this launch.")
            if task.storage_mounts:
                raise ValueError("the lab has no buckets")
            env = {**task.envs, constants.REPLICA_ID_ENV_VAR: str(replica_id)}
            env.update({name: value.get_secret_value() for name, value in task.secrets.items()})
            # SkyPilot too records a cluster before it asks for machines, so a teardown finds it.
            global_user_state.add_or_update_cluster(cluster_name, handle, None, ready=False)
            while not _create_if_room(machine, task, log):
                if replica_id in cancelled:
                    cancelled.pop(replica_id)
                    return
                time.sleep(0.2)
            machine.start(task.setup, task.run, env, log_lib.LOG_FILE_START_STREAMING_AT)
        except Exception as error:
            time.sleep(_FAILED_LAUNCH_SECONDS)
            print(f"The launch failed: {common_utils.format_exception(error)}", file=log)
            terminate_cluster(cluster_name, log_file)
            raise
    global_user_state.add_or_update_cluster(cluster_name, handle, None, ready=True)


def handle_of(cluster_name):
    """A handle as nested as a cloud's, since it is pickled into every status reply."""
    head = provision.InstanceInfo("head", "127.0.0.1", "127.0.0.1", tags={})
    return backends.CloudVmRayResourceHandle(
        cluster_name=cluster_name,
        cluster_name_on_cloud=cluster_name,
        cluster_yaml=None,
        launched_nodes=1,
        launched_resources=resources.Resources(cloud=clouds.Cloud(), cpus=1),
        stable_internal_external_ips=[("127.0.0.1", "127.0.0.1")],
        cluster_info=provision.ClusterInfo({"head": [head]}, "head", "lab"),
    )


def terminate_cluster(cluster_name, log_file, replica_drain_delay_seconds=0, **kwargs):
    time.sleep(replica_drain_delay_seconds)
    Machine(cluster_name).destroy()
    global_user_state.remove_cluster(cluster_name, terminate=True)


def get_endpoints(cluster, port=None, **kwargs):
    real_port = Machine(cluster).port()
    return {port: f"127.0.0.1:{real_port}"} if real_port else {}


def refresh_cluster_status_handle(cluster_name, **kwargs):
    handle = global_user_state.get_handle_from_cluster_name(cluster_name)
    return (status_lib.ClusterStatus.UP if handle else None), handle


def check_cluster_available(cluster_name, **kwargs):
    handle = global_user_state.get_handle_from_cluster_name(cluster_name)
    if handle is None:
        raise exceptions.ClusterDoesNotExist(cluster_name)
    return handle


def get_job_status(backend, handle, job_ids=None, **kwargs):
    return {1: job_lib.JobStatus(Machine(handle.cluster_name).job_status())}


def tail_logs(backend, handle, job_id, follow=True, tail=0, require_outputs=False, **kwargs):
    machine = Machine(handle.cluster_name)
    with open(machine.log, errors="replace") as log:
        text = "".join(log.readlines()[-(tail or 0) :])
        if require_outputs:
            return 0, text, ""
        print(text, end="", flush=True)
        while follow:
            follow = machine.job_status() in ("SETTING_UP", "RUNNING")
            time.sleep(0.2)
            sys.stdout.write(log.read())
            sys.stdout.flush()
    return 0


def sync_down_logs(backend, handle, job_ids, local_dir):
    folder = pathlib.Path(local_dir, handle.cluster_name).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(Machine(handle.cluster_name).log, folder / "run.log")
    return {"1": str(folder)}


def copy_files(task):
    """In place of a bucket, a copy for this version. It has no links, as a bucket has none."""
    for target, source in controller_utils.translate_local_file_mounts_to_two_hop(task).items():
        copy(os.path.expanduser(source), os.path.expanduser(target))
        for link in [
            path for path in pathlib.Path(target).expanduser().rglob("*") if path.is_symlink()
        ]:
            link.unlink()
