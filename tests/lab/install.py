"""Install SkyPilot into a virtual environment of its own, with the guard built in."""

import fcntl
import hashlib
import os
import pathlib
import re
import shutil
import subprocess
import sys

HERE = pathlib.Path(__file__).resolve().parent
CHECKOUT = HERE.parent.parent
#: Another release than the pinned one, as a requirement such as `skypilot==0.12.3`.
RELEASE = os.environ.get("SKYLAB_RELEASE", "")
VENV = (
    CHECKOUT / ".tools" / (re.sub(r"[^\w.]+", "-", f"other-{RELEASE}") if RELEASE else "skypilot")
)
PYTHON = VENV / "bin" / "python"
SITE_PACKAGES = VENV / "lib" / "python{}.{}".format(*sys.version_info) / "site-packages"
REQUIREMENTS = HERE / "requirements.txt"
#: A skylet needs the first two. The API server of 0.12 doesn't start with a newer FastAPI.
BESIDE_A_RELEASE = ["grpcio", "protobuf>=5.26.1,<7", "fastapi<0.137"]

# SkyPilot starts fresh interpreters and strips PYTHONPATH, so only a .pth file reaches them all.
PTH = f"{HERE / 'inside'}\nimport skylab.boot\n"


def ensure() -> None:
    """Install unless the same requirements are there already. Safe to call from many processes."""
    packages = [RELEASE, *BESIDE_A_RELEASE] if RELEASE else ["-r", REQUIREMENTS]
    pins = " ".join(packages) if RELEASE else REQUIREMENTS.read_text()
    recipe = "\n".join([pins, PTH, sys.version, sys.base_prefix])
    wanted = hashlib.sha256(recipe.encode()).hexdigest()
    stamp = VENV / "installed"
    VENV.parent.mkdir(exist_ok=True)
    with open(VENV.parent / "skypilot.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if stamp.exists() and stamp.read_text() == wanted:
            return
        print(f"Installing SkyPilot into {VENV}", file=sys.stderr)
        shutil.rmtree(VENV, ignore_errors=True)
        _uv("venv", "--python", sys.executable, VENV)
        _uv("pip", "install", "--python", PYTHON, "--compile-bytecode", *packages)
        (SITE_PACKAGES / "skylab.pth").write_text(PTH)
        stamp.write_text(wanted)


def _uv(*arguments: object) -> None:
    command = [sys.executable, "-m", "uv", "--quiet", *map(str, arguments)]
    subprocess.run(command, check=True, stdout=sys.__stderr__)
