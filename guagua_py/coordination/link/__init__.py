"""Defines the few operations that the direct transport needs from a network.

A link may lose, delay or repeat any message. The protocol in `direct.py` allows for all three.
"""

from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple, Protocol

from guagua_py.coordination.store.credentials import ZooKeeperOptions


class MessageKind(IntEnum):
    TASK = 1
    """A parent sends the master's last result, under a ticket that it never uses again."""
    RESULT = 2
    """A child answers the task with this ticket."""
    PING = 3
    """A child that has heard nothing for a while says that it is there."""
    PONG = 4
    """The parent answers a ping with the ticket that it waits for, if any."""
    REPEAT = 5
    """The child is not working on that ticket, so the task or its result may be lost."""


class Message(NamedTuple):
    kind: MessageKind
    child: int
    """This is the worker at the lower end, whichever way the message goes."""
    ticket: int = 0
    iteration: int = 0
    payload: bytes | memoryview = b""
    route: bytes = b""
    """This names the connection to a child. It is empty for the connection to the parent."""


@dataclass(frozen=True)
class Endpoint:
    """Says how a role's link is opened."""

    zookeeper: ZooKeeperOptions
    nonce: str
    """The key is made from this and the ZooKeeper secret. Links with other keys are refused."""
    listens: bool
    host: str | None
    ports: range | None
    scratch: Path
    stall_timeout: float
    """A connection that delivers nothing of what is sent for this long is made anew."""


class Link(Protocol):
    """Holds one role's connection to its parent, and those that its children make to it."""

    host: str
    address: str | None
    """A link that listens takes connections here."""
    local_path: str | None
    """It may also take them on this Unix socket."""

    def connect(self, address: str, local_path: str | None) -> None:
        """Replaces the connection to the parent, without waiting for the new one."""

    def send(self, message: Message) -> None:
        """Never waits, and drops a message that has nowhere to go."""

    def receive(self, seconds: float) -> Message | None:
        """Returns the next message. It may return None before the time is up."""

    def close(self) -> None: ...
