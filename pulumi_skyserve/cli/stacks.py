"""What `--stack` reads from the Pulumi project in the current folder, through Pulumi's CLI."""

import contextlib
import dataclasses
import functools
import json
import subprocess
from collections.abc import Mapping
from typing import Any

from pulumi_skyserve import estimates
from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle.ownership.interrupted import InterruptedCreate
from pulumi_skyserve.model.annotation import Annotation
from pulumi_skyserve.resources import backend, stack_state
from pulumi_skyserve.resources.pulumi_cli import Cli
from pulumi_skyserve.task.document import as_map
from pulumi_skyserve.task.errors import printable

_PREFIX = "skyserve:"
#: The config that the command has a use for. `skyserve:secrets` is never read.
_CONFIG = (
    *("controller", "pool_controller", "workspace"),
    *("inline_files_kib", "price_catalog", "gpu_prices"),
)
_SECONDS = 60


@dataclasses.dataclass(frozen=True)
class Recorded:
    """A service or pool in a stack's state."""

    #: The resource's name in the Pulumi program.
    resource: str
    kind: tasks.Kind
    outputs: Mapping[str, Any] = dataclasses.field(repr=False)

    @property
    def name(self) -> str:
        return str(self.outputs["name"])

    @property
    def workspace(self) -> str:
        with contextlib.suppress(KeyError, TypeError, ValueError):  # Format 1 has no record.
            return str(json.loads(self.outputs["record"]).get("workspace", ""))
        return ""


@dataclasses.dataclass(frozen=True)
class Stack:
    name: str

    @functools.cached_property
    def recorded(self) -> list[Recorded]:
        """The stack's services. Secrets are decrypted only for a name, controller or workspace."""
        found = _services(self._deployment)
        if any(_is_encrypted(each.outputs) for each in found):
            found = _services(self._export("--show-secrets"))
        return found

    @functools.cached_property
    def gateways(self) -> list[str]:
        """The addresses of its own gateways, and of those that its services and keys are on."""
        found = _gateways(self._deployment)
        if not all(isinstance(each, str) for each in found):
            found = _gateways(self._export("--show-secrets"))
        return found

    @functools.cached_property
    def config(self) -> dict[str, str]:
        """The `skyserve:` keys, without that prefix."""
        entries = self._json("config", "--json")
        found = {}
        for key in _CONFIG:
            entry = entries.get(_PREFIX + key)
            if entry and "value" not in entry:  # It is encrypted.
                entry = self._json("config", "get", _PREFIX + key, "--json")
            if entry:
                found[key] = entry["value"]
        return found

    def find(self, word: str) -> Recorded | None:
        """The resource with this name or, failing that, the one whose service has this name."""
        found = [each for each in self.recorded if each.resource == word]
        by_service = [each for each in self.recorded if each.name == word]
        if len(found) != 1:
            found = by_service or found
        if len(found) > 1:
            listed = ", ".join(f"the {each.kind} {each.name}" for each in found)
            raise SkyServeError(
                f"The stack {self.name!r} has several resources named {word!r}: {listed}. Give "
                "one of those names, with --controller in place of --stack if they are the same."
            )
        return found[0] if found else None

    def names(self, owner: str) -> bool:
        """Whether an annotation's owner names this stack, in whichever backend."""
        return f"/{self._label}/" in f"/{owner}"

    def owns(self, annotation: Annotation) -> bool:
        """Whether a service that the state lacks may be this stack's."""
        return self.names(annotation.owner) and annotation.backend in ("", self.backend)

    @functools.cached_property
    def backend(self) -> str:
        return backend.of(Cli(stack=self.name))

    @functools.cached_property
    def interrupted_creates(self) -> list[InterruptedCreate]:
        deployment = self._deployment
        if stack_state.has_secret_controller(deployment):
            deployment = self._export("--show-secrets")
        return stack_state.interrupted_creates(deployment)

    @functools.cached_property
    def _label(self) -> str:
        """`PROJECT/STACK`. An empty state names no project, so Pulumi is asked."""
        for resource in self._deployment.get("resources") or ():
            stack, project = resource["urn"].removeprefix("urn:pulumi:").split("::")[:2]
            return f"{project}/{stack}"
        return (Cli(stack=self.name).full_stack_name() or self.name).split("/", 1)[-1]

    @functools.cached_property
    def _deployment(self) -> stack_state.Deployment:
        return self._export()

    def _export(self, *flags: str) -> stack_state.Deployment:
        return as_map(self._json("stack", "export", *flags).get("deployment"))

    def _json(self, *words: str) -> dict[str, Any]:
        command = ["pulumi", *words, "--non-interactive", "--color=never", f"--stack={self.name}"]
        try:
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS, check=True
            )
            return dict(json.loads(done.stdout))
        except subprocess.CalledProcessError as error:
            cause = " ".join(error.stderr.decode(errors="replace").split()).removeprefix("error: ")
        except subprocess.TimeoutExpired:
            cause = f"`pulumi` gave no answer in {_SECONDS} s"
        except OSError as error:
            cause = f"`pulumi` can't be run ({error.strerror})"
        except (ValueError, TypeError):
            cause = "`pulumi` printed no JSON"
        raise SkyServeError(
            f"Can't read the stack {self.name!r}: {printable(cause).rstrip('.')}. Run this in its "
            "project's folder, or give --controller and the service's own name instead."
        )


def _services(deployment: stack_state.Deployment) -> list[Recorded]:
    """The services and pools, except those pending deletion: replaced, or gone from the program."""
    found = []
    for resource in deployment.get("resources") or ():
        outputs = _decrypted(as_map(resource.get("outputs")))
        kind = estimates.KINDS.get(resource["type"])
        if kind and not resource.get("delete") and outputs.keys() >= {"name", "controller"}:
            found.append(Recorded(resource["urn"].split("::", 3)[3], kind, outputs))
    return found


def _gateways(deployment: stack_state.Deployment) -> list[Any]:
    """An address that is still encrypted is a map."""
    found: list[Any] = []
    for resource in deployment.get("resources") or ():
        package, _, kind = resource["type"].rpartition(":")
        if package in ("skyserve:index", "pulumi-python:dynamic/skyserve"):
            outputs = _decrypted(as_map(resource.get("outputs")))
            given = outputs.get("address" if kind == "Gateway" else "gateways") or []
            listed = given if isinstance(given, list) else [given]
            found += _decrypted({str(n): each for n, each in enumerate(listed)}).values()
    return found


def _decrypted(outputs: Mapping[str, Any]) -> dict[str, Any]:
    """Unwrap the secrets, which `--show-secrets` exports as JSON text inside a map."""
    opened = dict(outputs)
    for name, value in outputs.items():
        with contextlib.suppress(KeyError):
            opened[name] = json.loads(as_map(value)["plaintext"])
    return opened


def _is_encrypted(outputs: Mapping[str, Any]) -> bool:
    return any(
        "ciphertext" in as_map(outputs.get(name)) for name in ("name", "controller", "record")
    )
