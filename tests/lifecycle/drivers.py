"""The ways in which a schedule runs a stack, each with the faults that it can inject."""

import contextlib
import dataclasses
import functools
import json
import math
import os
import signal
import sqlite3
import subprocess
import sys
import threading
import time

import filelock
import psutil

from pulumi_skyserve.client import connect
from pulumi_skyserve.client.errors import (
    NotDeliveredError,
    RefusedError,
    TransientError,
    UnreachableError,
)
from pulumi_skyserve.client.local import launcher
from pulumi_skyserve.client.skypilot.translation.stored import read as read_stored
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import manual_rollback, watching
from pulumi_skyserve.model import address
from pulumi_skyserve.pricing.prices import Prices
from pulumi_skyserve.resources.contract import InterruptedWaitError
from tests.support import machine, proxy, wait_until
from tests.support.engine import Engine, Entry, stored
from tests.support.stack import Stack

WRITES = ("create", "update", "terminate", "rewrite_annotation")


class Killed(BaseException):
    """The provider's process is gone: none of its handlers runs."""


#: What a call raises under each fault. The client waits out only the first two.
ERRORS = {
    "transient": NotDeliveredError,
    "cut reply": TransientError,
    **dict.fromkeys(["lost reply", "timeout", "outage"], UnreachableError),
    **dict.fromkeys(["refusal", "refusals"], RefusedError),
    **dict.fromkeys(["killed before", "killed after", "killed in rollout"], Killed),
}


@dataclasses.dataclass
class Command:
    """One `pulumi` command. It is a destroy if there is no program."""

    program: dict | None
    resource: str = "svc"
    refresh: bool = False
    replace: bool = False
    alias: bool = False
    #: The text of the file in its workdir.
    page: str = ""


@dataclasses.dataclass
class Outcome:
    green: bool
    text: str
    #: The run got as far as its fault.
    reached: bool = False


class CancellableEngine(Engine):
    """As the plugin's engine does, it can record what a cancelled operation reports."""

    keeps_partial_state = False

    def up(self, resource="svc", **arguments):
        try:
            return super().up(resource, **arguments)
        except InterruptedWaitError as error:
            if self.keeps_partial_state:
                if self.current and self.outputs["name"] != error.resource_id:
                    self.doomed.append(self.current)
                self.current = Entry(resource, self._inputs, stored(error.outputs))
            raise

    def _run(self):
        self.context = super()._run()
        return self.context

    def _check(self, *args):
        self._inputs = super()._check(*args)
        return self._inputs


