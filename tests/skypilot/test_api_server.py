"""The API server transport against a small server that misbehaves on request."""

import base64
import contextlib
import http.server
import io
import json
import math
import pickle
import threading
import urllib.parse
import zipfile

import pytest

from pulumi_skyserve.client import errors
from pulumi_skyserve.client.skypilot import credentials
from pulumi_skyserve.client.skypilot.rest import api
from pulumi_skyserve.client.skypilot.rest.transport import ApiServerController
from pulumi_skyserve.lifecycle import refresh
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.errors import CancelledError
from pulumi_skyserve.lifecycle.state import State
from pulumi_skyserve.model import address, sky_config
from tests.conformance import driving
from tests.lifecycle.scripted import TASK as SERVED
from tests.support import proxy
from tests.support.clock import Clock
from tests.support.engine import Report

SECRET = "the-secret-value"
HIDDEN = "# Created by another user\nresources: {ports: 80}"
HTML = {"Content-Type": "text/html"}
ACCEPTED = (200, None, {"X-Skypilot-Request-ID": "request-1"})


def succeeded(value):
    return 200, {"status": "SUCCEEDED", "return_value": json.dumps(value), "error": "null"}, {}


def failed(kind, message, **attributes):
    pickled = base64.b64encode(pickle.dumps({"attributes": attributes})).decode()
    error = json.dumps({"type": kind, "message": message, "object": pickled})
    return 500, {"detail": {"status": "FAILED", "error": error, "request_body": SECRET}}, {}


