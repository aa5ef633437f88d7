"""Which weights are kept as the best when workers come and go."""

import numpy as np
import pytest

import nn
from guagua_py import configure
from guagua_py.passes import Pass
from nn.training.application import NNApplication
from nn.training.job.state import MasterState
from tests.support.jobs import write_table


@pytest.fixture
def run(tmp_path):
    """Runs the roles by hand, on rows that a network can only learn by heart."""
    inputs, labels = write_table(tmp_path / "rows", rows=120)
    np.savetxt(tmp_path / "rows", np.column_stack([labels[::-1], inputs]), "%g", "|")
    values = {"input.dir": tmp_path / "rows", "input.split.size": 1500, "validation.rate": 0.5}
    values |= {"nn.batch.size": 0, "nn.hidden.nodes": 32, "nn.learning.rate": 0.03, "nn.bags": 1}
    values |= {"worker.number": 2, "stop.patience": 0, "nn.output": tmp_path / "model"}

    def run(iterations, is_absent, extra={}):  # noqa: B006
        application = NNApplication(configure(NNApplication, values | extra))
        plan = application.plan()
        master, step, steps = application.master(plan), None, {}
        workers = [application.worker(plan, n, tmp_path / f"scratch{n}") for n in (1, 2)]
        for iteration in range(1, iterations + 1):
            last = step and nn.NNParams.from_bytes(step.result.to_bytes())
            present = workers[:1] if is_absent(iteration) else workers
            before = step
            while step is before or isinstance(step, Pass):
                if isinstance(step, Pass):
                    master.current, results = step, [one.answer(step) for one in present]
                else:
                    constants = step.constants if step else {}
                    results = [one.compute(iteration, last, constants) for one in present]
                step = master.compute(iteration, results, before)
            steps[iteration] = step
        return steps

    return run


@pytest.mark.parametrize("back_at", [150, 10**6])
def test_an_overfitted_model_does_not_win_because_a_worker_is_absent(run, back_at):
    steps = run(220, lambda iteration: 30 < iteration < back_at)
    early, final = (MasterState.from_step(steps[iteration]).best for iteration in (30, 220))
    assert steps[220].figures["test_error"] > 1.5 * steps[220].figures["best"]
    assert final.iteration == early.iteration
    assert final.weights.tobytes() == early.weights.tobytes()


def test_a_better_model_still_wins_after_a_worker_has_left_for_good(run, tmp_path):
    rows = np.loadtxt(tmp_path / "rows", delimiter="|")
    rows[:, 1] += 0.001  # Rows so near to the training rows get better for as long as those do.
    np.savetxt(tmp_path / "near", rows, "%g", "|")
    settings = {"validation.dir": tmp_path / "near", "nn.learning.rate": 0.003}
    steps = run(220, lambda iteration: iteration > 5, settings)
    best = MasterState.from_step(steps[220]).best
    assert (best.iteration > 100, best.absent.tolist()) == (True, [2])
