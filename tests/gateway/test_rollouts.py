"""A `Service` with `gateways`: the real handlers and a real Envoy, judged by what clients get."""
# ruff: noqa: F811 - a fixture is imported

import concurrent.futures
import itertools

import pytest

from pulumi_skyserve.client.errors import UnreachableError
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.gateway import client, protocol, records
from pulumi_skyserve.resources.contract import UNKNOWN, ProgramInfo
from pulumi_skyserve.resources.service import importing
from tests.cli.conftest import run  # noqa: F401
from tests.gateway import helpers
from tests.support import machine, wait_until
from tests.support.engine import QUICK, Engine, Entry, stored

slow = pytest.mark.slow
FAILING = [{"command": ["false"]}]


class Chat:
    """A resource named `chat`, with a generated name, so that a replacement can overlap it."""

    name = "chat"

    def __init__(self, folder, *gateways):
        self.engine, self.flags = Engine(), folder
        self.arguments = QUICK | {
            "run": helpers.RUN,
            "gateways": [str(g.address) for g in gateways],
        }

    def given(self, label, changes):
        return self.arguments | {"envs": {"LABEL": label, "FLAGS": str(self.flags)}} | changes

    def up(self, label, **changes):
        return self.engine.up("chat", **self.given(label, changes))

    def preview(self, label, **changes):
        return self.engine.preview("chat", **self.given(label, changes))