class Handler(http.server.BaseHTTPRequestHandler):
    """Gives each path's replies in turn, and the last one for ever. None drops the connection."""

    def do_GET(self):
        path = urllib.parse.urlsplit(self.path).path.removeprefix("/sky")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.asked.append((path, self.headers, body))
        replies = self.server.replies.get(path, [ACCEPTED])
        if reply := replies.pop(0) if len(replies) > 1 else replies[0]:
            status, value, headers = reply() if callable(reply) else reply
            self.send_response_only(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write((value if isinstance(value, str) else json.dumps(value)).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with (
        http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as made,
        contextlib.ExitStack() as cleanup,
    ):
        made.url, made.asked = f"http://127.0.0.1:{made.server_port}/sky", []
        made.replies = {
            "/api/health": [(200, {"status": "healthy", "api_version": "62"}, {})],
            "/api/get": [succeeded([])],
            "/api/stream": [(200, "", {})],
        }
        made.sent = lambda path: [body for asked, _, body in made.asked if asked == path]
        made.connect = lambda: cleanup.enter_context(
            contextlib.closing(ApiServerController(address.parse(made.url)))
        )
        threading.Thread(target=made.serve_forever, args=[0.01]).start()
        yield made
        made.shutdown()


@pytest.fixture(autouse=True)
def clock():
    with Clock().with_retries() as made:
        yield made


def with_secret():
    return driving.submission(driving.service(secrets={"TOKEN": SECRET}))


@pytest.mark.parametrize(
    ("path", "reply", "words"),
    [
        ("/serve/status", (401, {}, {}), "401: it needs a login"),
        ("/serve/status", (403, {"detail": "Forbidden for viewers"}, {}), "Forbidden for viewers"),
        ("/api/health", (200, "<html>Sign in</html>", HTML), "login page"),
        ("/serve/status", (302, "", {"Location": "/oauth2/start"}), "login page"),
        ("/api/health", (200, {"status": "healthy", "api_version": "12"}, {}), "too old"),
        ("/api/health", (400, {"error": "x", "message": "Client too old"}, {}), "Client too old"),
        ("/api/health", (404, "", {}), "a SkyPilot API server's"),
        ("/api/health", (200, "pong", {}), "not JSON"),
        ("/serve/status", (200, None, {}), "without a request id"),
        ("/api/get", (404, {"detail": "not found"}, {}), "no result for request request-1"),
        ("/api/get", (200, {"status": "CANCELLED", "return_value": "null"}, {}), "CANCELLED"),
        ("/api/get", succeeded(None), "no list of records"),
    ],
)
def test_no_bad_answer_reads_as_no_services(server, path, reply, words):
    server.replies[path] = [reply]
    with pytest.raises(errors.ControllerError, match=words) as raised:
        server.connect().status("service")
    assert server.url in str(raised.value)


@pytest.mark.parametrize(
    ("message", "attributes", "expected"),
    [
        ("No live services.", {"cluster_status": "INIT"}, errors.NeverStartedError),
        ("No live services.", {"cluster_status": http.HTTPStatus.GONE}, errors.NeverStartedError),
        ("No live services.", {}, errors.NeverStartedError),
        ("Failed to connect", {"cluster_status": "INIT"}, errors.UnreachableError),
        ("words from a newer SkyPilot", {"cluster_status": None}, errors.UnreachableError),
    ],
)
def test_a_controller_that_may_run_something_is_never_empty(server, message, attributes, expected):
    error = failed("ClusterNotUpError", message, **attributes)
    server.replies["/api/get"] = [error, error, succeeded(None)]
    controller = server.connect()
    with pytest.raises(errors.UnreachableError) as raised:
        controller.status("service")
    assert type(raised.value) is expected
    with contextlib.suppress(errors.UnreachableError):
        controller.create("new", with_secret())
    assert bool(server.sent("/serve/up")) == (expected is errors.NeverStartedError)


def test_a_token_is_sent_with_both_versions_and_never_printed(server, monkeypatch):
    monkeypatch.setenv(credentials.TOKEN, f"sky_{SECRET}\n")
    server.replies["/serve/status"] = [(401, {"detail": f"bad sky_{SECRET}"}, {})]
    with pytest.raises(errors.RefusedError, match="rejected the token") as raised:
        server.connect().status("service")
    assert SECRET not in str(raised.value)
    headers = server.asked[-1][1]
    assert headers["Authorization"] == f"Bearer sky_{SECRET}"
    assert (headers["X-SkyPilot-API-Version"], headers["X-SkyPilot-Version"]) == ("69", "0.14.3")


@pytest.mark.parametrize(
    ("netrc", "endpoint", "login"),
    [
        ("machine 127.0.0.1 login me password pw", "", b"me:pw"),
        ("", "http://me:p%40w@127.0.0.1:{port}", b"me:p@w"),
        ("default login me password pw", "http://me:pw@elsewhere.invalid:{port}", None),
    ],
)
def test_a_password_goes_only_to_its_host(server, monkeypatch, tmp_path, netrc, endpoint, login):
    (tmp_path / "netrc").write_text(netrc)
    monkeypatch.setenv(sky_config.ENDPOINT, endpoint.format(port=server.server_port))
    server.connect().status("pool")
    expected = login and f"Basic {base64.b64encode(login).decode()}"
    assert server.asked[-1][1]["Authorization"] == expected


@pytest.mark.parametrize("netrc", [b"no such word", b"# caf\xe9\nmachine other login a password b"])
def test_a_netrc_that_cannot_be_read_is_passed_over(server, tmp_path, netrc):
    (tmp_path / "netrc").write_bytes(netrc)
    server.connect().status("pool")
    assert server.asked[-1][1]["Authorization"] is None


@pytest.mark.parametrize(
    "replies",
    [
        {"/serve/up": [(422, {"detail": [{"msg": "invalid", "input": SECRET}]}, {})]},
        {"/api/get": [succeeded([]), failed("ValueError", f"{SECRET} is invalid")]},
        {
            "/api/get": [succeeded([]), failed("RuntimeError", "See the logs.")],
            "/api/stream": [(200, f"{SECRET} is invalid\n", {})],
        },
    ],
)
def test_errors_keep_their_cause_and_lose_their_secrets(server, replies):
    server.replies.update(replies)
    with pytest.raises(errors.ControllerError, match="invalid") as raised:
        server.connect().create("new", with_secret())
    assert SECRET not in str(raised.value)


def test_reads_are_repeated_and_a_create_is_not(server):
    server.replies["/serve/status"] = [None, (503, "", {}), ACCEPTED]
    server.replies["/api/get"] = [(504, "", HTML), succeeded([])]
    server.replies["/serve/up"] = [None, ACCEPTED]
    with pytest.raises(errors.OutcomeUnknownError, match="Look for 'new'"):
        server.connect().create("new", with_secret())
    assert (len(server.sent("/serve/status")), len(server.sent("/serve/up"))) == (3, 1)


def test_a_restart_repeats_a_read_and_leaves_a_create_unknown(server):
    restarted = failed("RequestInterruptedError", "")
    server.replies["/api/get"] = [restarted, (404, {}, {}), succeeded([]), restarted]
    with pytest.raises(errors.OutcomeUnknownError, match=r"(?s)restarted.*Look for 'new'"):
        server.connect().create("new", with_secret())
    assert (len(server.sent("/serve/status")), len(server.sent("/serve/up"))) == (3, 1)


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "90"}, 90),
        (
            {
                "Retry-After": "Sun, 06 Nov 1994 08:51:00 GMT",
                "Date": "Sun, 06 Nov 1994 08:49:00 GMT",
            },
            120,
        ),
        ({"Retry-After": "Sun, 06 Nov 1994 08:51:00 GMT"}, 0.1),
        ({"Retry-After": "soon"}, 0.1),
    ],
)
def test_a_create_that_is_refused_unread_is_sent_again_when_it_is_told(
    server, clock, headers, seconds
):
    server.replies["/serve/up"] = [(429, "", headers), ACCEPTED]
    server.connect().create("new", with_secret())
    assert len(server.sent("/serve/up")) == 2
    assert clock.time == pytest.approx(seconds)
    assert "HTTP 429" in clock.report.progress_lines[0]


