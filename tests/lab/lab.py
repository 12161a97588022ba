"""One lab: a skylet, an sshd in front of it, and an API server, each started on demand."""

import contextlib
import getpass
import json
import os
import pathlib
import shutil
import socket
import subprocess
import sysconfig
import tempfile
import threading
import time
from collections.abc import Iterator

import httpx
import psutil
import yaml

from tests.lab import install, sshd, tools
from tests.lab.keeper import Keeper
from tests.support import price_catalog

TRANSPORTS = ("grpc", "ssh", "http")
PORTS = range(10000, 20000)
PORTS_PER_LAB = 400
START_SECONDS = 180

API_SERVER_CONFIG = """\
serve: {controller: {consolidation_mode: true}}
jobs: {controller: {consolidation_mode: true}}
workspaces: {default: {}}
"""


class Lab:
    """Real SkyPilot on loopback. `grpc` and `ssh` reach one controller, and `http` another."""

    python = install.PYTHON
    """The lab's interpreter. It is always guarded, and imports `sky` only under `sky_env()`."""

    def __init__(self, *, real_periods: bool = False) -> None:
        tools.require(*tools.ALWAYS)
        install.ensure()
        self._real_periods = real_periods
        self._claim = _claim_ports()
        self._first_port = self._claim.getsockname()[1]
        self._keepers: dict[str, Keeper] = {}
        self._ready: set[str] = set()
        self._lock = threading.RLock()
        self.root = pathlib.Path(tempfile.mkdtemp(prefix="skylab-")).resolve()
        for side in ("skylet", "server", "client"):
            (self.root / side / ".sky").mkdir(parents=True)
            (self.root / side / ".sky" / "python_path").write_text(f"{self.python}\n")
        (self.root / "tmp").mkdir()
        (self.home("grpc") / ".sky" / "skylet_port").write_text(str(self.port("grpc")))
        (self.home("http") / ".sky" / "config.yaml").write_text(API_SERVER_CONFIG)
        ssh_folder = sshd.write_client(self.root / "ssh", self.port("ssh"))
        self.env = {"PATH": f"{ssh_folder}{os.pathsep}{os.environ['PATH']}"}
        """What a client process needs on top of its own environment."""

    def __enter__(self) -> "Lab":
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def address(self, transport: str) -> str:
        """The controller address for "grpc", "ssh" or "http", once it answers."""
        self.start(transport)
        host = sshd.HOST if transport == "ssh" else f"127.0.0.1:{self.port(transport)}"
        return f"{transport}://{host}"

    def port(self, transport: str) -> int:
        return self._first_port + 1 + TRANSPORTS.index(transport)

    @property
    def ports(self) -> range:
        """Every port that its servers, load balancers and replicas may have."""
        return range(self._first_port, self._first_port + PORTS_PER_LAB)

    def home(self, transport: str) -> pathlib.Path:
        """The home folder of the controller that a transport reaches."""
        return self.root / ("server" if transport == "http" else "skylet")

    def start(self, *transports: str) -> None:
        """Start these sides together, unless they have been started, and wait for them."""
        with self._lock:
            needed = {*transports, "grpc"} if "ssh" in transports else set(transports)
            for transport in needed - self._keepers.keys():
                self._keepers[transport] = self._keeper(transport)
                self._keepers[transport].start()
                if transport != "ssh" and not self._real_periods:
                    self._warm_up(transport)
            for transport in needed - self._ready:
                self._await(transport)
                self._ready.add(transport)

    @contextlib.contextmanager
    def stopped(self, transport: str) -> Iterator[None]:
        """Take the skylet, sshd or the API server away for a while. Services keep running."""
        self.start(transport)
        self._keepers[transport].stop()
        try:
            yield
        finally:
            self._keepers[transport].start()
            self._await(transport)

    @contextlib.contextmanager
    def limited(self, **limits: int | None) -> Iterator[None]:
        """For a while, change any of the values in `skylab.limits`."""
        if limits.get("catalog"):
            price_catalog.write(self.home("http") / ".sky/catalogs/v8")
        file = self.root / "limits.json"
        _replace(file, json.dumps(limits))
        try:
            yield
        finally:
            file.unlink()

    @contextlib.contextmanager
    def controller(self, state: str, kind: str = "service") -> Iterator[None]:
        """Have the API server find a controller's machine in this state, until a create."""
        file = self.root / f"{kind}-controller"
        _replace(file, state)
        try:
            yield
        finally:
            file.unlink(missing_ok=True)

    @contextlib.contextmanager
    def configured(self, **sections: object) -> Iterator[None]:
        """For a while, add to the API server's config, such as `admin_policy` or `workspaces`."""
        self.start("http")
        file = self.home("http") / ".sky" / "config.yaml"
        before = file.read_text()
        _replace(file, yaml.safe_dump(yaml.safe_load(before) | sections))
        try:
            yield
        finally:
            _replace(file, before)

    @contextlib.contextmanager
    def workspaces(self, settings: dict[str, dict]) -> Iterator[None]:
        """For a while, have these workspaces. The server itself works out who may use each."""

        def put(workspaces: dict[str, dict]) -> None:
            config = yaml.safe_load(API_SERVER_CONFIG) | {"workspaces": workspaces}
            sent = self.as_admin("POST", "/workspaces/config", json={"config": config})
            request = {"request_id": sent.headers["X-Skypilot-Request-ID"]}
            self.as_admin("GET", "/api/get", params=request)

        put(settings)
        try:
            yield
        finally:
            put({"default": {}})

    def as_admin(self, method: str, path: str, **options: object) -> httpx.Response:
        """Call the API server as an administrator whom a proxy has logged in."""
        headers = {"X-Auth-Request-Email": "admin@lab.invalid"}
        url = self.address("http") + path
        reply = httpx.request(method, url, headers=headers, trust_env=False, timeout=60, **options)
        assert reply.is_success, reply.text
        return reply

    def service_account(self, name: str) -> tuple[str, str]:
        """A new account that is no administrator: its id, and its token."""
        body = {"token_name": name, "role": "user"}
        made = self.as_admin("POST", "/users/service-account-tokens", json=body).json()
        return made["service_account_user_id"], made["token"]

    def machines(self) -> set[str]:
        """The replicas that would be billing, on either controller."""
        return {path.name for path in self.root.glob("*/machines/*")}

    def launches(self, name: str) -> int:
        """How many replicas of a service SkyPilot has tried to launch."""
        log = self.root / "launches.log"
        clusters = log.read_text().split() if log.exists() else []
        return sum(cluster.rpartition("-")[0] == name for cluster in clusters)

    def sky(self, what: str | list[str], *, on: str | None = None, cwd=None) -> str:
        """Run Python source, or the `sky` command with a list of arguments, and return its stdout.

        By default it runs as a client of the lab's API server. With `on`, it runs on the machine
        of that transport's controller, where SkyPilot's own tables are in reach.
        """
        if on is None and not isinstance(what, str):
            self.start("http")
        arguments = ["-c", what] if isinstance(what, str) else [install.VENV / "bin/sky", *what]
        env = self.sky_env(on=on)
        done = subprocess.run(
            [self.python, *arguments],
            env=env,
            cwd=cwd or env["HOME"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
            check=False,
        )
        if done.returncode:
            raise RuntimeError(f"SkyPilot exited {done.returncode}:\n{done.stdout}{done.stderr}")
        return done.stdout

    def sky_env(self, *, on: str | None = None, with_project: bool = False) -> dict[str, str]:
        """The whole environment for `python`. Nothing of the caller's is passed on.

        `with_project` makes this checkout and its dependencies importable beside SkyPilot.
        """
        nowhere = f"http://127.0.0.1:{self._first_port}"  # Bound, but it never listens.
        env = {
            "HOME": str(self.home(on) if on else self.root / "client"),
            "PATH": f"{install.VENV}/bin:/usr/local/bin:/usr/bin:/bin",
            "TMPDIR": str(self.root / "tmp"),
            "USER": getpass.getuser(),
            "LANG": "C.UTF-8",
            "SKYLAB_ROOT": str(self.root),
            "SKYLAB_NOWHERE": nowhere,
            "SKYLAB_PORTS": f"{self._first_port + 10}-{self._first_port + PORTS_PER_LAB}",
            "SKYLAB_REAL_PERIODS": "1" if self._real_periods else "",
            "SKYLAB_API_SERVER": "1" if on == "http" else "",
            "SKYPILOT_DISABLE_USAGE_COLLECTION": "1",
            "SKYPILOT_USAGE_LOG_URL": nowhere,
            "SKYPILOT_SCARF_GATEWAY_URL": nowhere,
            "SKYPILOT_DISABLE_LOCAL_API_SERVER": "1",
            "SKYPILOT_API_SERVER_LOCAL_PORT": str(self.port("http")),
            "SKYPILOT_POD_MEMORY_GB_LIMIT": "7.5",  # The API server sizes its pools by this.
            "SKYPILOT_SERVER_EXEC_AUTH_CACHE": "0",  # It would wrap any `aws` on the PATH.
            "AWS_EC2_METADATA_DISABLED": "true",
            "GIT_ALLOW_PROTOCOL": "file",
        }
        if with_project:
            env["PYTHONPATH"] = f"{install.CHECKOUT}:{sysconfig.get_path('purelib')}"
        return env

    def processes(self) -> list[psutil.Process]:
        """Every process in the lab, replicas included."""
        found = []
        for keeper in self._keepers.values():
            found += keeper.processes()
        return found

    def refusals(self) -> list[str]:
        """What the guard has refused so far."""
        log = self.root / "refused.log"
        return log.read_text().splitlines() if log.exists() else []

    def stop(self) -> None:
        """End every process and remove every file."""
        while self._keepers:
            self._keepers.popitem()[1].close()
        self._claim.close()
        shutil.rmtree(self.root, ignore_errors=True)

    def _keeper(self, transport: str) -> Keeper:
        env = self.sky_env(on=transport)
        port = self.port(transport)
        if transport == "grpc":
            command = [self.python, "-m", "skylab.skylet", port]
        elif transport == "ssh":
            ours = range(self._first_port, self._first_port + PORTS_PER_LAB)
            command = sshd.write_server(self.root / "ssh", port, ours, env)
        else:
            command = [self.python, "-m", "sky.server.server", "--host=127.0.0.1", "--port", port]
            env.update(IS_SKYPILOT_SERVER="true", ENABLE_SERVICE_ACCOUNTS="true")
        return Keeper(command, env, self.root / f"{transport}.log")

    def _warm_up(self, transport: str) -> None:
        name = f"warm-{transport}"
        command = [self.python, "-u", "-c", "import skylab.warm; skylab.warm.serve()"]
        self._keepers[name] = Keeper(command, self.sky_env(on=transport), self.root / f"{name}.log")
        self._keepers[name].start()

    def _await(self, transport: str) -> None:
        keeper = self._keepers[transport]
        deadline = time.monotonic() + START_SECONDS
        while not self._answers(transport):
            if not keeper.running() or time.monotonic() > deadline:
                raise RuntimeError(f"The {transport} side did not start:\n{keeper.log.read_text()}")
            time.sleep(0.1)

    def _answers(self, transport: str) -> bool:
        try:
            socket.create_connection(("127.0.0.1", self.port(transport)), timeout=5).close()
            if transport == "http":
                url = f"http://127.0.0.1:{self.port(transport)}/api/health"
                httpx.get(url, trust_env=False, verify=False).raise_for_status()
        except (OSError, httpx.HTTPError):
            return False
        return True


def _replace(file: pathlib.Path, text: str) -> None:
    """No reader sees it half written."""
    draft = file.with_name(f"{file.name}.draft")
    draft.write_text(text)
    draft.rename(file)


def _claim_ports() -> socket.socket:
    """Reserve a block of ports by binding its first one."""
    for first in PORTS[::PORTS_PER_LAB]:
        claim = socket.socket()
        try:
            claim.bind(("127.0.0.1", first))
        except OSError:
            claim.close()
        else:
            return claim
    raise RuntimeError(f"Other labs hold every block of ports from {PORTS[0]} to {PORTS[-1]}.")