@pytest.fixture
def chat(front, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Chat(tmp_path, front)


@pytest.fixture
def second(home, front, monkeypatch):
    """Another gateway. While its `is_down` is true, no call reaches it."""
    monkeypatch.setattr(helpers, "OWNER", records.Owner("org/tests/dev/gateway/second", "second"))
    made, call = helpers.Front(home), client.Gateway.call
    made.is_down = False

    def unless_down(self, request):
        if made.is_down and self.address == made.address:
            raise UnreachableError("no route to its host")
        return call(self, request)

    monkeypatch.setattr(client.Gateway, "call", unless_down)
    return made


def in_turn(labels):
    return [label for label, _ in itertools.groupby(labels)]


def routes(gateway):
    return [each.route for each in gateway.describe().routes]


@slow
def test_clients_get_only_versions_that_have_passed(chat, front):
    unrouted = 'test "$(curl -s -o /dev/null -w "%{http_code}" -H "x-api-key: $0" "$1")" = 404'
    probe = {"command": ["sh", "-c", unrouted, helpers.KEY, f"{front.url}/models/chat/"]}
    chat.up("first", checks=[probe], checks_run="after_traffic", replicas=2)
    assert f"route: the model 'chat' on {front.address}" in chat.engine.report
    assert front.labels("chat", 1) == ["first"]

    with front.traffic("chat") as labels:
        with pytest.raises(SkyServeError, match="Rolled back"):
            chat.up("bad", checks=FAILING, replicas=2)
        chat.up("second", replicas=2)
        assert set(front.labels("chat", 10)) == {"second"}
    assert set(labels) == {"first", "second"}

    chat.engine.destroy()
    assert "clients of the keys tests lose the model 'chat'" in chat.engine.report
    assert front.ask("chat").status_code == 404


@slow
def test_each_replica_gets_its_own_backend_key_through_runs_and_verbs(chat, front, run, tmp_path):
    def keyed(key, name="API_KEY", **others):
        script = f'API_KEY="${name}" {helpers.RUN}'.replace(" exec", "; export API_KEY; exec")
        return {"secrets": {name: key, **others}, "route": {"backend_key": name}, "run": script}

    name = chat.up("first", **keyed("hidden-1"))["name"]
    with front.traffic("chat"):
        chat.up("second", **keyed("hidden-2"))
        with pytest.raises(SkyServeError, match="Rolled back"):
            chat.up("bad", **keyed("hidden-3"), checks=FAILING)
        (tmp_path / "live.yaml").write_text(run(f"get {name}"))
        run(f"apply {name} live.yaml --secret API_KEY=hidden-4")
        run(f"rollback {name}")
        chat.up("third", **keyed("hidden-5", "OTHER", API_KEY="hidden-4"))

    assert front.ask("chat").json()["headers"]["authorization"] == "Bearer hidden-5"
    assert "hidden-" not in chat.engine.report
    assert not chat.preview("third", **keyed("hidden-5", "OTHER", API_KEY="hidden-4")).changed


@slow
def test_a_replacement_switches_once_and_lets_an_open_stream_end(chat, front):
    old, moved = chat.up("first"), {"load_balancing_policy": "round_robin"}
    with pytest.raises(SkyServeError, match="removed again"):
        chat.up("bad", **moved, checks=FAILING)

    with concurrent.futures.ThreadPoolExecutor() as pool, front.traffic("chat") as labels:
        with front.open_stream(chat):
            replacing = pool.submit(chat.up, "second", **moved, wait=False)
            wait_until(lambda: "waiting for open requests: 1" in chat.engine.report.progress_lines)
            assert old["name"] in [each["name"] for each in machine.command_json("status")]
        new = replacing.result()

    assert in_turn(labels) == ["first", "second"]
    assert "the gateways switch once it has passed" in chat.engine.report
    assert "lose the model" not in chat.engine.report
    assert [each.service for each in routes(front)] == [new["name"]]


@slow
def test_a_replacement_has_the_live_count_before_it_gets_the_traffic(chat, front, run, monkeypatch):
    policy = {"min_replicas": 1, "max_replicas": 4, "target_qps_per_replica": 100}
    run(f"scale {chat.up('first', replica_policy=policy)['name']} 3")
    at_switch, switch = [], client.Gateway.switch

    def noting(self, to, away_from):
        at_switch.extend([sum(self.observe(to).ready.values())] if to else [])
        switch(self, to, away_from)

    monkeypatch.setattr(client.Gateway, "switch", noting)
    chat.up("first", replica_policy=policy, load_balancing_policy="round_robin")

    assert at_switch == [3]
    assert "min_replicas: 1" in run(f"get {chat.engine.outputs['name']}")


@slow
def test_a_run_that_died_after_its_switch_is_undone_by_the_next(chat, front):
    chat.up("first")
    before = chat.engine.current
    chat.engine._delete_doomed = lambda ctx: None  # Pulumi saves nothing more.
    chat.up("second", load_balancing_policy="round_robin")
    assert front.labels("chat", 1) == ["second"]
    chat.engine = Engine()
    chat.engine.current = before

    chat.up("first")

    assert "gets no traffic" in chat.engine.report
    assert set(front.labels("chat", 10)) == {"first"}


@slow
def test_routes_change_with_no_new_version_and_the_plan_says_who_loses_access(chat, front, second):
    both = [str(front.address), str(second.address)]
    front.add_key("other-team", models=("other",))
    chat.up("first", gateways=[])

    chat.up("first", gateways=both)
    assert "routes only, no new version: gateways" in chat.engine.report
    assert front.serves("chat") and second.serves("chat")

    chat.up("first", gateways=both, route={"model": "renamed", "weight": 2})
    assert f"keys tests lose the model 'chat' on {front.address}" in chat.engine.report
    assert "route.weight: 1 → 2" in chat.engine.report
    assert front.serves("renamed") and not front.serves("chat")

    chat.preview("first", gateways=both[1:], route={"model": "renamed", "weight": 2})
    assert f"keys tests lose the model 'renamed' on {front.address}" in chat.engine.report
    assert str(second.address) not in chat.engine.report.lines[0]
    made = chat.up("first", gateways=both[1:], route={"model": "renamed", "weight": 2})
    assert (made["version"], routes(front), second.serves("renamed")) == (1, [], True)


@slow
def test_a_route_that_is_lost_is_put_back_and_none_is_left_behind(chat, front, run, local):
    name = chat.up("first")["name"]
    front.remove_route(routes(front)[0].token)

    chat.engine.refresh()
    assert f"drift: the route on {front.address} is missing" in chat.engine.report
    chat.up("first")
    assert front.serves("chat") and not chat.preview("first").changed

    local.terminate(name, "service")  # As `sky serve down` does.
    wait_until(lambda: not local.find(name, "service"))
    chat.up("first", refresh=True)
    assert front.serves("chat") and len(routes(front)) == 1

    run(f"down {name}")
    chat.engine.refresh()
    assert (routes(front), chat.engine.current) == ([], None)


@slow
def test_a_delete_removes_only_the_route_of_its_own_creation(chat, front):
    chat.up("first")
    pid = front.ask("chat").json()["pid"]

    with front.traffic("chat"):
        chat.engine.up("chat", replace=True, **chat.given("first", {}))

    assert front.ask("chat").json()["pid"] == pid
    assert not chat.preview("first").changed


@slow
def test_a_dead_gateway_blocks_only_what_must_reach_it(chat, front, second, run):
    chat.arguments |= {"gateways": [str(front.address), str(second.address)]}
    chat.arguments |= {"secrets": {"API_KEY": "hidden-1"}, "route": {"backend_key": "API_KEY"}}
    second.is_down = True
    with pytest.raises(SkyServeError, match="no route to its host\nNothing was changed"):
        chat.up("first")
    second.is_down = False
    name = chat.up("first")["name"]

    second.is_down = True
    chat.up("second", refresh=True)
    assert "Going on without the gateway" in chat.engine.report
    run(f"restart {name}")
    assert front.labels("chat", 1) == ["second"]
    with pytest.raises(SkyServeError, match=r"The backend key changes, but .* could not be given"):
        chat.up("second", secrets={"API_KEY": "hidden-2"})
    with pytest.raises(SkyServeError, match="The route has changed on each gateway but"):
        chat.up("second", route={"backend_key": "API_KEY", "priority": 1})
    assert routes(front)[0].options.priority == 1
    with pytest.raises(SkyServeError, match="skyserve:delete_unreachable"):
        chat.engine.destroy()
    assert machine.command_json("status", name)

    chat.engine.config["delete_unreachable"] = "true"
    chat.engine.destroy()
    assert (routes(front), machine.command_json("status")) == ([], [])


@slow
def test_a_gateway_that_fails_in_a_switch_leaves_the_clients_on_the_old_service(
    chat, front, second, monkeypatch
):
    chat.arguments["gateways"].append(str(second.address))
    old, call = chat.up("first")["name"], client.Gateway.call

    def failing(self, request):
        if isinstance(request, protocol.Switch) and self.address == second.address:
            raise UnreachableError("no route to its host")
        return call(self, request)

    monkeypatch.setattr(client.Gateway, "call", failing)
    with front.traffic("chat"), pytest.raises(SkyServeError, match="removed again"):
        chat.up("second", load_balancing_policy="round_robin")

    for each in (front, second):
        assert each.labels("chat", 1) == ["first"]
        assert [route.service for route in routes(each)] == [old]


@slow
@pytest.mark.wide
def test_a_task_that_autoscales_on_requests_still_does(chat, front):
    policy = {"min_replicas": 0, "max_replicas": 2, "target_qps_per_replica": 0.05}
    chat.up("first", replica_policy=policy | {"upscale_delay_seconds": 0})
    replicas = set()

    def has_two():
        if (reply := front.ask("chat")).is_success:
            replicas.add(reply.json()["replica"])
        return len(replicas) == 2

    wait_until(has_two, interval=0.2)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"gateways": ["https://llm.example"]}, "A gateway's address is local/NAME"),
        ({"gateways": "local/front"}, "gateways: should be a valid list"),
        ({"gateways": ["ssh://far/front"]}, "can't reach a service on the controller `local`"),
        ({"gateways": [], "route": {"weight": 2}}, "so it needs `gateways`"),
        ({"route": {"wieght": 2}}, "Did you mean `weight`"),
        ({"route": {"weight": 0}}, "route.weight: should be at least 1"),
        ({"route": {"via": "both"}}, "route.via: should be 'replicas' or 'endpoint'"),
        ({"route": {"model": "a\nb"}}, "route.model: a model's name"),
        ({"route": {"backend_key": "hidden"}, "secrets": {"K": "v"}}, "that has a value: K"),
        ({"route": {"backend_key": "K"}, "secrets": {"K": "hidden\n"}}, "has a line break"),
    ],
)
def test_a_wrong_route_fails_the_preview(engine, given, words):
    with pytest.raises(SkyServeError, match=words) as failure:
        engine.preview(**QUICK | {"gateways": ["local/front"]} | given)

    assert "hidden" not in str(failure.value)


