"""`Gateway` and `ApiKey` under the real CLI."""

import dataclasses
import json
import socket

import httpx
import pytest

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.gateway import client, launcher
from pulumi_skyserve.gateway.folder import Folder
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.model.gateway import parse_address
from pulumi_skyserve.resources import catalog
from pulumi_skyserve.resources.contract import ProgramInfo
from tests.gateway.helpers import Authority
from tests.native.helpers import DYNAMIC, NATIVE, import_program
from tests.support import machine
from tests.support.engine import Report, stored
from tests.support.stack import Stack

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("gateways")]

TOKEN = "sky_the-lasting-token"


def declare(stack, gateway=None, key=None):
    stack.program(
        f"front = skyserve.Gateway('front', **{gateway or {}!r})\n"
        f"search = skyserve.ApiKey('search', gateways=[front], **{key or {}!r})\n"
        "for name, value in dict(url=front.url, address=front.address, key=search.key).items():\n"
        "    pulumi.export(name, value)\n"
    )


def outputs(stack):
    return json.loads(stack.start("stack", "output", "--json", "--show-secrets").communicate()[0])


def models(made, verify=True):
    """The models that a stack's key gets from its gateway, or the status of the refusal."""
    headers = {"x-api-key": made["key"]}
    reply = httpx.get(f"{made['url']}/v1/models", headers=headers, verify=verify, trust_env=False)
    return [each["id"] for each in reply.json()["data"]] if reply.is_success else reply.status_code


@pytest.mark.parametrize("module", [DYNAMIC, pytest.param(NATIVE, marks=pytest.mark.wide)])
def test_the_life_of_a_gateway_and_a_key(home, stack, service, module):
    stack.module, authority = module, Authority()
    stack.env["SKYSERVE_CONTROLLER"] = "local"
    settings = {"tls": authority.write(stack.folder), "credentials": {"https://sky.test": TOKEN}}
    declare(stack, settings)
    stack.up()
    first, [folder] = outputs(stack), Folder.all(home)
    gateway, pids = client.Gateway(parse_address(first["address"])), launcher.pids(folder)
    chat = service("chat")
    gateway.put_route(chat.route())
    assert models(first, authority.context) == ["chat"]
    assert stack.unchanged("--refresh")

    renewed = Authority()
    renewed.write(stack.folder)
    declare(stack, settings, {"models": ["other"]})
    text = stack.up()
    assert "tls changes" in text
    assert "clients of the key 'search' lose every model but other" in text
    assert models(first, renewed.context) == []
    assert launcher.pids(folder) == pids

    with socket.create_server(("127.0.0.1", 0)) as taken:
        declare(stack, settings | {"listen": f"localhost:{taken.getsockname()[1]}"})
        assert "Address already in use" in stack.up(ok=False)

    gateway.remove_key(gateway.describe().keys[0].token)
    machine.kill(*pids.values())  # As in a reboot.
    declare(stack, settings)
    text = stack.up("--refresh")
    assert "it is not running" in text
    assert "the key is put back" in text
    assert models(first, renewed.context) == ["chat"]

    declare(stack, settings, {"triggers": [2]})
    assert "old key 'search' then lose access" in stack.up()
    second = outputs(stack)
    assert (models(first, renewed.context), models(second, renewed.context)) == (401, ["chat"])
    for secret in (first["key"], second["key"], TOKEN, renewed.private_key.split("\n")[1]):
        assert secret not in stack.transcript + stack.export()

    text = stack.destroy(ok=False)
    assert "clients of the key 'search' lose every model" in text
    assert "still has routes or keys of org/tests/dev/service/chat" in text
    gateway.remove_route("chat")
    pids = launcher.pids(folder)
    stack.destroy()
    assert not any(map(machine.alive, pids.values()))
    assert not list(home.gateways.iterdir())


def test_a_change_to_a_key_reaches_the_live_gateways_before_a_dead_one_fails_it(front):
    handler, ctx = catalog.handler("ApiKey"), Context(Report())
    at = ProgramInfo("urn:pulumi:dev::tests::skyserve:index:ApiKey::team", "org")
    live, dead = str(front.address), "local/made-elsewhere"

    def checked(**arguments):
        return handler.checked(stored(handler.check(ctx, {}, arguments, at)))

    def limits():
        return [each.requests_per_minute for each in front.describe().keys if each.name == "team"]

    with pytest.raises(SkyServeError, match=dead):
        handler.create(ctx, checked(gateways=[live, dead]))
    assert limits() == []

    old = handler.state(stored(handler.create(ctx, checked(gateways=[live]))[1]))
    with pytest.raises(SkyServeError, match=dead):
        handler.update(ctx, old, checked(gateways=[dead]))
    assert limits() == [None]

    old = dataclasses.replace(old, gateways=(live, dead))
    with pytest.raises(SkyServeError, match=f"It went through on {live}"):
        handler.update(ctx, old, checked(gateways=[live, dead], requests_per_minute=5))
    assert limits() == [5]
    with pytest.raises(SkyServeError, match=dead):
        handler.update(ctx, old, checked(gateways=[dead], requests_per_minute=6))
    assert limits() == []


def test_the_plugin_imports_both_and_a_replacement_keeps_the_gateway(home, stack):
    stack.module = NATIVE
    declare(stack, key={"models": ["chat"], "requests_per_minute": 60})
    stack.up()
    made = outputs(stack)
    urns = {each["type"].rpartition(":")[2]: each["urn"] for each in stack.resources()}
    stack.up("--replace", urns["Gateway"])
    assert outputs(stack) == made
    assert models(made) == []

    stack.run("state", "delete", urns["Gateway"], "--target-dependents", "--yes")
    assert "listen=" in import_program(stack, "Gateway", "front", made["address"])
    assert "models=" in import_program(stack, "ApiKey", "search", f"search@{made['address']}")
    declare(stack, key={"models": ["chat"], "requests_per_minute": 60})
    stack.up("--expect-no-changes")
    assert models(made) == []
    stack.destroy()
    assert not Folder.all(home)


@pytest.mark.wide
def test_another_stack_uses_the_gateway_and_can_forget_it(home, stack, tmp_path):
    declare(stack)
    stack.up()
    made = outputs(stack)
    other = Stack(tmp_path / "other", name="team", module=NATIVE)
    text = other.run(
        "import", "skyserve:index:Gateway", "g", made["address"], "--yes", ok=False
    ).text
    assert "in another stack" in text
    other.program(
        f"made = skyserve.ApiKey('team', gateways=[{made['address']!r}])\n"
        "pulumi.export('key', made.key)"
    )
    other.up()
    assert "/tests/team/key/team" in stack.destroy(ok=False)
    assert models(made | outputs(other)) == []

    other.env["SKYSERVE_HOME"] = str(tmp_path / "another-machine")
    assert "skyserve:delete_unreachable" in other.destroy(ok=False)
    other.run("config", "set", "skyserve:delete_unreachable", "true")
    assert "Forgotten" in other.destroy()

    stack.up()
    before = outputs(stack)
    machine.command("gateway", "stop", "--purge")
    stack.up("--refresh")
    after = outputs(stack)
    assert after["address"] != before["address"]
    assert after["key"] == before["key"]
    assert models(after) == []
