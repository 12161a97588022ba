"""Where a price comes from, and what is said when there is none."""

import functools
import http.server
import os
import shutil
import socket
import threading
import time

import pytest

from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.pricing import catalog_sources, estimate
from pulumi_skyserve.pricing.prices import VARIABLE, Prices

L4 = {"infra": "aws", "accelerators": "L4"}
HEADER = "InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,Price,SpotPrice,Region"
CLEAN = f"{HEADER}\ng6.xlarge,L4,1.0,4,16,0.9,,zürich\n"


def priced(config=None, resources=L4, rented=True):
    catalog_sources._refresh.cache_clear()  # As in a new run.
    task = tasks.parse({"pool": {"workers": 1}, "resources": resources})
    return estimate.of(task, Prices.read(config or {}, rented))


def saved(folder, data):
    (folder / "aws").mkdir(parents=True, exist_ok=True)
    (folder / "aws/vms.csv").write_bytes(data)
    return {"price_catalog": str(folder)}


@pytest.fixture(autouse=True)
def public(catalog, tmp_path, monkeypatch):
    """A server on loopback in place of the public catalog. Its `asked` lists the requests."""
    folder, asked = shutil.copytree(catalog, tmp_path / "public"), []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    handler = functools.partial(Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.asked, server.folder = asked, folder
        monkeypatch.setattr(catalog_sources, "PUBLIC", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(catalog_sources, "MIRROR", f"{catalog_sources.PUBLIC}/mirror")
        monkeypatch.delenv(VARIABLE)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("HOME", str(tmp_path / "home"))
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def age(days):
    then = time.time() - days * 86400
    os.utime(catalog_sources._cached(f"{catalog_sources.PUBLIC}/aws/vms.csv"), (then, then))


def test_each_source_wins_over_those_after_it(tmp_path, monkeypatch):
    def at(folder, price):
        return saved(tmp_path / folder, CLEAN.replace("0.9", price).encode())

    assert priced().at_minimum == 0.8
    at("home/.sky/catalogs/v8", "1")
    assert priced().at_minimum == 1
    monkeypatch.setenv(VARIABLE, at("variable", "2")["price_catalog"])
    assert priced().at_minimum == 2
    named = at("named", "3")
    assert priced(named).at_minimum == 3
    assert priced(named | {"gpu_prices": '{"l4": "4"}'}).at_minimum == 4


def test_a_fetched_catalog_is_kept_and_outlives_its_server(public):
    assert priced().at_minimum == priced().at_minimum == 0.8
    assert public.asked == ["/aws/vms.csv"]

    age(days=1)
    saved(public.folder, CLEAN.encode())
    assert priced().at_minimum == 0.9

    age(days=9)
    saved(public.folder, b"<html>Please log in</html>")
    assert priced().assumptions == ("$0.90/h for g6.xlarge on aws/zürich (priced 9 days ago)",)


@pytest.mark.parametrize("fault", ["no file", "a login page", "no server"])
def test_the_mirror_stands_in_for_the_public_catalog_alone(public, monkeypatch, fault):
    saved(public.folder / "mirror", CLEAN.encode())
    saved(public.folder, b"<html>Please log in</html>")
    if fault == "no file":
        (public.folder / "aws/vms.csv").unlink()
    own = f"{catalog_sources.PUBLIC}/own"
    monkeypatch.setattr(catalog_sources, "PUBLIC", f"{catalog_sources.PUBLIC}/.")
    assert priced({"price_catalog": own}).span is None
    assert public.asked == ["/own/aws/vms.csv"]

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        if fault == "no server":
            address = f"http://127.0.0.1:{closed.getsockname()[1]}"
            monkeypatch.setattr(catalog_sources, "PUBLIC", address)
        assert priced().at_minimum == priced().at_minimum == 0.9

    assert public.asked.count("/mirror/aws/vms.csv") == 1


def test_a_server_that_is_silent_leaves_the_price_unknown(public, monkeypatch):
    monkeypatch.setattr(catalog_sources, "_SILENCE_SECONDS", 0.05)
    public.shutdown()

    found = priced()

    assert (found.span, found.at_minimum, found.peak) == (None, None, None)
    assert "could not be fetched" in found.unpriced[0]


def test_nothing_is_fetched_for_a_local_task_or_with_the_catalog_off(public):
    assert priced(rented=False).span is None
    assert priced({"price_catalog": "off"}).unpriced == ("the price catalog is off",)
    assert priced(resources=L4 | {"infra": "k8s"}).unpriced == ("no catalog covers kubernetes",)
    assert not public.asked


def test_a_cloud_that_could_not_be_fetched_is_not_passed_over_in_silence(public):
    (public.folder / "aws/vms.csv").unlink()

    (assumed,) = priced(resources={"accelerators": "T4"}).assumptions

    assert assumed.endswith("on azure/eastus (the cheapest of azure, gcp, lambda)")


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ";").lower().encode(),
        CLEAN.replace("\n", "\r\n").encode("cp1252"),
        CLEAN.replace("\n", "\r").encode(),
        f"\n{CLEAN.replace(',', ', ')}\n\n,,,\n".encode(),
        CLEAN.replace("L4", '"L4"').rstrip().encode(),
    ],
)
def test_a_catalog_reads_the_same_however_it_was_saved(data, tmp_path):
    assert priced(saved(tmp_path, data)).at_minimum == 0.9


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "lacks the column InstanceType"),
        (f"Our prices\n{CLEAN}", "Its first line must name the columns"),
        (CLEAN.replace("0.9", '"0,9"'), "has '0,9' under Price"),
        (CLEAN.replace("0.9", "-1"), "has '-1' under Price"),
        (CLEAN.replace("0.9", ""), "has no price for a L4:1"),
        (CLEAN.replace("0.9", "0"), "has a price of 0 for g6.xlarge"),
    ],
)
def test_a_price_that_cant_be_read_is_unknown_and_never_zero(text, cause, tmp_path):
    found = priced(saved(tmp_path, text.encode()))

    assert found.span is None
    assert cause in found.unpriced[0]


@pytest.mark.parametrize(
    "config",
    [
        *({"gpu_prices": text} for text in ("2", "[1]", '{"L4": -1}', '{"L4": "$2"}', "{L4")),
        {"gpu_prices": '{"L4": true}'},
        {"price_catalog": "https://user:hidden@127.0.0.1/prices"},
    ],
)
def test_a_bad_setting_is_refused(config):
    with pytest.raises(SkyServeError, match=r"gpu_prices\.H100 2\.5|into a folder") as refusal:
        Prices.read(config)

    assert "hidden" not in str(refusal.value)
