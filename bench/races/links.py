"""Rounds and steps across links of limited rate, beside PyTorch DDP on gloo. It needs root.

Each role, each rank and ZooKeeper have a host, whose link has that rate in each direction.
"""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from bench.common import Clock, interleave, run, scratch
from bench.generated import write_for_network
from bench.race import Result, check, peer, threads
from bench.races import rounds
from guagua_py import configure, run_job
from nn import load_model
from nn.training.application import NNApplication
from sandbox.cluster import roles_on_hosts
from sandbox.network import Network
from sandbox.zookeeper import Ensemble

PEERS = ("torch",)
NETWORKS = {5101: (100, 50, 1), 535_818: (784, 512, 256, 10)}
RANKS = ("worker-1", "worker-2")
TARGET, BATCH, STEPS_IN_A_ROUND, ROWS = 0.8, 512, 64, 8192


class Links:
    def __init__(self, network: Network, servers: str, folder: Path, options: Namespace) -> None:
        self.network, self.servers, self.folder, self.options = network, servers, folder, options

    def gloo(self, program: str, *arguments: object) -> list[float]:
        paths = " ".join(self.network.host(name).path for name in RANKS)
        command = peer(program, *arguments, python=self.options.torch)
        return [float(x) for x in run(command, env=threads(1) | {"RANK_HOSTS": paths}).split()]

    def all_reduce(self, size: int, count: int) -> float:
        seconds, total = self.gloo("torch_rounds", size, count, count // 5)
        check(total == 2, "the peer's sum of two ones is not 2")
        return seconds

    def ddp_step(self, size: int, count: int) -> float:
        seconds, first, last = self.gloo(
            "torch_steps", "ddp", "float32", count, BATCH // 2, *NETWORKS[size]
        )
        check(last < first, "DDP's loss does not fall")
        return seconds

    def round(self, doubles: int, count: int, shared: dict[str, str]) -> float:
        with roles_on_hosts(self.network, self.folder, shared):
            return rounds.ours(self.servers, {"transport": "direct"}, doubles, count, count // 5)

    def step(self, size: int, strategy: str) -> float:
        job = write_for_network(self.folder / "table.parquet", ROWS, NETWORKS[size])
        job |= {"nn.output": self.folder / "model", "zk.servers": self.servers, "nn.threads": 1}
        job |= {"nn.strategy": strategy, "transport": "direct", "worker.number": 2}
        job |= {"nn.batch.size": BATCH, "iteration.count": 100}
        if strategy == "lanes":
            job |= {"nn.lanes": 2, "nn.averaging.steps": STEPS_IN_A_ROUND}
            job |= {"iteration.count": 6 if size > 100_000 else 50}
        with roles_on_hosts(self.network, self.folder):
            path = run_job(NNApplication, configure(NNApplication, job), [clock := Clock()])
        check(load_model(path).weights.size == size, "our network is another")
        return clock.round_seconds(2) / job.get("nn.averaging.steps", 1)

    def race(self, megabits: int, size: int) -> Iterator[Result]:
        count = max(6, min(300, megabits * 25_000 // size))
        halved = (size + 1) // 2  # As many bytes as `nn.wire.precision=float32` sends.
        idle = {
            "in float64": partial(self.round, size, count, {}),
            "in float32": partial(self.round, halved, count, {}),
            "in float32, the master on a worker's host": partial(
                self.round, halved, count, {"master-1": RANKS[0]}
            ),
        }
        steps = {name: partial(self.step, size, name) for name in ("lanes", "gradient_sharing")}
        case = f"{megabits} Mbit/s, {size:,} weights"
        for work, sides, theirs, time, target in (
            ("a round", idle, "An all-reduce", self.all_reduce, TARGET),
            ("a step of", steps, "A step of DDP", self.ddp_step, None),
        ):
            times = interleave(sides | {theirs: partial(time, size, count)}, self.options.repeats)
            for name in sides:
                yield Result(
                    f"{case}: {work} {name}", theirs, times[name], times[theirs], "ms", target
                )


def race(options: Namespace) -> Iterator[Result]:
    with scratch() as folder, Network() as network, ExitStack() as stack:
        zookeeper = Ensemble(folder / "zookeeper", hosts=[network.host("zookeeper")])
        stack.callback(zookeeper.kill)
        zookeeper.start()
        for megabits in (1000, 100):
            for name in ("zookeeper", "master-1", *RANKS):
                network.shape(name, megabits)
            for size in NETWORKS:
                yield from Links(network, zookeeper.address, folder, options).race(megabits, size)
