"""A service's folder: its uploaded files by digest, a folder for each replica, and logs."""

import contextlib
import glob
import os
import re
import shutil
import stat
from collections.abc import Collection, Mapping
from pathlib import Path

from pulumi_skyserve import task as tasks
from pulumi_skyserve.controller.errors import RefusalError
from pulumi_skyserve.controller.store import logfile
from pulumi_skyserve.controller.store.records import ServiceRecord
from pulumi_skyserve.home import Home

#: Logs stay after their replicas, since a failure is often looked into after its rollback.
_KEPT_LOGS = 20


class ServiceFolder:
    def __init__(self, home: Home, record: ServiceRecord) -> None:
        self._home, self._incoming = home, home.incoming
        self.root = home.services / f"{record.name}-{record.hash[:8]}"
        self._content = self.root / "content"
        self._logs = self.root / "logs"

    def prepare(self) -> None:
        for folder in (self._content, self._logs):
            folder.mkdir(parents=True, exist_ok=True)

    def replica(self, replica_id: int) -> Path:
        return self.root / "replicas" / str(replica_id)

    def shell_safe_replica(self, replica_id: int) -> Path:
        """Return the replica's folder by a path that a shell script needn't quote."""
        self._home.link()
        return self._home.shell_safe_root / self.replica(replica_id).relative_to(self._home.root)

    def log(self, name: str | int) -> Path:
        """Return the path of a replica's log, or of the `controller` or `load_balancer` log."""
        return self._logs / (f"replica-{name}.log" if isinstance(name, int) else f"{name}.log")

    def content(self, reference: str) -> Path:
        return self._content / reference.removeprefix(tasks.CONTENT)

    def digests(self) -> set[str]:
        return set(os.listdir(self._content)) if self._content.is_dir() else set()

    def take(self, offered: Mapping[str, str], needed: Collection[str]) -> None:
        """Move a client's uploads into this folder. Fail if a needed digest is still missing."""
        for digest in set(needed) - self.digests():
            source = Path(offered.get(digest, ""))
            if not re.fullmatch("[0-9a-f]{64}", digest) or source.parent.parent != self._incoming:
                raise RefusalError(
                    "The task names files that were not sent, and the controller no longer has."
                )
            source.rename(self._content / digest)

    def unused_content(self, needed: Collection[str]) -> list[Path]:
        """Move unneeded content aside, and return its paths for the caller to delete."""
        trash = []
        for digest in self.digests() - set(needed):
            with contextlib.suppress(OSError):
                aside = self.root / f"trash-{os.urandom(8).hex()}"
                trash.append((self._content / digest).rename(aside))
        return trash

    def prune_logs(self, listed: Collection[int]) -> None:
        found = {int(re.findall(r"\d+", path.name)[0]) for path in self._logs.glob("replica-*")}
        for replica_id in sorted(found - set(listed))[:-_KEPT_LOGS]:
            logfile.remove(self.log(replica_id))


def placeholder_record(home: Home, name: str) -> ServiceRecord:
    """Return a record that leads to the folder of a service whose own record can't be read."""
    folders = home.services.glob(f"{glob.escape(name)}-{'?' * 8}")
    return ServiceRecord(name, hash=next((path.name[-8:] for path in folders), ""), port=-1)


def delete(*paths: Path) -> None:
    """Remove files or folders, even those that a replica made read-only. This blocks."""
    for path in paths:
        if not path.is_dir() or path.is_symlink():
            with contextlib.suppress(OSError):
                path.unlink()
            continue
        for parent, folders, _ in os.walk(path):
            for folder in (Path(parent, name) for name in folders):
                with contextlib.suppress(OSError):
                    if not folder.is_symlink():
                        folder.chmod(stat.S_IRWXU)
        shutil.rmtree(path, ignore_errors=True)
