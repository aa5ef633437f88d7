"""Runs real ZooKeeper servers, alone or as an ensemble, that can be killed and restarted."""

import socket
from collections.abc import Sequence
from pathlib import Path

from guagua_py.launch.private_zookeeper import (
    JavaServer,
    await_serving,
    find_classpath,
    start_server,
)
from sandbox.network import LOOPBACK, Host
from sandbox.ports import reserved_port


class Ensemble:
    def __init__(
        self,
        folder: Path,
        size: int = 1,
        options: dict[str, object] | None = None,
        flags: tuple[str, ...] = (),
        hosts: Sequence[Host] = (),
    ) -> None:
        self._hosts = hosts or [LOOPBACK] * size
        self.ports = [reserved_port() for _ in range(size)]
        self._places = [(self._hosts[n].address, port) for n, port in enumerate(self.ports)]
        self.address = ",".join(f"{host}:{port}" for host, port in self._places)
        self._folder = folder
        self._flags = flags
        self._options: dict[str, object] = {"initLimit": 120, "syncLimit": 20} | (options or {})
        for number, host in enumerate(self._hosts if size > 1 else (), 1):
            self._options[f"server.{number}"] = (
                f"{host.address}:{reserved_port()}:{reserved_port()}"
            )
        self.servers: dict[int, JavaServer] = {}

    def start(self, *numbers: int) -> None:
        """Starts those servers, or all of them."""
        started = numbers or range(len(self.ports))
        for number in started:
            folder = self._folder / str(number)
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "myid").write_text(str(number + 1))
            address, port = self._places[number]
            options = {"clientPortAddress": address, "clientPort": port} | self._options
            with self._hosts[number].entered():
                self.servers[number] = start_server(find_classpath(), folder, options, *self._flags)
        for number in started:
            await_serving(self.servers[number], self.ports[number], self._hosts[number].address)

    def leader(self) -> int:
        for number in self.servers:
            with socket.create_connection(self._places[number], 5) as probe:
                probe.sendall(b"srvr")
                if b"Mode: follower" not in probe.makefile("rb").read():
                    return number
        raise LookupError("the ensemble has no leader")

    def kill(self, *numbers: int) -> None:
        """Kills those servers, or all of them, with SIGKILL. Their data stays."""
        for number in numbers or list(self.servers):
            self.servers.pop(number).stop()
