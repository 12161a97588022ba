"""What `/targets` serves: the ready replicas, for Prometheus's HTTP service discovery."""

import urllib.parse
from collections.abc import Iterable, Sequence
from typing import Any

from pulumi_skyserve.client.interface import Controller
from pulumi_skyserve.metrics import polling
from pulumi_skyserve.model.snapshot import Snapshot

Group = dict[str, Any]


class Discovery:
    """Replicas keep serving while their controller is slow or down, so its last list is kept."""

    def __init__(self, controller: Controller, services: Sequence[str] = ()) -> None:
        self._controller, self._names = controller, sorted(set(services))
        self._poller = polling.Poller("the replicas", self._read)

    def groups(self, seconds: float) -> list[Group] | None:
        """None until the controller has answered once."""
        polling.refresh([self._poller], seconds)
        return self._poller.last

    def _read(self) -> list[Group]:
        found = self._controller.status("service", self._names or None, polling.READ_SECONDS)
        unknown = {seen.name for seen in found if seen.replicas_unknown}
        kept = [each for each in self._poller.last or () if each["labels"]["service"] in unknown]
        return groups(found, str(self._controller.address)) + kept


def groups(snapshots: Iterable[Snapshot], controller: str) -> list[Group]:
    found = []
    for seen in snapshots:
        for row in seen.replicas:
            if not row.ready or not (url := _url(row.endpoint)):
                continue
            labels = {
                "controller": controller,
                "service": seen.name,
                "version": str(row.version),
                "replica": str(row.replica_id),
                "__scheme__": url.scheme,
                # Behind a Kubernetes ingress, replicas share a host and each has a path.
                "__metrics_path__": f"{url.path.rstrip('/')}/metrics",
            }
            found.append({"targets": [url.netloc], "labels": labels})
    return found


def _url(endpoint: str | None) -> urllib.parse.SplitResult | None:
    """None for a malformed endpoint, so that it doesn't fail the whole list."""
    try:
        url = urllib.parse.urlsplit(endpoint or "")
    except ValueError:
        return None
    return url if url.scheme in ("http", "https") and url.hostname else None
