"""Links in memory, which behave as ZeroMQ's do and can also lose, delay and repeat a message."""

import itertools
from collections import deque


class Network:
    def __init__(self, has_local_sockets):
        self.has_local_sockets = has_local_sockets
        self.listeners, self.serials = {}, itertools.count()
        self.cuts = []
        """Each is a worker's number, or None for all, and whether the way up or down is cut."""

    def deliver(self, target, message, is_upward):
        if all(cut not in self.cuts for cut in ((message.child, is_upward), (None, is_upward))):
            target.inbox.append(message)


class FakeLink:
    host = "simulated"

    def __init__(self, network, endpoint):
        self._network, self._key = network, endpoint.nonce
        self.inbox, self._backlog, self._children = deque(), [], {}
        self.address = self.local_path = self._parent = self._route = None
        if endpoint.listens:
            # As under `direct.ports`, a successor takes the port that has become free.
            addresses = (f"tcp://{self.host}:{port}" for port in itertools.count(42000))
            self.address = next(one for one in addresses if one not in network.listeners)
            network.listeners[self.address] = self
            if network.has_local_sockets:
                self.local_path = f"/link-{next(network.serials)}"
                network.listeners[self.local_path] = self

    def connect(self, address, local_path):
        self._parent = local_path if local_path in self._network.listeners else address
        self._backlog.clear()
        self.reconnect()

    def reconnect(self):
        """Makes the parent's route to us lead nowhere, until we send again."""
        self._route = b"%d" % next(self._network.serials)

    def routed(self, message):
        """Returns what now goes out, each message with its link and as that will receive it."""
        if message.route:
            child = self._children.get(message.route)
            is_connected = child and child._route == message.route
            return [(child, message._replace(route=b""))] if is_connected else []
        self._backlog.append(message)  # It goes to whoever admits us at that address, and whenever.
        parent = self._network.listeners.get(self._parent)
        if not parent or (self._parent == parent.address and self._key != parent._key):
            return []
        parent._children[self._route] = self
        backlog, self._backlog = self._backlog, []
        return [(parent, one._replace(route=self._route)) for one in backlog]

    def close(self):
        for place in (self.address, self.local_path):
            self._network.listeners.pop(place, None)
