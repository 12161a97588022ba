"""The programs that a schedule deploys. Each version has a label that says if it is bad."""

import dataclasses
import itertools

from tests.lifecycle.drivers import Command
from tests.support.engine import QUICK

PROGRAM = {
    **QUICK,
    "readiness_probe": {"path": "/health", "endpoint_probe_interval_seconds": 1},
    "checks": [{"path": "/check", "contains": "good"}],
    "replicas": 1,
}
CHECK = {"path": "/check", "contains": "good", "same_as_live": ["colour"]}
#: The variables that make each kind of bad version.
BAD = {
    "crash": {"BEHAVIOUR": "crash"},
    "bad answer": {"ANSWER": "bad"},
    "other answer": {"COLOUR": "blue"},
}
OPTIONS = {"wait=False": {"wait": False}, "max_unavailable": {"max_unavailable": 1}}
_SLEEPY = {"min_replicas": 0, "target_qps_per_replica": 10, "downscale_delay_seconds": 0}


class Author:
    """Writes programs. No two edits are alike, and each key has a higher number than the last."""

    def __init__(self, workdir):
        self.workdir, self._serials = workdir, itertools.count(1)

    def word(self, kind):
        return f"{kind}-{next(self._serials):04}"

    def first(self, name=None, sleeps=False, after_traffic=False):
        program = PROGRAM | {"checks": [CHECK], "workdir": str(self.workdir)}
        program |= {"name": name} if name else {}
        program |= {"checks_run": "after_traffic"} if after_traffic else {}
        if sleeps:
            del program["replicas"]
            program["replica_policy"] = _SLEEPY | {"max_replicas": 1}
        return self.changed(Command(program), "edit", "workdir", "secret")

    def changed(self, command, *changes):
        for change in filter(None, changes):
            command = self._changed(command, change)
        return command

    def check_out(self, command):
        """Give the workdir this command's files, in place of any earlier ones."""
        self.workdir.mkdir(exist_ok=True)
        (self.workdir / "page").write_text(command.page)

    def _changed(self, command, change):
        program, fields = dict(command.program), {}
        if change == "edit":
            program["envs"] = {"LABEL": self.word("good")}
        elif change in BAD:
            program["envs"] = {"LABEL": self.word("bad"), **BAD[change]}
        elif change in OPTIONS:
            program |= OPTIONS[change]
        elif change == "workdir":
            fields = {"page": self.word("page")}
        elif change == "secret":
            program["secrets"] = {"TOKEN": self.word("key")}
        elif change == "scale" and "replicas" in program:
            program["replicas"] = 3 - most(program)
        elif change == "scale":
            program["replica_policy"] = _SLEEPY | {"max_replicas": 3 - most(program)}
        elif change == "policy":
            plain = program.get("load_balancing_policy") == "round_robin"
            program["load_balancing_policy"] = "least_load" if plain else "round_robin"
        elif change in ("rename", "alias"):
            # Onto a fixed name, a rename without an alias is refused.
            alias = change == "alias" or "name" in program
            fields = {"resource": self.word("api"), "alias": alias}
        elif change == "replace":
            fields = {"replace": True}
        elif change == "destroy":
            program = None
        return dataclasses.replace(command, program=program, **fields)


def with_secrets(command, secrets):
    return dataclasses.replace(command, program=command.program | {"secrets": secrets})


def without(command, *arguments):
    program = {key: value for key, value in command.program.items() if key not in arguments}
    return dataclasses.replace(command, program=program)


def most(program):
    return program.get("replicas") or program["replica_policy"]["max_replicas"]


def label_of(command):
    return command.program["envs"]["LABEL"] if command.program else ""


def is_bad(command):
    return label_of(command).startswith("bad")


def differs(command):
    """Whether only a comparison can show that it is bad."""
    return is_bad(command) and "COLOUR" in command.program["envs"]
