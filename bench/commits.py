"""Times the rounds of a job that commits to a real HDFS, beside one that commits only twice."""

from typing import Any

import numpy as np

from bench.common import Clock, row, scratch, write_rows, zookeeper
from guagua_py import configure, run_job
from nn.training.application import NNApplication
from sandbox.hdfs import Hdfs

SECONDS, TURNS = 30, 2
INTERVALS = {"About once a second": "1s", "Only the first and the last": "1h"}


class Timer(Clock):
    """Stops the job after `SECONDS` of rounds."""

    def on_iteration(self, iteration: int, figures: dict[str, Any]) -> bool:
        super().on_iteration(iteration, figures)
        return self.times[iteration] > self.times[1] + SECONDS


def round_seconds(values: dict[str, object]) -> np.ndarray:
    run_job(NNApplication, configure(NNApplication, values), [clock := Timer()])
    return np.diff(list(clock.times.values()))[5:-1]


def main() -> None:
    row("Commits", "Median round, ms", "Longest, ms", "Rounds over 100 ms")
    row(*["---"] * 4)
    with scratch() as folder, zookeeper() as servers:
        hdfs = Hdfs(folder / "hdfs")
        write_rows(folder / "rows", 1000, 20)
        values: dict[str, object] = {
            "input.dir": folder / "rows",
            "nn.output": "hdfs:///model",
            "hdfs.web.address": hdfs.web_address,
            "zk.servers": servers,
            "worker.number": 1,
            "transport": "direct",
            "nn.preset": "guagua",
            "nn.input.nodes": 20,
            "nn.hidden.nodes": 20,
            "iteration.count": 10**6,
            "stop.convergence.interval": 10**7,
        }
        try:
            hdfs.start()
            for _ in range(TURNS):
                for name, interval in INTERVALS.items():
                    rounds = 1000 * round_seconds(values | {"direct.commit.interval": interval})
                    row(name, f"{np.median(rounds):.1f}", f"{rounds.max():.0f}", sum(rounds > 100))
        finally:
            hdfs.stop()


if __name__ == "__main__":
    main()
