import pytest

from tests.support import price_catalog


@pytest.fixture(scope="session")
def catalog(tmp_path_factory):
    return price_catalog.write(tmp_path_factory.mktemp("catalog"))
