"""The example workflows: linted, and their commands run on the staging and production example."""

import collections
import json
import os
import shutil
import subprocess
import sys

import httpx
import pytest
import yaml

from tests.native.helpers import SECRET
from tests.packaging import tools
from tests.support import ROOT, machine
from tests.support.stack import Stack

pytestmark = pytest.mark.slow

WORKFLOWS = ROOT / "examples/pipeline/.github/workflows"
STACKS = ("staging", "production")
#: A stand-in for `gh api`, which keeps a pull request's comments in a file.
GH = """
import json, os, pathlib, subprocess, sys

_, _, path, *words = sys.argv
file = pathlib.Path(os.environ["RUNNER_TEMP"], "comments.json")
after = dict(zip(words, words[1:]))
if "--jq" in after:
    sys.exit(subprocess.run(["jq", after["--jq"], file]).returncode)
comments = json.loads(file.read_text())
body = pathlib.Path(after["--field"].removeprefix("body=@")).read_text()
if after.get("--method") == "PATCH":
    comments[int(path.removeprefix("repos/team/models/issues/comments/"))]["body"] = body
else:
    assert path == "repos/team/models/issues/12/comments"
    comments.append({"id": len(comments), "user": {"login": "github-actions[bot]"}, "body": body})
file.write_text(json.dumps(comments))
"""


def test_actionlint_passes():
    files = sorted(WORKFLOWS.glob("*.yml"))

    assert [file.stem for file in files] == ["deploy", "drift", "preview"]
    # GitHub has had `concurrency.queue` since May 2026, and actionlint 1.7.12 doesn't know it.
    assert not tools.run(tools.actionlint(), "-ignore", 'unexpected key "queue"', *files)


def load(workflow):
    return yaml.safe_load((WORKFLOWS / f"{workflow}.yml").read_text())


@pytest.mark.parametrize("workflow", ["deploy", "drift", "preview"])
def test_the_cli_is_pinned_and_a_token_stays_with_its_environment(workflow):
    document = load(workflow)
    assert document["permissions"]["id-token"] == "write"
    for job in document["jobs"].values():
        (install,) = [s for s in job["steps"] if s.get("uses", "").startswith("pulumi/actions@")]
        assert install["with"] == {"pulumi-version": "3.277.0"}
        variables = collections.ChainMap(*(each.get("env", {}) for each in [job, *job["steps"]]))
        if workflow == "preview":
            assert "SKYPILOT_SERVICE_ACCOUNT_TOKEN" not in variables and "environment" not in job
        else:
            assert job["environment"] in (variables["STACK"], {"name": variables["STACK"]})


def run_job(stack, workflow, name=None, **context):
    """Run a job's shell steps as a runner would, bar the install. Return code and output."""
    job = load(workflow)["jobs"][name or workflow]
    context |= {
        "vars.PULUMI_BACKEND_URL": stack.env["PULUMI_BACKEND_URL"],
        "secrets.PULUMI_CONFIG_PASSPHRASE": stack.env["PULUMI_CONFIG_PASSPHRASE"],
        "secrets.SKYPILOT_SERVICE_ACCOUNT_TOKEN": "",
        "github.token": "a token",
        "github.repository": "team/models",
        "github.event.pull_request.number": "12",
    }
    # The backend and the passphrase must come from the workflow.
    runner = os.environ | {k: v for k, v in stack.env.items() if v not in context.values()}
    code, text = 0, ""
    for step in job["steps"]:
        if "run" not in step or step["name"] == "Install" or (code and "if" not in step):
            continue
        assert "${{" not in step["run"], "An expression in a script is read as shell."
        env = {name: context[value.strip("${} ")] for name, value in step["env"].items()}
        done = subprocess.run(
            ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]],
            cwd=stack.folder,
            env=runner | job.get("env", {}) | env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=500,
            check=False,
        )
        code, text = code or done.returncode, text + done.stdout + done.stderr
    assert SECRET not in text
    return code, text


def test_from_a_pull_request_to_the_nightly_check(home, tmp_path):
    stack = Stack(tmp_path / "repository", name="unused")
    shutil.copytree(ROOT / "examples/pipeline", stack.folder, dirs_exist_ok=True)
    stack.write("../bin/gh", f"#!{sys.executable}{GH}")
    comments = tmp_path / "comments.json"
    others = [
        {"id": 0, "user": {"login": "github-actions[bot]"}, "body": "Coverage: 90%"},
        {"id": 1, "user": {"login": "reviewer"}, "body": "<!-- pulumi-skyserve plan -->"},
    ]
    comments.write_text(json.dumps(others))
    (tmp_path / "repository/bin/gh").chmod(0o755)
    stack.env["PATH"] = f"{tmp_path / 'repository/bin'}{os.pathsep}{os.environ['PATH']}"
    stack.env["RUNNER_TEMP"] = str(tmp_path)
    for name in STACKS:
        stack.run("stack", "init", name)
        settings = ["--plaintext", "skyserve:controller=local", "--secret", f"api_key={SECRET}"]
        stack.run("config", "set-all", *settings)

    def drift():
        return run_job(stack, "drift", **{"matrix.stack": "production"})

    def preview():
        code, text = run_job(stack, "preview")
        *untouched, ours = json.loads(comments.read_text())
        assert untouched == others, text
        assert SECRET not in ours["body"]
        return code, ours["body"]

    code, comment = preview()
    assert code == 0, comment
    assert "create on local: 1 replica" in comment
    assert "create on local: 2 replicas" in comment
    assert "### Plan for production" in comment and "| `api` | create | `0 → 2` |" in comment
    assert not home.root.exists()

    assert load("deploy")["jobs"]["production"]["needs"] == "staging"
    for name in STACKS:
        code, text = run_job(stack, "deploy", name)
        assert code == 0, text
    production = stack.outputs()
    headers = {"Authorization": f"Bearer {SECRET}"}
    reply = httpx.get(production["endpoint"], headers=headers, trust_env=False)
    assert reply.text == "Hello from production"

    server = (stack.folder / "app/server.py").read_text()
    stack.write("app/server.py", server + "# Staging has not run this.")
    assert preview()[0] == 0
    code, text = run_job(stack, "deploy", "production")
    assert code and "not what that service runs: workdir differs" in text, text
    stack.write("app/server.py", server)

    machine.command("terminate-replica", production["name"], 1)
    code, text = drift()
    assert code == 0, text

    stack.env["SKYSERVE_HOME"] = str(comments)  # No controller can start in a file.
    code, text = drift()
    assert code not in (0, 7) and "::error title=Not checked::production" in text, text
    assert "title=Drift" not in text
    del stack.env["SKYSERVE_HOME"]

    machine.command("down", production["name"])
    code, text = drift()
    assert code == 7 and "::error title=Drift::production" in text, text
    assert f"drift: the service {production['name']!r} is gone" in text
    assert len(stack.resources()) == 1, "The check must write nothing."

    stack.write("api.yaml", "service: {replcas: 1}")
    code, comment = preview()
    assert code
    assert "Did you mean `replicas`?" in comment
