"""Sharing the process's file descriptors among its services. This module does no I/O."""

#: These descriptors are kept for the event loop, the link to the daemon, and logs.
_RESERVED = 48
#: One service may use this many times what it leaves free, and so four fifths at most.
_SHARE = 4


class Capacity:
    def __init__(self, descriptors: int) -> None:
        self.listeners = 0
        self.clients = 0
        #: The number of idle connections to replicas that are kept for later requests.
        self.spare = 0
        self.most_spare = descriptors // 8
        self._usable = descriptors - _RESERVED - self.most_spare

    @property
    def free(self) -> int:
        """How many more clients fit. Each may need a second descriptor, for its replica."""
        return (self._usable - self.listeners) // 2 - self.clients

    def admits(self, clients: int) -> bool:
        """Whether a service that has this many clients may accept another."""
        return self.free * _SHARE > clients
