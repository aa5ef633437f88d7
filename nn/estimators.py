"""Offers scikit-learn estimators, whose `fit` runs the job of `guagua-nn train`, on threads."""

import re
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
import polars as pl

from guagua_py.wire import Array, Json
from nn.data.cells import CellRules, to_coded, to_numbers
from nn.data.columns import Vocabulary, spell
from nn.data.spellings import BOOLEANS
from nn.data.times import holds_times, to_times
from nn.formats import model_file
from nn.training.in_process import train_frame

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import check_array, check_consistent_length, check_random_state
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data
except ImportError as error:
    raise ImportError(
        'NNClassifier and NNRegressor need scikit-learn 1.6 or later: pip install ".[sklearn]"'
    ) from error

__all__ = ["NNClassifier", "NNRegressor"]

_KEYS = {
    "hidden_nodes": "nn.hidden.nodes",
    "activation": "nn.activation",
    "algorithm": "nn.algorithm",
    "learning_rate": "nn.learning.rate",
    "batch_size": "nn.batch.size",
    "dropout": "nn.dropout",
    "iterations": "iteration.count",
    "validation_rate": "validation.rate",
    "workers": "worker.number",
}
_TEXT_TYPES = re.compile("(large_)?(str|binary)|cat|enum|dictionary")
# `fit` writes the table itself, so of its description only these are open to the user.
_OPEN_INPUT_KEYS = (
    "input.missing",
    "input.categorical",
    "input.times",
    "input.time.format",
    "input.split.size",
)


class _Network(BaseEstimator):  # type: ignore[misc]
    def __init__(
        self,
        hidden_nodes: int | Sequence[int] | None = None,
        *,
        activation: str | None = None,
        algorithm: str | None = None,
        learning_rate: float | None = None,
        batch_size: int | None = None,
        dropout: float | None = None,
        iterations: int | None = None,
        validation_rate: float | None = None,
        workers: int | None = 1,
        random_state: Any = 0,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.hidden_nodes = hidden_nodes
        self.activation = activation
        self.algorithm = algorithm
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.dropout = dropout
        self.iterations = iterations
        self.validation_rate = validation_rate
        self.workers = workers
        self.random_state = random_state
        self.settings = settings

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def __getstate__(self) -> Json:
        """Stores the model as its file's bytes, since it holds a handle on the C kernel."""
        state = dict(super().__getstate__())
        return state | ({"model_": model_file.to_bytes(self.model_)} if "model_" in state else {})

    def __setstate__(self, state: Json) -> None:
        super().__setstate__(state)
        if "model_" in state:
            self.model_ = model_file.from_bytes(state["model_"])

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _columns(self, table: Any, y: Any = "no_validation", *, reset: bool) -> list[Any]:
        """Checks the table and returns its columns. Those of a frame keep their own types."""
        if reset and hasattr(self, "model_"):  # A fit that fails must not leave the old model.
            del self.model_
        if not hasattr(table, "columns") or 0 in table.shape:
            table = np.array(table, object) if _is_mixed_list(table) else table
            table = check_array(table, dtype=None, ensure_all_finite=False, estimator=self)
        validate_data(self, table, y, reset=reset, skip_check_array=True)
        if isinstance(table, np.ndarray):
            return list(table.T)
        return [table[name] for name in table.columns]

    def _train(self, columns: list[Any], labels: list[Array], weights: Any, task: Json) -> Self:
        check_consistent_length(columns[0], labels[0])
        given = [str(name).strip() for name in getattr(self, "feature_names_in_", ())]
        names = given if _are_distinct(given) else [f"x{n}" for n in range(len(columns))]
        taken = {name.casefold() for name in names}
        values: Json = self._values() | task | {"input.label": []}
        declared = [str(name).strip() for name in _listed(values.get("input.categorical"))]
        values["input.categorical"] = ["auto", *declared]
        is_declared = [Vocabulary(declared).find(name) is not None for name in names]
        cells = list(map(_series, names, columns, is_declared))
        for number, label in enumerate(labels):
            cells.append(pl.Series(_unused(f"y{number}" if len(labels) > 1 else "y", taken), label))
            values["input.label"].append(cells[-1].name)
        frame = pl.DataFrame(cells)
        if weights is not None:
            values["input.weight"] = _unused("sample_weight", taken)
            column = pl.Series(values["input.weight"], _checked_weights(weights, frame.height))
            frame = frame.with_columns(column).filter(column > 0)
        self.model_ = train_frame(frame, values)
        return self

    def _values(self) -> Json:
        values = {key: getattr(self, name) for name, key in _KEYS.items()}
        seed = self.random_state
        values["nn.seed"] = (
            seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31)
        )
        for key, value in (self.settings or {}).items():
            name = key.removeprefix("guagua.")
            if name.startswith("input.") and name not in _OPEN_INPUT_KEYS:
                raise ValueError(f"settings has {key}, but fit describes the table itself.")
            values[name] = value
        return values

    def _outputs(self, table: Any) -> Array:
        check_is_fitted(self)
        columns = self._columns(table, reset=False)
        return self.model_.predict(dict(zip(self.model_.feature_names, columns, strict=True)))