class Modelled:
    """The model of the engine. A fault strikes at the nth call to the controller."""

    #: The fault that counts calls only from the run's first write.
    kill = "killed in rollout"

    def __init__(self, where, through):
        self.clean = connect.connect(where)
        self.controller = connect.connect(through)
        self.arguments = {"controller": str(through)}
        self.fault, self.at, self.calls = None, 0, 0
        self.held, self.writes_after_cancel = [], []
        #: What someone does by hand in the middle of a run.
        self.meddle = None
        for name in WRITES:
            if write := getattr(self.controller, name, None):
                setattr(self.controller, name, functools.partial(self._write, name, write))

    def close(self):
        self.controller.close()
        self.clean.close()

    def begin(self, stack, plugin):
        self.engine = CancellableEngine(stack, connect=lambda _: self.controller)
        self.engine.keeps_partial_state = plugin

    def recorded(self):
        """The name of the stack's service, if any, and the names of all that are in its state."""
        return self.engine.current and self.engine.outputs["name"], self.engine.recorded()

    def run(self, command, fault=None):
        if command.program is None:
            return self._attempt(self.engine.destroy, fault)
        options = {key: getattr(command, key) for key in ("refresh", "replace", "alias")}
        options |= command.program | self.arguments
        return self._attempt(lambda: self.engine.up(command.resource, **options), fault)

    def roll_back(self, name, fault=None):
        def verb():
            ctx = dataclasses.replace(self.engine._run(), stack=None)
            request = manual_rollback.Request(self.controller.address)
            with watching.with_retries(ctx):
                live = self.controller.find(name, "service")
                manual_rollback.roll_back(ctx, live, request, Prices("off"))

        return self._attempt(verb, fault)

    def _attempt(self, action, fault):
        self.fault, self.at = (fault.name, fault.at) if fault else (None, 0)
        self.calls, self.reached, self.has_written = 0, False, False
        self.thread, green, failure = threading.current_thread(), False, ""
        try:
            action()
            green = True
        except SkyServeError as error:
            failure = str(error)
        except Killed:
            pass
        self.fault = None
        while self.held:
            with contextlib.suppress(SkyServeError):
                self.held.pop()()
        assert not self.writes_after_cancel
        return Outcome(green, "\n".join([*self.engine.report.lines, failure]), self.reached)

    def _write(self, name, write, *args, **options):
        if self.engine.context.run.cancelled.is_set():
            self.writes_after_cancel.append(name)
        self.has_written = True
        if self.fault == "late" and not self.reached:
            self.reached = True
            self.held.append(functools.partial(write, *args, **options))
            raise UnreachableError("injected")
        return self._send_write(write, *args, **options)

    def _send_write(self, write, *args, **options):
        return write(*args, **options)

    def _interfere(self, send, *args, **options):
        # A quick status runs on a thread of its own.
        if not self.fault or threading.current_thread() is not self.thread:
            return send(*args, **options)
        self.calls += self.has_written or self.fault != self.kill
        if self.fault == "outage" and self.calls >= self.at + 12:
            raise Killed  # The user gives up.
        lasting = self.fault in ("outage", "refusals") and self.calls > self.at
        if self.fault == "late" or not (self.calls == self.at or lasting):
            return send(*args, **options)
        return self._strike(functools.partial(send, *args, **options), *args)

    def _strike(self, send, *args):
        self.reached = True
        if self.fault == "cancelled":
            reply = send()
            self.engine.context.run.cancelled.set()
            return reply
        if self.fault in ("killed after", self.kill, "lost reply", "cut reply"):
            send()
        raise ERRORS[self.fault]("injected")


class Local(Modelled):
    """The real local controller, whose every gRPC call can fail."""

    #: Each fault with its weight. The last two are slow, so they come less often.
    faults = {  # noqa: RUF012
        "cancelled": 9,
        "killed before": 3,
        "killed after": 6,
        "lost reply": 3,
        "timeout": 2,
        "refusal": 3,
        "refusals": 2,
        "late": 3,
        "by hand": 3,
        "transient": 1,
        "cut reply": 1,
        "outage": 1,
        "controller killed": 1,
    }

    def __init__(self, home):
        super().__init__(address.LOCAL, address.LOCAL)
        self.home, runner = home, self.controller._runner
        runner.call = functools.partial(self._interfere, runner.call)

    def machines(self, name):
        return _unended(self.clean, name)

    def _strike(self, send, request, *_):
        if self.fault == "controller killed":
            self.reached = True
            if running := launcher.describe(self.home):
                os.kill(running.pid, signal.SIGKILL)
        elif self.fault != "by hand":
            return super()._strike(send)
        elif request.DESCRIPTOR.name == "GetServiceStatusRequest" and self.meddle():
            self.reached = True
        else:
            self.at += 1
        return send()


