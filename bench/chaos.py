"""One job under 200 random kills, beside the same job without them."""

import logging
import random
import statistics
import sys
import time
from typing import Any

from bench.common import Clock, role_processes, row, scratch, write_rows, zookeeper
from guagua_py import configure, run_job
from nn.training.application import NNApplication

ITERATIONS_PER_KILL = 12


class Killer(Clock):
    def __init__(self, kills: int) -> None:
        super().__init__()
        self.random = random.Random(0)
        self.due = [ITERATIONS_PER_KILL * n + self.random.randrange(4) for n in range(kills, 0, -1)]
        self.kills: list[tuple[str, int]] = []

    def on_iteration(self, iteration: int, figures: dict[str, Any]) -> None:
        super().on_iteration(iteration, figures)
        if self.due and iteration >= self.due[-1]:
            time.sleep(self.random.random() / 200)  # Anywhere in the round.
            name, process = self.random.choice(sorted(role_processes().items()))
            process.kill()
            self.kills.append((name.split()[0], iteration))
            self.due.pop()

    def seconds_lost(self, role: str, usual_round: float) -> list[float]:
        """Over the iterations after each kill, which hold the restart."""
        span = ITERATIONS_PER_KILL // 2
        after = {
            at: min(i for i in self.times if i >= at + span)
            for name, at in self.kills
            if name == role
        }
        return [
            self.times[end] - self.times[at] - (end - at) * usual_round for at, end in after.items()
        ]


def main(kills: int = 200) -> None:
    logging.getLogger("guagua").setLevel(logging.ERROR)  # It would announce every restart.
    with zookeeper() as servers, scratch() as folder:
        write_rows(folder / "table", 20_000, 10)
        job = {
            "input.dir": folder / "table",
            "zk.servers": servers,
            "worker.number": 2,
            "transport": "zookeeper",
        }
        job |= {
            "iteration.count": ITERATIONS_PER_KILL * (kills + 2),
            "stop.patience": 0,
            "nn.hidden.nodes": 16,
            "encode.numbers": "zscore",
        }
        calm, killer = Clock(), Killer(kills)
        for name, listener in (("calm", calm), ("chaos", killer)):
            run_job(
                NNApplication,
                configure(NNApplication, job | {"nn.output": folder / name}),
                [listener],
            )
        if (folder / "calm").read_bytes() != (folder / "chaos").read_bytes():
            raise SystemExit("The models differ.")
    print(f"After {len(killer.kills)} kills the model file is the fault-free one, byte for byte.")
    row("Killed", "Times", "Seconds lost, median", "Most")
    for role in ("worker", "master"):
        lost = killer.seconds_lost(role, calm.round_seconds(2))
        row(role, len(lost), f"{statistics.median(lost):.2f}", f"{max(lost):.2f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
