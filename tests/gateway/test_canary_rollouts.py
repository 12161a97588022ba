"""A canary among the other kinds of rollout: the real handlers and a real Envoy."""
# ruff: noqa: F811 - fixtures are imported

import concurrent.futures
import itertools

import pytest

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.gateway import client
from pulumi_skyserve.lifecycle.checks.target import Target
from tests.cli.conftest import run  # noqa: F401
from tests.gateway import helpers
from tests.gateway.canaries import LENIENT, Clients
from tests.gateway.test_rollouts import Chat, chat, second  # noqa: F401
from tests.support import wait_until

pytestmark = pytest.mark.slow
wide = pytest.mark.wide
ENDLESS = LENIENT | {"max_error_increase": 0.0001}


def failing(chat):
    return {"envs": {"LABEL": "bad", "FLAGS": str(chat.flags), "FAILING": "0.5"}}


def labels(answers):
    return {label for label, _ in answers}


def test_a_failed_canary_loses_its_share_and_ends_its_streams_before_the_rollback(chat, front, run):
    name = chat.up("first", canary=LENIENT)["name"]
    with concurrent.futures.ThreadPoolExecutor() as pool, Clients(front.client) as clients:
        old = clients.next(10)
        rollout = pool.submit(chat.up, "second", canary=ENDLESS)
        progress = "has 50% of the traffic; canary: 0 of "
        wait_until(lambda: any(progress in each for each in chat.engine.report.progress_lines))
        label = None
        while label != "second":
            with front.open_stream(chat) as label:
                if label == "second":
                    (chat.flags / "fail-2").touch()
                    waiting = "waiting for the canary's open requests: 1"
                    wait_until(lambda text=waiting: text in chat.engine.report.progress_lines)
                    assert clients.next(30) == old
        with pytest.raises(SkyServeError, match=r"(?s)fails more.*only the canary's share.*Rolled"):
            rollout.result()
        assert clients.counts[500] < 50

        chat.up("third", canary=LENIENT)
        assert labels(clients.next(10)) == {"third"}
    assert clients.counts.keys() == {"first", "second", "third", 500}
    assert "its canary passed after" in run(f"history {name}")


@wide
@pytest.mark.parametrize("options", [{"trial": True}, {"max_unavailable": 2}], ids=str)
def test_it_goes_with_a_trial_and_with_max_unavailable(chat, front, options):
    chat.up("first", replicas=2)
    options = options | {"replicas": 2, "canary": LENIENT, "checks": [{"path": "/health"}]}
    with Clients(front.client) as clients:
        with pytest.raises(SkyServeError, match=r"(?s)fails more.*Rolled back"):
            chat.up("bad", **failing(chat), **options)
        failures = clients.counts[500]
        chat.up("second", **options)
        assert "the canary passed" in chat.engine.report
        assert labels(clients.next(20)) == {"second"}
    assert clients.counts[500] == failures < 50
    assert clients.counts.keys() <= {"first", "bad", "second", 500}


