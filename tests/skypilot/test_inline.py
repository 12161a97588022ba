"""Files that travel inside a task: what a real shell makes of them, and what is read back."""

import dataclasses
import os
import random
import shutil
import subprocess

import pytest

from pulumi_skyserve import files
from pulumi_skyserve import task as tasks
from pulumi_skyserve.client.skypilot import remote
from pulumi_skyserve.client.skypilot.translation import annotations, stored, submissions
from pulumi_skyserve.files import packing
from tests.conformance import driving

AWKWARD = "it's $(touch pwned) `id` é\n"
MOUNTS = {"~/keys/id": "key", "/opt/some data": "app/bin", AWKWARD: "key", "/top": "key"}


@pytest.fixture
def checkout(tmp_path):
    root = tmp_path / "checkout"
    (root / "app/bin").mkdir(parents=True)
    (root / "app/empty").mkdir()
    for path, mode in {"app/bin/serve": 0o755, f"app/{'long' * 40}": 0o644, "key": 0o600}.items():
        (root / path).write_text(path)
        (root / path).chmod(mode)
    (root / "app" / os.fsdecode(b"caf\xe9")).write_text("")
    (root / "app/link").symlink_to("bin/serve")
    (root / "app/outward").symlink_to("/nowhere")
    return root


def submitted(checkout, **keys):
    keys = {"workdir": "app", "file_mounts": MOUNTS, "setup": "echo set up"} | keys
    return driving.submission(driving.service(**keys), checkout, inside=True)


def on_skylet(sent):
    return submissions.for_skylet("llm", sent, "stage", with_tls=True)


def record(payload):
    return {"yaml_content": tasks.dumps(payload.task), "version": 1}


def set_up(script, home):
    """Run `setup` as SkyPilot does, in an interactive shell, with only a few programs at hand."""
    tools = home.with_name("tools")
    tools.mkdir(exist_ok=True)
    for name in ("base64", "chmod", "gzip", "mkdir", "tar", "touch"):
        if not (tools / name).exists():
            (tools / name).symlink_to(shutil.which(name))
    (home / "sky_workdir").mkdir(parents=True, exist_ok=True)
    home.with_name("setup.sh").write_text(script)
    return subprocess.run(
        [shutil.which("bash"), "--norc", "-i", home.with_name("setup.sh")],
        cwd=home / "sky_workdir",
        env={"HOME": str(home), "PATH": str(tools), "SKYSERVE_MOUNT_ROOT": str(home / "root")},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        start_new_session=True,
        check=False,
    )


def test_setup_puts_each_file_in_its_place_with_its_mode(checkout, tmp_path):
    payload, home = on_skylet(submitted(checkout)), tmp_path / "home"
    assert (payload.task["file_mounts"], payload.trees) == ({}, {})
    assert "workdir" not in payload.task

    for _ in range(2):  # A launch that is retried runs `setup` again.
        done = set_up(payload.task["setup"], home)
        assert (done.returncode, done.stdout) == (0, "set up\n"), done.stderr

    for key in (home / "keys/id", home / "sky_workdir" / AWKWARD, home / "root/top"):
        assert (key.read_text(), key.stat().st_mode & 0o777) == ("key", 0o600)
        key.unlink()
    assert files.scan("sky_workdir", home).digest == files.scan("app", checkout).digest
    assert (home / "root/opt/some data/serve").stat().st_mode & 0o777 == 0o755


def test_setup_stops_if_the_files_cannot_be_unpacked(checkout, tmp_path):
    (tmp_path / "home/keys/id").mkdir(parents=True)

    done = set_up(on_skylet(submitted(checkout)).task["setup"], tmp_path / "home")

    assert (done.returncode, done.stdout) == (1, "")
    assert "could not be unpacked" in done.stderr


def test_the_same_content_gives_the_same_task(checkout, tmp_path):
    before = on_skylet(submitted(checkout)).task["setup"]
    moved = shutil.copytree(checkout, tmp_path / "moved", symlinks=True)
    os.utime(moved / "app/bin/serve", (1, 1))
    reordered = dict(reversed(MOUNTS.items()))

    assert on_skylet(submitted(moved, file_mounts=reordered)).task["setup"] == before


@pytest.mark.parametrize("keys", [{}, {"setup": None}, {"file_mounts": {"/m": "s3://models"}}])
def test_the_users_task_is_read_back_and_the_archive_is_nowhere_else(checkout, keys):
    sent = submitted(checkout, **keys)
    for payload in (on_skylet(sent), submissions.for_api_server("llm", sent, 1)):
        found = stored.read(record(payload))

        assert (found.task.document, found.annotation) == (sent.task.document, sent.annotation)
        assert found.files_inside
        assert "H4sI" in payload.task["setup"]
        log = "".join(remote.without_tasks([f"An error quotes {payload.task}"]))
        assert "H4sI" not in payload.task[annotations.COPY] + repr(found) + log


@pytest.mark.parametrize("mounts", [{}, {"/m": "s3://models"}])
def test_a_rollback_takes_the_files_from_the_earlier_task(checkout, mounts):
    good = submitted(checkout, file_mounts=mounts)
    first = on_skylet(good)
    shutil.rmtree(checkout)

    again = on_skylet(dataclasses.replace(good, content={}, earlier=stored.read(record(first))))

    assert again.task == first.task


def test_unchanged_files_are_compressed_at_most_once(tmp_path, monkeypatch):
    (tmp_path / "small").write_text("small")
    (tmp_path / "large").write_bytes(random.randbytes(400_000))
    small, large = (files.scan(name, tmp_path) for name in ("small", "large"))
    assert not files.fit([large], 256 << 10)

    monkeypatch.delattr(packing, "_compress")

    assert files.fit([small], 256 << 10)
    assert not files.fit([large], 256 << 10)