class Proxied(Modelled):
    """SkyPilot in the lab, behind the fault proxy."""

    #: Each fault of the network, and how many calls in a row it strikes.
    _NETWORK = {  # noqa: RUF012
        "503": (proxy.Refuse(503, retry_after=1), 2),
        "429": (proxy.Refuse(429), 1),
        "401": (proxy.Refuse(401), math.inf),
        "dropped": (proxy.Drop(), 1),
        "cut reply": (proxy.LoseReply(), 1),
        "504": (proxy.DeliverLate(3), 1),
    }
    faults = {"cancelled": 3, "killed after": 3, "late": 1} | dict.fromkeys(_NETWORK, 1)

    def __init__(self, where, controller_home):
        self.front, self.controller_home = proxy.before(where), controller_home
        super().__init__(address.parse(where), address.parse(self.front.address))
        self.controller.create = functools.partial(self._create_in_turn, self.controller.create)
        #: The service that the last write asked to tear down.
        self.ending = None
        for name in ("status", "poll"):
            read = getattr(self.controller, name)
            setattr(self.controller, name, functools.partial(self._interfere, read))

    def close(self):
        super().close()
        self.front.close()

    def machines(self, name):
        folders = self.controller_home.glob("machines/*")
        return sum(folder.name.rpartition("-")[0] == name for folder in folders)

    def as_applied(self, live):
        """The service at the last version that has a task, which only its database tells."""
        query = "SELECT version, yaml_content FROM version_specs WHERE service_name = ?"
        file = self.controller_home / ".sky/serve/services.db"
        with contextlib.closing(sqlite3.connect(file)) as database:
            rows = database.execute(query, [live.name]).fetchall()
        if not (applied := [row for row in rows if row[1]]):
            return live
        version, text = max(applied)
        found = read_stored({"version": version, "yaml_content": text})
        return dataclasses.replace(
            live, version=version, load_stored=lambda: found, mentions=text.__contains__
        )

    def _create_in_turn(self, create, *args):
        """An API server can give one port to two clients' creates, and one of them then fails."""
        with filelock.FileLock(self.controller_home / "creates.lock"):
            return create(*args)

    def _write(self, name, write, *args, **options):
        def noted(*args, **options):
            self.ending = None
            reply = write(*args, **options)
            self.ending = args[0] if name == "terminate" else None
            return reply

        return super()._write(name, noted, *args, **options)

    def _attempt(self, action, fault):
        outcome = self._attempt_through_proxy(action, fault)
        # A teardown shows a second late. Pulumi takes longer to start, but this engine doesn't.
        wait_until(self._shows_teardown, interval=0.5)
        self.ending = None
        return outcome

    def _shows_teardown(self):
        live = self.ending and self.clean.find(self.ending, "service")
        return not live or live.status == "SHUTTING_DOWN"

    def _attempt_through_proxy(self, action, fault):
        if not fault or fault.name not in self._NETWORK:
            return super()._attempt(action, fault)
        before, (what, times) = len(self.front.faulted), self._NETWORK[fault.name]
        self.front.inject(what, skip=fault.at, times=times)
        outcome = super()._attempt(action, None)
        self.front.clear()
        self.front.deliver_delayed()
        return dataclasses.replace(outcome, reached=len(self.front.faulted) > before)

    def _send_write(self, write, *args, **options):
        return self._interfere(write, *args, **options)


