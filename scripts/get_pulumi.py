"""Get a Pulumi CLI into a cache outside the checkout, and link it at `.tools/pulumi`.

With `--build`, today's engine, the YAML host and an SDK generator are built from the Go modules in
`scripts/pulumi`. Without it, an earlier build is used, or else the `pulumi` on PATH, or else one is
downloaded.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import filelock
import platformdirs

CURRENT, OLDEST = "3.277.0", "3.125.0"
ROOT = Path(__file__).resolve().parent.parent
MODULES = ROOT / "scripts" / "pulumi"
CACHE = platformdirs.user_cache_path("pulumi-skyserve-tools")
BUILT = CACHE / f"built-{CURRENT}"
LINK = ROOT / ".tools" / "pulumi"

_VERSION_FLAG = f"-X github.com/pulumi/pulumi/sdk/v3/go/common/version.Version=v{CURRENT}"


def download(version: str) -> Path:
    """The oldest release comes from conda-forge if it can, and any other from Pulumi."""
    target = CACHE / version
    if (target / "bin" / "pulumi").exists():
        return target
    print(f"Installing Pulumi {version} into {target}")
    if version == OLDEST and (micromamba := shutil.which("micromamba")):
        # With no dependencies: they would bring a second Python onto PATH.
        flags = ["--quiet", "--yes", "--no-deps", "--prefix", str(target), "-c", "conda-forge"]
        packages = [f"pulumi-core={version}", f"pulumi-sdk-python={version}"]
        subprocess.run([micromamba, "create", *flags, *packages], check=True)
    else:
        import semver
        from pulumi import automation

        automation.PulumiCommand.install(semver.VersionInfo.parse(version), root=str(target))
    return target


def build() -> None:
    """Python's host is no Go tool that builds here, so the oldest release supplies it."""
    if not shutil.which("go"):
        sys.exit("`make pulumi` needs Go. `make demo` and `make test` work without it.")
    programs = BUILT / "bin"
    programs.mkdir(parents=True, exist_ok=True)
    for host in (download(OLDEST) / "bin").glob("pulumi-*python*"):
        if not (programs / host.name).exists():
            shutil.copy(host, programs)
    print(f"Building Pulumi {CURRENT} into {BUILT}. The first build takes about eight minutes.")
    flags = ["-tags", "osusergo,grpcnotrace", "-ldflags", f"-s -w {_VERSION_FLAG}"]
    for module in ("yaml", "engine"):  # The engine is last, as it shows that a build is whole.
        command = ["go", "build", *flags, "-o", f"{programs}{os.sep}", "tool"]
        subprocess.run(command, cwd=MODULES / module, check=True)


def choose() -> Path | None:
    """None means that the user's own CLI will do."""
    if (BUILT / "bin" / "pulumi").exists():
        return BUILT
    others = [folder for folder in os.get_exec_path() if Path(folder) != LINK / "bin"]
    if shutil.which("pulumi", path=os.pathsep.join(others)):
        return None
    return download(OLDEST if shutil.which("micromamba") else CURRENT)


def link(target: Path | None) -> None:
    if LINK.is_symlink():
        if LINK.readlink() == target:
            return
        LINK.unlink()
    elif LINK.exists():
        shutil.rmtree(LINK)
    if target:
        LINK.parent.mkdir(exist_ok=True)
        LINK.symlink_to(target)


def main() -> None:
    CACHE.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(CACHE / "lock"):  # Several checkouts share the cache.
        if "--build" in sys.argv:
            build()
        link(choose())


if __name__ == "__main__":
    main()
