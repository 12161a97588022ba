"""The resource's operations in the orders that Pulumi calls them, with real processes."""

import fcntl
import json
import shlex
import shutil
import socket
import subprocess
import sys
from unittest import mock

import pytest
import yaml

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.resources.contract import UNKNOWN, ProgramInfo
from pulumi_skyserve.resources.exporter.handler import ExporterHandler
from pulumi_skyserve.resources.exporter.outputs import ExporterOutputs
from tests.metrics import helpers
from tests.metrics.helpers import AWKWARD, scrape
from tests.support import wait_until
from tests.support.engine import readable, stored

URN = "urn:pulumi:dev::tests::skyserve:index:MetricsExporter$skyserve:index:Exporter::metrics"
HANDLER = ExporterHandler()
CTX = Context(mock.Mock())


def checked(olds=None, wrapped=(), config=None, **arguments):
    return HANDLER.check(CTX, olds or {}, arguments, ProgramInfo(URN, "org", config or {}, wrapped))


def check(*olds, **arguments):
    return stored(checked(*olds, **arguments))


def create(inputs):
    return stored(HANDLER.create(CTX, HANDLER.checked(inputs))[1])


def diff(outputs, inputs):
    changed = HANDLER.diff(CTX, HANDLER.state(outputs), HANDLER.checked(inputs)).changed
    return tuple(name for (name,) in changed)


def drift(outputs, inputs):
    return diff(stored(HANDLER.read(CTX, HANDLER.state(outputs)).outputs), inputs)


def update(outputs, inputs):
    HANDLER.update(CTX, HANDLER.state(outputs), HANDLER.checked(inputs))


def delete(outputs):
    HANDLER.delete(CTX, HANDLER.state(outputs))


@pytest.fixture
def remote(exporters):
    """The arguments of an exporter that runs here, for a controller that is down."""
    with helpers.closed_port() as port:
        yield {"controller": f"grpc://127.0.0.1:{port}", "run": True, "port": helpers.free_port()}


@pytest.mark.slow
def test_for_a_remote_controller_it_gives_the_outputs_and_runs_nothing(home, tmp_path):
    sources = {
        "open": "http://open.invalid:9090",
        "login": "https://me:hunter2@a.invalid",
        "query": "https://b.invalid/?key=hunter2",
        "wrapped": "https://c.invalid/hunter2",
    }
    wire = checked(
        wrapped=(("gpu_sources", "wrapped"),),
        config={"controller": "https://sky.invalid"},
        services=[AWKWARD],
        gpu_sources=sources,
    )
    inputs = stored(wire)
    outputs = HANDLER.create(CTX, HANDLER.checked(inputs))[1]

    assert shlex.split(outputs["command"]) == [
        *("pulumi-skyserve", "exporter", "--listen", "127.0.0.1:9464"),
        *("--controller", "https://sky.invalid", "--service", AWKWARD),
        *("--gpu-source", "login", "--gpu-source", "open=http://open.invalid:9090"),
        *("--gpu-source", "query", "--gpu-source", "wrapped"),
    ]
    assert outputs.keys() == {*ExporterOutputs.__annotations__, "record", "place", "format_version"}
    assert "hunter2" not in json.dumps(readable([wire, outputs]))
    outputs = stored(outputs)
    (tmp_path / "config.yml").write_text(outputs["scrape_config"])
    helpers.promtool("check", "config", tmp_path / "config.yml")
    assert len([p for p in json.loads(outputs["dashboard"])["panels"] if "targets" in p]) >= 6
    assert drift(outputs, inputs) == ()
    assert not home.root.exists()


def test_a_newer_releases_texts_are_no_change_and_come_with_a_refresh(home):
    inputs = check(run=False)
    outputs = create(inputs)
    older = outputs | {"dashboard": "an earlier release's"}

    assert diff(older, inputs) == ()
    assert "newer `dashboard`: run `pulumi refresh`" in str(CTX.report.mock_calls[-1])
    assert stored(HANDLER.read(CTX, HANDLER.state(older)).outputs) == outputs


def test_the_stacks_prices_reach_the_command_and_a_record_without_any_opens(home):
    config = {"gpu_prices": '{"l4": 0.8}', "price_catalog": "my prices"}
    inputs = check(run=False, config=config)
    outputs, earlier = create(inputs), create(check(run=False))

    assert outputs["command"].endswith("--gpu-price L4=0.8 --price-catalog 'my prices'")
    assert (diff(outputs, inputs), diff(earlier, inputs)) == ((), ("place",))
    with pytest.raises(SkyServeError, match="skyserve:gpu_prices"):
        check(config={"gpu_prices": '{"L4": "cheap"}'})
    record = json.loads(earlier["record"])
    del record["wanted"]["settings"]["prices"]
    assert drift({**earlier, "record": json.dumps(record)}, check(run=False)) == ()


def test_a_running_exporter_finds_a_catalog_from_the_programs_folder(
    remote, exporters, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "prices").mkdir()
    inputs = check(**remote, config={"price_catalog": "prices"})

    assert drift(create(inputs), inputs) == ()
    settings = json.loads(exporters()[0].environ()["SKYSERVE_EXPORTER_SETTINGS"])
    assert settings["prices"] == {"price_catalog": str(tmp_path.resolve() / "prices")}


def test_an_exporter_that_another_release_started_is_no_change(remote, exporters, home):
    inputs = check(**remote)
    outputs = create(inputs)
    (pid_file,) = home.root.glob("exporters/*/*.json")
    ours = json.loads(pid_file.read_text())["fingerprint"]
    pid_file.write_text(pid_file.read_text().replace(ours, "a digest"))
    outputs["record"] = outputs["record"].replace(ours, "a digest")

    assert diff(outputs, inputs) == drift(outputs, inputs) == ()


