"""The load balancer's entry point: `python -m pulumi_skyserve.traffic HOME`."""

import sys
from pathlib import Path

from pulumi_skyserve import processes
from pulumi_skyserve.home import Home

if __name__ == "__main__":
    processes.detach()

    from pulumi_skyserve.traffic import priority, process

    priority.raise_priority()
    sys.exit(process.main(Home(Path(sys.argv[1]))))
