"""The gRPC runner against a real server that fails on cue, and addresses."""

import concurrent.futures
import contextlib
import math

import grpc
import pytest

from pulumi_skyserve.client import errors
from pulumi_skyserve.client.rpc import runner
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.model import address
from pulumi_skyserve.wire import serve_pb2
from tests.support import proxy
from tests.support.clock import Clock


@pytest.fixture
def server():
    """Fails calls with each of `faults` in turn, then answers with `reply`."""

    class Handler(grpc.GenericRpcHandler):
        def __init__(self):
            self.faults, self.requests, self.reply = [], [], b""

        def service(self, _):
            return grpc.unary_unary_rpc_method_handler(self.answer)

        def answer(self, request, context):
            self.requests.append(request)
            if self.faults:
                context.abort(self.faults.pop(0), "on cue")
            return self.reply

    handler = Handler()
    running = grpc.server(concurrent.futures.ThreadPoolExecutor(2), [handler])
    target = f"127.0.0.1:{running.add_insecure_port('127.0.0.1:0')}"
    running.start()
    handler.address = f"grpc://{target}"
    handler.runner = runner.Runner("the-label", lambda: target)
    yield handler
    handler.runner.close()
    running.stop(0)


@pytest.fixture(autouse=True)
def clock():
    with Clock().with_retries() as made:
        yield made


@pytest.fixture
def front(server):
    """A proxy, with a runner that has had one answer through it."""
    with proxy.before(server.address) as made:
        made.runner = runner.Runner("the-label", lambda: made.address.removeprefix("grpc://"))
        with contextlib.closing(made.runner):
            made.runner.get_service_status("service", None)
            yield made


def test_a_read_is_repeated_and_a_write_never_blindly(server):
    server.faults = [grpc.StatusCode.UNAVAILABLE] * 3
    assert server.runner.get_service_status("service", ["llm"]) == []
    assert len(server.requests) == 4

    server.faults = [grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.INTERNAL]
    with pytest.raises(errors.OutcomeUnknownError, match=r"(?s)answer UpdateService.*for 'llm'"):
        server.runner.update_service("llm", "service", 2, "rolling")
    assert sum(b"rolling" in request for request in server.requests) == 1


def test_a_write_that_finds_no_connection_is_sent_when_there_is_one(front, clock):
    with contextlib.ExitStack() as outage:
        outage.enter_context(front.down())
        clock.at(590, outage.close)
        front.runner.update_service("llm", "service", 2, "rolling")

    assert front.delivered.count("UpdateService") == 1
    assert "waiting for the controller (0 s of 600 s)" in clock.report.progress_lines[0]


def test_a_write_that_may_yet_arrive_is_not_sent_again(front, clock):
    front.inject(proxy.DeliverLate(), "UpdateService")

    with pytest.raises(errors.OutcomeUnknownError, match="outcome is unknown"):
        front.runner.update_service("llm", "service", 2, "rolling")

    assert front.calls.count("UpdateService") == 1
    assert clock.time == pytest.approx(600, abs=10)


def test_a_call_with_a_deadline_of_its_own_keeps_it(front, clock):
    front.inject(proxy.Refuse(), times=math.inf)

    with pytest.raises(errors.UnreachableError):
        front.runner.get_service_status("service", None, timeout=1)

    assert clock.time <= 1


def test_an_address_that_never_answered_is_not_waited_for(server, clock):
    server.faults = [grpc.StatusCode.UNAVAILABLE] * 100

    with pytest.raises(errors.UnreachableError, match="the-label did not answer"):
        server.runner.get_service_status("service", None)

    assert clock.time <= 2


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        (grpc.StatusCode.INTERNAL, errors.ControllerError),
        (grpc.StatusCode.NOT_FOUND, errors.RefusedError),
        (grpc.StatusCode.UNIMPLEMENTED, errors.UnsupportedError),
        (grpc.StatusCode.DEADLINE_EXCEEDED, errors.NoReplyError),
    ],
)
def test_errors_are_typed(server, code, kind):
    server.faults = [code]
    with pytest.raises(errors.ControllerError) as raised:
        server.runner.call(serve_pb2.TerminateReplicaRequest(), serve_pb2.TerminateReplicaResponse)
    assert type(raised.value) is kind


def test_a_teardown_always_names_its_one_service(server):
    server.runner.terminate_service("llm", "service", False)
    with pytest.raises(errors.RefusedError):
        server.runner.terminate_service("", "service", False)
    assert server.runner.get_service_status("service", []) == []

    (sent,) = map(serve_pb2.TerminateServicesRequest.FromString, server.requests)
    assert sent.service_names.names == ["llm"]


def test_a_status_past_grpcs_default_is_read_and_one_past_our_limit_refused(server):
    entry = serve_pb2.ServiceStatus(status={"padding": "x" * (8 << 20)})
    server.reply = serve_pb2.GetServiceStatusResponse(statuses=[entry]).SerializeToString()
    assert len(server.runner.get_service_status("service", None)) == 1

    server.reply *= runner.MAX_REPLY_BYTES // len(server.reply) + 1
    with pytest.raises(errors.ControllerError, match="larger than max"):
        server.runner.get_service_status("service", None)


@pytest.mark.parametrize(
    ("text", "spelled"),
    [
        (" Local ", "local"),
        ("grpc://Host", "grpc://host:46590"),
        ("grpc://[::1]:9/", "grpc://[::1]:9"),
        ("ssh://me@My-Alias:22?skylet_port=9", "ssh://me@My-Alias:22?skylet_port=9"),
        ("HTTPS://sky.example.com:443/api/", "https://sky.example.com/api"),
    ],
)
def test_an_address_has_one_spelling(text, spelled):
    assert str(address.parse(text)) == spelled
    assert address.parse(spelled) == address.parse(text)


@pytest.mark.parametrize(
    "text",
    [
        "host:9",
        "grpc://",
        "grpc://h:x",
        "ssh://-oProxyCommand=x",
        "ssh://-l@h",
        "https://hunter2@h",
    ],
)
def test_a_bad_address_is_refused_without_being_repeated(text):
    with pytest.raises(SkyServeError, match="address") as refusal:
        address.parse(text)
    assert "hunter2" not in str(refusal.value)
