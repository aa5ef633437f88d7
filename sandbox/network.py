"""Makes hosts with an address each: network namespaces, joined by veth pairs to one bridge.

The bridge lies in a private namespace too, with no route out, and all of it ends with this process.
That takes iproute2 and root, or else a shell from `unshare --map-root-user --net`.
"""

import ctypes
import os
import subprocess
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

_CLONE_NEWNET = 0x40000000
_OWN_NAMESPACE = "/proc/thread-self/ns/net"


def _libc(function: str, *arguments: int) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        raise OSError(ctypes.get_errno(), f"{function} failed: {os.strerror(ctypes.get_errno())}")


def enter(path: str) -> None:
    """Moves this thread to a namespace, whose `path` may have come from another process."""
    with open(path) as namespace:
        _libc("setns", namespace.fileno(), _CLONE_NEWNET)


@contextmanager
def _returning() -> Iterator[None]:
    with open(_OWN_NAMESPACE) as earlier:
        try:
            yield
        finally:
            enter(f"/proc/self/fd/{earlier.fileno()}")


class Host:
    """Stands for this machine's loopback, where the sandbox's servers run by default."""

    address = "127.0.0.1"

    def entered(self) -> AbstractContextManager[None]:
        """Puts the sockets, threads and processes that this thread makes meanwhile on the host."""
        return nullcontext()


LOOPBACK = Host()


class Namespace(Host):
    def __init__(self, address: str, stack: ExitStack) -> None:
        self.address = address
        with _returning():
            _libc("unshare", _CLONE_NEWNET)
            descriptor = os.open(_OWN_NAMESPACE, os.O_RDONLY)
        stack.callback(os.close, descriptor)
        self.path = f"/proc/{os.getpid()}/fd/{descriptor}"
        self.run("ip link set lo up")

    @contextmanager
    def entered(self) -> Iterator[None]:
        with _returning():
            enter(self.path)
            yield

    def run(self, *commands: str) -> None:
        with self.entered():
            for command in commands:
                subprocess.run(command.split(), check=True, timeout=30)


class Network:
    """Holds the hosts. Inside `with`, this thread is at the bridge, from where it reaches all."""

    def __enter__(self) -> "Network":
        self.hosts: dict[str, Namespace] = {}
        with ExitStack() as stack:
            self._switch = Namespace("10.0.0.1", stack)
            self._switch.run(
                "ip link add name switch address 02:00:00:00:00:01 type bridge",
                f"ip address add {self._switch.address}/24 dev switch",
                "ip link set dev switch up",
            )
            stack.enter_context(self._switch.entered())
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def host(self, name: str) -> Namespace:
        """Returns the host of that name, which is made on first use."""
        if name not in self.hosts:
            host = self.hosts[name] = Namespace(f"10.0.0.{len(self.hosts) + 2}", self._stack)
            self._switch.run(
                f"ip link add name {name} type veth peer name eth0 netns {host.path}",
                f"ip link set dev {name} master switch up",
            )
            host.run(f"ip address add {host.address}/24 dev eth0", "ip link set dev eth0 up")
        return self.hosts[name]

    def shape(self, name: str, megabits: int) -> None:
        """Limits the host's link in each direction, with room for a burst of a millisecond."""
        bucket = f"root tbf rate {megabits}mbit burst {megabits * 125} latency 100ms"
        self.host(name).run(f"tc qdisc replace dev eth0 {bucket}")
        self._switch.run(f"tc qdisc replace dev {name} {bucket}")

    @contextmanager
    def cut(self, name: str) -> Iterator[None]:
        """Drops all that the host sends or is sent. Its own interface stays up."""
        self._switch.run(f"ip link set dev {name} nomaster")
        try:
            yield
        finally:
            self._switch.run(f"ip link set dev {name} master switch")

    @contextmanager
    def blocked(self, name: str, ports: str) -> Iterator[None]:
        """Lets no answer out from the host's TCP ports, such as `42000-42099`, like a firewall."""
        rule = f"ipproto tcp sport {ports} blackhole"
        self.host(name).run(f"ip rule add {rule}")
        try:
            yield
        finally:
            self.host(name).run(f"ip rule delete {rule}")
