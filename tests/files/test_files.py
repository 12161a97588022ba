import concurrent.futures
import os
import shutil
import subprocess
import sys
import time

import pytest

from pulumi_skyserve import files, task
from pulumi_skyserve.files import digest_cache, fingerprints, ignore_rules, tree
from pulumi_skyserve.task import limits
from tests.task.helpers import SERVICE, parsed, refusal, write


@pytest.fixture
def app(tmp_path):
    root = write(tmp_path / "app", {"main.py": "one", "lib/é.py": "two", "go.sh": "three"})
    (root / "go.sh").chmod(0o755)
    (root / "empty").mkdir()
    (root / "link").symlink_to("lib")
    return root


@pytest.fixture
def reads(monkeypatch):
    """The names of the files whose content has been read."""
    names, read = [], tree._read
    monkeypatch.setattr(
        tree, "_read", lambda p, *a: names.append(os.path.basename(p)) or read(p, *a)
    )
    return names


@pytest.fixture
def settled(monkeypatch):
    """Every file counts as old enough to be remembered."""
    monkeypatch.setattr(digest_cache, "RACY_WINDOW_NS", -(10**12))


def scan(root):
    return files.scan(root.name, root.parent)


def paths(root):
    return [entry.path for entry in scan(root).entries]


def git(root, *words):
    subprocess.run(["git", *words], cwd=root, check=True, capture_output=True)


def test_a_copy_has_the_same_digest(app, tmp_path):
    os.mkfifo(app / "pipe")
    write(app, {"__pycache__/m.pyc": ""})
    found = scan(app)
    assert [(e.path, e.kind, e.executable) for e in found.entries] == [
        ("empty", "dir", False),
        ("go.sh", "file", True),
        ("lib/é.py", "file", False),
        ("link", "link", False),
        ("main.py", "file", False),
    ]
    found.copy_to(tmp_path / "copy")
    assert scan(tmp_path / "copy").digest == found.digest
    assert files.changes(found.index, scan(tmp_path / "copy").index).count == 0


@pytest.mark.parametrize(
    ("edit", "count"),
    [
        (lambda app: (app / "main.py").write_text("uno"), 1),
        (lambda app: (app / "main.py").chmod(0o755), 1),
        (lambda app: (app / "main.py").unlink(), 1),
        (lambda app: (app / "main.py").rename(app / "other.py"), 2),
        (lambda app: ((app / "link").unlink(), (app / "link").symlink_to("go.sh")), 1),
    ],
)
def test_edits_are_seen_counted_and_never_copied(app, tmp_path, edit, count):
    before = scan(app)
    edit(app)
    assert scan(app).digest != before.digest
    assert files.changes(before.index, scan(app).index).count == count
    assert "changed after it was scanned" in refusal(before.copy_to, tmp_path / "copy")


def test_a_single_file_is_known_by_content_and_stays_private(tmp_path, private_home):
    write(private_home, {"key.pem": "k"})
    (private_home / "key.pem").chmod(0o600)
    found = files.scan("~/key.pem", tmp_path)
    found.copy_to(tmp_path / "out" / "renamed")
    assert found.is_file
    assert files.scan("out/renamed", tmp_path).digest == found.digest
    assert (tmp_path / "out" / "renamed").stat().st_mode & 0o777 == 0o600


def test_a_large_tree_has_no_index(app, monkeypatch):
    monkeypatch.setattr(fingerprints, "MOST_FILES", 2)
    assert scan(app).index == ""
    assert files.changes("", "") is None


@pytest.mark.parametrize("target", ["loop", ".", "..", "../.."])
def test_a_symlink_loop_is_refused(app, target):
    (app / "lib" / "loop").symlink_to(target)
    assert "symlink loop" in refusal(scan, app)


@pytest.mark.parametrize("limit", ["TREE_ENTRIES", "TREE_BYTES"])
def test_limits_apply_before_anything_is_read(app, monkeypatch, reads, limit):
    monkeypatch.setattr(limits, limit, 4)
    assert "over the limit" in refusal(scan, app)
    assert reads == []


