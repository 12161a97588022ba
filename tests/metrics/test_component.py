"""`MetricsExporter` under the real Pulumi CLI."""

import pytest

from pulumi_skyserve.client.local import launcher
from tests.docs import pages
from tests.metrics import helpers
from tests.metrics.helpers import scrape
from tests.stacks.conftest import either  # noqa: F401
from tests.support import machine, wait_until

pytestmark = pytest.mark.slow

CHILD = "pulumi-python:dynamic/skyserve:Exporter"
PROGRAM = """
    import sys
    made = skyserve.MetricsExporter("metrics", port={port}, gpu_sources={{"east": {source!r}}})
    pulumi.export("url", made.url)
    heavy = {{"pulumi_skyserve.controller", "aiohttp", "httpx", "pydantic", "prometheus_client"}}
    pulumi.export("loaded", made.url.apply(lambda _: sorted(heavy & set(sys.modules))))
"""


def test_it_starts_restarts_recovers_and_stops(stack, home, exporters):
    with helpers.source("DCGM_X 1\n") as gpus:
        source = gpus.url.replace("//", "//me:hunter2@")
        stack.program(PROGRAM.format(port=helpers.free_port(), source=source))
        stack.up()
        outputs = stack.outputs()
        assert outputs["loaded"] == []
        assert scrape(outputs["url"]).value("controller_up") == 1
        federated = scrape(outputs["url"].replace("/metrics", "/gpu-metrics"))
        assert federated.by("DCGM_X", "cluster") == {"east": 1}
    component, child = stack.resources()
    assert (component["type"], child["type"]) == ("skyserve:index:MetricsExporter", CHILD)

    port = helpers.free_port()
    stack.program(PROGRAM.format(port=port, source=source))
    assert "port changed: the exporter is restarted" in stack.up("--diff")
    (moved,) = exporters()
    url = f"http://127.0.0.1:{port}/metrics"
    assert scrape(url).value("controller_up") == 1

    moved.kill()
    wait_until(lambda: not exporters())
    assert "the exporter is not running, and is started again" in stack.up("--refresh")
    (revived,) = exporters()

    stack.up("--replace", child["urn"])
    assert [process.pid != revived.pid for process in exporters()] == [True]
    assert scrape(url).value("controller_up") == 1

    stack.destroy()
    assert not exporters()
    assert "hunter2" not in stack.transcript


def test_the_guides_program(stack, home, exporters):
    program = pages.file("watch-it", "__main__.py")
    stack.write("__main__.py", program.replace("[web]", f"[web], port={helpers.free_port()}"))
    stack.preview()
    assert launcher.describe(home) is None

    stack.up()
    outputs = stack.outputs()
    helpers.CLIENT.get(outputs["endpoint"]).raise_for_status()
    page = scrape(outputs["url"])

    (name,) = [found["name"] for found in machine.command_json("status")]
    assert page.by("service_present", "service") == {name: 1}
    assert (page.value("replicas_ready"), page.value("lb_requests_total")) == (2, 1)
    assert {"scrape_config", "alert_rules", "dashboard"} < outputs.keys()
    assert stack.unchanged("--refresh")


def test_it_takes_the_controller_of_its_services_before_the_stacks(stack, home, exporters):
    stack.env["SKYSERVE_CONTROLLER"] = "https://sky.invalid"
    stack.program("""
        pool = skyserve.Pool("pool", workers=1, name="batch", controller="local", settle_seconds=0)
        names = [pulumi.Output.from_input("a"), "b"]
        both = skyserve.MetricsExporter("both", services=[pool, *names], run=False)
        pulumi.export("both", both.command)
        pulumi.export("names", skyserve.MetricsExporter("names", services=names).command)
    """)

    stack.up()

    outputs = stack.outputs()
    assert outputs["both"].endswith("--controller local --service a --service b --service batch")
    assert outputs["names"].endswith("--controller https://sky.invalid --service a --service b")
    assert not exporters()


def test_services_on_two_controllers_are_refused(stack):
    stack.program("""
        pools = [skyserve.Pool(name, workers=1) for name in "ab"]
        for pool, place in zip(pools, ["local", "https://sky.invalid"]):
            pool.controller = pulumi.Output.from_input(place)  # As if they were deployed.
        skyserve.MetricsExporter("metrics", services=pools)
    """)

    assert "Give each controller its own exporter" in stack.preview(ok=False)


def test_the_newer_options_reach_the_exporter(either, home, exporters):  # noqa: F811
    def up(port, trigger, other):
        either.program(f"""
            def note(args):
                with open("hooks", "a") as file:
                    print(args.new_outputs["url"], file=file)

            Options = pulumi.ResourceOptions
            leading = Options(replacement_trigger={other})
            other = skyserve.MetricsExporter("other", leading, run=False)
            options = Options(
                hooks=pulumi.ResourceHookBinding(after_create=[note], after_update=[note]),
                replacement_trigger={trigger}, replace_with=[other], hide_diffs=["port"],
            )
            skyserve.MetricsExporter("metrics", options, port={port})
        """)
        shown = either.up("--diff")
        (running,) = exporters()
        pids.append(running.pid)
        return shown

    pids, first, second = [], helpers.free_port(), helpers.free_port()
    up(first, trigger=1, other=1)
    assert "~ port" not in up(second, trigger=1, other=1)
    up(second, trigger=2, other=1)
    up(second, trigger=2, other=2)

    assert len(set(pids)) == 4
    urls = [f"http://127.0.0.1:{port}/metrics" for port in (first, second, second, second)]
    assert (either.folder / "hooks").read_text().split() == urls
