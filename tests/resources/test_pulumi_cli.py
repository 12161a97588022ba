"""What a provider learns from the `pulumi` command that started it."""

import os
import pwd

import pytest

from pulumi_skyserve.resources import backend
from pulumi_skyserve.resources.pulumi_cli import Cli


@pytest.mark.parametrize(
    ("line", "stack", "config_file", "destroys_all"),
    [
        ("destroy", "", "", True),
        ("--color never dn -ys acme/dev --config-file=ci.yaml", "acme/dev", "ci.yaml", True),
        ("-C up destroy -r --exclude-protected --stack=dev", "dev", "", True),
        ("destroy -yt urn:pulumi:x", "", "", False),
        ("destroy --exclude=urn:pulumi:x", "", "", False),
        ("-C destroy -s down up -m destroy", "down", "", False),
        ("destroy --stack", "", "", False),
    ],
)
def test_its_command_line(line, stack, config_file, destroys_all):
    found = Cli.parse("pulumi", ".", line.split())
    assert found == Cli("pulumi", ".", stack, config_file, destroys_all)


def test_a_folder_is_named_by_its_machine_and_its_real_path(tmp_path, monkeypatch):
    (tmp_path / "link").symlink_to(tmp_path / "state")
    for url in ("file://state", "file://./link/", f"file://{tmp_path}/state?no_tmp_dir=true"):
        assert backend.of_folder(url, tmp_path, "one") == f"file://one{tmp_path.resolve()}/state"

    monkeypatch.setenv("HOME", str(tmp_path))
    home = os.path.realpath(pwd.getpwuid(os.getuid()).pw_dir)
    assert backend.of_folder("file://~", tmp_path, "one") == f"file://one{home}"
    assert backend.of_folder("file://~/state", tmp_path, "two") == f"file://two{home}/state"


@pytest.mark.parametrize(
    "url", ["https://api.pulumi.com", "https://app.pulumi.com/ann", "https://u:pw@api.pulumi.com/"]
)
def test_a_cloud_is_named_by_its_organization_whoever_logs_in(url):
    assert backend.of_cloud(url, "Acme/llm/dev") == "https://pulumi.com/acme"


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("s3://state/team/?region=eu-west-1&profile=ann", "s3://state/team"),
        ("s3://state?endpoint=https://key:hunter2@minio:9000", "s3://state?endpoint=minio:9000"),
        ("azblob://state?sig=hunter2", "azblob://state?storage_account=ours"),
        ("azblob://state?storage_account=theirs", "azblob://state?storage_account=theirs"),
        ("postgres://ann:hun@ter2@db:5432/state?password=x", "postgres://db:5432/state"),
    ],
)
def test_storage_is_named_without_any_login(url, name):
    assert backend.of_storage(url, {"AZURE_STORAGE_ACCOUNT": "ours"}) == name
