"""What a new service gets from real SkyPilot: a port of its own, and a creator."""

import concurrent.futures
import contextlib

import pytest

from pulumi_skyserve.client import errors
from tests.conformance import driving
from tests.stacks.test_skypilot import over

CREATOR = "import sky.serve.serve_state as s; print(s.get_service_from_name({!r})['user_hash'])"
#: With this delay, a load balancer is still without its port when the next one's is chosen.
SLOW = {"balancer_delay": 10}


@contextlib.contextmanager
def created_at_once(*controllers):
    """One service through each controller. Gives each one's name and the error of its create."""
    names = [driving.unique("twin") for _ in controllers]
    sent = driving.submission(driving.service(0, job={"wait_for_scheduling_timeout": "2h"}))
    try:
        with concurrent.futures.ThreadPoolExecutor() as threads:
            calls = map(lambda c, name: threads.submit(c.create, name, sent), controllers, names)
            ended = dict(zip(names, list(calls), strict=True))
        yield {name: call.exception() for name, call in ended.items()}
    finally:
        for name in names:
            controllers[0].terminate(name, "service")
        driving.until(lambda: not controllers[0].status("service", names))


@over("grpc", "http", wide=["ssh"])
def test_services_created_at_once_each_have_a_port_and_a_creator(
    lab, reach, transport, monkeypatch
):
    monkeypatch.setenv("SKYPILOT_USER_ID", "1a2b3c4d")
    first = reach(transport)
    second = first if transport == "http" else reach(transport)
    with lab.limited(**SLOW), created_at_once(first, second) as outcomes:
        assert list(outcomes.values()) == [None, None]
        one, other = first.status("service", list(outcomes))
        assert one.port != other.port
        assert one.stored.task.document["job"] == {"wait_for_scheduling_timeout": "2h"}
        assert lab.sky(CREATOR.format(one.name), on=transport).split()[-1] == "1a2b3c4d"


@over(wide=["http"])
def test_a_create_that_loses_its_port_to_another_client_fails(lab, reach, transport):
    clients = reach(transport), reach(transport)
    with lab.limited(balancer_delay=30), created_at_once(*clients) as outcomes:
        [lost] = filter(None, outcomes.values())
    with pytest.raises(errors.HalfAppliedError, match="another client"):
        raise lost