@pytest.mark.parametrize(("timeout", "limit"), [(45, 45), (7200, 600)])
def test_all_the_calls_that_meet_one_outage_share_one_wait(server, clock, timeout, limit):
    server.replies["/api/health"] = [(503, "", {})]
    controller = server.connect()
    with clock.with_retries(timeout):
        for _ in range(2):
            with pytest.raises(errors.UnreachableError, match=r"HTTP 503.*Gave up after"):
                controller.status("service")
    assert limit - 10 < clock.time <= limit + 2


def test_a_pause_that_is_longer_than_the_wait_fails_at_once(server, clock):
    server.replies["/serve/status"] = [(429, "", {"Retry-After": "3600"})]
    with pytest.raises(errors.UnreachableError, match="a pause of 3600 s"):
        server.connect().status("service")
    assert clock.time == 0


def test_a_cancellation_ends_the_wait(server, clock):
    server.replies["/serve/status"] = [(503, "", {"Retry-After": "300"})]
    clock.at(20, clock.cancelled.set)
    with pytest.raises(CancelledError):
        server.connect().status("service")
    assert clock.time == 20


def test_only_an_address_that_has_answered_is_waited_for(server, clock):
    with proxy.before(server.url) as front:
        server.url = front.address
        controller = server.connect()
        with front.down(), pytest.raises(errors.UnreachableError):
            controller.status("service")
        assert clock.time <= 2
        controller.status("service")
        front.inject(proxy.Drop(), times=math.inf)
        clock.at(100, front.clear)
        assert controller.status("service") == []


def listing(server, *, reads_it):
    """The server's list of requests, with the creates that came, if it is to have read them."""

    def reply():
        bodies = server.sent("/serve/up") if reads_it else []
        rows = [{"request_id": "ours", "request_body": body.decode()} for body in bodies]
        return 200, [*rows, {"request_id": "earlier", "request_body": "null"}], {}

    server.replies["/api/status"] = [reply]


@pytest.mark.parametrize(
    ("reply", "read", "sent"),
    [((502, "", {}), True, 1), ((502, "", {}), False, 2), (None, True, 1), (None, False, 2)],
)
def test_after_a_lost_reply_a_create_is_sent_again_only_if_unread(server, reply, read, sent):
    listing(server, reads_it=read)
    server.replies["/serve/up"] = [reply, ACCEPTED]
    server.connect().create("new", with_secret())
    assert len(server.sent("/serve/up")) == sent


def test_a_create_that_got_a_504_is_looked_for_and_never_sent_again(server, clock):
    listing(server, reads_it=False)
    server.replies["/serve/up"] = [(504, "", {})]
    with pytest.raises(errors.OutcomeUnknownError, match="pulumi-skyserve status new"):
        server.connect().create("new", with_secret())
    assert len(server.sent("/serve/up")) == 1
    assert clock.time == pytest.approx(600, abs=10)


