import os
import shutil

import pytest

from pulumi_skyserve.client import connect
from pulumi_skyserve.client.local import launcher
from pulumi_skyserve.home import Home
from pulumi_skyserve.model import address
from tests.support import PATH, machine, wait_until
from tests.support.engine import Engine
from tests.support.stack import Stack

pytest_plugins = ["tests.lab.fixtures", "tests.support.git_remote", "tests.pins.hosts"]
pytest.register_assert_rewrite("tests.stacks.scenarios", "tests.lifecycle.faults")


@pytest.fixture(scope="session", autouse=True)
def _surroundings(tmp_path_factory):
    """No test sees the developer's own controller or settings."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", PATH)
        patch.setenv("SKYSERVE_HOME", str(tmp_path_factory.mktemp("unused-home")))
        for name in list(os.environ):
            if name.startswith(("PULUMI_", "SKYPILOT_", "SKYSERVE_CONTROLLER")):
                patch.delenv(name)
        for name in ("REGISTRY_RESOLVE", "AUTOMATIC_PLUGIN_ACQUISITION"):
            patch.setenv(f"PULUMI_DISABLE_{name}", "true")
        patch.setenv("PULUMI_SKIP_UPDATE_CHECK", "true")
        patch.setenv("SKYSERVE_PIN", "off")  # A test that looks references up has its own hosts.
        nothing = tmp_path_factory.mktemp("unused-sky")
        (nothing / "config.yaml").touch()
        patch.setenv("SKYPILOT_GLOBAL_CONFIG", str(nothing / "config.yaml"))
        patch.setenv("SKYPILOT_API_COOKIE_FILE", str(nothing / "cookies.txt"))
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # Tests start many interpreters.
        yield


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty home for the local controller. Nothing of it runs after the test."""
    made = Home(tmp_path.resolve() / "skyserve-home")
    monkeypatch.setenv("SKYSERVE_HOME", str(made.root))
    yield made
    if machine.replica_processes(made):
        launcher.ensure_running(made)
    launcher.stop(made, stop_replicas=True)
    assert not machine.replica_processes(made)
    wait_until(lambda: not machine.daemons(made), timeout=20)
    if made.log.exists():
        assert "Traceback" not in made.log.read_text(), made.log.read_text()


@pytest.fixture
def stack(tmp_path, home):
    """A Pulumi project on the local controller."""
    assert shutil.which("pulumi"), "The Pulumi CLI is missing. Run `make setup`."
    return Stack(tmp_path / "stack")


@pytest.fixture
def engine(home, tmp_path, monkeypatch):
    """A stack on the local controller, without the CLI. Its program's folder is `tmp_path`."""
    monkeypatch.chdir(tmp_path)
    return Engine()


@pytest.fixture
def local(home):
    """The local controller, through the interface that the providers use."""
    return connect.shared(address.LOCAL)
