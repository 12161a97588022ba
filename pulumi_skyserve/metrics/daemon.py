"""Exporters that outlive the process that started them.

Each holds a lock on its pid file for as long as it lives. A pid is trusted only while that lock is
held, so one that the system has given to another process is never signalled.
"""

import contextlib
import dataclasses
import fcntl
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import psutil

from pulumi_skyserve import processes
from pulumi_skyserve.client.skypilot import credentials
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.home import Home, is_locked
from pulumi_skyserve.metrics.settings import Settings
from pulumi_skyserve.model import sky_config
from pulumi_skyserve.pricing.prices import Prices
from pulumi_skyserve.task.document import digest

#: The settings travel in this variable, as they may hold passwords and command lines are public.
SETTINGS_VARIABLE = "SKYSERVE_EXPORTER_SETTINGS"

_FOR_API_SERVER = (
    *(credentials.TOKEN, sky_config.ENDPOINT, credentials.COOKIES),
    *("NETRC", "SKYPILOT_USER", "SKYPILOT_USER_ID"),
)
#: What each transport needs in order to log in.
_LOGIN_VARIABLES = {"http": _FOR_API_SERVER, "https": _FOR_API_SERVER, "ssh": ("SSH_AUTH_SOCK",)}
_STOP_SECONDS = 15


@dataclasses.dataclass(frozen=True)
class Instance:
    process: psutil.Process
    #: Tells a resource's exporter from that of the resource which replaces it.
    token: str
    launch_id: str


@dataclasses.dataclass(frozen=True)
class Daemon:
    """Starts, finds and stops one resource's exporter on this machine."""

    home: Home
    owner: str

    @property
    def folder(self) -> Path:
        return self.home.root / "exporters" / digest(self.owner)[:16]

    @property
    def log(self) -> Path:
        return self.folder / "exporter.log"

    def running(self) -> list[Instance]:
        return [found for path in self.folder.glob("*.json") if (found := _read_pid_file(path))]

    def start(self, settings: Settings, token: str, launch_id: str) -> None:
        """Start an exporter in place of any that runs here, and wait until it listens."""
        self.home.prepare()
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise SkyServeError(f"Can't make {self.folder}: {error.strerror}.") from None
        names = _LOGIN_VARIABLES.get(settings.controller.scheme, ())
        extra = {name: os.environ[name] for name in names if name in os.environ}
        extra |= sky_config.paths()
        extra["SKYSERVE_HOME"] = str(self.home.root)
        extra[SETTINGS_VARIABLE] = json.dumps(_with_absolute_catalog(settings).to_json())
        with processes.locked(self.folder / "start.lock"):
            self.stop()
            try:
                arguments = [self.owner, token, launch_id]
                processes.start_daemon(__package__, arguments, self.log, os.environ, extra)
            except processes.StartError as error:
                self.stop()
                raise SkyServeError(f"The exporter did not start: {error}") from None

    def stop(self, token: str | None = None) -> None:
        """End the exporter that has this token, or any, and wait until it has gone."""
        for found in self.running():
            if token in (None, found.token):
                _terminate(found.process)
                (self.folder / f"{found.process.pid}.json").unlink(missing_ok=True)

    @contextlib.contextmanager
    def pid_file(self, token: str, launch_id: str) -> Iterator[IO[str]]:
        """Called by the exporter itself. The file appears complete and already locked."""
        descriptor, draft = tempfile.mkstemp(dir=self.folder)
        with open(descriptor, "w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            fields = {"pid": os.getpid(), "token": token, "fingerprint": launch_id}
            print(json.dumps(fields), file=file, flush=True)
            os.replace(draft, self.folder / f"{os.getpid()}.json")
            yield file


def _with_absolute_catalog(settings: Settings) -> Settings:
    """A daemon starts in the root folder, and without our environment."""
    catalog = Prices.read(settings.prices).catalog
    if os.path.isdir(folder := os.path.expanduser(catalog)):
        catalog = os.path.abspath(folder)
    return dataclasses.replace(settings, prices={**settings.prices, "price_catalog": catalog})


def _read_pid_file(path: Path) -> Instance | None:
    """The exporter that wrote this file, if it still runs. A stale file is removed."""
    with contextlib.suppress(FileNotFoundError, ValueError, psutil.Error), open(path) as file:
        fields = json.load(file)
        # This comes before the lock is tried, so that psutil won't signal a reused pid.
        process = psutil.Process(fields["pid"])
        if is_locked(file):
            return Instance(process, fields["token"], fields["fingerprint"])
    path.unlink(missing_ok=True)
    return None


def _terminate(process: psutil.Process) -> None:
    for send in (process.terminate, process.kill):
        with contextlib.suppress(psutil.NoSuchProcess):
            send()
        if not processes.running(process) or processes.wait_for_exit(process.pid, _STOP_SECONDS):
            return
    raise SkyServeError(f"The exporter (pid {process.pid}) can't be stopped. End it by hand.")
