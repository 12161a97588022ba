"""The three kinds of look-up, against real git and a real registry, with the task's logins."""

import base64
import concurrent.futures
import getpass
import http.server
import json
import socket
import subprocess
import threading
import time

import pytest

from pulumi_skyserve.pins import query, references
from pulumi_skyserve.pins.lookups import Lookups
from pulumi_skyserve.pins.query import UnavailableError
from tests.pins import hosts
from tests.pins.test_references import MODEL, asked, task
from tests.support import wait_until
from tests.support.git_remote import TOKEN, git, push


def target(**keys):
    return Lookups().target(asked(**keys))


def test_a_branch_a_tag_and_the_default_branch(repository):
    old, url = git(repository, "rev-parse", "old"), f"file://{repository}"
    annotated = push(repository, "newer", tag="annotated")
    git(repository, "branch", "new", old)  # It has the name of a tag.
    git(repository, "branch", "x/absent")
    head = push(repository, "newest")
    expected = {None: head, "trunk": head, "old": old, "annotated": annotated, "new": old}

    assert {ref: target(workdir={"url": url, "ref": ref}) for ref in expected} == expected
    for ref in ("absent", "*", "--upload-pack=touch ran"):
        with pytest.raises(UnavailableError, match="no such branch or tag"):
            target(workdir={"url": url, "ref": ref})


def test_a_private_repository_takes_the_tasks_login_and_not_the_users(
    repository, private_url, tmp_path, monkeypatch
):
    head, stored = git(repository, "rev-parse", "HEAD"), tmp_path / "logins"
    own = private_url.replace("//", "//user:own-login@")
    stored.write_text(own.removesuffix("/repo") + "\n")
    (tmp_path / "gitconfig").write_text(f"[credential]\nhelper = store --file {stored}\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))

    assert target(workdir={"url": private_url}, secrets={"GIT_TOKEN": TOKEN}) == head
    assert target(workdir={"url": own}) == head
    with pytest.raises(UnavailableError, match="needs GIT_TOKEN"):
        target(workdir={"url": private_url})
    assert TOKEN not in stored.read_text()


@pytest.mark.slow
def test_a_repository_over_ssh_takes_the_tasks_key(repository, tmp_path):
    from tests.lab import sshd

    port = hosts.free_port()
    variables = {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin"}
    command = sshd.write_server(tmp_path, port, range(1, 2), variables)
    url = f"ssh://{getpass.getuser()}@127.0.0.1:{port}{repository}"
    secrets = {"GIT_SSH_KEY": (tmp_path / "client_key").read_text().strip()}
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: socket.socket().connect_ex(("127.0.0.1", port)) == 0)

            assert target(workdir={"url": url}, secrets=secrets) == git(
                repository, "rev-parse", "@"
            )
            with pytest.raises(UnavailableError, match="Permission denied"):
                target(workdir={"url": url})
        finally:
            server.kill()


def image(name, server=None, password=hosts.LOGIN[1]):
    login = {"USERNAME": hosts.LOGIN[0], "PASSWORD": password, "SERVER": server}
    secrets = {f"SKYPILOT_DOCKER_{k}": v for k, v in login.items()} if server else {}
    return target(resources={"image_id": f"docker:{name}"}, secrets=secrets)


@pytest.mark.slow
def test_an_open_registry(registry):
    latest, tagged = registry.push("org/app", "latest", "a"), registry.push("org/app", "1.0", "b")

    assert image(f"{registry.host}/org/app") == latest
    assert image(f"{registry.host}/org/app:1.0") == tagged
    with pytest.raises(UnavailableError, match="has no such image or tag"):
        image(f"{registry.host}/org/app:2.0")
    with pytest.raises(UnavailableError, match="can't be reached"):
        image(f"127.0.0.1:{hosts.free_port()}/org/app")


@pytest.mark.slow
def test_a_registry_with_passwords(private_registry):
    host, digest = private_registry.host, private_registry.push("org/app", "1.0", "a")

    assert image(f"{host}/org/app:1.0", host) == image("org/app:1.0", host) == digest
    with pytest.raises(UnavailableError, match="without a login"):
        image(f"{host}/org/app:1.0")
    with pytest.raises(UnavailableError, match="refuses the login"):
        image("org/app:1.0", host, password="wrong")


class Tokens(http.server.BaseHTTPRequestHandler):
    """A token service, as the public registries have. Anyone may pull `open`."""

    def do_GET(self):
        login = base64.b64encode(":".join(hosts.LOGIN).encode()).decode()
        names = ["open", *["closed"] * (self.headers.get("Authorization") == f"Basic {login}")]
        access = [{"type": "repository", "name": name, "actions": ["pull"]} for name in names]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"token": signed(self.server.folder, access)}).encode())

    def log_message(self, *_):
        pass


