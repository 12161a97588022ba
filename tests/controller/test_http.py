"""HTTP as bytes, however they are cut up."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pulumi_skyserve.traffic.capacity import Capacity
from pulumi_skyserve.traffic.http import bodies, frames, heads

seeded = settings(max_examples=300, derandomize=True, deadline=None)
tricky = st.lists(st.sampled_from([b"\r", b"\n", b"\r\n", b"0", b"a"]), min_size=1).map(b"".join)
cuts = st.lists(st.integers(1, 9), min_size=1)


def pieces(data, sizes):
    for size in itertools.cycle(sizes):
        if not data:
            return
        yield data[:size]
        data = data[size:]


@seeded
@given(st.lists(tricky, max_size=4), st.sampled_from([b"", b"A: 1\r\n"]), tricky, cuts)
def test_a_chunked_body_ends_exactly_where_it_does(payloads, trailer, after, sizes):
    sent = b"".join(bodies.chunk(each, last=False) for each in payloads)
    body, payload, rest = bodies.Chunked(), b"", b""

    for piece in pieces(sent + b"0\r\n" + trailer + b"\r\n" + after, sizes):
        taken, left = (b"", piece) if body.done else body.take(piece)
        payload, rest = payload + taken, rest + left

    assert (body.done, payload, rest) == (True, b"".join(payloads), after)


@seeded
@given(st.lists(tricky | st.sampled_from([b"A: ", b"Host: h", b"Content-Length: ", b" ", b"\0"])))
def test_what_is_passed_on_is_one_head_that_means_the_same(parts):
    data = b"POST / HTTP/1.1\r\nHost: h\r\n" + b"".join(parts) + b"\r\n\r\n"
    try:
        passed = heads.request(data[: heads.end(data)], b"").head
    except bodies.MalformedError:
        return

    assert heads.end(passed) == len(passed)
    assert passed.count(b"\n") == passed.count(b"\r") == passed.count(b"\r\n")
    assert heads.request(passed, b"").head == passed


@pytest.mark.parametrize("name", [b"X-Forwarded-For", b"x_forwarded-PROTO", b"Forwarded"])
def test_a_client_cannot_say_who_it_is(name):
    head = b"GET / HTTP/1.1\r\nHost: h\r\nConnection: Ours, Host\r\n%b: forged\r\n\r\n" % name

    passed = heads.request(head, b"Ours: 1\r\n").head

    assert passed == b"GET / HTTP/1.1\r\nHost: h\r\nOurs: 1\r\n\r\n"


def frame(opcode, length, masked):
    short = length if length < 126 else 126 if length < 1 << 16 else 127
    long = length.to_bytes({126: 2, 127: 8}[short], "big") if short >= 126 else b""
    return bytes([128 + opcode, short + 128 * masked]) + long + b"\x88" * (length + 4 * masked)


@seeded
@given(st.lists(st.sampled_from([0, 5, 125, 126, 1 << 16]), max_size=3), st.booleans(), cuts)
def test_only_a_close_frame_is_a_goodbye(lengths, masked, sizes):
    seen = frames.Frames()
    sizes = [*sizes, 5000]

    for piece in pieces(b"".join(frame(2, length, masked) for length in lengths), sizes):
        seen.feed(piece)
    before = seen.saw_close
    for piece in pieces(frame(8, 2, masked), sizes):
        seen.feed(piece)

    assert (before, seen.saw_close) == (False, True)


@seeded
@given(st.integers(256, 2048), st.lists(st.integers(0, 3), min_size=1, max_size=4))
def test_clients_never_need_more_descriptors_than_there_are(descriptors, greedy):
    capacity, clients = Capacity(descriptors), [0] * 5
    capacity.listeners = len(clients)

    for service in greedy:
        while capacity.admits(clients[service]):
            clients[service] += 1
            capacity.clients += 1

    assert 2 * capacity.clients + capacity.most_spare + capacity.listeners < descriptors
    assert len(set(greedy)) > 2 or capacity.admits(0)
