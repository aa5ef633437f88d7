"""The `nn` master: it fits the preprocessing, then merges, validates and decides when to stop."""

import logging
import math
import time
from collections.abc import Sequence
from functools import cached_property
from importlib.metadata import version

import numpy as np

from guagua_py.api import Master, Step
from guagua_py.config import Settings
from guagua_py.errors import GuaguaError, InputError
from guagua_py.storage import Storage
from guagua_py.wire import Array, Arrays, Json
from nn.formats import model_bytes
from nn.kernels import make_kernel
from nn.model.model import Model
from nn.params import NNParams
from nn.training.census import Census
from nn.training.descent import Descent
from nn.training.exact import Grid
from nn.training.learner import count_terms
from nn.training.plan import Inputs, initial_model
from nn.training.presets import is_java, precision
from nn.training.setup import Setup, make_setup
from nn.training.shard import UNIT_ROWS
from nn.training.stopping import extend_history, keep_best, validation_metric, watch_convergence
from nn.training.strategy import Merged, Update, make_strategy

log = logging.getLogger("guagua")

State = dict[str, Arrays]
"""The master's arrays in groups. `Step.state` holds them as `group/name`."""


class NNMaster(Master[NNParams]):
    def __init__(self, settings: Settings, inputs: Inputs) -> None:
        self._settings, self._inputs = settings, inputs
        self._strategy = make_strategy(settings)
        self._constants: Json = {}
        self._clock = time.monotonic()

    @cached_property
    def _setup(self) -> Setup:
        return Setup.from_json(self._constants)

    @cached_property
    def _descent(self) -> Descent:
        return Descent(self._settings, self._setup.recipe, self._setup.program)

    def compute(
        self, iteration: int, results: Sequence[NNParams], last: Step[NNParams] | None
    ) -> Step[NNParams]:
        if last is None:
            return self._start(results)
        self._constants, state = last.constants, grouped(last.state)
        weights = last.result.weights
        if odd := [r.gradients.size for r in results if r.gradients.size != weights.size]:
            raise InputError(
                f"A worker sent {odd[0]} gradients for {weights.size} weights. Give every "
                "role the same settings."
            )
        train_error, updates = self._updates(results)
        merged = self._strategy.merge(
            self._descent, iteration, Merged(weights, state.get("strategy", {})), updates
        )
        state["strategy"] = merged.state
        figures = last.figures | {"train_error": train_error}
        if self._setup.recipe.validates(iteration):
            figures |= self._validate(state, iteration, results, last.result)
        if not (
            math.isfinite(train_error + figures["test_error"]) and np.isfinite(merged.weights).all()
        ):
            raise GuaguaError(
                f"Training diverged in iteration {iteration}: the loss or the "
                "weights are no longer "
                "finite. Lower guagua.nn.learning.rate, or set guagua.nn.gradient.clip."
            )
        if self._setup.recipe.validates(iteration):
            row = [iteration, train_error, figures["test_error"] if "best" in state else -1.0]
            state["history"] = extend_history(state.get("history", {}), row)
        self._average(state, iteration, merged.weights)
        peak = max([float(state["sums"]["peak"]), *(r.notes.get("peak", 0) for r in results)])
        state["sums"] = {"peak": np.array(peak)}
        figures["stop"] = self._reason_to_stop(state, iteration, train_error)
        return self._publish(iteration, merged.weights, state, figures)

    def output(self, last: Step[NNParams]) -> bytes:
        self._constants = last.constants
        return model_bytes(
            model_so_far(self._settings, self._inputs, last), self._settings["nn.output"]
        )

    def _start(self, results: Sequence[NNParams]) -> Step[NNParams]:
        settings, census = self._settings, None
        if not is_java(settings):
            census = Census()
            for result in results:
                if not result.notes:
                    raise InputError(
                        "A worker sent no statistics. Java workers need guagua.nn.preset=guagua."
                    )
                census.merge(Census.from_bundle(result.notes, result.arrays))
            census.require_few_bad_rows(settings)
        start = initial_model(Storage(settings, patient=True), settings)
        self._constants = make_setup(settings, self._inputs, census, start).to_json()
        vars(self).pop("_setup", None)
        for line in self._setup.describe():
            log.info("%s", line)
        log.info(
            "Kernel: %s",
            make_kernel(self._setup.program, precision(settings), settings["nn.kernel"]).name,
        )
        # A first guess at the largest term of a sum. From then on the workers report it.
        state = {
            "sums": {
                "peak": np.array(
                    UNIT_ROWS * (census.largest_term(settings, self._inputs) if census else 1.0)
                )
            }
        }
        figures = {
            "train_error": 0.0,
            "test_error": 0.0,
            "iterations": self._setup.recipe.iterations,
            "stop": None,
        }
        self._clock = time.monotonic()
        return self._publish(1, self._setup.first_weights(settings, start), state, figures)

    def _updates(self, results: Sequence[NNParams]) -> tuple[float, list[Update]]:
        """The training error, and the updates."""
        if is_java(self._settings):
            error = sum(result.train_error for result in results) / len(results)
            return error, [Update(result.gradients, result.train_size) for result in results]
        loss, weight = (
            sum(result.notes[name] for result in results) for name in ("loss", "weight")
        )
        if not weight and not self._setup.recipe.batch_size:
            raise InputError(
                "No row is left to train on. Check guagua.validation.rate and the row weights."
            )
        bags = self._setup.bags
        return loss / weight if weight else 0.0, [
            Update(r.gradients, r.notes["weight"] / bags) for r in results
        ]

    def _validate(
        self, state: State, iteration: int, results: Sequence[NNParams], last: NNParams
    ) -> Json:
        """The results describe the weights that were published before this iteration's update."""
        if is_java(self._settings):
            loss = metric = sum(result.test_error for result in results) / len(results)
            if not loss or not self._setup.recipe.patience:  # Java keeps the last weights.
                return {"test_error": loss}
        else:
            sums = sum(result.arrays["validation"] for result in results)
            assert isinstance(sums, np.ndarray)
            if sums[1] == 0:
                return {}
            loss, metric = float(sums[0] / sums[1]), validation_metric(self._settings, sums)
        judged = last.arrays.get("average", last.weights)
        best = state["best"] = keep_best(
            state.get("best", {}), self._settings, metric, loss, iteration - 1, judged
        )
        return {
            "test_error": loss,
            "metric": self._settings["stop.metric"],
            "best": float(best["metric"]) if np.isfinite(best["metric"]) else None,
            "best_iteration": int(best["iteration"]),
        }

    def _average(self, state: State, iteration: int, weights: Array) -> None:
        if decay := self._setup.recipe.average:
            decay = min(decay, (iteration - 2) / (iteration + 2))  # It forgets the random start.
            before = state.get("average", {}).get("weights", weights)
            state["average"] = {
                "weights": (weights + decay * (before - weights)).astype(np.float32)
            }

    def _reason_to_stop(self, state: State, iteration: int, train_error: float) -> str | None:
        settings, recipe = self._settings, self._setup.recipe
        if interval := settings["stop.convergence.interval"]:
            state["window"], has_risen = watch_convergence(
                state.get("window", {}), interval, train_error
            )
            if has_risen:
                return "the training error rose"
        if limit := settings.seconds("stop.time.limit"):
            before, self._clock = self._clock, time.monotonic()
            state["time"] = {
                "spent": np.array(state.get("time", {}).get("spent", 0) + self._clock - before)
            }
            if state["time"]["spent"] >= limit:
                return "the time limit was reached"
        is_judged = recipe.patience and "best" in state and recipe.validates(iteration)
        if is_judged and iteration - 1 - state["best"]["iteration"] >= recipe.patience:
            return f"{recipe.patience} iterations brought no better model"
        return None

    def _publish(
        self, iteration: int, weights: Array, state: State, figures: Json
    ) -> Step[NNParams]:
        recipe = self._setup.recipe
        # With a given count the flag stays false at the end, as in Java: every role knows it.
        is_spent = iteration >= recipe.iterations and not self._settings["iteration.count"]
        result = NNParams(
            bool(figures["stop"]) or is_spent,
            figures["train_error"],
            figures["test_error"],
            0,
            weights,
        )
        if not is_java(self._settings):
            grid = Grid.around(float(state["sums"]["peak"]), count_terms(self._setup))
            result.notes["grid"] = [grid.spacing, grid.ceiling]
        if "average" in state and recipe.validates(iteration + 1):
            result.arrays["average"] = state["average"]["weights"]
        arrays = {
            f"{group}/{name}": array
            for group, part in state.items()
            for name, array in part.items()
        }
        return Step(result, arrays, self._constants, figures)


