"""Name the programs that the slower tests need and this machine lacks.

With `--packages`, print the Debian packages that provide them.
"""

import os
import shutil
import sys

PACKAGES = {
    "docker-registry": "docker-registry",
    "git": "git",
    "htpasswd": "apache2-utils",
    "ip": "iproute2",
    "jq": "jq",
    "make": "make",
    "nginx": "nginx-light",
    "node": "nodejs",
    "npm": "npm",
    "openssl": "openssl",
    "prometheus": "prometheus",
    "promtool": "prometheus",
    "rsync": "rsync",
    "ssh": "openssh-client",
    "ssh-keygen": "openssh-client",
    "sshd": "openssh-server",
}


def main() -> None:
    path = os.pathsep.join([*os.get_exec_path(), "/usr/sbin"])
    missing = [program for program in PACKAGES if not shutil.which(program, path=path)]
    packages = sorted({PACKAGES[program] for program in missing})
    if "--packages" in sys.argv:
        sys.stdout.writelines(f"{package}\n" for package in packages)
        return
    fix = f" On Debian: apt-get install {' '.join(packages)}" if packages else ""
    # The tests fetch actionlint, llama.cpp and the oldest supported Python with it.
    at_hand = all(map(shutil.which, ("actionlint", "llama-server", "python3.10")))
    if not at_hand and not shutil.which("micromamba"):
        missing.append("micromamba")
    if not shutil.which("go"):  # Debian's is too old to build Pulumi.
        missing.append("Go 1.26.8 or later")
    if missing:
        sys.exit(f"The slower tests need {', '.join(missing)}.{fix}")


if __name__ == "__main__":
    main()
