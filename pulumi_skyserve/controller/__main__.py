"""The daemon's entry point: `python -m pulumi_skyserve.controller HOME`."""

import os
import sys
from pathlib import Path

from pulumi_skyserve import processes
from pulumi_skyserve.home import Home

if __name__ == "__main__":
    processes.detach()
    # gRPC reads this when it is imported. Each of our forks calls exec at once, so it is safe.
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"

    from pulumi_skyserve.controller import daemon

    sys.exit(daemon.main(Home(Path(sys.argv[1]))))
