"""A stand-in for the model hub and a real image registry, both on loopback."""

import contextlib
import hashlib
import http.server
import json
import re
import socket
import subprocess
import threading
import urllib.parse

import httpx
import pytest

from tests.support import wait_until

HF_TOKEN = "hf_has-accepted-the-terms"
LOGIN = ("robot", "registry-s3cret")


class Hub(http.server.ThreadingHTTPServer):
    """It answers as the hub does. `org/gated` and `org/private` need `HF_TOKEN`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _HubHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.branches, self.commits, self.requests = {}, set(), []
        #: A status for every reply, and a barrier at which every request waits.
        self.outage, self.barrier = None, None
        for repo in ("org/open", "org/other", "org/gated", "org/private"):
            self.push(repo)

    def push(self, repo="org/open"):
        commit = hashlib.sha1(str(len(self.commits)).encode()).hexdigest()
        self.branches[repo] = commit
        self.commits.add(commit)
        return commit


class _HubHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, urllib.parse.urlsplit(self.path).path
        hub.requests.append(path)
        if hub.barrier:
            hub.barrier.wait()
        pattern = r"/api/models/(.+?)/(?:revision/(.+)|auth-check)"
        repo, revision = re.fullmatch(pattern, path).groups()
        is_known = self.headers.get("Authorization") == f"Bearer {HF_TOKEN}"
        if hub.outage:
            return self.reply(hub.outage)
        if repo not in hub.branches or (repo == "org/private" and not is_known):
            return self.reply(401, "RepoNotFound")
        if revision is None:
            return self.reply(200) if is_known else self.reply(403, "GatedRepo")
        commit = hub.branches[repo] if revision == "main" else revision
        if commit not in hub.commits:
            return self.reply(404, "RevisionNotFound")
        return self.reply(200, id=repo, sha=commit, gated=repo == "org/gated" and "manual")

    def reply(self, status, code="", **body):
        self.send_response(status)
        self.send_header("X-Error-Code", code)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def pinning(monkeypatch):
    monkeypatch.delenv("SKYSERVE_PIN")


@pytest.fixture
def hub(pinning):
    """A task finds it by the variable `HF_ENDPOINT`."""
    with Hub() as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


class Registry:
    def __init__(self, host, login):
        self.host = host
        self._client = httpx.Client(base_url=f"http://{host}", auth=login, trust_env=False)

    def answers(self):
        with contextlib.suppress(httpx.HTTPError):
            return self._client.get("/v2/").is_success

    def push(self, name, tag, content):
        """Push an image for two architectures, and return the digest of its index."""
        manifests = []
        for architecture in ("amd64", "arm64"):
            platform = {"os": "linux", "architecture": architecture}
            config = self._blob(name, {**platform, "comment": content})
            manifest = self._manifest(name, None, "manifest", config=config, layers=[])
            manifests.append(manifest | {"platform": platform})
        return self._manifest(name, tag, "index", manifests=manifests)["digest"]

    def _blob(self, name, value):
        body, about = _described("config", value)
        upload = self._client.post(f"/v2/{name}/blobs/uploads/").headers["Location"]
        self._client.put(f"{upload}&digest={about['digest']}", content=body).raise_for_status()
        return about

    def _manifest(self, name, tag, kind, **fields):
        media = f"application/vnd.oci.image.{kind}.v1+json"
        body, about = _described(kind, {"schemaVersion": 2, "mediaType": media, **fields})
        path = f"/v2/{name}/manifests/{tag or about['digest']}"
        self._client.put(path, content=body, headers={"Content-Type": media}).raise_for_status()
        return about


def _described(kind, value):
    body = json.dumps(value).encode()
    media, digest = f"application/vnd.oci.image.{kind}.v1+json", hashlib.sha256(body).hexdigest()
    return body, {"mediaType": media, "digest": f"sha256:{digest}", "size": len(body)}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def running_registry(folder, auth=None, login=None):
    folder.mkdir(exist_ok=True)
    host = f"127.0.0.1:{free_port()}"
    config = {"version": 0.1, "http": {"addr": host}, **({"auth": auth} if auth else {})}
    config["storage"] = {"filesystem": {"rootdirectory": str(folder / "data")}}
    (folder / "config.yml").write_text(json.dumps(config))
    command = ["docker-registry", "serve", folder / "config.yml"]
    with open(folder / "log", "w") as log, subprocess.Popen(command, stdout=log, stderr=log) as run:
        try:
            made = Registry(host, login)
            wait_until(made.answers)
            yield made
        finally:
            run.kill()


@pytest.fixture
def registry(pinning, tmp_path):
    with running_registry(tmp_path / "registry") as made:
        yield made


@pytest.fixture
def private_registry(pinning, tmp_path):
    subprocess.run(
        ["htpasswd", "-Bbc", tmp_path / "users", *LOGIN], check=True, capture_output=True
    )
    auth = {"htpasswd": {"realm": "tests", "path": str(tmp_path / "users")}}
    with running_registry(tmp_path / "private-registry", auth, LOGIN) as made:
        yield made
