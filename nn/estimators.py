"""Offers scikit-learn estimators, whose `fit` runs the job of `guagua-nn train`, on threads."""

import re
from collections.abc import Mapping, Sequence
from datetime import date, time, timedelta
from functools import partial
from numbers import Integral
from os import PathLike
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from guagua_py.values import TEXTS
from guagua_py.wire import Array, Json
from nn.data.cells import CellRules, to_coded, to_numbers
from nn.data.columns import Batch, Vocabulary, spell
from nn.data.read.options import class_entry
from nn.data.spellings import BOOLEANS
from nn.data.times import as_timestamps, holds_only, to_times
from nn.evaluation.evaluation import Questions
from nn.evaluation.predictions import prediction_frame
from nn.formats import model_file, save_model
from nn.model.events import NO_HISTORY, with_history
from nn.model.reasons import Reasons
from nn.tools.notebook import Page, importances, page_of
from nn.training.in_process import train_frame

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.metrics import d2_pinball_score, d2_tweedie_score, r2_score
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
    "input.event.time",
    "input.label.known",
    "input.label.complete",
    "input.exposure",
    "input.missing",
    "input.categorical",
    "input.text",
    "input.times",
    "input.time.format",
    "input.split.size",
)


class _Rows(NamedTuple):
    columns: list[Any]
    labels: list[Array]
    weights: Any = None

    def frame(self, texts: dict[str, bool], labels: list[str], weight: str | None) -> pl.DataFrame:
        """`texts` says of each column's name whether it must be a category."""
        check_consistent_length(self.columns[0], *self.labels)
        cells = map(_series, texts, self.columns, texts.values())
        frame = pl.DataFrame([*cells, *map(pl.Series, labels, self.labels)])
        if weight is None:
            return frame
        return frame.with_columns(pl.Series(weight, _checked_weights(self.weights, frame.height)))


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
            self.model_ = model = model_file.from_bytes(state["model_"])
            if "_texts" not in state:  # A pickle of 24af6d3 has the model alone.
                self._texts = {field.name: not field.is_number for field in model.features}
                self._label_names = [target.column for target in model.encoder.targets]
                self._events: pl.DataFrame | None = None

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

    def _train(self, rows: _Rows, task: Json, eval_set: Any) -> Self:
        """Of several evaluation sets the last one counts, since the first is often `X` itself."""
        given = [str(name).strip() for name in getattr(self, "feature_names_in_", ())]
        names = given if _are_distinct(given) else [f"x{n}" for n in range(len(rows.columns))]
        taken, count = {name.casefold() for name in names}, len(rows.labels)
        labels = [_unused(f"y{n}" if count > 1 else "y", taken) for n in range(count)]
        weight = None if rows.weights is None else _unused("sample_weight", taken)
        values: Json = self._values() | task | {"input.label": labels, "input.weight": weight}
        declared = [str(name).strip() for name in _listed(values.get("input.categorical"))]
        values["input.categorical"] = ["auto", *declared]
        entities = [
            x.strip() for e in _listed(values.get("history.entities")) for x in e.split("+")
        ]
        categories = Vocabulary([*declared, *entities])
        whole = rows.frame({n: categories.find(n) is not None for n in names}, labels, weight)
        self._texts = {name: whole[name].dtype == pl.String for name in names}
        self._label_names, validation = labels, None
        if eval_set is not None and len(eval_set):
            validation = self._frame(*eval_set[-1] if isinstance(eval_set[-1], tuple) else eval_set)
        table = frame = whole.filter(pl.col(weight) > 0) if weight else whole
        if frame.height < whole.height and (entities or values.get("nn.init.model")):
            table, values["input.where"] = whole, f"{weight} > 0"  # The others are history too.
        model = train_frame(table, values, validation)
        self._events = _joined(whole.select(*names, *labels), validation) if model.history else None
        self.feature_importances_ = importances(model, names, frame, validation, self._events)
        self.model_ = model
        return self

    def _frame(self, table: Any, y: Any = None) -> pl.DataFrame:
        """Returns further rows in the names and the types of those of `fit`."""
        rows = _Rows(self._columns(table, reset=False), [] if y is None else self._labels(y))
        return rows.frame(self._texts, self._label_names, None)

    def _labels(self, y: Any) -> list[Array]:
        """Returns each label's cells, as the model's table holds them."""
        raise NotImplementedError

    def reasons(self, X: Any, count: int = 3, adverse: Any = None, history: Any = None) -> Any:  # noqa: N803
        """Returns the columns of `predict --reasons`: in pandas if `X` is, and else in polars."""
        batch = self._batch(X, history)
        adverse = None if adverse is None else str(self._labels([adverse])[0][0])
        frame = prediction_frame(self.model_, batch, Reasons(self.model_, count, adverse))
        return frame.to_pandas().set_index(X.index) if hasattr(X, "iloc") else frame

    def report(
        self,
        X: Any,  # noqa: N803
        y: Any = None,
        by: Any = None,
        champion: Any = None,
        history: Any = None,
    ) -> Page:
        """Returns the page of `report`. `by` and `champion` have a value for each row."""
        self._batch(X, history)  # It refuses rows that lack their history.
        frame, earlier = self._frame(X, y), self._earlier(history)
        further: Json = {}
        for flag, column in {"by": by, "champion": champion}.items():
            if column is not None:
                check_consistent_length(frame, column)
                name = str(getattr(column, "name", None) or flag)
                further[flag] = _unused(name, {*map(str.casefold, frame.columns)})
                typed = column if hasattr(column, "dtype") else np.asarray(column)
                frame = frame.with_columns(_series(further[flag], typed, flag == "by"))
        return page_of(type(self).__name__, self.model_, frame, Questions(**further), earlier)

    def save(self, path: Any) -> None:
        """Writes the model file, which `nn.load_model` and every command read."""
        check_is_fitted(self)
        given = {key.removeprefix("guagua."): one for key, one in (self.settings or {}).items()}
        save_model(self.model_, path, {k: v for k, v in given.items() if k.startswith("hdfs.")})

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

    def _earlier(self, history: Any) -> pl.DataFrame | None:
        """Returns the events of `fit` and those of `history`, or None to start from nothing."""
        if history is None:
            return self._events
        if not isinstance(history, str | PathLike):
            given = self._frame(*history) if isinstance(history, tuple) else self._frame(history)
            return _joined(self._events, given)
        if str(history).lower() != NO_HISTORY:
            raise ValueError(
                f"history is {history}, but takes rows like X, a pair (X, y) or 'none'."
            )
        return None

    def _batch(self, table: Any, history: Any) -> Batch:
        check_is_fitted(self)
        cells = dict(zip(self._texts, self._columns(table, reset=False), strict=True))
        if self.model_.history and history is None:
            return with_history(self.model_, cells, [], self._events)
        earlier = self._earlier(history) if self.model_.history else None
        return self.model_.parse(cells, history if earlier is None else earlier)

    def _outputs(self, table: Any, history: Any = None) -> Array:
        batch = self._batch(table, history)
        return self.model_.score(batch)


