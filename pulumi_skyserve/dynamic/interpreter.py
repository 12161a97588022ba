"""Making sure that the Python under which Pulumi will start the provider has this package.

Pulumi finds a program's environment by its lock file, and an inline program brings its own. But
unless `Pulumi.yaml` names an environment, it starts a dynamic provider with `python3` from `PATH`.
"""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import psutil
import pulumi


def require_package() -> None:
    """Raise if no CLI would find the package. Mocks have no CLI; inline programs may run many."""
    with contextlib.suppress(psutil.Error):
        us = psutil.Process()
        clis = _clis(us.children()) or _clis(us.parents())[:1]
        faults = [_fault(Path(cli.cwd()), cli.environ()) for cli in clis]
        if faults and all(faults):
            raise pulumi.RunError(faults[0])


def _clis(processes: list[psutil.Process]) -> list[psutil.Process]:
    return [process for process in processes if process.name() == "pulumi"]


def _fault(folder: Path, env: dict[str, str]) -> str | None:
    command = env.get("PULUMI_PYTHON_CMD") or "python3"
    python = shutil.which(command, path=env.get("PATH"))
    if python and Path(python).parent == Path(sys.executable).parent:
        return None
    names = ("Pulumi.yaml", "Pulumi.yml")
    files = (above / name for above in (folder, *folder.parents) for name in names)
    project = next(filter(Path.is_file, files), None)
    if project is None or _names_an_environment(project) or (python and _has_package(python, env)):
        return None
    is_inside = Path(sys.prefix).is_relative_to(project.parent)
    venv = os.path.relpath(sys.prefix, project.parent) if is_inside else sys.prefix
    line = f"virtualenv: {venv}"
    if venv == ".venv" and project.with_name("uv.lock").exists():
        line = "toolchain: uv"
    elif project.with_name("poetry.lock").exists():
        line = "toolchain: poetry"
    return (
        f"Pulumi would start the provider with {python or command}, which lacks pulumi-skyserve. "
        f"In {project.name}, write `runtime: {{name: python, options: {{{line}}}}}`. For an "
        'inline program, give its workspace `env_vars={"PULUMI_PYTHON_CMD": sys.executable}`.'
    )


def _names_an_environment(project: Path) -> bool:
    import yaml

    runtime: Any = yaml.safe_load(project.read_bytes()).get("runtime")
    options = (runtime.get("options") if isinstance(runtime, dict) else None) or {}
    return bool(options.get("virtualenv")) or options.get("toolchain") in ("uv", "poetry")


def _has_package(python: str, env: dict[str, str]) -> bool:
    command = [python, "-c", "import pulumi, pulumi_skyserve"]
    return not subprocess.run(command, env=env, capture_output=True, check=False).returncode
