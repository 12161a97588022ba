"""Finding a revision's files: in the task, on the controller, in the cache, on disk and in git."""

import dataclasses
import io
import os
import socket
import subprocess
import sys
import tarfile
import time

import pytest

from pulumi_skyserve import files
from pulumi_skyserve import task as tasks
from pulumi_skyserve.client.skypilot.translation import annotations, stored, submissions
from pulumi_skyserve.files import content_cache
from pulumi_skyserve.lifecycle import live_files
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.revisions import files as revision_files
from pulumi_skyserve.lifecycle.revisions.files import MissingFilesError, find, remember
from pulumi_skyserve.model.snapshot import Snapshot
from tests.support.revisions import forget, revision_of, sent, version, without_sources

NOTHING = Snapshot("llm", "service", "READY", 1)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """A project in a subfolder of what may become a repository, on a machine with no cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    (folder := tmp_path / "repo/deploy").mkdir(parents=True)
    monkeypatch.chdir(folder)
    return folder


def found(desired, live=NOTHING, beside=None, **revision):
    wanted = without_sources(desired)
    return find(Context(None), live, revision_of(desired, **revision), wanted, beside)


def page(desired):
    return (desired.sources["workdir",].scan().root / "page").read_text()


def on_server(submission, live=None):
    """What an API server shows once it has stored this version."""
    number = live.version + 1 if live else 1
    kept = live and submissions.keeping_replicas(
        "llm", {"yaml_content": live.stored.text, "version": live.version}, submission, number
    )
    payload = kept or submissions.for_api_server("llm", submission, number, live and live.stored)
    record = {"yaml_content": tasks.dumps(payload.task), "version": number}
    return dataclasses.replace(NOTHING, version=number, load_stored=lambda: stored.read(record))


def spelling(live):
    return {**annotations.read_yaml(live.stored.text), annotations.COPY: None}


def has(live, *versions):
    """Which of these a runner with no cache and no checkout can send."""
    can = []
    for each in versions:
        forget()
        try:
            can.append(page(found(each, live)))
        except MissingFilesError:
            continue
    return "".join(can)


def git(*words, cwd="."):
    who = ["-c", "user.name=t", "-c", "user.email=t@example.com"]
    done = subprocess.run(["git", *who, *words], cwd=cwd, check=True, capture_output=True)
    return done.stdout.decode().strip()


def commit():
    git("init", "-q", "..")
    git("add", "-A", "..")
    git("commit", "-qm", "a change")
    return git("rev-parse", "HEAD")


def test_one_earlier_set_is_passed_on_and_comes_back_after_a_rollback():
    a, b, c = (version(text) for text in "abc")
    live = on_server(sent(version("a")))
    at_b = live = on_server(sent(version("b"), a), live)
    assert has(live, a, b, c) == "ab"
    live = on_server(sent(version("b", replicas=2), b, a), live)
    assert has(live, a, b, c) == "ab"
    for _ in ("held", "released"):
        live = on_server(sent(version("c"), b, a), live)
        assert has(live, a, b, c) == "bc"

    live = on_server(sent(found(b, at_b), b, a, earlier=at_b.stored), live)

    assert has(live, a, b, c) == "ab"
    assert spelling(live) == spelling(at_b)
    record = {"yaml_content": live.stored.text, "version": live.version}
    rewritten = submissions.with_new_annotation(record, live.stored.annotation)
    assert tasks.dumps(rewritten.task) == live.stored.text


def test_a_fresh_runner_spells_the_carried_set_as_it_was(project, monkeypatch):
    (project / "conf").write_text("private")
    (project / "conf").chmod(0o600)
    a = version("a", file_mounts={"/etc/it's 644": "conf"})
    with monkeypatch.context() as another_zlib:
        another_zlib.setattr(files.packing.gzip.zlib, "DEF_MEM_LEVEL", 1)
        at_a = on_server(sent(a))
    live = on_server(sent(version("b" * 99, file_mounts={"/etc/it's 644": "conf"}), a), at_a)
    forget()
    (project / "conf").unlink()

    back = on_server(sent(found(a, live), earlier=live.stored), live)

    assert spelling(back) == spelling(at_a)
    assert back.stored.annotation.paths == at_a.stored.annotation.paths


def test_a_verb_sends_an_earlier_revisions_files_beside_new_ones(project):
    live = on_server(sent(a := version("a")))
    live = on_server(sent(version("b"), a), live)
    forget()
    (project / "notes").write_text("new")

    def applied(**mounts):
        task = tasks.from_stored(a.task.document | {"file_mounts": mounts})
        return live_files.pin(Context(None), dataclasses.replace(a, task=task), "task", live)

    inside = applied(notes="notes")
    assert (page(inside), inside.files_inside, len(sent(inside).content)) == ("a", True, 2)
    (project / "notes").write_bytes(os.urandom(300_000))
    for outside in (applied(notes="notes"), applied(bucket="s3://models")):
        assert (page(outside), sent(outside).files_inside) == ("a", False)


def test_credentials_that_an_earlier_release_put_inside_are_not_carried(project):
    (project / "app").mkdir()
    (project / "app/.env").write_text("KEY=value")
    a = version("a")
    a = dataclasses.replace(
        a, sources={k: dataclasses.replace(s, small=True) for k, s in a.sources.items()}
    )
    at_a = on_server(sent(a))
    (project / "app/.env").unlink()
    b = version("b")

    assert has(at_a, a) == "a"
    assert has(on_server(sent(version("b"), a), at_a), a, b) == "b"


@pytest.mark.parametrize("names", [["../out"], ["link", "link/out"]])
def test_an_archive_writes_nothing_outside_its_folder(tmp_path, names):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        for member in map(tarfile.TarInfo, names):
            if member.name == "link":
                member.type, member.linkname = tarfile.SYMTYPE, ".."
            archive.addfile(member)

    with pytest.raises(tasks.TaskError, match="leads out"):
        files.Archive(data.getvalue()).unpack(tmp_path / "copy")
    assert not (tmp_path / "out").exists()


def test_files_on_disk_are_safe_from_later_edits():
    a = version("a", large=True)
    back = found(a)
    version("b")

    assert (page(back), back.files_inside, back.sources["workdir",].path) == ("a", False, "app")
    assert sent(back).content.keys() == {a.task.document["workdir"].removeprefix(tasks.CONTENT)}


def test_files_that_moved_are_taken_from_the_new_version(project):
    a = version("a")
    (project / "app").rename("moved")

    assert page(found(a, beside=version("unused", workdir="moved"))) == "a"


def test_the_cache_is_private_and_checked_by_digest(tmp_path):
    remember(a := version("a", large=True))
    version("b")
    copy = found(a).sources["workdir",].scan().root
    assert (tmp_path / "cache/pulumi-skyserve/content").stat().st_mode & 0o777 == 0o700

    (copy / "page").write_text("damaged")

    with pytest.raises(MissingFilesError, match=r"workdir: .* task, .* cache, app, and git"):
        found(a)


def test_the_cache_is_bounded_but_keeps_what_a_run_uses(tmp_path, monkeypatch):
    in_use = found(version("a"))
    other_run = (
        "import pathlib; from pulumi_skyserve import files\n"
        "from pulumi_skyserve.files import content_cache as cache\n"
        "cache.MOST_ENTRIES = 2\n"
        "for text in 'bcde':\n"
        "    pathlib.Path('app/page').write_text(text)\n"
        "    tree = files.scan('app', pathlib.Path())\n"
        "    cache.put(tree.digest, tree.copy_to)\n"
    )
    subprocess.run([sys.executable, "-c", other_run], check=True)
    monkeypatch.setattr(content_cache, "MOST_BYTES", 2 * 4096)

    remember(version("f"))

    pages = (tmp_path / "cache").glob("*/content/*/copy/page")
    assert sorted(path.read_text() for path in pages) == ["a", "e", "f"]
    assert page(in_use) == "a"


def test_a_cache_that_cannot_be_made_fails_nothing(tmp_path):
    (tmp_path / "cache").write_text("not a folder")
    remember(a := version("a"))

    assert page(found(a)) == "a"


def test_git_gives_the_recorded_commit_with_its_modes_and_ignore_rules(project):
    version("a")
    assert revision_files.current_commit() == ""
    (project / "app/.gitignore").write_text("*.log\n")
    for name in ("left out.log", "tracked.log", "serve"):
        (project / "app" / name).write_text(name)
    (project / "app/serve").chmod(0o755)
    (project / "app/link").symlink_to("serve")
    (project / "app/empty").mkdir()
    commit()
    git("add", "-f", "app/tracked.log")
    first, a = commit(), version("a")
    assert revision_files.current_commit() == first
    for number in range(11):
        version(str(number))
        commit()

    with pytest.raises(MissingFilesError, match="not in a recent commit"):
        found(a)
    assert found(a, commit=first).sources["workdir",].scan().digest in a.task.document["workdir"]


@pytest.mark.parametrize("recorded", [True, False])
def test_a_shallow_clone_fetches_and_is_left_as_it_was(project, tmp_path, monkeypatch, recorded):
    (project.parent / "shared.txt").write_text("first")
    a = version("a", workdir=".", file_mounts={"/shared": "../shared.txt"})
    first = commit()
    (project.parent / "shared.txt").write_text("second")
    version("b")
    commit()
    git("clone", "-q", "--depth=1", "--", f"file://{project.parent}", "clone", cwd=tmp_path)
    git("remote", "set-url", "origin", "private:", cwd=tmp_path / "clone")
    git("config", f"url.file://{project.parent}.insteadOf", "private:", cwd=tmp_path / "clone")
    monkeypatch.chdir(tmp_path / "clone/deploy")
    before = files.scan_copy(tmp_path / "clone")

    back = found(a, commit=first if recorded else "")

    assert back.sources["file_mounts", "/shared"].scan().root.read_text() == "first"
    assert (back.sources["workdir",].scan().root / "app/page").read_text() == "a"
    assert files.scan_copy(tmp_path / "clone") == before


def test_a_clone_without_old_blobs_gives_its_whole_top_folder(project, tmp_path, monkeypatch):
    monkeypatch.chdir(project.parent)
    a = version("a", workdir=".")
    git("init", "-q")
    git("config", "uploadpack.allowFilter", "true")
    for text in "ab":
        version(text)
        git("add", "-A")
        git("commit", "-qm", text)
    git("clone", "-q", "--filter=blob:none", f"file://{project.parent}", "clone", cwd=tmp_path)
    monkeypatch.chdir(tmp_path / "clone")
    (tmp_path / "clone/deploy").mkdir()

    assert (found(a).sources["workdir",].scan().root / "app/page").read_text() == "a"


def test_a_dirty_checkout_is_found_in_the_commit_that_followed():
    version("older")
    recorded = commit()
    a = version("a")
    commit()
    version("b")

    assert page(found(a, commit=recorded)) == "a"


def test_a_remote_that_never_answers_is_given_up(monkeypatch):
    a = version("a")
    version("b")
    commit()
    monkeypatch.setattr(revision_files, "GIT_SECONDS", 1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        git("remote", "add", "origin", f"git://127.0.0.1:{silent.getsockname()[1]}/s3cret")
        began = time.monotonic()

        with pytest.raises(MissingFilesError, match=r"git \(it ran out of time\)"):
            found(a, commit="1" * 40)
    assert time.monotonic() - began < 10


def test_files_that_another_client_sent_are_missing():
    a = version("a")
    task = tasks.from_stored({**a.task.document, "workdir": tasks.UNKNOWN_CONTENT})

    with pytest.raises(MissingFilesError, match="another client"):
        found(dataclasses.replace(a, task=task))
