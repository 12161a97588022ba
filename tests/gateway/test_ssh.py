"""A gateway on another machine: an sshd in a network namespace, behind a veth pair."""

import contextlib
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.gateway import client, launcher, transport
from pulumi_skyserve.gateway.folder import Folder
from pulumi_skyserve.home import Home
from pulumi_skyserve.model.gateway import parse_address
from tests.gateway import helpers
from tests.gateway.namespace import Namespace
from tests.gateway.test_stack import declare, models, outputs
from tests.lab import sshd
from tests.support import machine, wait_until

pytestmark = pytest.mark.slow

PORT = 2222


class FarMachine(Namespace):
    def __init__(self, folder):
        super().__init__()
        self.home = Home(folder / "far home" / "skyserve")
        self.home.root.parent.mkdir()
        self.bin = sshd.write_client(folder / "ssh", PORT)
        path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
        env = {
            "HOME": str(self.home.root.parent),
            "SKYSERVE_HOME": str(self.home.root),
            "PATH": path,
        }
        self._command = sshd.write_server(folder / "ssh", PORT, range(PORT, PORT + 1), env)
        for config in (folder / "ssh/ssh_config", folder / "ssh/sshd_config"):
            config.write_text(config.read_text().replace("127.0.0.1", self.ip))
        self._sshd = None

    def start_sshd(self):
        def listens():
            with contextlib.suppress(OSError), socket.create_connection((self.ip, PORT), 1):
                return True

        self._sshd = subprocess.Popen([*self.enter, *self._command], stderr=subprocess.DEVNULL)
        wait_until(listens)

    def stop_sshd(self):
        if self._sshd:
            self._sshd.terminate()
            self._sshd.wait()

    def pids(self):
        """The processes in its namespace, besides sshd."""
        return super().pids() - {self._sshd.pid}


@pytest.fixture
def far(tmp_path, monkeypatch):
    made = FarMachine(tmp_path)
    monkeypatch.setenv("PATH", f"{made.bin}{os.pathsep}{os.environ['PATH']}")
    with contextlib.ExitStack() as cleanup:
        cleanup.enter_context(made)
        cleanup.callback(helpers.purge_all, made.home)
        cleanup.callback(made.stop_sshd)
        cleanup.callback(transport.close)
        made.start_sshd()
        yield made


def test_the_life_of_a_gateway_over_ssh(far, stack, service):
    authority = helpers.Authority(far.ip)
    settings = {"host": f"ssh://{sshd.HOST}", "listen": "0.0.0.0:443"}
    settings["tls"] = authority.write(stack.folder)
    declare(stack, settings)
    stack.up()
    first, [folder] = outputs(stack), Folder.all(far.home)
    assert first["url"] == f"https://{far.ip}"
    assert models(first, authority.context) == []

    gateway = client.Gateway(parse_address(first["address"]))
    with pytest.raises(SkyServeError, match="can't reach a service on the controller `local`"):
        gateway.put_route(service("chat").route())
    transport.close()

    machine.kill(*launcher.pids(folder).values())  # As in a reboot.
    declare(stack, settings, {"triggers": [2]})
    stack.up("--refresh")
    second = outputs(stack)
    assert (models(first, authority.context), models(second, authority.context)) == (401, [])

    far.stop_sshd()
    text = stack.destroy(ok=False)
    assert f"could not reach the gateway's machine at ssh://{sshd.HOST}" in text
    assert "skyserve:delete_unreachable" in text
    assert models(second, authority.context) == []

    far.start_sshd()
    stack.destroy()
    wait_until(lambda: not far.pids())
    assert [each for each in far.home.root.rglob("*") if each.is_file()] == []
