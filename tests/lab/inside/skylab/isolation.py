"""Switch off all that reaches outside the lab, or ends processes by name."""

import os

from skylab import hooks, ports


def nothing(*args, **kwargs):
    return None


async def nothing_async(*args, **kwargs):
    return None


def no_clouds(*args, **kwargs):
    return []


def no_storage(raise_if_no_cloud_access=False):
    from sky import exceptions

    if raise_if_no_cloud_access:
        raise exceptions.NoCloudAccessError("The lab has no cloud for storage.")
    return []


def refuse(*args, **kwargs):
    raise RuntimeError("The lab does not allow this call.")


def _keep_serve_daemons(daemons):
    """The others send heartbeats and ask clouds about clusters and volumes."""
    kept = ("sky-serve-status-refresh-daemon", "pool-status-refresh-daemon")
    daemons.INTERNAL_REQUEST_DAEMONS[:] = [
        daemon for daemon in daemons.INTERNAL_REQUEST_DAEMONS if daemon.id in kept
    ]


def _serve_on_loopback(uvicorn):
    run = uvicorn.run
    uvicorn.run = lambda app, **options: run(app, **{**options, "host": "127.0.0.1"})


def _move_the_queue(mp_queue):
    port = int(os.environ["SKYPILOT_API_SERVER_LOCAL_PORT"]) + 1
    if hasattr(mp_queue, "get_queue_manager_port"):
        mp_queue.get_queue_manager_port = lambda: port
        return
    # In 0.12 it is a constant, which is also the default of each function's last argument.
    fixed, mp_queue.DEFAULT_QUEUE_MANAGER_PORT = mp_queue.DEFAULT_QUEUE_MANAGER_PORT, port
    for function in vars(mp_queue).values():
        if getattr(function, "__defaults__", None) == (fixed,):
            function.__defaults__ = (port,)


def _move_the_default_server(common):
    """0.12 reads no variable for its port."""
    if not hasattr(common, "get_local_api_server_port"):
        url = f"http://127.0.0.1:{os.environ['SKYPILOT_API_SERVER_LOCAL_PORT']}"
        common.AVAILABLE_LOCAL_API_SERVER_URLS[:] = [url]
        common.DEFAULT_SERVER_URL = url


def register():
    root = os.environ.get("SKYLAB_ROOT", "")
    nowhere = os.environ.get("SKYLAB_NOWHERE", "")
    hooks.replace(
        "sky.skylet.constants",
        HOSTED_CATALOG_DIR_URL=nowhere,
        HOSTED_CATALOG_DIR_URL_S3_MIRROR=nowhere,
        HA_PERSISTENT_RECOVERY_LOG_PATH=os.path.join(root, "{}ha_recovery.log"),
    )
    hooks.replace("sky.server.version_check", get_latest_versions=nothing)
    hooks.replace(
        "sky.backends.backend_utils",
        check_network_connection=nothing,
        async_check_network_connection=nothing_async,
    )
    hooks.replace("sky.server.server", schedule_on_boot_check_async=nothing_async)
    hooks.replace(
        "sky.check", check_capabilities=refuse, get_cached_enabled_clouds_or_refresh=no_clouds
    )
    hooks.replace("sky.data.storage", get_cached_enabled_storage_cloud_names_or_refresh=no_storage)
    hooks.replace("sky.utils.common_utils", find_free_port=ports.find_free_port)
    hooks.after_import("sky.server.requests.queues.mp_queue", _move_the_queue)
    hooks.replace("sky.server.common", _start_api_server=refuse)
    hooks.after_import("sky.server.common", _move_the_default_server)
    hooks.replace("sky.client.sdk", api_stop=refuse)
    hooks.replace("sky.execution", _execute=refuse)
    hooks.replace("sky.jobs.scheduler", maybe_start_controllers=nothing)
    hooks.replace("sky.jobs.managed_job_refresh_thread", start_managed_job_refresh_daemon=nothing)
    hooks.after_import("sky.server.daemons", _keep_serve_daemons)
    hooks.after_import("uvicorn", _serve_on_loopback)
    hooks.forbid("sky.skylet.attempt_skylet", "it ends other skylets by name")
    hooks.forbid("sky.skylet.skylet", "it listens on every interface and can stop Ray by name")
