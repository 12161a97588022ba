"""Requests to a test's own endpoint."""

import collections
import threading
import time

import httpx

_CLIENT = httpx.Client(
    timeout=60, trust_env=False, limits=httpx.Limits(max_keepalive_connections=0)
)


def get(endpoint, path="/", /, **params):
    return _CLIENT.get(endpoint + path, params=params).raise_for_status().json()


def answers(endpoint):
    """The label of the replica that answers there, or None if none does.

    SkyServe never answers a request that it is retrying when its first replica arrives.
    """
    try:
        return _CLIENT.get(endpoint, timeout=10).raise_for_status().json()["label"]
    except httpx.HTTPError:
        return None


def pids(rows):
    """The process of each ready replica, by id, from `replica_info`."""
    ready = [row for row in rows if row["status"] == "READY"]
    return {row["replica_id"]: get(row["endpoint"])["pid"] for row in ready}


class Traffic:
    """Plain and streamed requests, without a break, for the length of a `with` block."""

    def __init__(self, endpoint, streams=True, seconds=550, pause=0.02):
        self.endpoint = endpoint
        self.failures = []
        #: The label in each plain reply, in the order in which they were asked for.
        self.labels = []
        self.streamed = collections.Counter()
        self._stop = threading.Event()
        self._deadline = time.monotonic() + seconds
        self._pause = pause
        kinds = [self._plain, *([self._stream] * 2 if streams else [])]
        self._threads = [threading.Thread(target=self._loop, args=[kind]) for kind in kinds]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def _loop(self, request):
        with httpx.Client(base_url=self.endpoint, timeout=20, trust_env=False) as client:
            while not self._stop.wait(self._pause) and time.monotonic() < self._deadline:
                try:
                    request(client)
                except (httpx.HTTPError, AssertionError) as error:
                    self.failures.append(repr(error))

    def _plain(self, client):
        self.labels.append(client.get("/").raise_for_status().json()["label"])

    def _stream(self, client):
        lines = client.get("/stream?chunks=8&pause=0.1").raise_for_status().text.split()
        assert lines == [lines[0]] * 8 + ["end"], lines
        self.streamed[lines[0]] += 1
