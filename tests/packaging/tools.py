"""Programs that only these tests need. What is missing is installed under `.tools`."""

import contextlib
import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

from scripts import get_pulumi
from tests.support import ROOT

TOOLS = ROOT / ".tools"


def run(*argv, **options):
    done = subprocess.run(
        list(map(str, argv)), capture_output=True, text=True, timeout=500, check=False, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def actionlint():
    return shutil.which("actionlint") or _from_conda("actionlint", "actionlint") / "actionlint"


def llama_server():
    built = "llama.cpp=9222=cpu*"
    return shutil.which("llama-server") or _from_conda("llama.cpp", built) / "llama-server"


def python(version):
    """An interpreter of this minor version, such as (3, 10)."""
    text = "{}.{}".format(*version)
    found = pythons().get(version)
    return found or _from_conda(f"python-{text}", f"python={text}") / "python"


def pythons():
    """The interpreters at hand, by minor version: on PATH, in pyenv or under `.tools`."""
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    folders = [*pyenv.glob("versions/*/bin"), *TOOLS.glob("python-*/bin")]
    folders += [Path(f) for f in os.get_exec_path() if "shims" not in f]
    found = {
        (3, int(path.suffix[1:])): path
        for folder in folders
        for path in folder.glob("python3.1[0-9]")
    }
    return found | {sys.version_info[:2]: Path(sys.executable)}


def policy_environment():
    """The policy SDK and this checkout. That SDK needs an older protobuf than the locked one."""
    folder, requirements = TOOLS / "policies", ROOT / "examples/policy-pack/requirements.txt"
    with _alone(folder.name):
        stamp = folder / "installed.txt"
        if not stamp.exists() or stamp.read_bytes() != requirements.read_bytes():
            uv = [sys.executable, "-m", "uv", "--quiet"]
            run(*uv, "venv", "--clear", "--seed", "--python", sys.executable, folder)
            packages = ["-r", requirements, "-e", ROOT]
            run(*uv, "pip", "install", "--python", folder / "bin/python", *packages)
            shutil.copy(requirements, stamp)
    return folder


def oldest_pulumi():
    """The folder of the oldest supported CLI, which `make pulumi` installs."""
    folder = get_pulumi.CACHE / get_pulumi.OLDEST / "bin"
    assert folder.exists(), "The oldest Pulumi CLI is missing. Run `make pulumi`."
    return str(folder)


def release_environment(commit):
    """A virtual environment with the release at this commit of the repository's history."""
    folder = TOOLS / f"release-{commit}"
    with _alone(folder.name):
        if not (folder / "installed").exists():
            run("git", "archive", "-o", f"{folder}.tar", commit, cwd=ROOT)
            shutil.unpack_archive(f"{folder}.tar", folder)
            uv, python = [sys.executable, "-m", "uv", "--quiet"], folder / ".venv/bin/python"
            run(*uv, "venv", "--clear", "--seed", "--python", sys.executable, folder / ".venv")
            packages = ["--constraint", folder / "requirements.lock", folder]
            run(*uv, "pip", "install", "--python", python, *packages)
            (folder / "installed").touch()
    return folder / ".venv"


def node_modules(package_json):
    """What this package.json asks for, installed once."""
    folder = TOOLS / "node"
    with _alone(folder.name):
        stamp = folder / "installed.json"
        if not stamp.exists() or stamp.read_bytes() != package_json.read_bytes():
            folder.mkdir(exist_ok=True)
            shutil.copy(package_json, folder)
            flags = ["--no-package-lock", "--ignore-scripts", "--no-audit", "--no-fund"]
            run("npm", "install", *flags, cwd=folder)
            shutil.copy(package_json, stamp)
    return folder / "node_modules"


def _from_conda(name, package):
    with _alone(name):
        if not (TOOLS / name / "bin").exists():
            assert shutil.which("micromamba"), f"Install {package}, or micromamba to fetch it."
            run("micromamba", "create", "-qy", "-p", TOOLS / name, "-c", "conda-forge", package)
    return TOOLS / name / "bin"


@contextlib.contextmanager
def _alone(name):
    TOOLS.mkdir(exist_ok=True)
    with open(TOOLS / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
