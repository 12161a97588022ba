"""Where SkyPilot would call a cloud, call `skylab.cloud`."""

import importlib

from skylab import controllers, hooks, limits


def _cloud(name):
    """`skylab.cloud` imports SkyPilot, so it is loaded on first use."""

    def call(*args, **kwargs):
        return getattr(importlib.import_module("skylab.cloud"), name)(*args, **kwargs)

    return call


def _seam(module_name, *names):
    hooks.replace(module_name, **{name: _cloud(name) for name in names})


def _backend(module):
    for name in ("get_job_status", "tail_logs", "sync_down_logs"):
        getattr(module.CloudVmRayBackend, name)
        setattr(module.CloudVmRayBackend, name, _cloud(name))


def _resources(module):
    """Both checks ask the enabled clouds, and there are none."""
    module.Resources._try_validate_ports = lambda self: None
    module.Resources._try_canonicalize_accelerators = lambda self: None


def _optimizer(module):
    """With a catalog it picks from Lambda's rows, which it reads without asking that cloud."""
    real = module.Optimizer.optimize

    def optimize(dag, *args, **kwargs):
        if not limits.get("catalog"):
            return dag
        from unittest import mock

        enabled = [module.clouds.Lambda()]
        with mock.patch("sky.check.get_cached_enabled_clouds_or_refresh", return_value=enabled):
            return real(dag, *args, **kwargs)

    module.Optimizer.optimize = staticmethod(optimize)


def _bucket(module):
    """Without the stand-in, SkyPilot's own code finds that no cloud can store the files."""
    real = module.maybe_translate_local_file_mounts_and_sync_up

    def translate(task, task_type):
        return _cloud("copy_files")(task) if limits.get("bucket") else real(task, task_type)

    module.maybe_translate_local_file_mounts_and_sync_up = translate


def _as_if_deployed(common):
    """After 0.14.1, a server checks where a task's files lie, unless it listens on loopback."""
    if hasattr(common, "should_enforce_mount_containment"):
        common.should_enforce_mount_containment = lambda: True


def _upload_as_if_remote(client):
    """So `sky` must upload its files, which it doesn't for a server on loopback."""
    real = client.upload_mounts_to_api_server

    def upload(*args, **kwargs):
        from unittest import mock

        with mock.patch.object(client.server_common, "is_api_server_local", return_value=False):
            return real(*args, **kwargs)

    client.upload_mounts_to_api_server = upload


def register():
    hooks.after_import("sky.client.common", _upload_as_if_remote)
    hooks.after_import("sky.server.common", _as_if_deployed)
    hooks.after_import("sky.resources", _resources)
    hooks.after_import("sky.optimizer", _optimizer)
    _seam("sky.serve.replica_managers", "launch_cluster", "terminate_cluster")
    _seam(
        "sky.backends.backend_utils",
        "get_endpoints",
        "refresh_cluster_status_handle",
        "check_cluster_available",
    )
    hooks.after_import("sky.backends.backend_utils", controllers.install)
    hooks.after_import("sky.utils.controller_utils", _bucket)
    hooks.after_import("sky.backends.cloud_vm_ray_backend", _backend)
    hooks.replace(
        "sky.utils.resources_utils",
        get_readable_resources_repr=lambda *args, **kwargs: ("1x(lab)", "1x(lab process)"),
    )
    hooks.replace(
        "sky.utils.controller_utils",
        _get_number_of_services=lambda pool: limits.get("services"),
        can_terminate=lambda pool: True,
    )
