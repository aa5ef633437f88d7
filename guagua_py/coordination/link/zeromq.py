"""Implements the link on ZeroMQ with CURVE encryption. No other module imports zmq.

Roles of one user on one machine take a Unix socket in a private folder, which needs no cipher.
The cipher would triple the time of a large round.
"""

import errno
import hashlib
import math
import os
import secrets
import socket
import struct
from contextlib import suppress
from pathlib import Path
from typing import Any

import zmq
from zmq.utils import z85

from guagua_py.coordination.link import Endpoint, Message, MessageKind
from guagua_py.coordination.store.credentials import find_secret
from guagua_py.errors import InputError, MachineError
from guagua_py.keys import IN_MEMORY

MAX_MESSAGE_BYTES = (1 << 31) - 1
_HEADER = struct.Struct(">BIQI")
_KINDS = {kind.value: kind for kind in MessageKind}


class ZeroMqLink:
    def __init__(self, endpoint: Endpoint) -> None:
        servers = endpoint.zookeeper.servers
        secret = "" if servers == IN_MEMORY else find_secret(endpoint.zookeeper) or ""
        secret_key = z85.encode(hashlib.sha256(f"{endpoint.nonce}:{secret}".encode()).digest())
        self._keys = secret_key, zmq.curve_public(secret_key)
        self._stall_milliseconds = int(1000 * min(max(endpoint.stall_timeout, 1), 3600))
        self._context = zmq.Context()
        self._poller = zmq.Poller()
        self._hub: Any = None
        self._authenticator: Any = None
        self._parent: Any = None
        host = endpoint.host or _host_towards(servers)
        self.host = host or socket.gethostname()
        self.address: str | None = None
        self.local_path: str | None = None
        if endpoint.listens:
            try:
                self._hub = self._socket(zmq.ROUTER)
                if not endpoint.host:  # First: options apply to the binds after them.
                    self._listen_locally(endpoint.scratch)
                self._listen(host, endpoint.ports)
            except BaseException:
                self.close()
                raise

    def connect(self, address: str, local_path: str | None) -> None:
        if self._parent:
            self._poller.unregister(self._parent)
            self._parent.close()
        self._parent = self._socket(zmq.DEALER)
        if local_path and _is_our_socket(local_path):
            self._parent.connect(f"ipc://{local_path}")
        else:
            self._parent.curve_secretkey, self._parent.curve_publickey = self._keys
            self._parent.curve_serverkey = self._keys[1]
            # TCP doubles its pauses, and would come back long after a cut link does.
            self._parent.tcp_maxrt = self._parent.connect_timeout = self._stall_milliseconds
            self._parent.connect(address)

    def send(self, message: Message) -> None:
        frames = [_HEADER.pack(*message[:4]), message.payload]
        if message.route:
            _send(self._hub, [message.route, *frames])
        elif self._parent:
            _send(self._parent, frames)

    def receive(self, seconds: float) -> Message | None:
        for source, _ in self._poller.poll(math.ceil(1000 * seconds)):
            if source is self._authenticator:
                self._admit(source.recv_multipart())
                continue
            route = source.recv() if source is self._hub else b""
            if len(header := source.recv()) != _HEADER.size:
                raise InputError("A role runs another release of guagua-py. Give all the same one.")
            kind, child, ticket, iteration = _HEADER.unpack(header)
            body = source.recv(copy=False)  # A large payload stays in ZeroMQ's buffer.
            payload = body.bytes if len(body) < zmq.COPY_THRESHOLD else body.buffer.toreadonly()
            return Message(_KINDS[kind], child, ticket, iteration, payload, route)
        return None

    def close(self) -> None:
        self._context.destroy(linger=0)

    def _listen_locally(self, folder: Path) -> None:
        path = str(folder.absolute() / f"link-{secrets.token_hex(4)}")
        with suppress(zmq.ZMQError):  # The path may be too long for a socket.
            self._hub.bind(f"ipc://{path}")
            self.local_path = path

    def _listen(self, host: str | None, ports: range | None) -> None:
        if host is None:
            raise InputError("Cannot tell which address to listen on. Set guagua.direct.host.")
        self._authenticator = self._context.socket(zmq.REP)
        self._authenticator.bind("inproc://zeromq.zap.01")
        self._poller.register(self._authenticator, zmq.POLLIN)
        self._hub.curve_secretkey, self._hub.curve_publickey = self._keys
        self._hub.curve_server = True
        for port in ports or "*":
            try:
                self._hub.bind(f"tcp://{socket.gethostbyname(host)}:{port}")
            except (OSError, zmq.ZMQError) as error:
                if error.errno == errno.EADDRINUSE:
                    continue
                raise InputError(
                    f"Cannot listen on {host}: {error}. "
                    "See guagua.direct.host and guagua.direct.ports."
                ) from error
            self.address = self._hub.last_endpoint.decode()
            return
        raise MachineError(
            f"Cannot listen on {host}: every port that guagua.direct.ports allows is taken. "
            "Widen that range, since each role that listens on a machine needs a port of its own."
        )

    def _admit(self, request: list[bytes]) -> None:
        """Answers ZeroMQ's question about a handshake, and admits only the job's own key."""
        is_ours = request[5:] == [b"CURVE", z85.decode(self._keys[1])]
        _send(self._authenticator, [*request[:2], b"200" if is_ours else b"400", b"", b"", b""])

    def _socket(self, kind: int) -> Any:
        made = self._context.socket(kind)
        made.maxmsgsize, made.linger, made.tcp_keepalive = MAX_MESSAGE_BYTES, 0, 1
        self._poller.register(made, zmq.POLLIN)
        return made


def _send(target: Any, frames: list[Any]) -> None:
    with suppress(zmq.Again):  # The peer is gone, and its successor will ask again.
        target.send_multipart(frames, zmq.NOBLOCK, copy=False)


def _is_our_socket(path: str) -> bool:
    """Tries the socket, since a shared disk may show one that listens on another machine."""
    with suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
        if os.stat(path).st_uid == os.getuid():
            probe.settimeout(1)
            probe.connect(path)
            return True
    return False


def _host_towards(servers: str) -> str | None:
    """Returns this machine's address on the route to ZooKeeper, without sending a packet."""
    if servers == IN_MEMORY:
        return "127.0.0.1"
    for server in servers.partition("/")[0].split(","):
        with suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.connect((server.strip().partition(":")[0], 1))
            return str(probe.getsockname()[0])
    return None
