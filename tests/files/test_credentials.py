"""Which files look like credentials."""

import pytest

from pulumi_skyserve import files
from pulumi_skyserve.files import credentials

PEM = "-----BEGIN {}-----\nAAAA\n"


def found(folder, name, data=b"x", *places):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(data)
    return list(credentials.among(files.scan(".", folder), *places))


@pytest.mark.parametrize(
    "name",
    [
        *(".env", "a/b/.env.production", "prod.env", ".envrc", ".ENV", ".netrc", "_netrc"),
        *(".git-credentials", ".npmrc", "id_ed25519", "deploy/id_rsa_ci", "tls.key", "a.p12"),
        *(".aws/config", ".ssh/work", ".kube/config", ".docker/config.json", "secrets/db"),
        *("application_default_credentials.json", "gcp-service-account.json", "secrets.toml"),
        *("hf_token", "api_key.txt", "admin.kubeconfig", "terraform.tfstate"),
    ],
)
def test_a_name_gives_one_away(tmp_path, name):
    assert found(tmp_path, name) == [name]


@pytest.mark.parametrize(
    "name",
    [
        *(".env.example", "tokenizer.json", "special_tokens_map.json", "tokens.txt", "env.py"),
        *("secrets.py", "id_rsa.pub", "environment.yml", ".docker/Dockerfile", "keys.json"),
    ],
)
def test_a_like_name_does_not(tmp_path, name):
    assert not found(tmp_path, name, PEM.format("CERTIFICATE").encode())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        *(PEM.format(f"{kind}PRIVATE KEY") for kind in ("", "RSA ", "OPENSSH ", "ENCRYPTED ")),
        PEM.format("PGP PRIVATE KEY BLOCK"),
        '{"refresh_token": "0123456789"}',
        f"AWS_SECRET_ACCESS_KEY = {'a' * 40}",
        f"login('hf_{'a' * 34}')",
    ],
)
def test_content_gives_one_away_under_any_name(tmp_path, text, encoding):
    assert found(tmp_path, ".env.example", text.encode(encoding)) == [".env.example"]


def test_a_mount_is_also_judged_by_where_it_comes_from_and_lands(tmp_path):
    assert not found(tmp_path, "config", b"x", "/home/secrets/project/app", "~/sky_workdir")
    assert found(tmp_path, "config", b"x", "~/.kube", "/data") == ["config"]
    alone = files.scan("config", tmp_path)
    assert list(credentials.among(alone, "config", "~/.netrc")) == ["config"]
    assert not list(credentials.among(alone, "config", "/etc/config"))


def test_an_empty_file_holds_none(tmp_path):
    assert not found(tmp_path, ".env", b"")