class NNClassifier(ClassifierMixin, _Network):  # type: ignore[misc]
    """A network for two or more classes. It takes text columns and missing cells as they are.

    A parameter that is None takes its key's default, and `settings` holds any further keys.
    After `fit`, `model_` is the `nn.Model`. Under `history.entities` the estimator keeps the rows
    of `fit` as earlier events, and the argument `history` adds others: rows like `X`, or `(X, y)`.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None, eval_set: Any = None) -> Self:  # noqa: N803
        columns = self._columns(X, y, reset=True)
        y = check_array(column_or_1d(y, warn=True), dtype=None, ensure_2d=False, input_name="y")
        check_classification_targets(y)
        self.classes_ = np.unique(y)
        if len(self.classes_) < 2:
            raise ValueError("y holds only one class, but a classifier needs two or more.")
        names = [spell(name) for name in self.classes_]
        markers = [spell(text) for text in _listed(self._values().get("input.missing"))]
        if not _are_distinct([*names, *markers]):
            names = [f"class {number}" for number in range(len(names))]
        task: Json = {"nn.task": "binary" if len(names) == 2 else "multiclass"}
        task["input.classes"] = [*map(class_entry, names)]
        self._class_names = np.array(names)
        return self._train(_Rows(columns, self._labels(y), sample_weight), task, eval_set)

    def _labels(self, y: Any) -> list[Array]:
        y = column_or_1d(y)
        if (is_new := ~np.isin(y, self.classes_)).any():
            raise ValueError(f"The class {y[is_new].tolist()[0]!r} is not among those of y in fit.")
        return [self._class_names[np.searchsorted(self.classes_, y)]]

    def predict_proba(self, X: Any, history: Any = None) -> Array:  # noqa: N803
        outputs = self._outputs(X, history)
        if outputs.shape[1] == 1:
            return np.hstack([1 - outputs, outputs])
        return outputs / outputs.sum(axis=1, keepdims=True)

    def predict(self, X: Any, history: Any = None) -> Array:  # noqa: N803
        places = self.predict_proba(X, history).argmax(axis=1)
        return self.classes_[places]


class NNRegressor(RegressorMixin, _Network):  # type: ignore[misc]
    """A network for one number or several. Its parameters are those of `NNClassifier`."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, eval_set: Any = None) -> Self:  # noqa: N803
        columns = self._columns(X, y, reset=True)
        rows = _Rows(columns, self._labels(y), sample_weight)
        return self._train(rows, {"nn.task": "regression"}, eval_set)

    def _labels(self, y: Any) -> list[Array]:
        y = check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")
        return list(y.reshape(len(y), -1).T)

    def predict(self, X: Any, history: Any = None) -> Array:  # noqa: N803
        outputs = self._outputs(X, history)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:  # noqa: N803
        """Returns R², or under `nn.loss` for amounts the share of that loss that is explained."""
        outputs, targets = self._outputs(X), self.model_.encoder.targets
        if not targets[0].loss:
            return float(r2_score(y, outputs, sample_weight=sample_weight))
        shares = []
        for labels, (target, own) in zip(
            self._labels(y), self.model_.by_target(outputs), strict=True
        ):
            scorers = [partial(d2_pinball_score, alpha=q) for q in target.quantiles]
            scorers = scorers or [partial(d2_tweedie_score, power=target.power)]
            pairs = zip(scorers, own.T, strict=True)
            shares += [scorer(labels, one, sample_weight=sample_weight) for scorer, one in pairs]
        return float(np.mean(shares))


