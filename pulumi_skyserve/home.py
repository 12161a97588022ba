"""Where the local controller and the exporters keep their files."""

import dataclasses
import hashlib
import os
import stat
from pathlib import Path

import platformdirs

from pulumi_skyserve.errors import SkyServeError

#: macOS allows 104 bytes for a Unix socket's path, Linux 108.
_MAX_SOCKET_PATH = 100


@dataclasses.dataclass(unsafe_hash=True)
class Home:
    """The folder `SKYSERVE_HOME`, by default in the user's data folder."""

    root: Path

    def __post_init__(self) -> None:
        self.database = self.root / "controller.db"
        self.log = self.root / "controller.log"
        #: The controller holds this lock for as long as it lives.
        self.daemon_lock = self.root / "controller.lock"
        #: Whoever is starting or stopping the controller holds this lock.
        self.start_lock = self.root / "start.lock"
        #: Clients put files here for the controller to take over.
        self.incoming = self.root / "incoming"
        self.services = self.root / "services"
        self.jobs = self.root / "jobs"

    @classmethod
    def current(cls) -> "Home":
        chosen = os.environ.get("SKYSERVE_HOME") or platformdirs.user_data_dir("pulumi-skyserve")
        return cls(Path(chosen).expanduser().resolve())

    @property
    def socket(self) -> Path:
        inside = self.root / "controller.sock"
        if len(os.fsencode(inside)) <= _MAX_SOCKET_PATH:
            return inside
        # TMPDIR is ignored, as every client must find the same path, whatever its environment.
        digest = hashlib.sha256(os.fsencode(self.root)).hexdigest()[:24]
        return Path("/tmp", f"pulumi-skyserve-{os.getuid()}", f"{digest}.sock")

    def prepare(self) -> None:
        """Make the folders, and see that no other user can enter them."""
        for folder in (self.root, self.socket.parent, self.incoming):
            _make_private(folder)


def _make_private(folder: Path) -> None:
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
