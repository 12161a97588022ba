"""The agent's entry point: `python -m pulumi_skyserve.gateway.agent FOLDER`."""

import asyncio
import logging
import os
import sys
from pathlib import Path

from pulumi_skyserve import processes
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.gateway import pid_files
from pulumi_skyserve.gateway.agent import agent
from pulumi_skyserve.gateway.folder import Folder
from pulumi_skyserve.home import Home


async def main(folder: Folder) -> None:
    try:
        await agent.run(folder)
    except SkyServeError as error:
        logging.error("%s", error)
    except Exception:
        logging.exception("This is a bug in pulumi-skyserve.")
    os._exit(1)  # A thread may be waiting for a controller, and the next agent needs our lock.


if __name__ == "__main__":
    root = Path(sys.argv[1])
    os.umask(0o077)
    os.environ["SKYSERVE_HOME"] = str(root.parent.parent)
    logging.basicConfig(format="%(asctime)s %(message)s")
    processes.raise_file_limit()
    ours = Folder(Home.current(), root.name)
    pid_files.take(ours.agent_pid)
    asyncio.run(main(ours))
