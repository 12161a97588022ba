"""A tour of `examples/hello` with the real Pulumi CLI. It works in a temporary folder."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx

EXAMPLE = Path(__file__).resolve().parent.parent / "examples" / "hello"


def say(text: str) -> None:
    print(f"\n=== {text}", flush=True)


def run(*argv: str, fails: bool = False) -> None:
    print(f"$ {shlex.join(argv)}", flush=True)
    code = subprocess.run(argv, stdin=subprocess.DEVNULL, check=False).returncode
    if bool(code) != fails:
        sys.exit(f"The demo went wrong: that command exited with {code}.")


def output(name: str) -> str:
    return subprocess.check_output(["pulumi", "stack", "output", name], text=True).strip()


def request(expected: str) -> None:
    endpoint = output("endpoint")
    text = httpx.get(endpoint, trust_env=False).raise_for_status().text
    print(f"GET {endpoint} -> {text.strip()}", flush=True)
    if text != expected:
        sys.exit(f"The demo went wrong: the reply should have been {expected!r}.")


def tour() -> None:
    up = ("pulumi", "up", "--yes", "--skip-preview")
    page = Path("site/index.html")
    run("pulumi", "stack", "init", "demo")

    say("Deploy two replicas, and send a request")
    run(*up)
    request(page.read_text())

    say("Edit the workdir. The preview says what that will do")
    page.write_text("Hello from version 2.\n")
    run("pulumi", "preview")
    run(*up)
    request(page.read_text())

    say("Someone applies the file by hand, with its one replica. The drift check fails")
    run("pulumi-skyserve", "apply", output("name"), "hello.yaml")
    run("pulumi", "preview", "--refresh", "--expect-no-changes", fails=True)

    say("Repair it")
    run(*up, "--refresh")
    run("pulumi-skyserve", "status", output("name"))

    say("Destroy")
    run("pulumi", "destroy", "--yes", "--skip-preview")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(shutil.copytree(EXAMPLE, Path(scratch, "hello")))
        os.environ.update(
            PULUMI_BACKEND_URL=f"file://{scratch}",
            PULUMI_CONFIG_PASSPHRASE="demo",
            PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION="true",
            PULUMI_DISABLE_REGISTRY_RESOLVE="true",
            PULUMI_HOME=f"{scratch}/pulumi",
            PULUMI_SKIP_UPDATE_CHECK="true",
            SKYSERVE_CONTROLLER="local",
            SKYSERVE_HOME=f"{scratch}/skyserve",
        )
        try:
            tour()
        finally:
            run("pulumi-skyserve", "controller", "stop", "--replicas")


if __name__ == "__main__":
    main()