class NNClassifier(ClassifierMixin, _Network):  # type: ignore[misc]
    """A network for two or more classes. It takes text columns and missing cells as they are.

    A parameter that is None takes its key's default, and `settings` holds any further keys.
    After `fit`, `model_` is the `nn.Model`.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:  # noqa: N803
        columns = self._columns(X, y, reset=True)
        y = check_array(column_or_1d(y, warn=True), dtype=None, ensure_2d=False, input_name="y")
        check_classification_targets(y)
        self.classes_, places = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y holds only one class, but a classifier needs two or more.")
        names = [spell(name) for name in self.classes_]
        markers = [spell(text) for text in _listed(self._values().get("input.missing"))]
        if not _are_distinct([*names, *markers]) or re.search("[,|{]", "".join(names)):
            names = [f"class {number}" for number in range(len(names))]
        task = {"input.classes": names, "nn.task": "binary" if len(names) == 2 else "multiclass"}
        return self._train(columns, [np.array(names)[places]], sample_weight, task)

    def predict_proba(self, X: Any) -> Array:  # noqa: N803
        outputs = self._outputs(X)
        if outputs.shape[1] == 1:
            return np.hstack([1 - outputs, outputs])
        return outputs / outputs.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> Array:  # noqa: N803
        places = self.predict_proba(X).argmax(axis=1)
        return self.classes_[places]


class NNRegressor(RegressorMixin, _Network):  # type: ignore[misc]
    """A network for one number or several. Its parameters are those of `NNClassifier`."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:  # noqa: N803
        columns = self._columns(X, y, reset=True)
        y = check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")
        labels = list(y.reshape(len(y), -1).T)
        return self._train(columns, labels, sample_weight, {"nn.task": "regression"})

    def predict(self, X: Any) -> Array:  # noqa: N803
        outputs = self._outputs(X)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs


def _series(name: str, column: Any, is_declared: bool) -> pl.Series:
    """Makes the column a category if the user or its type says so, or if a cell is no number."""
    cells, rules = np.asarray(column), CellRules()
    is_text = is_declared or bool(_TEXT_TYPES.match(str(column.dtype).lower()))
    if not is_declared and holds_times(cells):
        seconds = pl.Series(name, to_times(column, rules)).fill_nan(None)
        return (seconds * 1e6).round().cast(pl.Int64).cast(pl.Datetime("us"))
    if cells.dtype.kind in "cm" and not is_text:
        raise ValueError(f"The column {name!r} holds {cells.dtype} values. Derive numbers from it.")
    if cells.dtype.kind in "biuf" and not is_text:
        if np.isinf(cells).any():
            raise ValueError(f"The column {name!r} holds infinity. Use NaN for a missing cell.")
        return pl.Series(name, cells.astype(np.float32 if cells.dtype == np.float32 else float))
    levels, codes = to_coded(column, rules)
    if is_text or not all(rules.is_number(x) or x in BOOLEANS for x in levels if x):
        return pl.Series(name, levels, pl.String).gather(codes)
    return pl.Series(name, to_numbers(column, rules))


def _is_mixed_list(table: Any) -> bool:
    """Returns whether NumPy would turn the list's numbers, NaN included, into text."""
    return isinstance(table, list | tuple) and np.asarray(table).dtype.kind == "U"


def _checked_weights(weights: Any, rows: int) -> Array:
    weights = np.full(rows, weights) if np.isscalar(weights) else weights
    weights = check_array(weights, dtype=np.float64, ensure_2d=False, input_name="sample_weight")
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight has the shape {weights.shape}, but X has {rows} rows.")
    if weights.min() < 0 or not weights.any():
        raise ValueError("sample_weight must hold no negative weight, and not all can be zero.")
    return weights


def _are_distinct(names: list[str]) -> bool:
    """Returns whether the names differ in more than letter case, as a table's must."""
    return bool(names) and all(names) and len({name.casefold() for name in names}) == len(names)


def _unused(name: str, taken: set[str]) -> str:
    return _unused(f"{name}_", taken) if name in taken else name


def _listed(value: Any) -> list[Any]:
    return value.split(",") if isinstance(value, str) else list(value or ())
