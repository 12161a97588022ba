"""The ssh:// transport: the skylet through a tunnel, with files and logs over ssh itself."""

import functools

from pulumi_skyserve.client.retrying import Link
from pulumi_skyserve.client.skypilot.skylet.transport import SkyletController
from pulumi_skyserve.client.skypilot.ssh import sessions
from pulumi_skyserve.client.skypilot.ssh.executor import SshExecutor
from pulumi_skyserve.client.skypilot.ssh.forwards import Forwards
from pulumi_skyserve.client.skypilot.ssh.tunnel import Tunnel
from pulumi_skyserve.model.address import Address


class SshController(SkyletController):
    def __init__(self, address: Address) -> None:
        self._tunnel, self._forwards = Tunnel(address), Forwards(address)
        self._link = link = Link()
        super().__init__(address, self._tunnel.target, SshExecutor(address, link), link)

    @functools.cached_property
    def _public_host(self) -> str:
        return sessions.real_host(self.address)

    def route_to(self, endpoint: str) -> str:
        return self._link.repeat(lambda _: self._forwards.url_of(endpoint))

    def close(self) -> None:
        super().close()
        self._forwards.close()
        self._tunnel.close()
