"""The provider and the local controller send a check alike, and judge its reply alike."""

import asyncio
import json
import sys
import types

import pytest

from pulumi_skyserve.controller.reconcile.probe import Prober
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle.checks.runner import CheckFailedError, CheckRunner
from pulumi_skyserve.lifecycle.checks.target import Target
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.model.check import Check
from tests.lifecycle.scripted import TASK
from tests.native.helpers import DYNAMIC, NATIVE
from tests.support import wait_until
from tests.support.engine import QUICK, Report

SECRET = "a-long-s3cret-value"
TEXT = '{ "z": 1.0,\n  "a": {"é": 9007199254740993, "b": "$HOME \\u00e9"} }'


def by_provider(check, url):
    with Context(Report()).redacting([SECRET]) as ctx:
        try:
            CheckRunner(ctx, TASK, check).run(Target(ctx, url))
        except CheckFailedError as error:
            return str(error)
    return None


def by_controller(check, url):
    record = types.SimpleNamespace(settle_seconds=0)
    version = types.SimpleNamespace(
        task=TASK, checks=[check], secret_values={SECRET}, record=record
    )

    async def run():
        prober = Prober()
        try:
            return await prober.check_and_settle(int(url.rpartition(":")[2]), version, None)
        finally:
            await prober.close()

    return asyncio.run(run())


both = pytest.mark.parametrize("apply", [by_provider, by_controller])


@both
def test_a_text_is_sent_as_written_and_a_map_in_one_order(serve, apply):
    seen = []

    def answer(handler):
        body = handler.rfile.read(int(handler.headers["Content-Length"]))
        seen.append((body.decode(), handler.headers.get_all("Content-Type")))
        handler.send(b"ok")

    url = serve(answer)

    assert apply(Check(post_data=TEXT), url) is None
    assert apply(Check(post_data={"b": 1, "a": "é"}, headers={"content-type": "a/b"}), url) is None
    assert seen == [(TEXT, ["application/json"]), ('{"a":"é","b":1}', ["a/b"])]


@both
@pytest.mark.parametrize(
    ("check", "body", "words"),
    [
        (Check(), f'data: {{"error": "bad key {SECRET}"}}\n\n', 'stream: "bad key [secret]"'),
        (Check(), '{"error": "no memory"}', 'an error: "no memory"'),
        (Check(contains="Paris"), '{"reasoning": "Paris", "text": "Lyon"}', "without the text"),
        (Check(contains="Paris"), 'data: {"text": "Pa"}\n\ndata: {"text": "ris"}\n\n', None),
        (Check(json={"a": 1}), '{"a": 2}', "has 2 at a, not 1"),
        (Check(max_seconds=1e-9), "ok", "and max_seconds is"),
        (Check(), "", None),
    ],
)
def test_a_reply_gets_the_same_verdict(serve, apply, check, body, words):
    fault = apply(check, serve(lambda handler: handler.send(*filter(None, [body.encode()]))))
    assert fault is None if words is None else words in fault


@both
def test_a_body_that_is_shorter_than_it_says_fails(serve, apply):
    def answer(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\ngood")
        handler.close_connection = True

    assert "cut short" in apply(Check(contains="good"), serve(answer))


#: It keeps the body of the last request in a file, and answers with its variable `BODY`.
SERVER = """
import http.server, os, sys

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(os.environ["BODY"].encode())

    def do_POST(self):
        with open(sys.argv[1], "wb") as file:
            file.write(self.rfile.read(int(self.headers["Content-Length"])))
        self.do_GET()

http.server.HTTPServer(("127.0.0.1", int(os.environ["SKYSERVE_PORT"])), Handler).serve_forever()
"""


@pytest.fixture
def program(tmp_path):
    (tmp_path / "server.py").write_text(SERVER)
    run = f"exec {sys.executable} {tmp_path / 'server.py'} {tmp_path / 'received'}"
    return QUICK | {"run": run, "checks": [{"post_data": TEXT}], "envs": {"BODY": "ok"}}


def test_the_local_controller_checks_a_version_that_nobody_waits_for(
    engine, local, program, tmp_path
):
    body = f"data: {json.dumps({'error': 'no memory'})}\n\n"

    name = engine.up(**program | {"envs": {"BODY": body}, "wait": False})["name"]

    wait_until(
        lambda: 'an error inside its stream: "no memory"' in repr(local.find(name, "service"))
    )
    assert (tmp_path / "received").read_bytes() == TEXT.encode()


def test_a_text_must_be_json(engine, program):
    with pytest.raises(SkyServeError, match=r"checks: post_data .* must be valid JSON"):
        engine.preview(**program | {"checks": [{"post_data": "{'a': 1}"}]})


@pytest.mark.slow
@pytest.mark.parametrize("module", [DYNAMIC, pytest.param(NATIVE, marks=pytest.mark.wide)])
def test_a_text_passes_through_pulumi_as_written(stack, program, tmp_path, module):
    stack.module = module
    stack.service(**program)

    stack.up()

    assert (tmp_path / "received").read_bytes() == TEXT.encode()
    stack.destroy()
