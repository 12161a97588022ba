import subprocess
import sys

import pytest

from tests.support import ROOT

WITHOUT_TOOLS = """
import runpy, sys
from tests.lab import tools
tools.SEARCH_PATH = sys.argv.pop(1)
runpy.run_module("tests.lab", run_name="__main__")
"""


@pytest.mark.parametrize(
    ("options", "missing"), [([], "rsync, ssh"), (["--ssh"], "rsync, ssh, ssh-keygen, sshd")]
)
def test_the_lab_names_all_missing_programs_in_one_line(tmp_path, options, missing):
    command = [sys.executable, "-c", WITHOUT_TOOLS, tmp_path, *options]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert (
        done.stderr == f"The lab needs these programs: {missing}. See docs/contributing/lab.md.\n"
    )
