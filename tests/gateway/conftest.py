import functools

import pytest

from tests.gateway import helpers


@pytest.fixture
def gateways(home):
    """No gateway of the test's home runs after the test."""
    yield
    helpers.purge_all(home)


@pytest.fixture
def front(home, gateways):
    """A gateway on loopback, with one key."""
    return helpers.Front(home)


@pytest.fixture
def service(home, tmp_path, monkeypatch):
    """Deploys a service by its name, on the local controller unless another is given."""
    monkeypatch.chdir(tmp_path)
    return functools.partial(helpers.Service, flags=tmp_path)