def signed(folder, access):
    def part(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    certificate = "".join((folder / "cert.pem").read_text().splitlines()[1:-1])
    claims = {"iss": "tests", "aud": "tests", "exp": int(time.time()) + 900, "access": access}
    head = {"alg": "RS256", "x5c": [certificate]}
    body = b".".join(part(json.dumps(each).encode()) for each in (head, claims))
    command = ["openssl", "dgst", "-sha256", "-sign", folder / "key.pem"]
    return (body + b"." + part(subprocess.check_output(command, input=body))).decode()


@pytest.mark.slow
def test_a_registry_with_tokens(tmp_path):
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=t -keyout key.pem -out cert.pem"
    subprocess.run(make.split(), cwd=tmp_path, check=True, capture_output=True)
    access = [{"type": "repository", "name": n, "actions": ["*"]} for n in ("open", "closed")]

    def as_owner(request):
        request.headers["Authorization"] = f"Bearer {signed(tmp_path, access)}"
        return request

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Tokens) as tokens:
        tokens.folder = tmp_path
        threading.Thread(target=tokens.serve_forever, args=[0.02], daemon=True).start()
        token = {"realm": f"http://127.0.0.1:{tokens.server_port}", "service": "tests"}
        token |= {"issuer": "tests", "rootcertbundle": str(tmp_path / "cert.pem")}
        with hosts.running_registry(tmp_path / "r", {"token": token}, as_owner) as registry:
            digests = {name: registry.push(name, "latest", name) for name in ("open", "closed")}

            assert image(f"{registry.host}/open") == digests["open"]
            assert image("closed", registry.host) == digests["closed"]
            with pytest.raises(UnavailableError, match="without a login"):
                image(f"{registry.host}/closed")
        tokens.shutdown()


@pytest.mark.slow
def test_a_model_is_looked_up_by_name():
    import huggingface_hub

    repo = "sentence-transformers/all-MiniLM-L6-v2"

    commit = target(envs=MODEL | {"SKYSERVE_MODEL": repo})

    assert f"/snapshots/{commit}/" in huggingface_hub.hf_hub_download(repo, "config.json")


def queries(hub, *repos):
    key = references.MODEL_REVISION
    made = [task(envs=MODEL | {"SKYSERVE_MODEL": r, "HF_ENDPOINT": hub.url}) for r in repos]
    return [query.of(each, key, references.find(each.document)[key]) for each in made]


def test_each_distinct_reference_is_looked_up_once_and_beside_the_others(hub):
    hub.barrier, lookups = threading.Barrier(2, timeout=60), Lookups(60)
    wanted = queries(hub, *["org/open", "org/other"] * 5)

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        lookups.begin(wanted)
        found = set(pool.map(lookups.target, wanted))

    assert found == {hub.branches["org/open"], hub.branches["org/other"]}
    assert len(hub.requests) == 2


def test_a_hub_that_never_answers_is_given_up(hub):
    hub.barrier = threading.Barrier(2)

    with pytest.raises(UnavailableError, match=r"no answer within 0\.2 s"):
        Lookups(0.2).target(*queries(hub, "org/open"))

    hub.barrier.wait()
