"""What the tests share."""

import os
import shlex
import sys
from pathlib import Path

from tests.support.waiting import wait_until

ROOT = Path(__file__).resolve().parents[2]
SERVER = Path(__file__).with_name("server.py")
#: A `run` script that starts the test server.
RUN = f"exec {shlex.quote(sys.executable)} -I -S {shlex.quote(str(SERVER))}"
#: This environment's programs and the Pulumi that `make setup` chose come first.
PATH = os.pathsep.join(
    map(str, [Path(sys.executable).parent, ROOT / ".tools/pulumi/bin", os.environ["PATH"]])
)

__all__ = ["PATH", "ROOT", "RUN", "SERVER", "wait_until"]
