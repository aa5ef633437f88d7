"""A round of two worker processes that compute nothing, beside bare kazoo and gloo."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial

from bench.common import Clock, interleave, run, scratch, zookeeper
from bench.idle import Idle
from bench.race import Result, check, peer, threads
from guagua_py import configure, run_job

PEERS = ("kazoo", "torch")
# The transport, the doubles in a result, the rounds and the target.
CASES = (
    ("zookeeper", 205, 1000, 0.9),
    ("zookeeper", 5101, 1000, 0.9),
    ("direct", 5101, 3000, 1),
    ("direct", 535_818, 200, 0.3),
)


def ours(servers: str, settings: dict[str, str], size: int, rounds: int, skipped: int) -> float:
    with scratch() as folder:
        job = settings | {"zk.servers": servers, "worker.number": 2}
        job |= {"idle.size": size, "iteration.count": rounds, "regression.output": folder / "sum"}
        run_job(Idle, configure(Idle, job), [clock := Clock()])
        check((folder / "sum").read_text() == "2", "our sum of two ones is not 2")
    return clock.round_seconds(skipped)


def theirs(command: list[str]) -> float:
    round_seconds, total = map(float, run(command, env=threads(1)).split())
    check(total == 2, "the peer's sum of two ones is not 2")
    return round_seconds


def race(options: Namespace) -> Iterator[Result]:
    with zookeeper() as servers:
        theirs(peer("kazoo_rounds", servers, 205, 1000, 0))  # Warms up the JVM.
        for transport, size, rounds, target in CASES:
            shape = (size, rounds, rounds // 5)
            if transport == "zookeeper":
                way, name, notes = "through the znodes", "A bare kazoo loop", ""
                command = peer("kazoo_rounds", servers, *shape)
            else:
                way, name = "over the direct connection's Unix socket", "An all-reduce on gloo"
                notes = "it moves float32 between two ranks; we move float64 by way of a master"
                command = peer("torch_rounds", *shape, python=options.torch)
            settings = {"transport": transport}
            sides = {
                "ours": partial(ours, servers, settings, *shape),
                "theirs": partial(theirs, command),
            }
            if transport == "direct":  # What roles on different machines use.
                sides["tcp"] = partial(
                    ours, servers, settings | {"direct.host": "127.0.0.1"}, *shape
                )
            mine, peers, *encrypted = interleave(sides, options.repeats).values()
            yield Result(f"A round {way}, {size:,} weights", name, mine, peers, "ms", target, notes)
            for times in encrypted:
                yield Result("The same over encrypted TCP", name, times, peers, "ms", None)
