"""Clients that keep asking, and a stack whose service has a canary."""

import collections
import contextlib
import os
import shlex
import shutil
import threading
from unittest import mock

import httpx

from tests.gateway import test_clients
from tests.gateway.test_stack import outputs
from tests.support import wait_until

#: The tests' replicas answer in a few milliseconds, which a busy machine can multiply.
LENIENT = {"max_slowdown": 20, "max_error_increase": 0.1}


class Clients:
    """Requests throughout a block. `answers` has each one's label and pid, or its failure."""

    def __init__(self, make_client, count=4, pause=0.03):
        self.answers, self._stop = [], threading.Event()
        arguments = [make_client, pause]
        self._threads = [threading.Thread(target=self._ask, args=arguments) for _ in range(count)]

    def __enter__(self):
        for each in self._threads:
            each.start()
        self.next(1)
        return self

    def __exit__(self, *_):
        self._stop.set()
        for each in self._threads:
            each.join()

    @property
    def counts(self):
        return collections.Counter(label for label, _ in list(self.answers))

    def next(self, count):
        """The different answers among the next few."""
        start = len(self.answers) + len(self._threads)
        wait_until(lambda: len(self.answers) >= start + count)
        return set(self.answers[start : start + count])

    def _ask(self, make_client, pause):
        with make_client() as http:
            while not self._stop.wait(pause):
                try:
                    reply = http.post("/", json={"model": "chat"}).raise_for_status().json()
                    self.answers.append((reply["label"], reply["pid"]))
                except httpx.HTTPStatusError as error:
                    self.answers.append((error.response.status_code, None))
                except httpx.HTTPError as error:
                    self.answers.append((repr(error), None))


class Team(test_clients.Team):
    def declare(self, label, envs=(), **changes):
        envs = {"LABEL": label, "FLAGS": str(self.stack.folder), **dict(envs)}
        service = self.service | changes | {"envs": envs}
        self.stack.program(test_clients.PROGRAM.format(gateway=self.gateway, service=service))

    def up(self, label, ok=True, envs=(), **changes):
        self.declare(label, envs, **changes)
        text = self.stack.up(ok=ok)
        self.made = self.made or (ok and outputs(self.stack))
        return text

    @contextlib.contextmanager
    def inside(self, namespace, folder):
        """Run `pulumi` in a network namespace."""
        path = self.stack.env.get("PATH") or os.environ["PATH"]
        wrapper = folder / "inside" / "pulumi"
        wrapper.parent.mkdir(exist_ok=True)
        command = shlex.join([*namespace.enter, shutil.which("pulumi", path=path)])
        wrapper.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        wrapper.chmod(0o755)
        with mock.patch.dict(self.stack.env, PATH=f"{wrapper.parent}{os.pathsep}{path}"):
            yield
