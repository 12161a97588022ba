"""What the plugin's tests share."""

import json
import os
import shutil

import psutil

from tests.packaging import tools
from tests.support import machine, traffic

NATIVE = "pulumi_skyserve.native"
DYNAMIC = "pulumi_skyserve"
SECRET = "hunter2-is-a-secret"


def live(*flags, **options):
    """Each service's version and replica processes, and each pool's version and workers."""
    return {
        found["name"]: (
            found["version"],
            traffic.pids(found["replica_info"])
            if found["kind"] == "service"
            else [row["replica_id"] for row in found["replica_info"]],
        )
        for found in machine.command_json("status", *flags, **options)
    }


def json_preview(stack, *flags):
    """The steps of a preview that are not `same`, by resource name."""
    text = stack.preview("--json", *flags)
    steps = json.JSONDecoder().raw_decode(text, text.index("{"))[0]["steps"]
    return {s["urn"].rpartition("::")[2]: s for s in steps if s["op"] not in ("same", "refresh")}


def import_program(stack, kind, resource, import_id, flags=("--skip-preview", "--protect=false")):
    """Import, make the printed code the stack's program, and return all that was printed."""
    arguments = [f"skyserve:index:{kind}", resource, import_id]
    text = stack.run("import", *arguments, "--yes", *flags).text
    # The CLI leaves behind the language host that it started in this project to print the code.
    for process in psutil.process_iter(["cmdline"]):
        if f"-root={stack.folder}" in (process.info["cmdline"] or ()):
            process.kill()
    (stack.folder / "__main__.py").write_text(text[text.index("import pulumi\n") :])
    return text


def save_schema(stack):
    """As the docs say to get it from the installed package."""
    plugin, env = shutil.which("pulumi-resource-skyserve"), os.environ | stack.env
    text = tools.run("pulumi", "package", "get-schema", plugin, cwd=stack.folder, env=env)
    (stack.folder / "skyserve.json").write_text(text)
    return stack.folder / "skyserve.json"
