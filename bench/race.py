"""What the races share: a row of the table, and finding, running and tuning a peer."""

import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from bench.common import spread
from guagua_py.launch.local.processes import thread_limits
from guagua_py.launch.private_zookeeper import find_java

Choice = TypeVar("Choice")

HEADINGS = ("Work", "Peer", "Ours", "Peer's", "Peer's over ours", "Target", "Verdict", "Notes")
_UNITS = {"s": 1, "ms": 1e3, "µs": 1e6, "MB": 1}
_VERSION = "import importlib.metadata as m, sys; print(m.version(sys.argv[1]))"


@dataclass(frozen=True)
class Result:
    work: str
    peer: str
    ours: list[float]
    theirs: list[float]
    unit: str
    target: float | None
    notes: str = ""

    def cells(self) -> list[object]:
        ratio = statistics.median(self.theirs) / statistics.median(self.ours)
        figures = (f"{spread(x, _UNITS[self.unit])} {self.unit}" for x in (self.ours, self.theirs))
        goal = (
            (self.target, "met" if ratio >= self.target else "short") if self.target else ("", "")
        )
        return [self.work, self.peer, *figures, f"{ratio:.2f}", *goal, self.notes]


def require(peers: set[str], torch: str | None) -> str:
    """The versions of these packages. It exits if one is missing, before any race has begun."""
    if peers & {"kazoo", "pyspark", "h2o"} and not find_java():
        raise SystemExit("ZooKeeper, Spark and H2O need Java. Install version 17 or later.")
    versions = []
    for name in sorted(peers):
        python, remedy = sys.executable, 'Run `pip install ".[bench]"`.'
        if name in ("torch", "polars"):
            python = torch or python
            remedy = (
                "Run `micromamba create -p DIR -c conda-forge pytorch-cpu polars`, "
                "and pass `--torch DIR/bin/python`."
            )
        try:
            version = subprocess.check_output(
                [python, "-c", _VERSION, name], text=True, stderr=subprocess.DEVNULL, timeout=60
            )
        except (OSError, subprocess.SubprocessError):
            raise SystemExit(f"Found no {name} in {python}. {remedy}") from None
        versions.append(f"{name} {version.strip()}")
    return ", ".join(versions)


def peer(name: str, *arguments: object, python: str | None = None) -> list[str]:
    """The command that runs a program of `bench/peers` from the repository's root."""
    return [python or sys.executable, "-m", f"bench.peers.{name}", *map(str, arguments)]


def threads(count: int) -> dict[str, str]:
    """An environment that gives each process's libraries so many threads."""
    return os.environ | thread_limits(count)


def fastest(choices: Iterable[Choice], time: Callable[[Choice], float]) -> Choice:
    """A peer's best setting on this machine. Each has two tries, since the first warms it up."""
    return min(choices, key=lambda choice: min(time(choice), time(choice)))


def check(holds: bool, complaint: str) -> None:
    if not holds:
        raise SystemExit(f"The race is void: {complaint}.")
