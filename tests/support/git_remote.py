"""A git repository, and a server on loopback that shows it only to those who log in."""

import base64
import http.server
import os
import subprocess
import threading

import pytest

TOKEN = "the-tasks-token"


@pytest.fixture
def repository(tmp_path):
    """Its file `f` says `old` at the tag `old`, and `new` on the branch `trunk`."""
    script = """
        set -e; git init -q; git checkout -qb trunk
        git config user.name test; git config user.email test@example.com
        for v in old new; do echo $v >f; git add f; git commit -qm $v; git tag $v; done
    """
    (tmp_path / "repo").mkdir()
    subprocess.run(script, shell=True, cwd=tmp_path / "repo", check=True)
    return tmp_path / "repo"


@pytest.fixture
def private_url(repository):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            given = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic "))
            if given not in (f"{TOKEN}:".encode(), b"user:own-login"):
                self.wfile.write(b"HTTP/1.0 401 No\r\nWWW-Authenticate: Basic realm=git\r\n\r\n")
                return
            path, _, query = self.path.partition("?")
            env = {"GIT_PROJECT_ROOT": str(repository.parent), "GIT_HTTP_EXPORT_ALL": "1"}
            env |= {"PATH_INFO": path, "QUERY_STRING": query, "REQUEST_METHOD": self.command}
            env |= {
                "CONTENT_TYPE": self.headers.get("Content-Type", ""),
                "PATH": os.environ["PATH"],
            }
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            reply = subprocess.check_output(["git", "http-backend"], input=body, env=env)
            self.wfile.write(b"HTTP/1.0 200 OK\r\n" + reply)

        def do_POST(self):
            self.do_GET()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield f"http://127.0.0.1:{server.server_port}/repo"
        server.shutdown()


def git(repository, *words):
    return subprocess.check_output(["git", *words], cwd=repository, text=True).strip()


def push(repository, text, tag=None):
    """Commit this text as `f` on `trunk`, move the tag to it, and return the commit."""
    (repository / "f").write_text(f"{text}\n")
    git(repository, "commit", "-qam", text)
    if tag:
        git(repository, "tag", "--force", "--annotate", "--message", text, tag)
    return git(repository, "rev-parse", "HEAD")
