"""One service with files, secrets and TLS, as it is read while it runs."""

import concurrent.futures
import contextlib
import ssl
import types

import pytest
import trustme

from pulumi_skyserve.client import errors
from tests.conformance import driving

TOKEN = "hush 'n' \"hush\" $HOME"
HIDDEN = "kept-from-view"


@pytest.fixture(scope="module")
def shop(controller, tmp_path_factory):
    base = tmp_path_factory.mktemp("shop")
    work = base / "work dir"
    (work / "empty").mkdir(parents=True)
    (work / "app.py").write_text(driving.APP.read_text())
    (work / "it's a script").write_text("#!/bin/sh\ntest -d empty && exec python3 app.py\n")
    (work / "it's a script").chmod(0o755)
    (work / "page").write_text("from the workdir")
    (work / "link").symlink_to("page")
    (base / "model").write_text("from a mount")
    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    certificate.private_key_pem.write_to_path(base / "key.pem")
    certificate.cert_chain_pems[0].write_to_path(base / "cert.pem")
    trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.configure_trust(trust)

    document = driving.service(
        service={"tls": {"keyfile": "key.pem", "certfile": "cert.pem"}},
        workdir="work dir",
        file_mounts={"~/data/model": "model", "again": "model"},
        envs={"GREETING": "hello", "QUIET": HIDDEN},
        secrets={"TOKEN": TOKEN},
        resources={"ports": 8080, "cpus": "1+"},
        setup="echo made by setup > made; echo quiet is $QUIET",
        run='"./it\'s a script"',
    )
    sent = driving.submission(document, base, hidden=(("envs", "QUIET"),))
    with driving.created(controller, "shop", sent) as name:
        live = controller.find(name, "service")
        yield types.SimpleNamespace(
            name=name,
            sent=sent,
            live=live,
            get=lambda path: driving.until(lambda: driving.get(live.endpoint + path, trust)),
        )


def test_status_describes_it(shop):
    live = shop.live
    assert (live.name, live.kind, live.status, live.version) == (shop.name, "service", "READY", 1)
    assert (live.target, live.load_balancing_policy) == (1, "least_load")
    assert live.hash
    assert live.endpoint.startswith("https://127.0.0.1:")
    (row,) = live.replicas
    assert (row.replica_id, row.version, row.status, row.is_spot) == (1, 1, "READY", False)
    assert row.launched_at
    assert driving.get(row.endpoint) == "ok"


def test_the_task_and_note_come_back_as_sent(shop):
    assert shop.live.stored.task.document == shop.sent.task.document
    assert shop.live.stored.annotation == shop.sent.annotation
    assert "hush" not in repr(shop.live) + repr(shop.live.stored)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/file/page", "from the workdir"),
        ("/file/link", "from the workdir"),
        ("/file/made", "made by setup\n"),
        ("/file/~/data/model", "from a mount"),
        ("/file/again", "from a mount"),
        ("/env/GREETING", "hello"),
        ("/env/TOKEN", TOKEN),
        ("/env/SKYPILOT_SERVE_REPLICA_ID", "1"),
    ],
)
def test_the_replica_has_its_files_and_variables(shop, path, expected):
    assert shop.get(path) == expected


def test_names_match_exactly_and_within_a_kind(controller, shop):
    assert shop.name in [seen.name for seen in controller.status("service")]
    near_misses = [shop.name.replace("-", "_"), shop.name.upper(), "shop*", "nobody"]
    assert [s.name for s in controller.status("service", [*near_misses, shop.name])] == [shop.name]
    assert controller.status("service", []) == []
    assert controller.find(shop.name, "pool") is None


def test_tearing_down_an_unknown_name_touches_nothing(controller, shop):
    assert isinstance(controller.terminate("nobody", "service"), str)
    assert controller.find(shop.name, "service").status == "READY"


def test_a_second_create_is_refused_and_harms_nothing(controller, shop):
    with pytest.raises(errors.RefusedError, match=shop.name):
        controller.create(shop.name, driving.submission(driving.service()))
    live = controller.find(shop.name, "service")
    assert (live.hash, live.stored.annotation) == (shop.live.hash, shop.sent.annotation)
    assert shop.get("/file/page") == "from the workdir"


def test_many_threads_share_it(controller, shop):
    with concurrent.futures.ThreadPoolExecutor(12) as threads:
        found = list(threads.map(lambda _: controller.find(shop.name, "service"), range(12)))
    assert {seen.hash for seen in found} == {shop.live.hash}


def test_identity_is_steady(controller, shop):
    assert controller.identity() == controller.identity() != ""


def test_a_log_is_redacted_and_can_be_tailed_and_followed(controller, shop):
    def text(**options):
        return "".join(controller.logs(shop.live, "replica", 1, **options))

    for word in ("one", "two"):
        shop.get(f"/say/{word}")
    whole = driving.until(text, lambda log: "said two" in log)
    assert "token is [secret]\n" in whole
    assert "quiet is [secret]\n" in whole
    assert text(tail=2) == "said one\nsaid two\n"

    following = controller.logs(shop.live, "replica", 1, follow=True, tail=1)
    with contextlib.closing(following):
        assert next(following) == "said two\n"
        shop.get("/say/three")
        assert next(following) == "said three\n"


@pytest.mark.parametrize("target", ["controller", "load_balancer"])
def test_the_other_logs_have_tails(controller, shop, target):
    assert "".join(controller.logs(shop.live, target, tail=1)).count("\n") == 1


def test_an_unknown_replica_has_no_log(controller, shop):
    with pytest.raises(errors.RefusedError, match="99"):
        list(controller.logs(shop.live, "replica", 99))