def test_skyignore_replaces_gitignore(tmp_path):
    files = ["a.log", "keep.log", "top", "d/top", "d/x/y", "d/local", "local", "git-only"]
    write(tmp_path, dict.fromkeys(files, ""))
    rules = "\ufeff*.log\r\n# note\n!keep.log\n/top\nx/y\n.*ignore"
    write(tmp_path, {".skyignore": rules, "d/.skyignore": "local", ".gitignore": "git-only"})
    assert paths(tmp_path) == ["d/top", "git-only", "local"]


@pytest.mark.parametrize(
    "rules",
    [
        "*.log\n!keep.log\nbuild/\n/top",
        "*\n!*/\n!*.py",
        "d/*\n!d/e\n**/x\n[",
        "d/**\n!d/**/\n!d/**/*.py",
        "*.log\n!/d/\nd/e/",
    ],
)
def test_gitignore_means_the_same_with_and_without_git(tmp_path, rules):
    files = ["a.log", "keep.log", "top", "m.py", "build/o", "d/top", "d/b.log", "d/e/x", "d/e/n.py"]
    write(tmp_path, {**dict.fromkeys(files, ""), ".gitignore": rules, "d/e/.gitignore": "!x"})
    without_git = paths(tmp_path)
    git(tmp_path, "init")
    assert paths(tmp_path) == without_git
    assert set(files) - set(without_git)


@pytest.mark.parametrize(
    "data",
    [
        "é.txt\r\n".encode("utf-16"),
        "# Mine\n".encode("utf-8-sig") + "é.txt\n".encode("utf-8-sig"),
        "# déjà\n*.txt\n".encode("cp1252"),
    ],
)
def test_an_ignore_file_reads_alike_however_it_was_saved(tmp_path, data):
    write(tmp_path, {"é.txt": "", "m.py": ""})
    (tmp_path / ".skyignore").write_bytes(data)
    assert paths(tmp_path) == [".skyignore", "m.py"]


@pytest.mark.parametrize(
    "data",
    [
        ".env\n".encode("utf-16")[:-1],
        ".env\n".encode("utf-16-le"),
        b"*.log\n" + ".env\r\n".encode("utf-16-le"),  # PowerShell's `>>` appends UTF-16.
        "ключ.pem\n".encode("cp1251"),
        "é.txt\n".encode() + "# déjà\n".encode("cp1252"),
    ],
)
def test_an_ignore_file_that_could_be_misread_is_refused(tmp_path, data):
    (tmp_path / ".skyignore").write_bytes(data)
    message = refusal(scan, tmp_path)
    assert ".skyignore: " in message
    assert "Save it as UTF-8" in message


def test_an_accented_pattern_matches_under_an_ascii_locale(tmp_path):
    write(tmp_path, {"clé.pem": "", ".skyignore": "clé.pem\n.skyignore", "m.py": ""})
    code = (
        "import pathlib; from pulumi_skyserve import files\n"
        "print([entry.path for entry in files.scan('.', pathlib.Path.cwd()).entries])"
    )
    env = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    listed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=env)
    assert listed == b"['m.py']\n"


def test_in_a_repository_parents_count_and_tracked_files_stay(tmp_path):
    files = ["app/a.log", "app/tracked.log", "app/new/b.log", "app/new/m.py", "app/sub/c.tmp"]
    write(tmp_path, {**dict.fromkeys(files, ""), ".gitignore": "*.log"})
    write(tmp_path, {"app/sub/.gitignore": "*.tmp"})
    git(tmp_path, "init")
    git(tmp_path / "app/sub", "init")
    git(tmp_path, "add", "-f", "app/tracked.log")
    assert paths(tmp_path / "app") == ["new/m.py", "sub/.gitignore", "tracked.log"]


@pytest.mark.parametrize("folder", ["dist", "dist/app"])
def test_a_folder_that_git_ignores_whole_is_still_sent(tmp_path, folder):
    write(tmp_path, {".gitignore": "dist/", f"{folder}/m.py": ""})
    git(tmp_path, "init")
    assert paths(tmp_path / folder) == ["m.py"]