def grouped(arrays: Arrays) -> State:
    state: State = {}
    for path, array in arrays.items():
        group, _, name = path.partition("/")
        state.setdefault(group, {})[name] = array
    return state


def model_so_far(settings: Settings | Json, inputs: Inputs, last: Step[NNParams]) -> Model:
    """The best model yet. It holds nothing that would differ between equal jobs."""
    state, setup, table = grouped(last.state), Setup.from_json(last.constants), inputs.table
    kept = state.get("best") or state.get("average") or {"weights": last.result.weights}
    values = settings.decisive() if isinstance(settings, Settings) else settings
    history = state.get("history", {}).get("rows", np.empty((0, 3))).tolist()
    record = {
        "rows": {part: sum(counts) for part, counts in setup.rows.items()},
        "files": [[file.name, file.size] for file in inputs.sources["train"].files[:1000]],
        "recipe": vars(setup.recipe),
        "distributions": setup.distributions,
        "release": version("guagua-py"),
        "best_iteration": last.figures.get("best_iteration"),
        "history": [[int(at), train, None if test < 0 else test] for at, train, test in history],
    }
    return Model(
        setup.graph,
        setup.encoder,
        kept["weights"].astype(np.float64),
        table.fields,
        table.names,
        table.precision,
        {name: value for name, value in values.items() if name != "worker.number"},
        record,
    )
