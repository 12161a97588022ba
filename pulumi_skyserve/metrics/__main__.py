"""The exporter daemon's entry point: `python -m pulumi_skyserve.metrics OWNER TOKEN LAUNCH_ID`."""

import json
import os
import sys

from pulumi_skyserve import processes
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.home import Home


def main(owner: str, token: str, launch_id: str) -> None:
    from pulumi_skyserve.metrics import daemon
    from pulumi_skyserve.metrics.settings import Settings

    settings = Settings.from_json(json.loads(os.environ.pop(daemon.SETTINGS_VARIABLE)))
    with daemon.Daemon(Home.current(), owner).pid_file(token, launch_id) as file:
        # This import is slow, so it waits until the pid file lets others find this process.
        from pulumi_skyserve.metrics import server

        # Without its pid file nobody could stop it, so it ends when that is deleted.
        server.serve(settings, lambda: os.fstat(file.fileno()).st_nlink > 0)


if __name__ == "__main__":
    processes.detach()
    try:
        main(*sys.argv[1:])
    except (SkyServeError, OSError) as error:
        processes.report_started(str(error))
        sys.exit(str(error))
