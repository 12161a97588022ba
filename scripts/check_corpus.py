"""Compare the task reader with a folder of task files and their `expected.json`.

Usage: python scripts/check_corpus.py FOLDER

`expected.json` maps each file's name to its `args` (`--env K=V` and `--secret K=V` words) and
either its `facts` or an `error`, a word that the rejection must contain.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from pulumi_skyserve import task
from pulumi_skyserve.client.skypilot.translation.normal_form import from_skypilot, to_skypilot


def read(path: Path, words: list[str]) -> task.Task:
    arguments: dict[str, dict[str, str]] = {"envs": {}, "secrets": {}}
    for flag, assignment in zip(words[::2], words[1::2], strict=True):
        name, _, value = assignment.partition("=")
        arguments[{"--env": "envs", "--secret": "secrets"}[flag]][name] = value
    document = task.load(path)
    # `merge` would add the section that is missing, and hide the fault.
    if kind := task.kind_of(document):
        document = task.merge(document, arguments, kind)
    return task.parse(document, str(path))


def disagreement(path: Path, expected: dict[str, Any]) -> str | None:
    try:
        parsed = read(path, expected.get("args", []))
    except task.TaskError as error:
        message = str(error).removeprefix(f"{path}: ")
        if "error" in expected and expected["error"] in message:
            return None
        return f"rejected with {message!r}; expected {expected.get('error', 'no error')}"
    if "error" in expected:
        return f"accepted; expected an error about {expected['error']}"
    facts = task.facts(parsed)
    wrong = [
        f"{name} is {facts.get(name)!r}, not {value!r}"
        for name, value in expected["facts"].items()
        if name not in facts or facts[name] != value
    ]
    if from_skypilot(to_skypilot(parsed.document)) != parsed:
        wrong.append("it reads back from SkyPilot's form as another task")
    return "; ".join(wrong) or None


def main() -> int:
    parser = argparse.ArgumentParser(description="Check task files against expected.json.")
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    expected = json.loads((folder / "expected.json").read_text(encoding="utf-8"))
    paths = {path.name: path for path in folder.rglob("*")}
    failures = 0
    for name, entry in expected.items():
        if problem := disagreement(paths[name], entry) if name in paths else "no such file":
            failures += 1
            print(f"{name}: {problem}")
    print(f"{len(expected) - failures} of {len(expected)} files agree")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