def _series(name: str, column: Any, is_declared: bool) -> pl.Series:
    """Makes the column a category if the user or its type says so, or if a cell is no number."""
    cells, rules = np.asarray(column), CellRules()
    is_text = is_declared or bool(_TEXT_TYPES.match(str(column.dtype).lower()))
    is_period = str(column.dtype).startswith("period")
    if not is_declared and (is_period or holds_only(cells, date, np.datetime64)):
        return as_timestamps(name, to_times(column, rules))
    if not is_text and holds_only(cells, time, timedelta, np.timedelta64):
        return pl.Series(name, to_numbers(column, rules))
    if cells.dtype.kind == "c" and not is_text:
        raise ValueError(f"The column {name!r} holds {cells.dtype} values. Derive numbers from it.")
    if cells.dtype.kind in "biuf" and not is_text:
        if np.isinf(cells).any():
            raise ValueError(f"The column {name!r} holds infinity. Use NaN for a missing cell.")
        return pl.Series(name, cells.astype(np.float32 if cells.dtype == np.float32 else float))
    levels, codes = to_coded(column, rules)
    if is_text or not all(rules.is_number(x) or x in BOOLEANS for x in levels if x):
        return pl.Series(name, levels, pl.String).gather(codes)
    return pl.Series(name, to_numbers(column, rules))


def _joined(*frames: pl.DataFrame | None) -> pl.DataFrame:
    """Rows that come without labels get missing ones."""
    return pl.concat([frame for frame in frames if frame is not None], how="diagonal_relaxed")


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
    return _unused(f"{name}_", taken) if name.casefold() in taken else name


def _listed(value: Any) -> list[Any]:
    return TEXTS.parse(value) if isinstance(value, str) else list(value or ())