class Cli:
    """The real CLI on the local controller. A signal comes soon after the run's first write."""

    faults = {"SIGINT": 1, "SIGKILL": 1}  # noqa: RUF012
    kill = "SIGKILL"

    def __init__(self, folder):
        self.folder, self.clean = folder, connect.connect(address.LOCAL)
        self.orphans = []

    def close(self):
        self.clean.close()
        end_orphans(self.orphans)

    def begin(self, stack, plugin):
        module = "pulumi_skyserve.native" if plugin else "pulumi_skyserve"
        self.stack = Stack(self.folder / stack, name=stack, module=module)
        self.plugin, self.resources = plugin, []

    def recorded(self):
        """An entry whose replacement is pending stands for a service that is already deleted."""
        held = [r for r in self.resources if not r.get("pendingReplacement")]
        current = [r["outputs"]["name"] for r in held if not r.get("delete")]
        return next(reversed(current), None), {r["outputs"]["name"] for r in held}

    def machines(self, name):
        return _unended(self.clean, name)

    def run(self, command, fault=None):
        words = ["destroy"] if command.program is None else self._prepare_up(command)
        words += ["--yes", "--skip-preview"]
        if fault:
            before = self._services()
            outcome = interrupt(
                self.stack,
                words,
                getattr(signal, fault.name),
                when=lambda: self._services() != before,
                delay=fault.at / 20,
                orphans=self.orphans,
            )
        else:
            result = self.stack.run(*words, ok=None)
            outcome = Outcome(not result.code, result.text)
        self.resources = self._resources()
        return outcome

    def roll_back(self, name, fault=None):
        before, reached = self._services(), False
        words = [sys.executable, "-m", "pulumi_skyserve", "rollback", name]
        with subprocess.Popen(
            words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as process:
            if fault:
                wait_until(lambda: process.poll() is not None or self._services() != before)
                time.sleep(fault.at / 20)
                reached = process.poll() is None
                process.send_signal(getattr(signal, fault.name))
            text, _ = process.communicate(timeout=300)
        assert "Traceback" not in text, text
        return Outcome(not process.returncode, text, reached)

    def _resources(self):
        """Read the backend's file, as an export spends a second on the passphrase."""
        (file,) = self.stack.folder.parent.glob(f"state/.pulumi/stacks/*/{self.stack.name}.json")
        found = json.loads(file.read_text())["checkpoint"].get("latest", {}).get("resources") or []
        return [r for r in found if "skyserve" in r["type"] and "providers" not in r["type"]]

    def _prepare_up(self, command):
        names = {r["urn"].rpartition("::")[2] for r in self.resources} - {command.resource}
        aliases = ", ".join(f"pulumi.Alias({name!r})" for name in names if command.alias)
        options = f"opts=pulumi.ResourceOptions(aliases=[{aliases}])"
        program = command.program | {"envs": command.program["envs"] | {"BOOT": "0.5"}}
        self.stack.service(command.resource, options, **program)
        words = ["up", "--refresh"] if command.refresh else ["up"]
        if command.replace and self.resources:
            words += ["--replace", self.resources[-1]["urn"]]
        return words

    def _services(self):
        return [
            (s.name, s.version, s.status == "SHUTTING_DOWN") for s in self.clean.status("service")
        ]


def _unended(controller, name):
    return sum(not row.failed for row in controller.find(name, "service").replicas)


def interrupt(stack, words, number, when, orphans, delay=0, group=False):
    """Send `pulumi` a signal once `when()` is true, and ready the stack for another run.

    A terminal sends it to the whole `group`. The processes that it started are added to `orphans`.
    """
    with stack.start(*words) as process:
        wait_until(lambda: process.poll() is not None or when(), timeout=300, interval=0.1)
        time.sleep(delay)
        reached = process.poll() is None
        if reached:
            with contextlib.suppress(psutil.NoSuchProcess):
                orphans += psutil.Process(process.pid).children(recursive=True)
            (os.killpg if group else os.kill)(process.pid, number)
        text, _ = process.communicate(timeout=300)
    if process.returncode == -signal.SIGKILL:
        # Pulumi's file backend empties these before it writes them.
        # See docs/reference/interruptions.md.
        for attributes in (stack.folder.parent / "state").rglob("*.attrs"):
            if not attributes.stat().st_size:
                attributes.unlink()
        stack.run("cancel", "--yes")
    return Outcome(not process.returncode, text, reached)


def end_orphans(orphans):
    """Each provider must end by itself. Pulumi's own helpers may not, so they are ended here."""
    for process in orphans:
        with contextlib.suppress(psutil.NoSuchProcess):
            words = " ".join(process.cmdline())
            if "pulumi.dynamic" in words or "pulumi-resource-skyserve" in words:
                wait_until(lambda: not machine.alive(process.pid))  # noqa: B023
            elif "pulumi-language" in words:
                process.kill()
