import concurrent.futures
import os
import subprocess
import sys

import psutil
import pytest

from pulumi_skyserve.client import errors
from pulumi_skyserve.client.skypilot.ssh.transport import SshController
from pulumi_skyserve.model.address import Address
from tests.support import ROOT, machine, wait_until

CLIENT = """
import sys
from pulumi_skyserve.client import connect
from pulumi_skyserve.model import address
connect.connect(address.parse(sys.argv[1])).status("service")
print("connected", flush=True)
sys.stdin.read()
"""


def tunnels(parent):
    children = psutil.Process(parent).children(recursive=True)
    return [child for child in children if child.name() == "ssh" and "-L" in child.cmdline()]


@pytest.mark.lab
def test_a_hundred_threads_share_one_tunnel_until_it_is_closed(reach):
    before = set(tunnels(os.getpid()))
    controller = reach("ssh")
    with concurrent.futures.ThreadPoolExecutor(100) as threads:
        found = list(threads.map(lambda _: controller.find("nobody", "service"), range(100)))
    assert found == [None] * 100
    (tunnel,) = set(tunnels(os.getpid())) - before
    controller.close()
    wait_until(lambda: not machine.alive(tunnel.pid))


@pytest.mark.lab
def test_a_tunnel_keeps_no_stdio_open_and_dies_with_a_killed_client(lab):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, "-c", CLIENT, lab.address("ssh")]
    with subprocess.Popen(command, cwd=ROOT, env={**os.environ, **lab.env}, **pipes) as client:
        assert client.stdout.readline() == b"connected\n"
        (tunnel,) = tunnels(client.pid)
        socket = tunnel.cmdline()[tunnel.cmdline().index("-L") + 1].partition(":")[0]
        assert os.stat(os.path.dirname(socket)).st_mode & 0o777 == 0o700
        theirs = {os.readlink(f"/proc/{client.pid}/fd/{fd}") for fd in range(3)}
        assert not theirs & {os.readlink(f"/proc/{tunnel.pid}/fd/{fd}") for fd in range(3)}
        client.kill()
    wait_until(lambda: not machine.alive(tunnel.pid))
    wait_until(lambda: not os.path.exists(os.path.dirname(socket)))


def test_a_host_that_reads_as_an_option_is_refused():
    with pytest.raises(errors.RefusedError, match="can't start with"):
        SshController(Address("ssh", "-V")).status("service")


def test_a_missing_ssh_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(errors.UnreachableError, match="Can't run `ssh`"):
        SshController(Address("ssh", "localhost")).status("service", timeout=0.1)
