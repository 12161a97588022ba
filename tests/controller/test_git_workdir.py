"""A git workdir is cloned with the task's credentials, and never with the user's."""

import getpass
import os
import shutil
import socket
import subprocess

import pytest

from pulumi_skyserve.errors import SkyServeError
from tests.support import traffic, wait_until
from tests.support.engine import QUICK
from tests.support.git_remote import TOKEN


def read(made, path="f"):
    return traffic.get(made["endpoint"], "/file", path=path).strip()


def test_each_kind_of_ref(engine, repository):
    commit = subprocess.check_output(["git", "rev-parse", "old"], cwd=repository, text=True).strip()
    setup = "echo $(cat f) $(git branch --show-current) $GIT_BRANCH$GIT_COMMIT_HASH > seen"
    expected = {None: "new trunk", "trunk": "new trunk trunk", "old": "old old"}
    expected |= {commit[:9]: f"old {commit[:9]}"}

    for ref, seen in expected.items():
        workdir = {"url": f"file://{repository}"} | ({"ref": ref} if ref else {})
        assert read(engine.up(**QUICK, workdir=workdir, setup=setup), "seen") == seen


def test_a_token_is_used_and_the_users_own_login_is_not(
    engine, home, private_url, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    (tmp_path / ".gitconfig").write_text("[credential]\nhelper = store\n")
    (tmp_path / ".git-credentials").write_text(
        private_url.replace("//", "//user:own-login@") + "\n"
    )
    subprocess.run(["git", "ls-remote", private_url], check=True)
    program = QUICK | {"workdir": {"url": private_url}, "setup": "git fetch"}

    with pytest.raises(SkyServeError, match=r"(?s)fetch exited.*needs GIT_TOKEN"):
        engine.up(**program)
    made = engine.up(**program, secrets={"GIT_TOKEN": TOKEN})

    assert read(made) == "new"
    assert TOKEN not in read(made, ".git/config")


@pytest.mark.parametrize("login", [TOKEN, "user:own%2Dlogin"])
def test_a_login_in_the_url_is_used_and_never_given_to_git_as_a_url(engine, private_url, login):
    workdir = {"url": private_url.replace("//", f"//{login}@")}
    setup = "mkdir below && cd below && git fetch && git remote get-url origin > ../origin"

    made = engine.up(**QUICK, workdir=workdir, setup=setup)

    assert (read(made), read(made, "origin")) == ("new", private_url)


@pytest.mark.slow
def test_an_ssh_key_is_used_and_not_left_behind(engine, home, repository, tmp_path):
    for name in ("host", "key"):
        keygen = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / name]
        subprocess.run(keygen, check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = [f"ListenAddress=127.0.0.1:{port}", f"HostKey={tmp_path}/host", "PidFile=none"]
    options += [f"AuthorizedKeysFile={tmp_path}/key.pub", "StrictModes=no", "UsePAM=no"]
    sshd = shutil.which("sshd") or "/usr/sbin/sshd"
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)
    program = QUICK | {
        "workdir": {"url": f"ssh://{getpass.getuser()}@127.0.0.1:{port}{repository}"}
    }

    def accepts():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([sshd, "-De", "-f", os.devnull, *(f"-o{o}" for o in options)]) as server:
        try:
            wait_until(accepts)
            with pytest.raises(SkyServeError, match=r"(?s)Permission denied.*GIT_SSH_KEY"):
                engine.up(**program)
            made = engine.up(**program, secrets={"GIT_SSH_KEY": (tmp_path / "key").read_text()})
        finally:
            server.terminate()

    assert read(made) == "new"
    assert not list(home.services.glob("*/replicas/*/key"))
