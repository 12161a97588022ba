import contextlib

import pytest

from pulumi_skyserve.client.connect import connect
from pulumi_skyserve.client.local import launcher
from pulumi_skyserve.home import Home
from pulumi_skyserve.model import address
from tests.lab import TRANSPORTS


def on(transport, *marks):
    """One worker takes all of a transport's tests, as they share services."""
    group = pytest.mark.xdist_group(f"conformance-{transport}")
    return pytest.param(transport, marks=[group, *marks])


@pytest.fixture(scope="module", params=[on("local"), *(on(t, pytest.mark.lab) for t in TRANSPORTS)])
def controller(request, tmp_path_factory):
    """Each kind of controller in turn. This is the only code that knows which."""
    with pytest.MonkeyPatch.context() as patch, contextlib.ExitStack() as cleanup:
        if request.param == "local":
            patch.setenv("SKYSERVE_HOME", str(tmp_path_factory.mktemp("home")))
            cleanup.callback(launcher.stop, Home.current(), stop_replicas=True)
            where = "local"
        else:
            lab = request.getfixturevalue("lab")
            patch.setenv("PATH", lab.env["PATH"])
            where = lab.address(request.param)
        yield cleanup.enter_context(contextlib.closing(connect(address.parse(where))))
