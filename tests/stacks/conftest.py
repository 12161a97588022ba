import pytest

from tests.native.helpers import DYNAMIC, NATIVE


@pytest.fixture(
    params=[DYNAMIC, pytest.param(NATIVE, marks=pytest.mark.wide)], ids=["dynamic", "plugin"]
)
def either(request, stack):
    stack.module = request.param
    return stack


@pytest.fixture(autouse=True)
def _no_machine_is_left(request):
    """One would go on billing on a cloud, and here it takes from a later test's quota."""
    if not request.node.get_closest_marker("lab"):
        yield
        return
    lab = request.getfixturevalue("lab")
    before = lab.machines()
    yield
    assert not lab.machines() - before
