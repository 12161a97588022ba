"""What a preview says of a `Gateway`'s or an `ApiKey`'s arguments. Nothing is started."""

import sys

import pytest

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.gateway import client
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.resources import catalog
from pulumi_skyserve.resources.contract import UNKNOWN, ProgramInfo
from tests.gateway.helpers import Authority
from tests.support.engine import Report, readable

ONE = ["local/front-1"]


def check(kind, **arguments):
    at = ProgramInfo(f"urn:pulumi:dev::tests::skyserve:index:{kind}::made", "org")
    return catalog.handler(kind).check(Context(Report()), {}, arguments, at)


@pytest.mark.parametrize(
    ("kind", "arguments", "message"),
    [
        ("Gateway", {"host": "https://h"}, "`local` or ssh://"),
        ("Gateway", {"listen": "443"}, "listen: should be an IP address and a port"),
        ("Gateway", {"listen": "0.0.0.0:0"}, "listen: should be"),
        ("Gateway", {"listen": "[::]:80"}, "Set `tls`, or `plain_http=True`"),
        ("Gateway", {"tls": {}}, "`keyfile` and `certfile`"),
        ("Gateway", {"tls": {"certfile": "/no/c", "keyfile": "/no/k"}}, "can't read /no/c"),
        ("Gateway", {"tls": {"keyfile": "-----BEGIN hunter2", "certfile": "c"}}, "not its content"),
        ("Gateway", {"credentials": {"hunter2": "https://h"}}, "an API server's https:// address"),
        ("Gateway", {"credentials": {"https://h": "hunter2 x"}}, "is no token"),
        ("Gateway", {"port": 1}, "is not an argument"),
        ("ApiKey", {}, "gateways: is required"),
        ("ApiKey", {"gateways": []}, "at least one gateway"),
        ("ApiKey", {"gateways": ONE[0]}, "valid list"),
        ("ApiKey", {"gateways": ["http://127.0.0.1:80"]}, "its output `address`"),
        ("ApiKey", {"gateways": ONE, "models": []}, "at least one model"),
        ("ApiKey", {"gateways": ONE, "models": ["a\nb"]}, "printable"),
        ("ApiKey", {"gateways": ONE, "requests_per_minute": 0}, "at least 1"),
    ],
)
def test_a_bad_argument_is_refused(kind, arguments, message):
    with pytest.raises(SkyServeError, match=message) as caught:
        check(kind, **arguments)
    assert "hunter2" not in str(caught.value)


def test_a_key_that_is_not_the_certificates_is_refused(tmp_path):
    tls = Authority().write(tmp_path)
    (tmp_path / "key.pem").write_text(Authority().private_key)
    with pytest.raises(SkyServeError, match="that certificate's own key"):
        check("Gateway", tls=tls)


def test_unknown_arguments_pass_and_credentials_are_encrypted(monkeypatch):
    monkeypatch.setattr(client, "check_host", lambda host: None)
    tls, tokens = {"certfile": UNKNOWN, "keyfile": "k"}, {"https://h": "hunter2"}
    inputs = check("Gateway", listen="0.0.0.0:443", tls=tls, credentials=tokens)
    assert "hunter2" not in str(readable(inputs))
    assert check("ApiKey", gateways=[UNKNOWN])["gateways"] == [UNKNOWN]


def test_without_envoy_the_preview_names_the_extra(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setitem(sys.modules, "envoy", None)
    with pytest.raises(SkyServeError, match=r"has none.*pulumi-skyserve\[gateway\]"):
        check("Gateway")
    (tmp_path / "envoy").write_text("#!/bin/sh\necho 'envoy  version: abc/1.31.0/Clean/RELEASE'\n")
    (tmp_path / "envoy").chmod(0o755)
    with pytest.raises(SkyServeError, match="has an older one"):
        check("Gateway")
