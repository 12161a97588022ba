import pytest

from tests.native.helpers import DYNAMIC, NATIVE


@pytest.fixture(
    params=[DYNAMIC, pytest.param(NATIVE, marks=pytest.mark.wide)], ids=["dynamic", "plugin"]
)
def either(request, stack):
    stack.module = request.param
    return stack
