import pytest
from click.testing import CliRunner

from pulumi_skyserve.cli import main
from tests.support import model_app


@pytest.fixture
def run(home, tmp_path, monkeypatch):
    """Runs the command in this process and in `tmp_path`, and returns all that it printed."""
    monkeypatch.chdir(tmp_path)

    def invoke(line, code=0):
        result = CliRunner().invoke(main, line, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result.output

    return invoke


@pytest.fixture
def app(tmp_path):
    return model_app.write(tmp_path)