@wide
def test_with_affinity_it_is_judged_by_conversations(chat, front):
    options = {"route": {"affinity": {"header": "x-session"}}, "canary": LENIENT}
    chat.up("first", **options)
    turns = itertools.count()

    def talking():
        def name(request):
            request.headers["x-session"] = str(next(turns) // 3)

        http = front.client()
        http.event_hooks = {"request": [name]}
        return http

    with Clients(talking) as clients:
        with pytest.raises(SkyServeError, match=r"(?s)fails more.*conversations: .*Rolled back"):
            chat.up("bad", **failing(chat), **options)
        chat.up("second", **options)
        assert "the canary passed" in chat.engine.report
    assert clients.counts.keys() <= {"first", "bad", "second", 500}


@wide
def test_a_canary_that_hangs_is_stopped_before_any_of_its_requests_ends(chat, front):
    chat.up("first")
    hanging = {"LABEL": "bad", "FLAGS": str(chat.flags), "DELAY": "40"}
    with concurrent.futures.ThreadPoolExecutor() as pool, Clients(front.client, 120, 1) as clients:
        rollout = pool.submit(chat.up, "bad", envs=hanging, canary=LENIENT | {"share": 0.2})
        wait_until(lambda: any("open requests" in e for e in chat.engine.report.progress_lines))
        assert clients.counts.keys() == {"first"}
        with pytest.raises(SkyServeError, match=r"(?s)is slower.*Rolled back"):
            rollout.result()
    assert clients.counts.keys() == {"first", "bad"}


@wide
def test_several_gateways_report_together_and_one_may_fall_silent(chat, front, second, tmp_path):
    chat = Chat(tmp_path, front, second)
    chat.up("first")
    with Clients(second.client) as clients:
        chat.up("second", canary=LENIENT)
    assert "the canary passed" in chat.engine.report

    with concurrent.futures.ThreadPoolExecutor() as pool, Clients(second.client, 1) as clients:
        rollout = pool.submit(chat.up, "third", canary=ENDLESS | {"max_seconds": 8})
        wait_until(lambda: clients.counts["third"])
        second.is_down = True
        with pytest.raises(SkyServeError, match=r"(?s)no verdict.*Rolled back"):
            rollout.result()
    assert "The canary goes on without the gateway" in chat.engine.report
    assert "waiting for the canary's share to lapse" in chat.engine.report.progress_lines
    assert clients.counts.keys() == {"second", "third"}


@wide
@pytest.mark.parametrize("name", [{}, {"name": "fixed"}], ids=["creates first", "deletes first"])
def test_a_replacement_with_other_replicas_has_a_canary(chat, front, name):
    chat.up("first", **name)
    moved = name | {"load_balancing_policy": "round_robin", "canary": LENIENT}
    with Clients(front.client) as clients:
        old = clients.next(10)
        with pytest.raises(SkyServeError, match="fails more requests"):
            chat.up("bad", **failing(chat), **moved)
        assert clients.next(30) == old
        assert clients.counts[500] < 50
        chat.up("second", **moved)
        assert "the canary passed" in chat.engine.report
        assert labels(clients.next(10)) == {"second"}
    chat.up("second", **name, canary=LENIENT)  # The same replicas need no traffic.


@wide
def test_undecided_may_pass_aloud_and_a_new_count_has_no_canary(chat, front, run):
    name = chat.up("first")["name"]
    chat.up("first", canary={"max_seconds": 1}, replicas=2)
    chat.up("second", canary={"max_seconds": 1, "undecided": "pass"})
    assert 'goes live, as `undecided` is "pass"' in chat.engine.report
    assert front.labels("chat", 1) == ["second"]
    assert "its canary was undecided" in run(f"history {name}")


@wide
def test_a_version_that_went_out_unheld_is_held_for_its_canary(chat, front):
    chat.up("first")
    script = f'until [ -e "$FLAGS/go" ]; do sleep 0.1; done; {helpers.RUN}'
    chat.up("second", run=script, wait=False)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        rollout = pool.submit(chat.up, "second", run=script, canary={"max_seconds": 1})
        wait_until(lambda: any("held" in each for each in chat.engine.report.progress_lines))
        (chat.flags / "go").touch()
        with pytest.raises(SkyServeError, match=r"(?s)no verdict.*Rolled back"):
            rollout.result()
    assert front.labels("chat", 1) == ["first"]


@wide
def test_with_nothing_to_compare_the_run_fails_before_any_change(chat, front):
    version = chat.up("first", gateways=[])["version"]
    with pytest.raises(SkyServeError, match="no gateway routes to the service yet"):
        chat.up("second", canary={})
    assert chat.engine.outputs["version"] == version

    asleep = {"min_replicas": 0, "max_replicas": 1, "target_qps_per_replica": 1}
    chat.up("first", replica_policy=asleep | {"downscale_delay_seconds": 0})
    wait_until(lambda: not front.describe().routes[0].ready)
    with pytest.raises(SkyServeError, match="nothing to compare the canary with"):
        chat.up("second", replica_policy=asleep, canary={})
    chat.up("second", replica_policy=asleep, canary={"undecided": "pass"})
    assert "goes live with no verdict" in chat.engine.report


@wide
def test_a_version_that_cannot_be_held_never_goes_out_unjudged(chat, front, monkeypatch):
    chat.up("first")
    monkeypatch.setattr(Target, "answers", lambda *_: False)
    with pytest.raises(SkyServeError, match="canary: the version can't be held back"):
        chat.up("second", canary={})
    assert front.describe().routes[0].version == 1


@wide
@pytest.mark.parametrize("next_task", ["the same", "another"])
def test_a_replacement_that_a_run_left_still_needs_its_canary(chat, front, monkeypatch, next_task):
    def dying(*_):
        raise KeyboardInterrupt

    chat.up("first")
    moved = {"load_balancing_policy": "round_robin", "canary": LENIENT, **failing(chat)}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(client.Gateway, "renew_lease", dying)
        chat.up("bad", **moved)

    moved |= {"triggers": [1]} if next_task == "another" else {}
    with Clients(front.client) as clients:
        with pytest.raises(SkyServeError, match="fails more requests"):
            chat.up("bad", **moved)
        assert labels(clients.next(30)) == {"first"}


@wide
def test_a_cancelled_run_ends_its_share_at_once(chat, front, monkeypatch):
    chat.up("first")
    renew, contexts, start = client.Gateway.renew_lease, [], chat.engine._run
    monkeypatch.setattr(chat.engine, "_run", lambda: contexts.append(start()) or contexts[-1])

    def cancelling(self, lease, since):
        batch = renew(self, lease, since)
        if "second" in front.labels("chat", 5):
            contexts[-1].run.cancelled.set()
        return batch

    monkeypatch.setattr(client.Gateway, "renew_lease", cancelling)
    with pytest.raises(SkyServeError):
        chat.up("second", canary=ENDLESS)
    assert contexts[-1].run.cancelled.is_set()
    assert set(front.labels("chat", 30)) == {"first"}
