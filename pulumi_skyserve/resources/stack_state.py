"""What the engine shows no provider of its stack: the whole state, the backend, today's config."""

import contextlib
import dataclasses
import json
import threading
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar, cast

from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle.ownership.interrupted import InterruptedCreate
from pulumi_skyserve.lifecycle.unreachable import CONFIG
from pulumi_skyserve.model import address
from pulumi_skyserve.resources import backend, pulumi_cli
from pulumi_skyserve.task.document import as_map

Answer = TypeVar("Answer")
#: The `deployment` of `pulumi stack export`.
Deployment = Mapping[str, Any]

_KINDS: dict[str, tasks.Kind] = {"Service": "service", "Pool": "pool"}
_asking = threading.RLock()
_answers: dict[Hashable, Any] = {}


@dataclasses.dataclass(frozen=True)
class StackState:
    #: The URN of any of the stack's resources.
    urn: str

    @property
    def label(self) -> str:
        stack, project = self._names
        return f"{project}/{stack}/"

    @property
    def backend(self) -> str:
        return _once("backend", lambda: backend.of(pulumi_cli.running()))

    def recorded(self) -> set[str] | None:
        stack, project = self._names
        resources = _export(self._full_name).get("resources") or ()
        ours = [r for r in resources if r["urn"].startswith(f"urn:pulumi:{stack}::{project}::")]
        if not ours:
            return None
        # The id is the name, unless it was imported by another id. A secret name isn't a string.
        found = [(r.get("id"), r.get("outputs", {}).get("name")) for r in ours]
        return {name for pair in found for name in pair if isinstance(name, str)}

    def holds(self, word: str) -> bool:
        """Each format has its own place for a token, and some encrypt it."""
        for flags in ((), ("--show-secrets",)):
            resources = _export(self._full_name, *flags).get("resources") or ()
            if any(word in json.dumps(r.get("outputs")) for r in resources if _is_service(r)):
                return True
        return False

    def entry(self, organization: str) -> dict[str, Any] | None:
        """This resource's state as the run first read it."""
        resources = self.first_read(organization).get("resources") or ()
        return next((r for r in resources if r["urn"] == self.urn and not r.get("delete")), None)

    def first_read(self, organization: str = "") -> Deployment:
        """The state as the run first read it. Knowing the organization saves asking for it."""
        name = f"{organization}/{self.label.rstrip('/')}"
        return _once(self.label, lambda: _export(name if organization else self._full_name))

    def times_interrupted(self, owner: str) -> int:
        return sum(_owner(each) == owner for each in _pending_creates(self.first_read()))

    def interrupted_creates(self) -> list[InterruptedCreate]:
        deployment = self.first_read()
        if has_secret_controller(deployment):
            deployment = _export(self._full_name, "--show-secrets") or deployment
        return interrupted_creates(deployment)

    def config(self, key: str) -> str:
        """The config as it is now. A refresh or a delete is told only that of the state."""
        file = pulumi_cli.running().config_file
        words = ["config", "get", key, f"--stack={self._full_name}", f"--config-file={file}"]
        return _once(key, lambda: pulumi_cli.running().run(*words))

    def deletes_unreachable(self) -> bool:
        value = self.config(CONFIG).lower()
        if value not in ("", "true", "false"):
            raise SkyServeError(f"The config `{CONFIG}` must be true or false.")
        return value == "true"

    @property
    def _full_name(self) -> str:
        """A bare name would mean the stack of the user's default organization."""
        cli, stack = pulumi_cli.running(), self._names[0]
        name = cli.stack or _once("name", cli.full_stack_name)
        return name if name.rpartition("/")[2] == stack else stack

    @property
    def _names(self) -> tuple[str, str]:
        stack, _, rest = self.urn.removeprefix("urn:pulumi:").partition("::")
        return stack, rest.partition("::")[0]


def interrupted_creates(deployment: Deployment) -> list[InterruptedCreate]:
    """The creates that Pulumi began and never saw the end of, where their controller is known."""
    pending, found = _pending_creates(deployment), []
    for each in pending:
        where = each["inputs"].get("controller") or "local"
        if decrypted := as_map(where).get("plaintext"):
            where = json.loads(decrypted)
        if isinstance(where, str):
            create = InterruptedCreate(
                _owner(each),
                _KINDS[each["type"].rpartition(":")[2]],
                address.parse(where),
                times=sum(_owner(other) == _owner(each) for other in pending),
                kept=bool(each.get("protect") or each.get("retainOnDelete")),
            )
            found.append(create)
    return list(dict.fromkeys(found))


def has_secret_controller(deployment: Deployment) -> bool:
    """Whether `interrupted_creates` needs an export with `--show-secrets`."""
    controllers = (each["inputs"].get("controller") for each in _pending_creates(deployment))
    return any("ciphertext" in as_map(controller) for controller in controllers)


def _pending_creates(deployment: Deployment) -> list[dict[str, Any]]:
    operations = deployment.get("pending_operations") or ()
    resources = [each["resource"] for each in operations if each["type"] == "creating"]
    return [each for each in resources if _is_service(each) and _owner(each)]


def _is_service(resource: Mapping[str, Any]) -> bool:
    package, _, name = resource["type"].rpartition(":")
    return package in ("skyserve:index", "pulumi-python:dynamic/skyserve") and name in _KINDS


def _owner(resource: Mapping[str, Any]) -> str:
    return str(as_map(as_map(resource.get("inputs")).get("place")).get("owner", ""))


def _once(question: Hashable, ask: Callable[[], Answer]) -> Answer:
    """Ask once in a run, however many calls arrive together."""
    with _asking:
        if question not in _answers:
            _answers[question] = ask()
        return cast(Answer, _answers[question])


def _export(stack: str, *flags: str) -> Deployment:
    """Export the stack, which needs no lock. It is empty if that fails."""
    with contextlib.suppress(ValueError, KeyError, TypeError):
        text = pulumi_cli.running().run("stack", "export", f"--stack={stack}", *flags)
        return dict(json.loads(text)["deployment"])
    return {}
