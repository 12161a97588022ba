"""Record a stack export and a controller's home in today's formats, as a new fixture.

`python -m tests.formats.record NAME`, with the Pulumi CLI on PATH.
"""

import dataclasses
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from pulumi_skyserve.client.local import launcher
from pulumi_skyserve.controller.store.database import Store
from pulumi_skyserve.controller.store.records import VersionRecord
from pulumi_skyserve.home import Home
from tests.support import machine
from tests.support.stack import Stack

PROGRAM = """
    web = skyserve.Service(
        "web",
        run='echo "$TOKEN" > token; exec python3 -m http.server 8080 --bind 127.0.0.1',
        ports=8080,
        replicas=2,
        workdir="site",
        secrets={"TOKEN": "recorded-token"},
        triggers=[1],
        checks=[{"path": "/", "contains": "recorded"}],
    )
    skyserve.Replica("first", service=web)
    skyserve.Pool("batch", name="batch", workers=1, setup="echo from setup > note")
    skyserve.MetricsExporter("metrics", services=[web], run=False)
    pulumi.export("endpoint", web.endpoint)
"""


def main(name):
    target = Path(__file__).with_name(name)
    target.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        home = Home(Path(scratch, "home").resolve())
        os.environ["SKYSERVE_HOME"] = str(home.root)
        stack = Stack(Path(scratch, "stack"))
        stack.program(PROGRAM)
        stack.write("site/index.html", "recorded")
        stack.up()
        machine.command("jobs", "submit", "batch", "--", "cat", "note")
        machine.command("jobs", "logs", 1)
        launcher.stop(home, stop_replicas=True)
        _forget_this_machine(home)

        export = json.loads(stack.export())
        for resource in export["deployment"]["resources"]:
            resource.pop("sourcePosition", None)  # A path of this machine.
        (target / "stack.json").write_text(json.dumps(export, indent=1))
        shutil.copytree(
            stack.folder,
            target / "project",
            ignore=shutil.ignore_patterns("Pulumi.yaml", "__pycache__"),
        )
        unwanted = shutil.ignore_patterns(
            "*.lock", "*.lb", "controller.log", "logs", "bell", "progress"
        )
        shutil.copytree(home.root, target / "home", ignore=unwanted)


def _forget_this_machine(home):
    store = Store(home.database)
    plain = {"PATH": os.defpath}
    store.write(*(dataclasses.replace(v, environment=plain) for v in store.load(VersionRecord)))
    store.close()


if __name__ == "__main__":
    main(sys.argv[1])
