"""The objects that every part of the daemon shares."""

import logging
from collections.abc import Iterable

from pulumi_skyserve.controller.errors import StoreError
from pulumi_skyserve.controller.process.balancer import Balancer
from pulumi_skyserve.controller.reconcile.port_guard import PortRegistry
from pulumi_skyserve.controller.reconcile.probe import Prober
from pulumi_skyserve.controller.store.database import Store
from pulumi_skyserve.controller.store.records import Record
from pulumi_skyserve.controller.telemetry import ControllerMetrics
from pulumi_skyserve.home import Home

log = logging.getLogger("controller")


class Runtime:
    def __init__(self, home: Home, store: Store) -> None:
        self.home, self.store = home, store
        self.prober = Prober()
        self.metrics = ControllerMetrics()
        self.balancer = Balancer(home)
        self.ports = PortRegistry()
        #: True while the daemon shuts down. It then launches nothing more.
        self.stopping = False

    def persist(self, *save: Record, delete: Iterable[Record] = ()) -> None:
        """Record what has already happened. On a full disk the write is deferred."""
        try:
            self.store.write(*save, delete=delete, defer=True)
        except StoreError as error:
            log.error("%s", error)
