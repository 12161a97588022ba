"""A controller's machine that is not up. SkyPilot's own code decides what to make of that."""

import functools
import os
import pathlib

#: The status that the cloud gives for each state, and whether the machine has an address.
_STATES = {
    "stopped": ("STOPPED", False),
    "absent": (None, False),
    "starting": ("INIT", False),
    "unreachable": ("INIT", True),
}


def install(backend_utils):
    real = backend_utils.is_controller_accessible

    @functools.wraps(real)
    def is_controller_accessible(controller, stopped_message, *args, **kwargs):
        kind = "pool" if controller.name == "JOBS_CONTROLLER" else "service"
        file = pathlib.Path(os.environ["SKYLAB_ROOT"], f"{kind}-controller")
        call = functools.partial(real, controller, stopped_message, *args, **kwargs)
        if not stopped_message:  # Only a create passes none, and that launches the machine.
            file.unlink(missing_ok=True)
        try:
            state = file.read_text()
        except FileNotFoundError:
            return call()
        return _on_a_machine(backend_utils, call, *_STATES[state])

    backend_utils.is_controller_accessible = is_controller_accessible


def _on_a_machine(backend_utils, call, status, has_address):
    from unittest import mock  # Every interpreter of the lab loads this file, and few need these.

    from skylab import cloud

    handle = cloud.handle_of("controller") if status else None
    if handle and not has_address:
        handle.stable_internal_external_ips = None
    found = (status and backend_utils.status_lib.ClusterStatus[status], handle)
    no_answer = mock.Mock(**{"return_value.check_connection.return_value": False})
    with (
        mock.patch.object(backend_utils.serve_utils, "is_consolidation_mode", return_value=False),
        mock.patch("sky.jobs.utils.is_consolidation_mode", return_value=False),
        mock.patch.object(backend_utils, "refresh_cluster_status_handle", return_value=found),
        mock.patch.object(backend_utils, "ssh_credential_from_yaml", return_value={}),
        mock.patch.object(backend_utils.command_runner, "SSHCommandRunner", no_answer),
    ):
        return call()
