"""Put the Pulumi CLI into `.tools/pulumi`, unless one is on PATH.

It installs the one release that the tests have been run with.
"""

import shutil
import subprocess
from pathlib import Path

VERSION = "3.125.0"
TARGET = Path(__file__).resolve().parent.parent / ".tools" / "pulumi"


def main() -> None:
    if shutil.which("pulumi") or (TARGET / "bin" / "pulumi").exists():
        return
    print(f"Installing Pulumi {VERSION} into {TARGET}")
    if micromamba := shutil.which("micromamba"):
        # With no dependencies: they would bring a second Python onto PATH.
        flags = ["--quiet", "--yes", "--no-deps", "--prefix", str(TARGET), "-c", "conda-forge"]
        packages = [f"pulumi-core={VERSION}", f"pulumi-sdk-python={VERSION}"]
        subprocess.run([micromamba, "create", *flags, *packages], check=True)
    else:
        import semver
        from pulumi import automation

        automation.PulumiCommand.install(semver.VersionInfo.parse(VERSION), root=str(TARGET))


if __name__ == "__main__":
    main()