@pytest.mark.parametrize("folder", [".", "app"])
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda repo, patch: patch.setenv("PATH", str(repo)), "Install git"),
        (
            lambda repo, patch: patch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1"),
            "safe.directory",
        ),
        (lambda repo, patch: write(repo, {".git/index": "damaged"}), "index"),
        (lambda repo, patch: write(repo, {".git/config": "["}), "bad config"),
        (lambda repo, patch: write(repo, {".git/HEAD": "damaged"}), "not a git repository"),
        (lambda repo, patch: patch.setattr(ignore_rules, "_GIT_TIMEOUT_SECONDS", 0), "no answer"),
    ],
    ids=["missing", "ownership", "index", "config", "head", "timeout"],
)
def test_when_git_fails_nothing_ignored_is_sent(tmp_path, monkeypatch, folder, fault, words):
    write(tmp_path, {".gitignore": ".env", "app/.env": "TOKEN=1", "app/m.py": ""})
    git(tmp_path, "init")
    with_git = scan(tmp_path / "app")
    assert [entry.path for entry in with_git.entries] == ["m.py"]
    fault(tmp_path, monkeypatch)
    message = refusal(scan, tmp_path / folder)
    assert words in message
    assert ".skyignore" in message
    write(tmp_path, {"app/.skyignore": ".env\n.skyignore"})
    assert scan(tmp_path / "app").digest == with_git.digest


def test_settled_files_are_read_once_yet_a_disguised_edit_is_seen(app, reads, settled):
    before = scan(app)
    reads.clear()
    assert (scan(app), reads) == (before, [])
    file = app / "main.py"
    status = file.stat()
    while file.stat().st_ctime_ns == status.st_ctime_ns:  # Until the file system's clock ticks.
        file.write_text("uno")
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert scan(app).digest != before.digest
    assert reads == ["main.py"]


def test_fresh_files_are_never_remembered(app, reads, monkeypatch):
    created = (app / "main.py").stat().st_ctime_ns
    monkeypatch.setattr(time, "time_ns", lambda: created)
    os.utime(app / "main.py", (0, 0))
    scan(app)
    scan(app)
    assert reads.count("main.py") == 2


def test_a_broken_cache_costs_only_time(app, settled):
    before = scan(app)
    file = digest_cache._file_for(before.root)
    assert file.parent.stat().st_mode & 0o777 == 0o700
    data = file.read_bytes()
    file.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert list(pool.map(scan, [app] * 8)) == [before] * 8
    shutil.rmtree(file.parent)
    file.parent.write_text("in the way")
    assert scan(app) == before


def test_pinning_replaces_every_local_path(app):
    document = parsed("""
        service: {tls: {keyfile: app/main.py, certfile: app/go.sh}}
        resources: {ports: 80}
        workdir: app
        file_mounts:
          /a: app/lib
          /b: s3://bucket/
          /c: {name: c, source: app/lib}
          /d: {name: d, source: [app/lib, app/go.sh]}
    """).document
    pinned, trees = files.pin(document, app.parent)
    assert sorted(trees) == [
        ("file_mounts", "/a"),
        ("file_mounts", "/c", "source"),
        ("file_mounts", "/d", "source", "0"),
        ("file_mounts", "/d", "source", "1"),
        ("service", "tls", "certfile"),
        ("service", "tls", "keyfile"),
        ("workdir",),
    ]
    assert task.local_sources(pinned) == {k: task.CONTENT + t.digest for k, t in trees.items()}
    assert task.from_stored(pinned).document == pinned
    assert task.with_sources(pinned, task.local_sources(document)) == document


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("workdir: gone", "workdir: gone does not exist"),
        ("workdir: app/main.py", "workdir: must be a folder"),
        ("workdir: $T\nsecrets: {T: hunter2}", "workdir: [secret] does not exist"),
        ("file_mounts: {/a/: app}", "end in `/`"),
        ("file_mounts: {'s3://b': app}", "not a bucket URL"),
        ("workdir: app\nfile_mounts: {~/sky_workdir: app}", "`workdir` lands there"),
    ],
)
def test_sources_that_cannot_be_sent(app, text, words):
    assert words in refusal(files.pin, parsed(SERVICE + text).document, app.parent)
