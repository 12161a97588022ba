"""A real gateway in front of real services, driven through the gateway's client."""

import contextlib
import json
import re
import shlex
import ssl
import sys
import threading
import uuid
from pathlib import Path

import httpx
import trustme

from pulumi_skyserve.client import connect
from pulumi_skyserve.gateway import client, launcher, protocol, records
from pulumi_skyserve.gateway.envoy import config
from pulumi_skyserve.gateway.folder import Folder
from pulumi_skyserve.model import address
from pulumi_skyserve.model.gateway import GatewayAddress, Key, Route, ServiceRoute, key_digest
from tests.support import wait_until
from tests.support.engine import QUICK, Engine

REPLICA = Path(__file__).with_name("replica.py")
RUN = f"exec {shlex.quote(sys.executable)} -I -S {shlex.quote(str(REPLICA))}"
OWNER = records.Owner("org/tests/dev/gateway/front", "first")
KEY = "sk-the-key-of-the-tests"


class Authority:
    """A CA, and a certificate of it for this machine's loopback address."""

    def __init__(self, *names):
        ca = trustme.CA()
        leaf = ca.issue_cert("127.0.0.1", *names)
        self.certificate = leaf.cert_chain_pems[0].bytes().decode()
        self.private_key = leaf.private_key_pem.bytes().decode()
        self.context = ssl.create_default_context(cadata=ca.cert_pem.bytes().decode())

    def settings(self, **others):
        return records.Settings(
            certificate=self.certificate, private_key=self.private_key, **others
        )

    def write(self, folder):
        """Write both files, and return them as a `tls` argument."""
        (folder / "cert.pem").write_text(self.certificate)
        (folder / "key.pem").write_text(self.private_key)
        return {"certfile": str(folder / "cert.pem"), "keyfile": str(folder / "key.pem")}


class Service:
    """A service on the test replica, which the real handlers deploy."""

    def __init__(self, name, flags, controller="local", **arguments):
        self.name, self.flags, self.controller = name, flags / name, controller
        self.flags.mkdir()
        self.engine, self.arguments = Engine(name), {**QUICK, "run": RUN, "controller": controller}
        self.up(name, **arguments)

    def up(self, label, **arguments):
        envs = {"LABEL": label, "FLAGS": str(self.flags), "TRACE": str(self.flags / "trace")}
        self.arguments |= {"name": self.name, "envs": envs, **arguments}
        return self.engine.up(**self.arguments)

    def live(self):
        return connect.shared(address.parse(self.controller)).find(self.name, "service")

    def route(self, model=None, token=None, certificate="", **options):
        owner, options = f"org/tests/dev/service/{self.name}", Route(model or self.name, **options)
        where = (self.controller, self.name, self.live().hash)
        return ServiceRoute(owner, token or self.name, *where, options, certificate=certificate)

    def trace(self):
        """The label, path and headers of each request that its replicas have had."""
        path = self.flags / "trace"
        return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []


class Front(client.Gateway):
    def __init__(self, home, settings=None, verify=True):
        request = protocol.Create("front", OWNER, settings or records.Settings())
        made = client.create(address.LOCAL, request)
        super().__init__(GatewayAddress(address.LOCAL, made.name))
        self.folder, self.listen = Folder(home, made.name), made.settings.listen
        self.url = f"{'https' if made.settings.tls else 'http'}://{self.listen}"
        self.verify = verify
        self.http = self.client()
        self.add_key("tests", KEY)

    def client(self, key=KEY):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        options = {"verify": self.verify, "trust_env": False, "timeout": 60}
        return httpx.Client(base_url=self.url, headers=headers, **options)

    def add_key(self, name, key=None, **limits):
        key = key or f"sk-{uuid.uuid4().hex}"
        self.put_key(Key(f"org/tests/dev/key/{name}", name, name, key_digest(key), **limits))
        return key

    def configure(self, settings):
        return self.call(protocol.Configure(OWNER.name, OWNER, settings))

    def ask(self, model, path="/"):
        return self.http.post(path, json={"model": model})

    def labels(self, model, count):
        return [self.ask(model).raise_for_status().json()["label"] for _ in range(count)]

    def serves(self, model):
        with contextlib.suppress(httpx.TransportError):
            return self.ask(model).is_success
        return False

    def pids(self):
        return launcher.pids(self.folder)

    def waiting(self, model, stat="rq_active"):
        """How many of a model's requests Envoy has at the agent."""
        transport = httpx.HTTPTransport(uds=str(self.folder.admin_socket))
        with httpx.Client(transport=transport) as admin:
            query = {"format": "json", "filter": config.cluster_name(model)}
            clusters = admin.get("http://envoy/clusters", params=query).json()["cluster_statuses"]
        hosts = [
            h for each in clusters for h in each.get("host_statuses", ()) if "pipe" in h["address"]
        ]
        return sum(
            int(s.get("value", 0)) for each in hosts for s in each["stats"] if s["name"] == stat
        )

    def log(self, enough):
        """The access log's lines, once `enough` is true of them."""

        def lines():
            found = [
                json.loads(each) for each in self.folder.access_log.read_text().split("\n")[:-1]
            ]
            return enough(found) and found

        return wait_until(lines)

    @contextlib.contextmanager
    def open_stream(self, service, model=None):
        """A stream that is open throughout the block, and must then end whole."""
        flag = uuid.uuid4().hex
        url = f"/models/{model or service.name}/stream?until={flag}"
        with self.client() as http, http.stream("GET", url) as reply:
            lines = reply.raise_for_status().iter_lines()
            label = next(lines)
            yield label
            (service.flags / flag).touch()
            assert list(lines) == [label] * 7 + ["end"]

    def traffic(self, model):
        return traffic(self.client, model)


@contextlib.contextmanager
def traffic(make_client, model):
    """Plain and streamed requests throughout a block, none of which may fail. Yields the labels."""
    labels, failures, stop = [], [], threading.Event()

    def plain(http):
        labels.append(http.post("/", json={"model": model}).raise_for_status().json()["label"])

    def stream(http):
        lines = http.get(f"/models/{model}/stream").raise_for_status().text.split()
        assert lines == [lines[0]] * 8 + ["end"], lines

    def loop(request):
        with make_client() as http:
            while not stop.wait(0.02):
                try:
                    request(http)
                except (httpx.HTTPError, AssertionError) as error:
                    failures.append(repr(error))

    threads = [threading.Thread(target=loop, args=[each]) for each in (plain, stream, stream)]
    for thread in threads:
        thread.start()
    try:
        wait_until(lambda: labels or failures)
        yield labels
        count = len(labels)
        wait_until(lambda: len(labels) > count + 3 or failures)
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    assert not failures, failures


def purge_all(home):
    """Remove a home's gateways, and fail if an agent or a script met a bug."""
    folders = Folder.all(home)
    paths = [path for each in folders for path in (each.agent_log, each.envoy_log)]
    logs = "".join(path.read_text() for path in paths if path.exists())
    for each in folders:
        launcher.purge(each)
    assert not re.search(r"Traceback|\[lua\]|\[critical\]", logs), logs
