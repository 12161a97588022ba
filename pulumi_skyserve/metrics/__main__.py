"""A detached exporter's entry point: `python -m pulumi_skyserve.metrics OWNER TOKEN`."""

import dataclasses
import json
import os
import sys

from pulumi_skyserve import processes
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.home import Home


def main(owner: str, token: str) -> None:
    from pulumi_skyserve.metrics import detached
    from pulumi_skyserve.metrics.settings import Settings
    from pulumi_skyserve.task.document import without

    settings = Settings.from_json(json.loads(os.environ.pop(detached.SETTINGS_VARIABLE)))
    with detached.Slot(Home.current(), owner).occupied(settings, token) as record:
        # This import is slow, so it waits until the record lets others find this process.
        from pulumi_skyserve.metrics import server

        # The environment has the catalog, as the process that started this one found it.
        settings = dataclasses.replace(
            settings, prices=without(settings.prices or {}, "price_catalog")
        )
        # Once its record is deleted, nobody could ever stop it.
        server.serve(
            settings, processes.report_started, lambda: os.fstat(record.fileno()).st_nlink > 0
        )


if __name__ == "__main__":
    processes.detach()
    try:
        main(*sys.argv[1:])
    except (SkyServeError, OSError) as error:
        processes.report_started(str(error))
        sys.exit(str(error))
