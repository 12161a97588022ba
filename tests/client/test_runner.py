"""The gRPC runner against a real server that fails on cue, and addresses."""

import concurrent.futures

import grpc
import pytest

from pulumi_skyserve.client import errors
from pulumi_skyserve.client.rpc import runner
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.model import address
from pulumi_skyserve.wire import serve_pb2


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
    handler.runner = runner.Runner("the-label", lambda: target)
    yield handler
    handler.runner.close()
    running.stop(0)


def test_a_read_is_repeated_and_a_write_never(server):
    server.faults = [grpc.StatusCode.UNAVAILABLE] * 3

    with pytest.raises(errors.UnreachableError, match="the-label did not answer AddVersion"):
        server.runner.add_version("llm")
    assert len(server.requests) == 1
    assert server.runner.get_service_status("service", ["llm"]) == []
    assert len(server.requests) == 4


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        (grpc.StatusCode.INTERNAL, errors.ControllerError),
        (grpc.StatusCode.NOT_FOUND, errors.RefusedError),
        (grpc.StatusCode.UNIMPLEMENTED, errors.UnsupportedError),
        (grpc.StatusCode.DEADLINE_EXCEEDED, errors.UnreachableError),
    ],
)
def test_errors_are_typed(server, code, kind):
    server.faults = [code]
    with pytest.raises(errors.ControllerError) as raised:
        server.runner.terminate_replica("llm", 1, False)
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
