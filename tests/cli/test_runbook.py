"""The runbook's commands, as they are written, with the real Pulumi CLI."""

import dataclasses
import itertools
import os
import re
import subprocess

import pytest

from tests.cli.test_stacks import PROGRAM, prod  # noqa: F401
from tests.docs import pages
from tests.stacks.test_skypilot import over
from tests.support import machine, traffic, wait_until

PAGE = pages.blocks(pages.DOCS / "guides/handle-an-incident.md")
BLOCKS = [block.text for block in PAGE if block.language == "sh"]
NAMES = (
    *("rollback", "history", "revert", "hotfix"),
    *("look", "restart", "deploy", "scale up", "rotate", "bill", "scale down", "down"),
)
RUNBOOK = dict(zip(NAMES, BLOCKS[3:], strict=True))  # The first three set up a rehearsal.


@pytest.fixture
def stack(prod):  # noqa: F811
    for role in ("AUTHOR", "COMMITTER"):
        prod.env |= {f"GIT_{role}_NAME": "tests", f"GIT_{role}_EMAIL": "tests@example.com"}
    prod.env |= {"GIT_CONFIG_GLOBAL": os.devnull, "PULUMI_SKIP_PREVIEW": "true"}
    sh(prod, "git init -q && git add __main__.py app && git commit -qm First")
    sh(prod, RUNBOOK["deploy"])
    yield prod
    assert not re.search("hunter22|rotated-key", prod.transcript)


def sh(stack, script, refusal=None, **env):
    argv, shell = ["bash", "-euo", "pipefail", "-c", script], stack.shell
    shell["env"] |= env
    done = subprocess.run(argv, capture_output=True, text=True, timeout=500, check=False, **shell)
    text = done.stdout + done.stderr
    stack.transcript += text
    assert bool(done.returncode) == bool(refusal) and (refusal or "") in text, text
    return text


def commit(stack, model):
    stack.program(PROGRAM.format(model=model, extra=""))
    sh(stack, "git commit -qam Next")


@over(wide=["http"], local=True)
def test_an_incident_from_the_rollback_to_the_removal(stack):
    def run(name):
        return sh(stack, RUNBOOK[name])

    def serving(key):
        return [said[key] for said in stack.answers().values()]

    commit(stack, "bad")
    run("deploy")
    for row in stack.status()["replica_info"]:
        traffic.get(row["endpoint"], "/wedge")
    assert "serving with the key [secret]" in run("look")
    run("restart")
    assert serving("label") == ["bad"] * 2

    run("rollback")
    assert "rolled back" in run("history")
    run("rotate")
    rotated = stack.answers()
    run("revert")
    assert stack.answers() == rotated
    assert {(said["label"], said["key"]) for said in rotated.values()} == {
        ("previous", "rotated-key")
    }

    run("scale up")
    assert re.search(r"L4:4 +\$3.20/h +organization/tests/prod/service/web", run("bill"))
    run("scale down")
    assert len(stack.answers()) == 1
    run("down")
    wait_until(lambda: not any(map(machine.alive, rotated)))
    assert "is in the stack, but gone" in stack.command("status --stack prod").stderr


@dataclasses.dataclass
class Expected:
    """What the runbook promises. Each method returns the words of a refusal, if it is one."""

    #: The model of each revision that can be gone back to, and of each commit. The newest is last.
    revisions: list
    commits: list
    key: str = "hunter22"
    count: int = 2
    #: The model and the key of the last green `up`, and the models that were left since.
    deployed: tuple = ("previous", "hunter22")
    left: set = dataclasses.field(default_factory=set)

    def serve(self, model):
        self.revisions += [model] if model != self.revisions[-1] else []
        self.left.discard(model)

    def rollback(self):
        *_, serving = self.revisions
        if not (earlier := [model for model in self.revisions if model != serving]):
            return "no earlier revision"
        self.revisions = earlier
        self.left = (self.left | {serving}) - {earlier[-1]}
        return None

    def deploy(self):
        model = self.commits[-1]
        if model in self.left:
            return "which someone left with"
        if model == self.deployed[0] != self.revisions[-1] and self.key != self.deployed[1]:
            return "would also undo version"
        self.serve(model)
        self.count, self.deployed, self.left = 2, (model, self.key), set()
        return None


def every_pair(names):
    """One walk in which each name follows each, itself included."""
    walk, unused = [names[0]], {name: list(names) for name in names}
    while unused[walk[-1]]:
        walk.append(unused[walk[-1]].pop())
    assert set(itertools.pairwise(walk)) == set(itertools.product(names, names))
    return walk


@pytest.mark.slow
@pytest.mark.parametrize("transport", ["local"])
@pytest.mark.parametrize("half", [0, pytest.param(1, marks=pytest.mark.wide)])
def test_no_command_undoes_the_one_before_it_unasked(stack, local, half):
    expected = Expected(["previous"], ["previous"])
    names = ("release", "rollback", "revert", "hotfix", "restart", "deploy", "scale up", "rotate")
    walk = every_pair(names)
    walk = ["release", *walk[len(walk) // 2 :]] if half else walk[: len(walk) // 2 + 1]
    for step, name in enumerate(walk):
        if name == "release":
            expected.commits.append(f"model-{step}")
            commit(stack, expected.commits[-1])
        elif name == "revert":
            expected.commits.append(expected.commits[-2])
        elif name == "hotfix":
            expected.serve("hotfix")
        elif name == "scale up":
            expected.count = 4
        elif name == "rotate":
            expected.key = f"rotated-key-{step}"
        refusal = expected.deploy() if name in ("release", "revert", "deploy") else None
        refusal = expected.rollback() if name == "rollback" else refusal

        sh(stack, RUNBOOK.get(name, RUNBOOK["deploy"]), refusal, NEW_KEY=expected.key)

        (live,) = local.status("service")
        answers = [traffic.get(row.endpoint) for row in live.serving]
        found = [(said["label"], said["key"]) for said in answers]
        assert found == [(expected.revisions[-1], expected.key)] * expected.count, walk[: step + 1]