@pytest.mark.parametrize("trouble", ["401", "never ends", "cancelled"])
def test_a_request_that_is_not_followed_to_its_end_is_cancelled(server, clock, trouble):
    def result():
        if server.sent("/api/cancel"):
            return succeeded(["request-1"])
        clock.time += 1000
        if trouble == "cancelled":
            clock.cancelled.set()
        return 401 if trouble == "401" else 504, "", {}

    server.replies["/api/get"] = [succeeded([]), result]
    with pytest.raises(errors.OutcomeUnknownError, match=r"(?s)request-1 was cancelled.*'new'"):
        server.connect().create("new", with_secret())
    (body,) = server.sent("/api/cancel")
    assert json.loads(body)["request_ids"] == ["request-1"]


@pytest.mark.parametrize(
    ("statuses", "seconds"),
    [(["PENDING"], 2), (["PENDING", "RUNNING"], 20), (["RUNNING", "RUNNING", "SUCCEEDED"], 1)],
)
def test_no_request_is_cancelled_as_it_starts(server, clock, statuses, seconds):
    listed = [(200, [{"status": status}], {}) for status in statuses]
    server.replies["/api/status"] = [(200, [], {}), *listed]
    server.replies["/api/get"] = [succeeded([]), (401, {}, {}), succeeded(["request-1"])]
    times = []
    server.replies["/api/cancel"] = [lambda: times.append(clock.time) or ACCEPTED]
    with pytest.raises(errors.OutcomeUnknownError, match="request-1 was cancelled"):
        server.connect().create("new", with_secret())
    assert times == [seconds]


def test_a_request_that_cannot_be_cancelled_is_named(server):
    server.replies["/api/get"] = [succeeded([]), (401, {}, {})]
    server.replies["/api/cancel"] = [(401, {}, {})]
    with pytest.raises(errors.OutcomeUnknownError, match=r"(?s)401.*sky api cancel request-1"):
        server.connect().create("new", with_secret())


def test_a_request_that_ended_before_it_could_be_cancelled_counts(server):
    server.replies["/api/get"] = [succeeded([]), (401, {}, {}), succeeded([]), succeeded(None)]
    server.connect().create("new", with_secret())
    assert len(server.sent("/api/cancel")) == 1


def test_no_names_asks_for_nothing_and_a_teardown_names_one(server):
    controller = server.connect()
    assert controller.status("service", []) == []
    assert server.asked == []
    server.replies["/api/stream"] = [(200, "\x1b[33mPool 'p' has 2 nonterminal jobs: 4,5.", {})]
    with pytest.raises(errors.RefusedError, match=r"^Pool 'p' has 2 nonterminal jobs: 4,5"):
        controller.terminate("p", "pool")
    (body,) = map(json.loads, server.sent("/jobs/pool_down"))
    assert (body["pool_names"], body["all"], body["purge"]) == (["p"], False, False)


@pytest.mark.parametrize(
    ("reported", "expected"),
    [
        ("http://localhost:30001", "http://127.0.0.1:30001"),
        ("http://None", None),
        (None, None),
        ("http://ingress.invalid/skypilot/30001", "http://ingress.invalid/skypilot/30001"),
    ],
)
def test_endpoints_are_usable_and_new_words_are_kept(server, reported, expected):
    record = {"name": "a", "status": "MIGRATING", "load_balancer_port": 30001, "novel": 1}
    server.replies["/api/get"] = [succeeded([{**record, "endpoint": reported}])]
    seen = server.connect().find("a", "service")
    assert (seen.status, seen.endpoint) == ("MIGRATING", expected)


def test_a_refresh_keeps_an_endpoint_that_the_server_withholds(server):
    record = {"name": "a", "hash": "h", "version": 1, "status": "READY", "entrypoint": "token"}
    server.replies["/api/get"] = [succeeded([{**record, "load_balancer_port": 30001}])]
    controller, known = server.connect(), "http://balancer.invalid:30001"
    seen = {"version": 1, "endpoint": known}
    recorded = State(Desired("a", controller.address, SERVED), None, "h", "token", seen)

    outputs = refresh.read(Context(Report(), lambda _: controller), recorded).outputs

    assert outputs["endpoint"] == known


