"""`pulumi import`, and the program that it prints."""

import os

import pytest

from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import importing
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.resources import catalog
from pulumi_skyserve.resources.contract import ProgramInfo
from pulumi_skyserve.resources.service import importing as resources
from pulumi_skyserve.resources.service.handler import SERVICE
from pulumi_skyserve.resources.service.inputs import ServiceInputs
from tests.native.helpers import SECRET, import_program, live
from tests.support import RUN, SERVER, machine, traffic, wait_until
from tests.support.engine import QUICK, Report, readable, stored

pytestmark = pytest.mark.slow

URN = "urn:pulumi:dev::tests::skyserve:index:Service::svc"
#: Text that a code generator could mangle.
AWKWARD = 'echo "${HOME}" $$ %{x} \'\\n\' \\\n  """ é {braces} >/dev/null\n'
PLAIN = {"service": {"readiness_probe": "/health"}, "resources": {"ports": 8080}, "run": RUN}


def apply(folder, name, task):
    (folder / "by-hand.yaml").write_text(tasks.dumps(task))
    machine.command("apply", name, "by-hand.yaml", cwd=folder)


def discover(import_id, kind="service", report=None):
    ctx = Context(report or Report())
    return resources.discover(ctx, catalog.handler(kind.title()), import_id, ProgramInfo(URN))


def test_a_service_made_by_apply_is_imported_unchanged_and_later_destroyed(native):
    native.write("app/server.py", SERVER.read_text())
    probe = {
        "path": "/",
        "post_data": {"maxTokens": 1, "Messages": [{"roleName": "user"}]},
        "headers": {"Authorization": "Bearer $TOKEN"},
    }
    task = {
        "service": {"readiness_probe": probe, "replicas": 2},
        "resources": {"ports": 8080, "cpus": "1+", "labels": {"teamName": "a"}},
        "workdir": "app",
        "file_mounts": {"~/copyOf.py": "app/server.py"},
        "envs": {"LABEL": "one", "camelCase": "007", "EMPTY": "", "A": AWKWARD, "B": "a\nb\n"},
        "secrets": {"TOKEN": SECRET},
        "api_server_access": False,
        "setup": AWKWARD.replace('"""', '\'"""\''),
        "run": 'AUTHORIZATION="Bearer $TOKEN" exec python3 server.py',
    }
    apply(native.folder, "llm", task)
    before = live()

    printed = import_program(native, "Service", "llm", "llm@local")

    assert "import pulumi_skyserve.native as skyserve" in printed
    assert "failed to validate" not in printed
    assert "secrets.TOKEN is left as config" in printed
    assert "api_server_access: false" in (native.folder / "llm.imported.yaml").read_text()
    plan = native.preview("--expect-no-changes", "--refresh")
    assert "pulumi config set --secret --path skyserve:secrets.llm_TOKEN" in plan

    native.run("config", "set", "--secret", "--path", "skyserve:secrets.llm_TOKEN", SECRET)
    assert "keeps its live value" not in native.up("--expect-no-changes")
    assert live() == before

    native.run("config", "set", "--secret", "--path", "skyserve:secrets.llm_TOKEN", SECRET + "2")
    assert "secrets.TOKEN" in native.up()
    (found,) = machine.command_json("status")
    assert traffic.get(found["endpoint"], "/env", name="TOKEN") == SECRET + "2"
    with pytest.raises(SkyServeError, match="belongs to organization/tests/dev/service/llm"):
        discover("llm")
    native.export()
    assert SECRET not in native.transcript

    native.destroy()
    assert not live()


def test_an_import_whose_program_differs_deploys_and_summary_says_so(native):
    apply(native.folder, "llm", PLAIN)
    options = "opts=pulumi.ResourceOptions(import_='llm')"
    native.service("llm", options, name="llm", replicas=2, **QUICK)

    text = machine.command("summary", input=native.preview("--json")).stdout

    assert text.startswith("**Review**\n\n```text\nllm: the import also deploys the program")
    assert "| `llm` | import and update | `1 → 2` |" in text
    native.up()
    assert len(live()["llm"][1]) == 2


def test_a_pool_is_imported_and_destroyed_with_no_update_between(native):
    pool = {"min_workers": 1, "max_workers": 2, "queue_length_threshold": 5}
    apply(native.folder, "batch", {"pool": pool, "setup": "true"})
    before = live()

    import_program(native, "Pool", "workers", "local/batch", flags=())

    assert native.unchanged("--refresh")
    assert live() == before
    native.run("state", "unprotect", "--all", "--yes")
    native.destroy()
    assert not live()


