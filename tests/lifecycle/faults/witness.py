"""What can be seen of a stack from outside: its services, their replicas and their answers."""

import contextlib
import dataclasses
import threading

import httpx
from click.testing import CliRunner

from pulumi_skyserve import cli
from pulumi_skyserve.client.errors import ControllerError
from pulumi_skyserve.model import statuses
from tests.support import traffic, wait_until
from tests.support.engine import QUICK, Engine

#: An autoscaler remembers a request for a minute, and the lab is slow on a busy machine.
_PATIENCE = 240


@dataclasses.dataclass(frozen=True)
class Answer:
    #: The label, and the page in the workdir.
    revision: tuple[str, str]
    key: str
    passes: bool


@dataclasses.dataclass(frozen=True)
class Bystander:
    """A service of another owner, which must never be touched."""

    name: str
    pid: int

    @classmethod
    @contextlib.contextmanager
    def on(cls, controller):
        engine = Engine("other", connect=lambda _: controller)
        made = engine.up(**QUICK, controller=str(controller.address))
        try:
            yield cls(made["name"], traffic.get(made["endpoint"])["pid"])
        finally:
            engine.destroy()


class Witness:
    def __init__(self, driver, stack, bystander):
        self.driver, self.controller = driver, driver.clean
        self.stack, self.bystander = stack, bystander

    def services(self):
        """The stack's services by name, whether or not its state has them."""
        found = {s.name: self._as_applied(s) for s in self.controller.status("service")}
        other = found[self.bystander.name]
        assert (other.version, traffic.get(other.endpoint)["pid"]) == (1, self.bystander.pid)
        mark = f"/{self.stack}/"
        staying = [s for s in found.values() if s.status != statuses.SHUTTING_DOWN]
        return {
            s.name: s for s in staying if s.mentions(mark) and mark in s.stored.annotation.owner
        }

    def current(self):
        name, _ = self.driver.recorded()
        live = name and self.controller.find(name, "service")
        return self._as_applied(live) if live and live.status != statuses.SHUTTING_DOWN else None

    def hides_task(self):
        """Whether SkyPilot shows a version that is only reserved, which the verbs refuse."""
        return not self.controller.find(self.driver.recorded()[0], "service").stored.task

    def _as_applied(self, live):
        return live if live.stored.task else self.driver.as_applied(live)

    def command(self, verb, *words):
        """Run `pulumi-skyserve` on the stack's service."""
        name, where = self.driver.recorded()[0], str(self.controller.address)
        line = [verb, name, *map(str, words), "--controller", where]
        result = CliRunner().invoke(cli.main, line, catch_exceptions=False)
        assert not result.exit_code, result.output
        return result.stdout

    def ask(self, live):
        """Send the program's check to the endpoint. A service at zero is woken for it."""
        if not live.stored.task.scaling.most:
            self.command("scale", 1)
        can = self.controller.capabilities
        may_wait = not (live.stored.task.scaling.least and can.keeps_routing)
        if not (live.stored.task.scaling.least or can.routes_at_once):
            wait_until(lambda: traffic.answers(live.endpoint), _PATIENCE, interval=1)

        def get(path, /, **params):
            def attempt():
                try:
                    return [traffic.get(live.endpoint, path, **params)]
                except httpx.HTTPStatusError as error:
                    if not (may_wait and error.response.status_code == 503):
                        raise
                return None

            return wait_until(attempt, _PATIENCE, interval=1)[0]

        def each_replica(path, /, **params):
            return [get(path, **params) for _ in range(max(2, 2 * live.ready_count))]

        labels = {reply["label"] for reply in each_replica("/")}
        pages, keys = (
            set(each_replica("/file", path="page")),
            set(each_replica("/env", name="TOKEN")),
        )
        assert len(labels) == len(pages) == len(keys) == 1, f"a mix serves: {labels, pages, keys}"
        verdicts = {(reply["verdict"], reply["colour"]) for reply in each_replica("/check")}
        return Answer((labels.pop(), pages.pop()), keys.pop(), verdicts == {("good", "red")})

    def when(self, condition):
        """Wait until the stack's service meets a condition, and return it."""
        pause = 1 if self.controller.capabilities.provisions else 0.1
        return wait_until(lambda: condition(live := self.current()) and live, _PATIENCE, pause)

    @contextlib.contextmanager
    def census(self):
        """Count the service's machines again and again, into the list that this yields."""
        name, counts, done = self.driver.recorded()[0], [], threading.Event()

        def count():
            while not done.wait(0.05):
                with contextlib.suppress(ControllerError):
                    counts.append(self.driver.machines(name))

        thread = threading.Thread(target=count)
        thread.start()
        try:
            yield counts
        finally:
            done.set()
            thread.join()


def is_at_rest(live):
    """Whether only the newest version has replicas, and they are all ready."""
    rows, task = [row for row in live.replicas if row.live], live.stored.task
    is_settled = all(row.ready and row.version == live.version for row in rows)
    return is_settled and (not task or task.scaling.least <= len(rows) <= task.scaling.most)


def is_drained(live):
    return all(row.status != statuses.SHUTTING_DOWN for row in live.replicas)


def is_asleep(live):
    return is_drained(live) and not any(row.live for row in live.replicas)