@pytest.mark.parametrize(("version", "advised"), [("62", True), ("69", False)])
def test_an_older_server_is_named_as_the_cause_of_an_unknown_key(server, version, advised):
    server.replies["/api/health"] = [(200, {"status": "healthy", "api_version": version}, {})]
    raised = {"message": f"Found unsupported field 'novel' near {SECRET}.", "stacktrace": "x"}
    server.replies["/validate"] = [(400, {"detail": raised}, {})]
    with pytest.raises(errors.RefusedError, match="unsupported field 'novel'") as caught:
        server.connect().validate(with_secret())
    assert ("upgrade the server" in str(caught.value)) == advised
    assert SECRET not in str(caught.value)


def test_an_upload_goes_in_pieces_and_only_once(server, monkeypatch, tmp_path):
    monkeypatch.setattr(api, "PIECE_BYTES", 100)
    (tmp_path / "page").write_text("hello")
    sent = driving.submission(driving.service(workdir="."), tmp_path)
    server.replies["/upload_v2/blob"] = [(200, {"exists": known}, {}) for known in (False, True)]
    server.replies["/upload_v2"] = [(200, {"status": "completed"}, {})]
    for name in ("first", "second"):
        server.connect().create(name, sent)
    pieces = server.sent("/upload_v2")
    assert len(pieces) > 1
    assert zipfile.ZipFile(io.BytesIO(b"".join(pieces))).read("files/0/page") == b"hello"
    assert len({json.loads(body)["file_mounts_blob_id"] for body in server.sent("/serve/up")}) == 1


def test_files_that_a_server_cannot_take_are_refused(server, tmp_path):
    (tmp_path / "work").mkdir()
    document = driving.service(workdir="work")
    server.replies["/api/health"].insert(0, (200, {"status": "healthy", "api_version": "30"}, {}))
    with pytest.raises(errors.UnsupportedError, match="too old for uploading"):
        server.connect().create("new", driving.submission(document, tmp_path))
    (tmp_path / "work" / "link").symlink_to("../outside")
    with pytest.raises(errors.UnsupportedError, match="leads out of its folder"):
        server.connect().create("new", driving.submission(document, tmp_path))
    assert server.sent("/serve/up") == []


@pytest.mark.parametrize(("api_version", "forgets"), [("50", True), ("62", True), ("69", False)])
def test_only_an_older_server_is_said_to_forget_versions(server, api_version, forgets):
    server.replies["/api/health"] = [(200, {"status": "healthy", "api_version": api_version}, {})]
    assert server.connect().forgets_versions() == forgets


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"yaml_content": HIDDEN, "user_hash": "1a", "user_name": "ann"}, "its creator, ann,"),
        ({"yaml_content": HIDDEN, "user_hash": None}, "no recorded creator"),
        ({"yaml_content": None, "user_hash": "1a"}, "its creator, 1a,"),
    ],
)
def test_a_hidden_task_is_neither_a_task_nor_an_unfinished_update(server, fields, words):
    row = {"replica_id": 1, "status": "PROVISIONING", "status_detail": f"pulling with {SECRET}"}
    hidden = {"name": "theirs", "entrypoint": None, "replica_info": [row], **fields}
    reserved = {"name": "ours", "entrypoint": "sky serve up", "yaml_content": None}
    server.replies["/api/get"] = [succeeded([hidden, reserved])]

    theirs, ours = server.connect().status("service")

    assert ours.stored.task is None
    assert [row.detail for row in theirs.replicas] == [""]
    with pytest.raises(errors.RefusedError, match=f"'theirs' can't be read.*{words}"):
        _ = theirs.stored


@pytest.mark.parametrize(
    ("status", "unknown"), [("READY", True), ("NO_REPLICA", True), ("CONTROLLER_INIT", False)]
)
def test_a_failed_record_is_known_though_the_server_adds_a_null_workspace(server, status, unknown):
    record = {"name": "a", "status": status, "serve_version": 6, "workspace": None}
    server.replies["/api/get"] = [succeeded([record])]
    assert server.connect().status("service")[0].replicas_unknown == unknown
