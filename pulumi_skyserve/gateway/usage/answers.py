"""Reads the usage records on the gateway's machine. It needs no agent, and starts none."""

from pulumi_skyserve.gateway import launcher
from pulumi_skyserve.gateway.folder import Folder
from pulumi_skyserve.gateway.usage import ingest, records, store

Request = records.ReadUsage | records.ReadCounters

#: Of the lines that the agent has yet to read. Under heavy traffic there are always more.
_MOST_BATCHES = 64


def answer(folder: Folder, request: Request) -> records.Page | records.Counters:
    with store.opened(folder.usage) as stored:
        for _ in range(_MOST_BATCHES):
            if not ingest.step(stored, folder.access_log):
                break
        if isinstance(request, records.ReadUsage):
            return stored.page(request.start, request.stop)
        pids, routes = launcher.pids(folder), [e.route for e in folder.load().routes.values()]
        return records.Counters(
            bool(pids["agent"] and pids["envoy"]),
            [(route.controller, route.service, route.model) for route in routes],
            stored.series(),
        )
