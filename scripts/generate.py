"""Write every file that is made from the code. `--check` only compares."""

import json
import sys
from pathlib import Path

import generate_command
import generate_python
import generate_reference

from pulumi_skyserve import cli
from pulumi_skyserve.native import schema

ROOT = Path(__file__).resolve().parent.parent


def main() -> None:
    package = schema.build("pulumi_skyserve_sdk")
    controllers = (ROOT / "docs/reference/controllers.md").read_text(encoding="utf-8")
    command = (ROOT / "docs/reference/command.md").read_text(encoding="utf-8")
    generated = {
        "pulumi_skyserve/task/declared.py": generate_python.declared(),
        "pulumi_skyserve/program/types.py": generate_python.types(),
        "schema.json": json.dumps(package, indent=2) + "\n",
        "docs/reference/resources.md": generate_reference.reference(package),
        "docs/reference/controllers.md": generate_reference.with_capabilities(controllers),
        "docs/reference/command.md": generate_command.with_subcommands(command, cli.main),
    }
    for name, text in generated.items():
        if "--check" not in sys.argv:
            (ROOT / name).write_text(text, encoding="utf-8")
        elif (ROOT / name).read_text(encoding="utf-8") != text:
            sys.exit(f"{name} is stale. Run `make generate`.")


if __name__ == "__main__":
    main()
