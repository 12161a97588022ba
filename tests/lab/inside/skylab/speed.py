"""Shorter loops and cheaper process starts."""

import gc
import os

from skylab import hooks


def _collect_again(sky):
    gc.freeze()
    gc.enable()


def _probe_every_second(replica_managers):
    manager = replica_managers.SkyPilotReplicaManager
    if not hasattr(manager, "_get_endpoint_probe_interval_seconds"):  # 0.12 has only a constant.
        replica_managers.serve_constants.ENDPOINT_PROBE_INTERVAL_SECONDS = 1
        return
    declared = manager._get_endpoint_probe_interval_seconds
    manager._get_endpoint_probe_interval_seconds = lambda self: min(declared(self), 1)


def _update_between_rounds(replica_managers):
    """A round of probes writes back the rows that it read, undoing an update that lands meanwhile.

    Through an API server the provider can't avoid that, and ten times the rounds would make it
    common. The skylet's side has no such patch.
    """
    manager = replica_managers.SkyPilotReplicaManager
    update = manager.update_version

    def between_rounds(self, *args, **kwargs):
        with self.lock:
            return update(self, *args, **kwargs)

    manager.update_version = between_rounds


def _status_in_process(impl):
    """The API server would start an interpreter for each status call, to run these same lines."""

    def get_service_status(self, *, handle, service_names, pool):
        pickled = impl.serve_utils.get_service_status_pickled(service_names, pool)
        return impl.serve_utils.unpickle_service_status(pickled)

    if hasattr(impl, "_DefaultServiceStatusRunner"):  # 0.12 has no such seam, and stays slow.
        impl._DefaultServiceStatusRunner.get_service_status = get_service_status


def register(real_periods):
    # Importing SkyPilot makes many objects and little garbage.
    hooks.after_import("sky.adaptors", lambda module: gc.disable())
    hooks.after_import("sky", _collect_again)
    if real_periods:
        return
    hooks.replace(
        "sky.serve.constants",
        LB_CONTROLLER_SYNC_INTERVAL_SECONDS=1,
        AUTOSCALER_DEFAULT_DECISION_INTERVAL_SECONDS=1,
        AUTOSCALER_NO_REPLICA_DECISION_INTERVAL_SECONDS=1,
    )
    hooks.replace(
        "sky.serve.replica_managers",
        _PROCESS_POOL_REFRESH_INTERVAL=0.5,
        _JOB_STATUS_FETCH_INTERVAL=1,
        _DEFAULT_DRAIN_SECONDS=4,
    )
    # As on a deployed server, a burst of requests waits for a worker and starts no new one.
    hooks.replace("sky.server.config", _BURSTABLE_WORKERS_FOR_LOCAL=0)
    hooks.after_import("sky.serve.replica_managers", _probe_every_second)
    if os.environ.get("SKYLAB_API_SERVER"):
        hooks.after_import("sky.serve.replica_managers", _update_between_rounds)
    hooks.after_import("sky.serve.server.impl", _status_in_process)
