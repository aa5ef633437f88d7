"""Offers a `pyspark.ml` estimator and its model."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
import pyarrow
from pyspark.ml import Estimator
from pyspark.ml import Model as SparkModel
from pyspark.ml.functions import array_to_vector, vector_to_array
from pyspark.ml.linalg import VectorUDT
from pyspark.ml.param import Param, Params, shared
from pyspark.ml.util import (
    DefaultParamsReadable,
    DefaultParamsReader,
    DefaultParamsWritable,
    DefaultParamsWriter,
    MLReadable,
    MLWritable,
)
from pyspark.sql import Column, DataFrame, functions, types

from guagua_py.errors import InputError
from guagua_py.launch.submit import configure
from guagua_py.storage import Storage
from nn.data.columns import Vocabulary, listed
from nn.data.history.tables import label_fields
from nn.data.read.frames import to_batch
from nn.data.read.table import MAX_COLUMNS
from nn.evaluation.outcomes import predicted_classes
from nn.formats import model_file, read_model
from nn.model.events import NO_HISTORY
from nn.model.model import Model
from nn.spark.datasets import qualified, staged_job
from nn.spark.history import INPUTS, as_lists, column_named, with_history
from nn.training.application import NNApplication
from nn.training.in_process import train_table

_MODEL_FILE = "model.safetensors"
_NUMBERS = types.NumericType, types.BooleanType
_CATEGORIES = types.StringType, types.BinaryType
_TIMES = types.DateType, types.TimestampType, types.TimestampNTZType


def _param(name: str, description: str) -> Param[Any]:
    """Returns a parameter that has no owner yet, so that each instance takes a copy of it."""
    nobody = Params()
    nobody.uid = "undefined"
    return Param(nobody, name, description)


class _Columns(
    shared.HasInputCols,
    shared.HasLabelCol,
    shared.HasWeightCol,
    shared.HasPredictionCol,
    shared.HasProbabilityCol,
):
    settings = _param("settings", "keys of the configuration, with or without `guagua.`")

    def __init__(self) -> None:
        super().__init__()
        self._setDefault(inputCols=["features"], settings={})


class NNEstimator(_Columns, Estimator["NNModel"], DefaultParamsReadable, DefaultParamsWritable):  # type: ignore[type-arg]
    """Takes `inputCols`, `labelCol`, `weightCol`, `predictionCol`, `probabilityCol`, `settings`.

    An input column holds numbers, a category (text, bytes, dates or timestamps), or a vector or
    an array of fixed length.
    """

    def __init__(self, **params: Any) -> None:
        super().__init__()
        if unknown := [name for name in params if not self.hasParam(name)]:
            raise InputError(f"NNEstimator has no parameter {unknown[0]}. Keys go in `settings`.")
        self._set(**params)

    def _fit(self, dataset: DataFrame) -> "NNModel":
        widths = {name: _width(dataset, name) for name in self.getInputCols()}
        inputs, label = _inputs(dataset, widths), self.getLabelCol()
        is_text = not isinstance(_kind(dataset, label), _NUMBERS)
        others = {label: _labels(dataset, label)}
        if weight := self.getWeightCol() if self.isDefined(self.weightCol) else None:
            _kind(dataset, weight)
            others[weight] = column_named(weight).cast("double")
        if both := inputs.keys() & others.keys():
            raise InputError(f"The column {both.pop()!r} is an input, and the label or the weight.")
        given = self.getOrDefault(self.settings)
        settings = configure(NNApplication, given)
        named = Vocabulary([*settings["input.text"], *settings["input.times"]])
        texts = [name for name in widths if isinstance(_kind(dataset, name), _CATEGORIES)]
        given = {"input.categorical": [x for x in texts if named.find(x) is None], **given}
        given |= {"input.label": label, "input.weight": weight}
        with staged_job(dataset.sparkSession.sparkContext, given) as (values, _):
            rows = dataset.select(*(cells.alias(name) for name, cells in (others | inputs).items()))
            rows.write.parquet(values["input.dir"])
            fitted = NNModel(train_table(values))
        if (history := fitted.model.history) and history.known:
            widths.pop(history.known.name, None)  # Only rows that have labels need it.
        return self._copyValues(fitted._set(widths=widths, predictsText=is_text, keepsTypes=True))


class NNModel(_Columns, SparkModel, MLReadable["NNModel"], MLWritable):
    """Adds the prediction and, for classes, a vector of probabilities. `model` is an `nn.Model`."""

    history = _param("history", "a DataFrame of earlier events, or `none`; it is never saved")
    widths = _param("widths", "the length of each input column that holds vectors")
    predictsText = _param("predictsText", "whether the label is text")  # noqa: N815
    keepsTypes = _param("keepsTypes", "whether `fit` saw numbers in their own types")  # noqa: N815

    def __init__(self, model: Model) -> None:
        super().__init__()
        self._setDefault(keepsTypes=False, history=None)
        self.model = model

    def _transform(self, dataset: DataFrame) -> DataFrame:
        prediction, probability = self.getPredictionCol(), self.getProbabilityCol()
        added = [types.StructField(prediction, types.DoubleType())]
        if has_quantiles := len(self.model.encoder.targets[0].quantiles) > 1:
            added = [types.StructField(prediction, types.ArrayType(types.DoubleType()))]
        if self.model.classes:
            added = [
                types.StructField(prediction, types.StringType()),
                types.StructField(probability, types.ArrayType(types.DoubleType())),
            ]
        if taken := [field.name for field in added if field.name in dataset.columns]:
            raise InputError(f"The DataFrame already has a column {taken[0]!r}. Rename it.")
        model = dataset.sparkSession.sparkContext.broadcast(model_file.to_bytes(self.model))
        rows = dataset.withColumn(INPUTS, self._packed(dataset))
        if self.model.history:
            rows = self._with_history(rows, model)
        elif self.getOrDefault(self.history) is not None:
            raise InputError("This model reads no history. Leave that parameter out.")
        scored = rows.mapInArrow(
            partial(_score, model, [field.name for field in added]),
            types.StructType([*dataset.schema, *added]),
        )
        if self.model.classes:
            scored = scored.withColumn(probability, array_to_vector(column_named(probability)))
        if has_quantiles or self.getOrDefault(self.predictsText):
            return scored
        return scored.withColumn(prediction, column_named(prediction).cast("double"))

    def _packed(self, dataset: DataFrame) -> Column:
        """Returns one column of all the cells that the model reads."""
        inputs = _inputs(dataset, self.getOrDefault(self.widths))
        if not self.getOrDefault(self.keepsTypes):  # The levels of older models are doubles.
            numbers = {one.name for one in dataset.schema if isinstance(one.dataType, _NUMBERS)}
            inputs |= {name: inputs[name].cast("double") for name in inputs.keys() & numbers}
        if history := self.model.history:
            for field in label_fields(history, dataset.columns, "The DataFrame"):
                cells = _labels if field.role == "label" else _cells
                inputs[field.name] = cells(dataset, field.name)
        return functions.struct(*(cells.alias(name) for name, cells in inputs.items()))

    def _with_history(self, rows: DataFrame, model: Any) -> DataFrame:
        earlier = self.getOrDefault(self.history)
        if isinstance(earlier, DataFrame):
            earlier = earlier.select(self._packed(earlier).alias(INPUTS))
        elif earlier is not None and str(earlier).lower() != NO_HISTORY:
            raise InputError(f"history takes a DataFrame or 'none', not {earlier!r:.60}.")
        return with_history(rows, earlier, model)

    def write(self) -> "_Writer":
        saved = self.copy()
        saved.clear(saved.history)
        return _Writer(saved)

    @classmethod
    def read(cls) -> "_Reader":
        return _Reader(cls)  # type: ignore[arg-type]


class _Writer(DefaultParamsWriter):
    def saveImpl(self, path: str) -> None:  # noqa: N802
        super().saveImpl(path)
        fitted = cast(NNModel, self.instance)
        storage = _storage(fitted.getOrDefault(fitted.settings))
        place = qualified(self.sc, f"{path}/{_MODEL_FILE}")
        storage.replace(place, model_file.to_bytes(fitted.model))


class _Reader(DefaultParamsReader[NNModel]):
    def load(self, path: str) -> NNModel:
        metadata = self.loadMetadata(path, self.sc)
        storage = _storage(metadata["paramMap"].get("settings", {}))
        fitted = NNModel(read_model(storage, qualified(self.sc, f"{path}/{_MODEL_FILE}")))
        fitted._resetUid(metadata["uid"])  # pyspark has no public way to restore it.
        self.getAndSetParams(fitted, metadata)
        return fitted


def _storage(values: Mapping[str, Any]) -> Storage:
    return Storage(configure(NNApplication, values))


def _kind(dataset: DataFrame, name: str) -> types.DataType:
    if name not in dataset.columns:
        raise InputError(f"The DataFrame has no column {name!r}, only {listed(dataset.columns)}.")
    return dataset.schema[name].dataType


def _cells(dataset: DataFrame, name: str) -> Column:
    kind = _kind(dataset, name)
    if isinstance(kind, VectorUDT):
        return vector_to_array(column_named(name))
    if isinstance(kind, types.ArrayType) and isinstance(kind.elementType, _NUMBERS):
        return column_named(name).cast("array<double>")
    if not isinstance(kind, (*_NUMBERS, *_CATEGORIES, *_TIMES)):
        raise InputError(f"The column {name!r} is of type {kind.simpleString()}. Make it a number.")
    return column_named(name)


def _labels(dataset: DataFrame, name: str) -> Column:
    return column_named(name).cast(
        "double" if isinstance(_kind(dataset, name), _NUMBERS) else "string"
    )


def _width(dataset: DataFrame, name: str) -> int | None:
    if not isinstance(_kind(dataset, name), VectorUDT | types.ArrayType):
        return None
    first = dataset.select(functions.size(_cells(dataset, name))).first()
    if first is None or not 0 < (first[0] or 0) <= MAX_COLUMNS:
        raise InputError(f"The column {name!r} must hold from 1 to {MAX_COLUMNS} numbers a row.")
    return int(first[0])


def _inputs(dataset: DataFrame, widths: Mapping[str, int | None]) -> dict[str, Column]:
    """Returns the table's columns, with one for each place in a vector."""
    columns = {}
    for name, width in widths.items():
        cells = _cells(dataset, name)
        if width is None:
            columns[name] = cells
            continue
        columns |= {f"{name}_{place}": cells[place] for place in range(width)}
        refusal = functions.raise_error(f"Every row of {name!r} must hold {width} numbers.")
        fits = functions.size(cells) == width
        columns[f"{name}_0"] = functions.when(fits, cells[0]).otherwise(refusal)
    return columns


def _score(broadcast: Any, names: Sequence[str], batches: Iterable[Any]) -> Iterator[Any]:
    model = model_file.from_bytes(broadcast.value)
    for batch in (batch for batch in batches if batch.num_rows):
        inputs = pyarrow.RecordBatch.from_struct_array(batch[INPUTS])
        outputs = model.score(to_batch(inputs, model.features, model.rules))
        added = [as_lists(outputs) if outputs.shape[1] > 1 else pyarrow.array(outputs[:, 0])]
        if model.classes:
            chances = np.hstack([1 - outputs, outputs]) if outputs.shape[1] == 1 else outputs
            added = [
                pyarrow.array(model.classes).take(predicted_classes(outputs)),
                as_lists(chances),
            ]
        yield pyarrow.RecordBatch.from_arrays(
            [*batch.columns[:-1], *added], [*batch.schema.names[:-1], *names]
        )
