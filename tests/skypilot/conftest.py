import contextlib

import pytest

from pulumi_skyserve.client.connect import connect
from pulumi_skyserve.model import address


@pytest.fixture(scope="module")
def reach(lab):
    """Makes a controller for one of the lab's transports."""
    with pytest.MonkeyPatch.context() as patch, contextlib.ExitStack() as cleanup:
        patch.setenv("PATH", lab.env["PATH"])

        def make(transport):
            controller = connect(address.parse(lab.address(transport)))
            return cleanup.enter_context(contextlib.closing(controller))

        yield make
    assert lab.refusals() == []