@pytest.mark.lab
def test_a_service_made_by_skypilots_client_is_imported_and_later_destroyed(native, lab):
    native.write("app/server.py", SERVER.read_text())
    probe = {"path": "/health", "endpoint_probe_interval_seconds": 1}
    task = {
        "service": {"readiness_probe": probe, "replicas": 1},
        "resources": {"ports": 8080},
        "workdir": "app",
        "secrets": {"TOKEN": SECRET},
        "run": "exec python3 server.py",
    }
    native.write("theirs.yaml", tasks.dumps(task))
    where, env = lab.address("http"), os.environ | lab.env
    native.env |= lab.env
    lab.sky(["serve", "up", "--yes", "-n", "theirs", "theirs.yaml"], cwd=native.folder)

    def ready():
        found = live("theirs", "--controller", where, env=env)
        return found if found["theirs"][1] else None

    before = wait_until(ready, timeout=240, interval=1)

    printed = import_program(native, "Service", "theirs", f"theirs@{where}")

    assert "workdir: app is taken on trust" in printed
    assert native.unchanged("--refresh")
    assert ready() == before
    native.destroy()
    assert "theirs" not in machine.command("status", "--controller", where, env=env).stdout
    assert not any(map(machine.alive, before["theirs"][1].values()))
    assert SECRET not in native.transcript


def test_what_import_refuses(engine, tmp_path):
    name = engine.up("other", **QUICK)["name"]
    with pytest.raises(SkyServeError, match="belongs to org/tests/dev/service/other"):
        discover(name)
    with pytest.raises(SkyServeError, match="local has no pool named"):
        discover(name, "pool")

    (tmp_path / "app").mkdir()
    (tmp_path / "app/a.txt").write_text("one")
    apply(tmp_path, "files", PLAIN | {"workdir": "app", "api_server_access": False})
    (tmp_path / "files.imported.yaml").write_text("mine")
    with pytest.raises(SkyServeError, match=r"would overwrite files\.imported\.yaml"):
        discover("files")
    (tmp_path / "files.imported.yaml").unlink()
    (tmp_path / "app").rename(tmp_path / "elsewhere")
    with pytest.raises(SkyServeError, match=r"(?s)workdir: .*Import needs the files"):
        discover("files")

    apply(tmp_path, "leak", PLAIN | {"secrets": {"A": SECRET}, "event_callback": f"x {SECRET}"})
    with pytest.raises(SkyServeError, match="holds a secret where config can't stand in"):
        discover("leak")
    assert not (tmp_path / "leak.imported.yaml").exists()


def test_files_that_differ_are_a_change_and_a_secret_in_a_script_is_not_printed(engine, tmp_path):
    (tmp_path / "app").mkdir()
    task = PLAIN | {"workdir": "app", "secrets": {"A": SECRET}, "setup": f": {SECRET}"}
    apply(tmp_path, "files", task)
    (tmp_path / "app/new.txt").write_text("not there yet")
    report = Report()
    ctx = Context(report)

    found = discover("files", report=report)

    assert "workdir: app is not what the replicas run" in report
    assert SECRET not in str(readable([found.inputs, found.outputs]))
    olds, outputs = stored([found.inputs, found.outputs])
    printed = {name: olds[name] for name in vars(ServiceInputs()) if name in olds}
    assert SECRET not in str(printed)
    news, wrapped = resources.fill_references(ctx, SERVICE.checked(olds), printed, {})
    inputs = stored(SERVICE.check(ctx, olds, news, ProgramInfo(URN, wrapped=tuple(wrapped))))
    diff = SERVICE.diff(ctx, SERVICE.state(outputs), SERVICE.checked(inputs))
    assert diff.changed == (("workdir",), ("files",))

    # A replacement has no live value to fall back on, and a dynamic provider knows no references.
    with pytest.raises(SkyServeError, match="the stack's config lacks this secret"):
        resources.fill_references(ctx, None, printed, {})
    with pytest.raises(SkyServeError, match="only the plugin fills in"):
        engine.preview(**printed)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("llm", ("llm", None)),
        ("llm@local", ("llm", "local")),
        ("local/llm", ("llm", "local")),
        ("llm@ssh://me@host", ("llm", "ssh://me@host")),
        ("ssh://me@host/llm", ("llm", "ssh://me@host")),
        ("llm@https://host/sky", ("llm", "https://host/sky")),
        ("https://host:8443/sky/llm", ("llm", "https://host:8443/sky")),
    ],
)
def test_ids(text, expected):
    assert importing.parse_id(text) == expected


@pytest.mark.parametrize(
    "text", ["", "@local", "llm@", "https://host", "a b", "llm@https://u:pw@h"]
)
def test_bad_ids(text):
    with pytest.raises(SkyServeError) as error:
        importing.parse_id(text)
    assert "pw" not in str(error.value)
