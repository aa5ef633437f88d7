"""Each strategy on letter through real ZooKeeper, and `async` beside a slow worker."""

import time
from pathlib import Path
from typing import Any

from bench.common import ROOT, Clock, row, scratch, zookeeper
from guagua_py import Plan, configure, run_job
from nn import load_model
from nn.evaluation.scoring import evaluate
from nn.training.application import NNApplication
from nn.training.worker import NNWorker

STRATEGIES = ("gradient_sum", "parameter_averaging", "async", "gradient_sharing")
LETTER = {"statistics.enable": True, "iteration.count": ""}  # Each strategy chooses its own count.
TARGET_LOSS, SLOWDOWN = 0.14, 5  # At this validation loss, test accuracy is a little over 0.95.


class UntilTarget(Clock):
    def __init__(self, target: float) -> None:
        super().__init__()
        self.target, self.reached = target, None

    def on_iteration(self, iteration: int, figures: dict[str, Any]) -> bool:
        super().on_iteration(iteration, figures)
        if not self.reached and (figures.get("best") or 1) <= self.target:
            sent = figures["timing"]["bytes"]
            self.reached = iteration, sum(sent.values()), self.times[iteration] - self.times[1]
        return bool(self.reached)


class WithSlowWorker(NNApplication):
    def worker(self, plan: Plan, number: int, scratch: Path) -> NNWorker:
        worker = super().worker(plan, number, scratch)
        compute = worker.compute

        def slowly(iteration: int, *arguments: Any) -> Any:
            start = time.perf_counter()
            result = compute(iteration, *arguments)
            time.sleep((SLOWDOWN - 1) * (time.perf_counter() - start) * (iteration > 2))
            return result

        if number == 3:
            worker.compute = slowly
        return worker


def measure(
    kind: type[NNApplication], values: dict[str, Any], title: str, target: float = TARGET_LOSS
) -> None:
    with scratch() as folder:
        values = LETTER | values | {"nn.output": folder / "model"}
        settings = configure(kind, values, path=str(ROOT / "conf/letter.properties"))
        model = load_model(run_job(kind, settings, [clock := UntilTarget(target)]))
    accuracy = evaluate(model, str(ROOT / "data/letter/test.csv.gz"), configure(kind))["accuracy"]
    rounds, sent, seconds = clock.reached or (
        max(clock.times),
        sum(model.record["timing"]["bytes"].values()),
        clock.times[max(clock.times)] - clock.times[1],
    )
    row(
        title,
        rounds,
        f"{sent / 1e6:.1f}",
        f"{sent / rounds / 1e3:.1f}",
        f"{seconds:.1f}",
        f"{accuracy:.4f}",
    )


def main() -> None:
    row("Job", "Rounds", "MB sent", "kB a round", "Seconds", "Test accuracy")
    with zookeeper() as servers:
        znodes, direct = (
            {"zk.servers": servers, "transport": name} for name in ("zookeeper", "direct")
        )
        for strategy in STRATEGIES:
            measure(NNApplication, znodes | {"nn.strategy": strategy}, strategy)
        for strategy in ("gradient_sum", "gradient_sharing"):
            measure(
                NNApplication,
                direct | {"nn.strategy": strategy},
                f"{strategy}, direct, to its end",
                0,
            )
        # Batches this large make the computing, and not the coordination, what a slow worker slows.
        slow = direct | {"worker.number": 3, "nn.batch.size": 12_000, "validation.interval": 10}
        for strategy in ("gradient_sum", "async"):
            measure(
                WithSlowWorker, slow | {"nn.strategy": strategy}, f"{strategy}, one of 3 slowed"
            )


if __name__ == "__main__":
    main()
