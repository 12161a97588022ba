"""Keys and configuration for an sshd on loopback, and an `ssh` that knows only that host."""

import getpass
import os
import pathlib
import shlex
import subprocess

from tests.lab import tools

HOST = "skylab"


def write_client(folder: pathlib.Path, port: int) -> pathlib.Path:
    """Write the wrapper and its config, and return the folder to put first on PATH."""
    (folder / "bin").mkdir(parents=True)
    (folder / "ssh_config").write_text(
        f"Host {HOST}\n"
        "  HostName 127.0.0.1\n"
        f"  Port {port}\n"
        f"  User {getpass.getuser()}\n"
        "Host *\n"
        f'  IdentityFile "{folder}/client_key"\n'
        "  IdentitiesOnly yes\n"
        "  IdentityAgent none\n"
        f'  UserKnownHostsFile "{folder}/known_hosts"\n'
        "  GlobalKnownHostsFile /dev/null\n"
        f"  HostKeyAlias {HOST}\n"
        "  StrictHostKeyChecking yes\n"
    )
    wrapper = folder / "bin" / "ssh"
    command = shlex.join([tools.path("ssh"), "-F", str(folder / "ssh_config")])
    wrapper.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    wrapper.chmod(0o755)
    return wrapper.parent


def write_server(
    folder: pathlib.Path, port: int, lab_ports: range, session_env: dict[str, str]
) -> list[str]:
    """Write keys and sshd's config, and return the command that runs it."""
    tools.require(*tools.FOR_SSH)
    for key in ("host_key", "client_key"):
        keygen = [tools.path("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", folder / key]
        subprocess.run(keygen, check=True)
    (folder / "known_hosts").write_text(f"{HOST} {(folder / 'host_key.pub').read_text()}")

    # sshd would start a session in the account's real home, with the account's environment.
    session = folder / "session"
    variables = shlex.join(f"{name}={value}" for name, value in session_env.items())
    session.write_text(
        f"#!/bin/sh\ncd {shlex.quote(session_env['HOME'])} &&\n"
        f'exec env -i {variables} /bin/sh -c "$SSH_ORIGINAL_COMMAND"\n'
    )
    session.chmod(0o755)
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\n"
        f'HostKey "{folder}/host_key"\n'
        f'AuthorizedKeysFile "{folder}/client_key.pub"\n'
        f'SetEnv "HOME={session_env["HOME"]}"\n'
        f"ForceCommand {shlex.quote(str(session))}\n"
        f"PermitOpen {' '.join(f'127.0.0.1:{each}' for each in lab_ports)}\n"
        "AllowTcpForwarding local\n"
        "AuthenticationMethods publickey\n"
        "PermitUserRC no\n"
        "StrictModes no\n"
        "UsePAM no\n"
        "PidFile none\n"
    )
    if os.getuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)  # Run by root, sshd insists on this empty folder.
    return [tools.path("sshd"), "-D", "-e", "-f", str(folder / "sshd_config")]
