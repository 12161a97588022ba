"""Exporters, Prometheus servers and GPU sources, all on loopback."""

import contextlib
import json
import re
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import yaml
from prometheus_client import parser

from pulumi_skyserve.metrics import grafana
from pulumi_skyserve.metrics.prometheus import alert_rules
from tests.conformance import driving
from tests.support import wait_until

AWKWARD = 'a "b" {c},\\d\ne=$(f) é cluster='
CLIENT = httpx.Client(timeout=30, trust_env=False)


class Page:
    """A scrape. Names are without `skyserve_`."""

    def __init__(self, text):
        self.text = text if isinstance(text, str) else text.decode()
        self.families = list(parser.text_string_to_metric_families(self.text))
        self.samples = [sample for family in self.families for sample in family.samples]

    def __repr__(self):
        return self.text

    def find(self, name, /, **labels):
        named = (s for s in self.samples if s.name.removeprefix("skyserve_") == name)
        return [sample for sample in named if labels.items() <= sample.labels.items()]

    def value(self, name, /, **labels):
        """None if there is no such series."""
        found = self.find(name, **labels)
        assert len(found) <= 1, found
        return found[0].value if found else None

    def by(self, name, label, /, **labels):
        return {sample.labels[label]: sample.value for sample in self.find(name, **labels)}

    @property
    def services(self):
        return {s.labels["service"] for s in self.samples if "service" in s.labels}


def scrape(url, **options):
    return Page(CLIENT.get(url, **options).raise_for_status().text)


def promtool(*args, text=None):
    argv = ["promtool", *map(str, args)]
    done = subprocess.run(argv, input=text, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def closed_port():
    """A port of ours that refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def deploy(controller, name, task):
    """Create a service or pool, and return its snapshot once it is ready."""
    sent = driving.submission(task)
    controller.create(name, sent)
    return driving.rolled_out(controller, name, 1, sent.task.scaling.min_replicas, sent.task.kind)


@contextlib.contextmanager
def running(argv, log, announcement, **options):
    """Yield the first group of a pattern, once the process has logged it."""
    with open(log, "w") as output:
        process = subprocess.Popen(argv, stdout=output, stderr=output, **options)

    def announced():
        assert process.poll() is None, log.read_text()
        return re.search(announcement, log.read_text())

    try:
        yield wait_until(announced)[1]
    finally:
        process.terminate()
        process.wait(30)
    assert process.returncode == 0, log.read_text()
    assert "Traceback" not in log.read_text()


def exporter(folder, *args, **options):
    """`pulumi-skyserve exporter`, which yields its URL."""
    argv = [sys.executable, "-m", "pulumi_skyserve", "exporter", "--listen", "127.0.0.1:0", *args]
    return running(argv, folder / "exporter.log", r"Serving (\S+) for", **options)


@contextlib.contextmanager
def prometheus(folder, scrape_config):
    """Our configuration and our rules, with a shorter interval. Yields the server's URL."""
    folder.mkdir(exist_ok=True)
    texts = {"config.yml": f"{scrape_config}rule_files: [rules.yml]\n", "rules.yml": alert_rules()}
    for name, text in texts.items():
        (folder / name).write_text(text.replace("interval: 15s", "interval: 2s"))
    listen = f"127.0.0.1:{free_port()}"
    argv = ["prometheus", f"--config.file={folder}/config.yml", f"--web.listen-address={listen}"]
    argv.append(f"--storage.tsdb.path={folder}/data")
    with running(argv, folder / "log", "(Server is ready)"):
        yield f"http://{listen}"


def query(server, expression):
    """Each series' labels and value."""
    reply = CLIENT.post(f"{server}/api/v1/query", data={"query": expression}).json()
    assert reply["status"] == "success", (expression, reply)
    return [(found["metric"], float(found["value"][1])) for found in reply["data"]["result"]]


def values(server, expression):
    return [value for _, value in query(server, expression)]


def panels():
    """The dashboard's, by title. Each gains `queries`, with Grafana's variables filled in."""
    found = [panel for panel in json.loads(grafana.dashboard())["panels"] if "targets" in panel]
    return {p["title"]: p | {"queries": [filled(t["expr"]) for t in p["targets"]]} for p in found}


def filled(expression):
    return re.sub(r"\$(service|cluster)", ".+", expression).replace("$__rate_interval", "1m")


def panels_with_data(server):
    asked = panels().items()
    return {title for title, panel in asked if all(query(server, q) for q in panel["queries"])}


def rule_test(folder, **case):
    """One case of `promtool test rules`, with one sample a minute."""
    (folder / "rules.yml").write_text(alert_rules())
    series = [{"series": name, "values": values} for name, values in case.pop("series").items()]
    tests = [{"interval": "1m", "input_series": series, **case}]
    (folder / "test.yml").write_text(yaml.safe_dump({"rule_files": ["rules.yml"], "tests": tests}))
    promtool("test", "rules", folder / "test.yml")


@contextlib.contextmanager
def source(body, status=200, before=lambda: None, location=None):
    """A server that gives one answer. It has a `url`, and the `requests` that it got."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append((self.path, self.headers))
            before()
            with contextlib.suppress(ConnectionError):
                self.send_response(status)
                if location:
                    self.send_header("Location", location + self.path)
                self.end_headers()
                self.wfile.write(body.encode())

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with listening(Handler) as server:
        server.requests = []
        yield server


@contextlib.contextmanager
def listening(handler):
    """A server on loopback, which has a `url`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield server
        finally:
            server.shutdown()
