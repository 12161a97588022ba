"""A Pulumi project in a folder of its own, driven with the real CLI."""

import contextlib
import dataclasses
import json
import os
import subprocess
import sys
import textwrap

import psutil

HEADER = "import pulumi\nimport {module} as skyserve\n"
#: Stacks share the first one's salt, as Pulumi takes up to a second to make one.
_SETTINGS = {}


@dataclasses.dataclass
class Result:
    code: int
    text: str


class Stack:
    def __init__(self, folder, *, name="dev", env=None, venv=sys.prefix, module="pulumi_skyserve"):
        self.folder, self.name, self.module = folder / "project", name, module
        self.folder.mkdir(parents=True)
        (folder / "state").mkdir()
        #: Everything that the CLI has printed.
        self.transcript = ""
        self.env = {
            "PULUMI_BACKEND_URL": f"file://{folder / 'state'}",
            "PULUMI_HOME": str(folder / "pulumi-home"),
            "PULUMI_CONFIG_PASSPHRASE": "a passphrase for tests",
            "PULUMI_SKIP_UPDATE_CHECK": "true",
            "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
            "PULUMI_DISABLE_REGISTRY_RESOLVE": "true",
            **(env or {}),
        }
        runtime = {"name": "python", "options": {"virtualenv": str(venv)}}
        self.write("Pulumi.yaml", json.dumps({"name": "tests", "runtime": runtime}))
        self.write(f"Pulumi.{name}.yaml", _SETTINGS.get("salted", ""))
        self.run("stack", "init", name)
        _SETTINGS["salted"] = (self.folder / f"Pulumi.{name}.yaml").read_text()

    def write(self, path, text):
        (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / path).write_text(textwrap.dedent(text))

    def program(self, text):
        self.write("__main__.py", HEADER.format(module=self.module) + textwrap.dedent(text))

    def service(self, resource="svc", extra="", cls="Service", **arguments):
        """A program with one resource. `extra` is source for further arguments."""
        outputs = ["name", "status", "version", "active_versions", "replica_info"]
        outputs += ["endpoint", "ready_replicas"] if cls == "Service" else ["ready_workers"]
        self.program(
            f"made = skyserve.{cls}({resource!r}, **{arguments!r}, {extra})\n"
            f"for key in {outputs!r}:\n"
            "    pulumi.export(key, getattr(made, key))\n"
        )

    def start(self, *args):
        return subprocess.Popen(
            ["pulumi", "--non-interactive", "--color=never", *args],
            cwd=self.folder,
            env={**os.environ, **self.env},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def run(self, *args, ok=True):
        """`ok` says whether the command must succeed or must fail; None takes either."""
        with self.start(*args) as process:
            try:
                text, _ = process.communicate(timeout=500)
            except subprocess.TimeoutExpired as error:
                cli = psutil.Process(process.pid)
                for each in (*cli.children(recursive=True), cli):
                    with contextlib.suppress(psutil.NoSuchProcess):
                        each.kill()
                raise AssertionError(f"It hung:\n{(error.output or b'').decode()}") from None
        self.transcript += text
        assert ok is None or (process.returncode == 0) == ok, text
        assert "Traceback" not in text, text
        return Result(process.returncode, text)

    def up(self, *flags, ok=True):
        return self.run("up", "--yes", "--skip-preview", *flags, ok=ok).text

    def preview(self, *flags, ok=True):
        return self.run("preview", *flags, ok=ok).text

    def refresh(self, *flags, ok=True):
        return self.run("refresh", "--yes", "--skip-preview", *flags, ok=ok).text

    def destroy(self, *flags, ok=True):
        return self.run("destroy", "--yes", "--skip-preview", *flags, ok=ok).text

    def unchanged(self, *flags):
        """Whether a preview finds nothing to do. Any other failure fails the test."""
        result = self.run("preview", "--expect-no-changes", *flags, ok=None)
        assert not result.code or "no changes were expected" in result.text, result.text
        return not result.code

    def outputs(self):
        """They come from an export, as `stack output` spends a second on the passphrase."""
        roots = [r for r in self._exported() if r["type"] == "pulumi:pulumi:Stack"]
        return roots[0].get("outputs", {}) if roots else {}

    def export(self):
        return self.run("stack", "export").text

    def resources(self):
        found = self._exported()
        return [r for r in found if "skyserve" in r["type"] and "providers" not in r["type"]]

    def _exported(self):
        return json.loads(self.export())["deployment"].get("resources") or []
