"""Where the local controller, the exporters and the gateways keep their files."""

import contextlib
import dataclasses
import fcntl
import hashlib
import os
import re
import stat
from pathlib import Path
from typing import IO

import platformdirs

from pulumi_skyserve.errors import SkyServeError

#: macOS allows 104 bytes for a Unix socket's path, Linux 108.
_MAX_SOCKET_PATH = 100
_SHELL_SAFE = re.compile(r"[\w/.+-]+")


@dataclasses.dataclass(unsafe_hash=True)
class Home:
    """The folder `SKYSERVE_HOME`, by default in the user's data folder."""

    root: Path

    def __post_init__(self) -> None:
        self.database = self.root / "controller.db"
        self.log = self.root / "controller.log"
        #: The controller holds this lock for as long as it lives.
        self.daemon_lock = self.root / "controller.lock"
        #: The load balancer that accepts new connections holds this lock.
        self.balancer_lock = self.root / "balancer.lock"
        #: Whoever is starting or stopping the controller holds this lock.
        self.start_lock = self.root / "start.lock"
        #: Clients put files here for the controller to take over.
        self.incoming = self.root / "incoming"
        self.services = self.root / "services"
        self.jobs = self.root / "jobs"
        self.gateways = self.root / "gateways"

    @classmethod
    def current(cls) -> "Home":
        chosen = os.environ.get("SKYSERVE_HOME") or platformdirs.user_data_dir("pulumi-skyserve")
        return cls(Path(chosen).expanduser().resolve())

    @property
    def socket(self) -> Path:
        return socket_path(self.root / "controller.sock", named_for=self.root)

    @property
    def balancer_socket(self) -> Path:
        return self.socket.with_suffix(".lb")

    @property
    def shell_safe_root(self) -> Path:
        """A path to the root that a shell script needn't quote: itself, or a link to it."""
        return self.root if _SHELL_SAFE.fullmatch(str(self.root)) else _in_tmp(self.root)

    def is_claimed(self, port: int) -> bool:
        """Whether a gateway routes to the local replica on this port, or has requests there."""
        for claim in self.gateways.glob(f"*/claims/{port}"):  # A killed Envoy leaves its claims.
            with (
                contextlib.suppress(FileNotFoundError),
                open(claim.parents[1] / "envoy.pid") as file,
            ):
                if is_locked(file):
                    return True
        return False

    def link(self) -> None:
        """Create the link `shell_safe_root` if it is missing. The system may clear /tmp."""
        if self.shell_safe_root != self.root:
            make_private(self.shell_safe_root.parent)
            with contextlib.suppress(FileExistsError):
                self.shell_safe_root.symlink_to(self.root)

    def unlink(self) -> None:
        if self.shell_safe_root != self.root:
            self.shell_safe_root.unlink(missing_ok=True)

    def deleted(self) -> bool:
        """Return whether the home is gone. Another error may be a network disk's brief failure."""
        for path in (self.database, self.services):
            try:
                path.stat()
            except FileNotFoundError:
                continue
            except OSError:
                pass
            return False
        return True

    def prepare(self) -> None:
        """Make the folders, and see that no other user can enter them."""
        for folder in (self.root, self.socket.parent, self.incoming):
            make_private(folder)


def socket_path(wanted: Path, named_for: Path | None = None) -> Path:
    """The path itself, or a short one in /tmp if it is too long for a Unix socket."""
    if len(os.fsencode(wanted)) <= _MAX_SOCKET_PATH:
        return wanted
    return _in_tmp(named_for or wanted).with_suffix(".sock")


def _in_tmp(path: Path) -> Path:
    # TMPDIR is ignored, as every client must find the same path, whatever its environment.
    digest = hashlib.sha256(os.fsencode(path)).hexdigest()[:24]
    return Path("/tmp", f"pulumi-skyserve-{os.getuid()}", digest)


def make_private(folder: Path) -> None:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        found = folder.lstat()
        if found.st_uid != os.getuid() or not stat.S_ISDIR(found.st_mode):
            raise SkyServeError(
                f"{folder} is not a folder of yours. Set SKYSERVE_HOME to one that is."
            )
        if found.st_mode & 0o077:
            folder.chmod(0o700)
    except OSError as error:
        raise SkyServeError(
            f"Can't use {folder}: {error.strerror}. Set SKYSERVE_HOME to a folder you can write."
        ) from None


def is_locked(pid_file: IO[str]) -> bool:
    """Whether a pid file's process still runs. Each holds its file's lock until it ends."""
    try:
        fcntl.flock(pid_file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False
