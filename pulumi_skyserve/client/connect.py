"""Returns the controller for an address. Each transport is imported only when it is used."""

import atexit
import os
import threading

from pulumi_skyserve.client.interface import Controller
from pulumi_skyserve.home import Home
from pulumi_skyserve.model.address import Address

_lock = threading.Lock()
_shared: dict[tuple[Address, str | None], Controller] = {}


def connect(address: Address, *, start: bool = True) -> Controller:
    """A new controller, which the caller closes. `start=False` never starts the local one."""
    if address.scheme == "local":
        from pulumi_skyserve.client.local.transport import LocalController

        return LocalController(Home.current(), start=start)
    if address.scheme == "grpc":
        from pulumi_skyserve.client.skypilot.skylet.transport import SkyletController

        return SkyletController(address)
    if address.scheme == "ssh":
        from pulumi_skyserve.client.skypilot.ssh.transport import SshController

        return SshController(address)
    from pulumi_skyserve.client.skypilot.rest.transport import ApiServerController

    return ApiServerController(address)


def shared(address: Address) -> Controller:
    """The controller that this whole process uses for an address, closed at exit."""
    key = (address, os.environ.get("SKYSERVE_HOME"))
    with _lock:
        if key not in _shared:
            _shared[key] = connect(address)
            atexit.register(_shared[key].close)
        return _shared[key]
