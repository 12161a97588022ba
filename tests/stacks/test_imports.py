import subprocess
import sys

import pytest

from tests.support import ROOT


def loaded(code):
    script = (
        f"import sys, pulumi\nbefore = set(sys.modules)\n{code}\nprint(*set(sys.modules) - before)"
    )
    return subprocess.check_output([sys.executable, "-c", script], text=True).split()


def test_a_stack_program_loads_neither_the_controller_nor_an_http_library():
    modules = loaded("from pulumi_skyserve import *")

    assert "pulumi_skyserve.dynamic.providers" in modules
    heavy = ("pulumi_skyserve.controller", "aiohttp", "httpx", "pydantic")
    assert not [name for name in modules if name.startswith(heavy)]


@pytest.mark.slow
def test_a_type_checker_knows_the_classes_of_both_providers(tmp_path):
    program = tmp_path / "program.py"
    program.write_text(
        "import pulumi_skyserve, pulumi_skyserve.native\n"
        + "".join(
            f"{module}.Service('a', replcas=2)\n"
            f"reveal_type({module}.Pool('a', workers=2).ready_workers)\n"
            f"{module}.Replica('a', service='a').nothing\n"
            for module in ("pulumi_skyserve", "pulumi_skyserve.native")
        )
    )

    command = [sys.executable, "-m", "mypy", program]
    found = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False).stdout

    for words in ('did you mean "replicas"?', "Output[int]", 'no attribute "nothing"'):
        assert found.count(words) == 2, found
