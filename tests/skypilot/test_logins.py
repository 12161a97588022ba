"""What is taken from the user's set-up of `sky`, and which server gets it."""
# ruff: noqa: F811 - a fixture is imported

import json

import pytest

from pulumi_skyserve.client import errors
from pulumi_skyserve.client.skypilot import credentials
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.model import address, sky_config
from tests.skypilot.test_api_server import server  # noqa: F401
from tests.support.engine import QUICK, Engine

ELSEWHERE = "http://127.0.0.1:1"
COOKIE = "# Netscape HTTP Cookie File\n.127.0.0.1\tTRUE\t\tFALSE\t4000000000\t_oauth2_proxy\tsso\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """It is both the user's home and the project's folder."""
    (tmp_path / ".sky").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SKYPILOT_GLOBAL_CONFIG")
    monkeypatch.delenv(credentials.COOKIES)
    return tmp_path


def write(path, endpoint=None, token=None, **others):
    login = {"endpoint": endpoint, "service_account_token": token}
    path.write_text(json.dumps({"api_server": login, **others}))


@pytest.mark.parametrize(
    ("user", "project", "variables", "expected"),
    [
        (("{here}", "sky_user"), (), {}, "sky_user"),
        (("{here}/", "sky_user"), (None, "sky_project"), {}, "sky_project"),
        (("{here}", "sky_user"), (), {credentials.TOKEN: "sky_variable"}, "sky_variable"),
        (("{here}", "sky_user"), (), {sky_config.ENDPOINT: ELSEWHERE}, "sky_user"),
        ((None, "sky_user"), (), {sky_config.ENDPOINT: "{here}"}, "sky_user"),
        ((ELSEWHERE, "sky_user"), (), {credentials.TOKEN: "sky_variable"}, "sky_variable"),
        ((ELSEWHERE, "sky_user"), (), {}, None),
        ((None, "sky_user"), (), {}, None),
        (("{here}-other", "sky_user"), (), {}, None),
        ((ELSEWHERE, "sky_user"), ("{here}",), {}, None),
        ((ELSEWHERE, "sky_user"), (), {sky_config.ENDPOINT: "{here}"}, None),
        ((), (), {sky_config.ENDPOINT: ELSEWHERE, credentials.TOKEN: "sky_variable"}, None),
    ],
)
def test_a_token_goes_only_to_its_server(
    server, folder, monkeypatch, user, project, variables, expected
):
    for path, words in ((".sky/config.yaml", user), (".sky.yaml", project)):
        write(folder / path, *(word and word.format(here=server.url) for word in words))
    for name, value in variables.items():
        monkeypatch.setenv(name, value.format(here=server.url))

    server.connect().status("service")

    sent = {headers["Authorization"] for _, headers, _ in server.asked}
    assert sent == {expected and f"Bearer {expected}"}


@pytest.mark.parametrize("logged_in_here", [True, False])
def test_a_browsers_login_goes_only_to_its_server(server, folder, logged_in_here):
    write(folder / ".sky/config.yaml", server.url if logged_in_here else ELSEWHERE)
    (folder / ".sky/cookies.txt").write_text(COOKIE)
    server.replies["/serve/status"] = [(302, "", {"Location": "/oauth2/start"})]

    with pytest.raises(
        errors.RefusedError, match=f"sky api login --endpoint {server.url}"
    ) as raised:
        server.connect().status("service")

    sent = {headers["Cookie"] for _, headers, _ in server.asked}
    assert sent == {"_oauth2_proxy=sso" if logged_in_here else None}
    assert ("rejected the login" in str(raised.value)) == logged_in_here


@pytest.mark.parametrize(
    ("user", "project", "expected"),
    [
        ({"endpoint": "https://sky.invalid", "active_workspace": "mine"}, {}, "mine"),
        ({"active_workspace": "mine"}, {"active_workspace": "ours"}, "ours"),
        ({"endpoint": ELSEWHERE, "active_workspace": "mine"}, {}, ""),
    ],
)
def test_the_workspace_is_the_one_that_sky_would_take_there(folder, user, project, expected):
    write(folder / ".sky/config.yaml", **user)
    write(folder / ".sky.yaml", **project)
    assert sky_config.workspace(address.parse("https://sky.invalid")) == expected


@pytest.mark.parametrize("kind", ["GLOBAL_", "PROJECT_", ""])
def test_a_misspelt_config_never_leaves_the_workspace_to_the_server(server, monkeypatch, kind):
    monkeypatch.setenv(f"SKYPILOT_{kind}CONFIG", "cofnig.yaml")
    with pytest.raises(SkyServeError, match=f"SKYPILOT_{kind}CONFIG names .*cofnig.yaml, which"):
        server.connect().default_workspace()
    assert server.connect().status("service") == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_reads_the_same_however_it_was_saved(folder, encoding):
    (folder / ".sky.yaml").write_bytes("# Équipe\r\nactive_workspace: ours\r\n".encode(encoding))
    assert sky_config.workspace(address.parse("https://sky.invalid")) == "ours"


@pytest.mark.parametrize(
    ("path", "text", "words"),
    [
        (".sky/config.yaml", b"api_server:\n  token: 'sky_s3cret\n", "config.yaml can't be read"),
        (".sky.yaml", b"sky_s3cret", "not a map"),
        (".sky.yaml", b"# \xe9\nsky_s3cret: 1", "not YAML in UTF-8"),
        (".sky/cookies.txt", COOKIE.encode() + b"sky_s3cret\n", "cookies.txt can't be read"),
    ],
)
def test_a_damaged_file_is_named_and_never_quoted(folder, monkeypatch, recwarn, path, text, words):
    monkeypatch.setenv(sky_config.ENDPOINT, ELSEWHERE)
    (folder / path).write_bytes(text)
    with pytest.raises(SkyServeError, match=words) as raised:
        credentials.find(address.parse(ELSEWHERE))
    assert "s3cret" not in f"{raised.value}{[str(each.message) for each in recwarn]}"


def test_with_no_controller_the_error_names_the_server_that_sky_uses(folder):
    write(folder / ".sky/config.yaml", "https://me:s3cret@sky.invalid/")
    with pytest.raises(SkyServeError) as raised:
        Engine().preview(**QUICK, resources={"accelerators": "L4"})
    assert "`pulumi config set skyserve:controller https://sky.invalid`" in str(raised.value)


def test_past_the_api_server_a_workspace_is_refused_and_cloud_settings_are_warned_of(folder):
    engine = Engine(config={"controller": "ssh://controller"})
    with pytest.raises(SkyServeError, match="alone knows workspaces"):
        engine.preview(**QUICK, workspace="ours")
    engine.preview(**QUICK)
    assert "won't apply" not in engine.report

    write(folder / ".sky/config.yaml", aws={"vpc_name": "private"})
    engine.preview(**QUICK)

    assert "`aws` in your SkyPilot config won't apply" in engine.report
