import subprocess
import sys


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