@pytest.mark.parametrize(("host", "target"), [("0.0.0.0", "127.0.0.1:99"), ("::", "[::1]:99")])
def test_a_wildcard_gives_a_target_that_can_be_scraped(home, host, target):
    outputs = create(check(host=host, port=99, run=False))

    job, replicas = yaml.safe_load(outputs["scrape_config"])["scrape_configs"]
    assert [each["url"] for each in replicas["http_sd_configs"]] == [f"http://{target}/targets"]
    assert (job["static_configs"], job["honor_labels"]) == ([{"targets": [target]}], True)
    assert outputs["url"] == f"http://{target}/metrics"
    assert host in outputs["command"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"port": 0}, "port: should be at least 1"),
        ({"host": "localhost:9464"}, "host: must be a bare name"),
        ({"services": "llm"}, "services: should be a valid list"),
        ({"services": [""]}, "services: a name is empty"),
        ({"gpu_source": {}}, "Did you mean `gpu_sources`"),
        ({"gpu_sources": {"a": "me:hunter2@a.invalid"}}, "'a' needs the URL"),
        ({"gpu_sources": {"http://me:hunter2@a.invalid": "a"}}, "The name goes first"),
    ],
)
def test_a_bad_argument_is_named(arguments, message):
    with pytest.raises(SkyServeError, match=message) as raised:
        check(**arguments)

    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("news", "changed"),
    [
        ({"services": ["b", "a"]}, ()),
        ({"services": [UNKNOWN, "b"], "controller": UNKNOWN}, ()),
        ({"services": ["a", "b", UNKNOWN]}, ("services",)),
        ({"services": ["a", "b"], "port": UNKNOWN}, ("port",)),
        ({"services": ["a", "b"], "gpu_sources": {"a": UNKNOWN}}, ("gpu_sources",)),
    ],
)
def test_a_preview_shows_what_may_change(home, news, changed):
    olds = check(services=["a", "b"], controller="https://sky.invalid")

    assert diff(create(olds), check(olds, **news)) == changed


def test_a_create_takes_over_from_a_killed_up_or_a_replaced_resource(remote, exporters):
    inputs = check(**remote)
    first, second = create(inputs), create(inputs)

    delete(first)
    assert len(exporters()) == 1
    assert scrape(second["url"]).value("controller_up") == 0
    assert drift(second, inputs) == ()

    delete(second)
    assert not exporters()


def test_a_killed_update_is_drift_and_is_still_destroyed(remote, exporters, monkeypatch, tmp_path):
    inputs = check(**remote)
    outputs = create(inputs)
    update(outputs, check(inputs, **remote, services=["llm"]))

    assert drift(outputs, inputs) == ("run",)
    monkeypatch.setenv("SKYSERVE_HOME", str(tmp_path / "another"))
    delete(outputs)
    assert not exporters()


def test_a_move_to_a_taken_port_fails_and_keeps_the_old_exporter(remote, exporters):
    inputs = check(**remote)
    outputs = create(inputs)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(SkyServeError, match=f"127.0.0.1:{port}: the port is already in use"):
            update(outputs, check(inputs, **{**remote, "port": port}))

    assert scrape(outputs["url"]).find("exporter_build_info")
    assert drift(outputs, inputs) == ()
    update(outputs, check(inputs, **{**remote, "run": False}))
    assert not exporters()


def test_a_reused_pid_is_never_signalled(remote, exporters, home):
    inputs = check(**remote)
    outputs = create(inputs)
    (record,) = home.root.glob("exporters/*/*.json")
    exporters()[0].kill()
    with open(record) as file:  # Its pid can't be reused before its files have closed.
        fcntl.flock(file, fcntl.LOCK_EX)
        assert not exporters()
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as bystander:
        record.write_text(json.dumps({**json.loads(record.read_text()), "pid": bystander.pid}))
        delete(outputs)
        bystander.communicate(b"\n")

    assert bystander.returncode == 0
    assert drift(outputs, inputs) == ("run",)


def test_credentials_travel_by_environment_alone(exporters, home, monkeypatch):
    monkeypatch.setenv("SKYPILOT_SERVICE_ACCOUNT_TOKEN", "sky_hunter2")
    monkeypatch.setenv("PULUMI_CONFIG_PASSPHRASE", "not for daemons")
    with helpers.source("{}", status=401) as api, helpers.source("", status=403) as gpus:
        sources = {"east": f"{gpus.url}?key=hunter2"}
        port = helpers.free_port()
        outputs = create(check(controller=api.url, run=True, port=port, gpu_sources=sources))
        text = scrape(outputs["url"]).text + scrape(f"http://127.0.0.1:{port}/gpu-metrics").text

    assert {headers["Authorization"] for _, headers in api.requests} == {"Bearer sky_hunter2"}
    assert "key=hunter2" in gpus.requests[0][0]
    (process,) = exporters()
    files = "".join(p.read_text() for p in home.root.rglob("*") if p.is_file())
    assert "HTTP 403" in files
    assert "hunter2" not in text + files + " ".join(process.cmdline())
    assert "sky_hunter2" not in json.dumps(outputs)
    assert "PULUMI_CONFIG_PASSPHRASE" not in process.environ()

    shutil.rmtree(home.root)  # Nothing could find it now, so it ends by itself.
    wait_until(lambda: not exporters())
