"""What a test has asked of the lab for a while. Every process reads it afresh from a file."""

import json
import os
import pathlib

_USUAL = {
    "capacity": None,
    "bucket": True,
    "services": 1000,
    "catalog": False,
    "failed_launches": 0,
    "unreadable": None,
    "balancer_delay": 0,
}


def get(name):
    try:
        asked = json.loads(pathlib.Path(os.environ["SKYLAB_ROOT"], "limits.json").read_text())
    except FileNotFoundError:
        asked = {}
    return asked.get(name, _USUAL[name])