def test_the_route_takes_the_models_name_and_previews_before_its_gateway_exists(engine):
    engine.preview(**QUICK, gateways=["local/front"], model={"repo": "org/model"})
    assert "route: the model 'org/model' on local/front" in engine.report

    engine.preview(**QUICK, gateways=[UNKNOWN], route={"weight": 2})
    assert "a gateway whose address will be known during `up`" in engine.report


@slow
def test_an_import_finds_the_route_of_a_state_that_was_lost(chat, front):
    name = chat.up("first", route={"model": "named", "weight": 3})["name"]
    at = ProgramInfo("urn:pulumi:dev::tests::skyserve:index:Service::chat", config={"owner": "org"})
    engine = Engine()

    found = importing.discover(engine._run(), engine.handler, name, at)

    assert found.inputs["gateways"] == [str(front.address)]
    assert found.inputs["route"] == {"model": "named", "weight": 3}
    engine.current = Entry("chat", *stored([found.inputs, found.outputs]))
    engine.destroy()
    assert routes(front) == []


@slow
def test_a_delete_starts_no_gateway_and_finds_a_route_that_a_failed_run_put(chat, front, second):
    chat.up("first")
    saved = chat.engine.current
    chat.up("first", gateways=[str(front.address), str(second.address)])
    chat.engine.current = saved
    machine.command("gateway", "stop", front.address.name)

    chat.engine.destroy()

    assert routes(front) == routes(second) == []
    assert not any(front.pids().values())
