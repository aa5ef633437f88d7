"""A further kind of column needs its own definitions and one entry in `KINDS`, and no more."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

from guagua_py import codec
from guagua_py.errors import InputError
from nn import load_model
from nn.data.cells import AS_NUMBERS
from nn.data.columns import Batch
from nn.data.encode.field import Field, summarise_columns
from nn.data.encode.fit import fit_distributions, fit_encoder
from nn.data.encode.kinds import CATEGORY, KINDS, NUMBER, ColumnKind
from nn.data.encode.kinds.base import EncodingStep
from nn.data.encode.kinds.number import BinValues
from nn.data.profile import ColumnSummary
from nn.evaluation.drift import drifts_of
from nn.formats import model_file, onnx, pmml
from nn.model.graph import Graph
from nn.model.reasons import Reasons
from tests.formats.models import encoding_options, make_model
from tests.support.tables import as_sent


@dataclass
class Halves(ColumnSummary):
    """Counts the hours before noon and after it."""

    counts: tuple[int, int] = (0, 0)

    @classmethod
    def add(cls, summaries, batch):
        for name, summary in summaries.items():
            hours = batch.numbers(name)
            summary.merge(cls((int((hours < 12).sum()), int((hours >= 12).sum()))))

    def merge(self, other):
        self.counts = tuple(np.add(self.counts, other.counts).tolist())

    @property
    def is_constant(self):
        return 0 in self.counts

    def describe(self):
        return {"halves": self.counts}


@dataclass(frozen=True)
class Cycle(EncodingStep, tag="cycle"):
    speed: float

    def apply(self, batch):
        return np.nan_to_num(np.sin(batch.numbers(self.column) * self.speed))

    def to_onnx(self, node, x):
        return node("Sin", node("Mul", x, self.speed))


class HourKind(ColumnKind):
    name = "hour"
    is_numeric = True
    parse = AS_NUMBERS
    summary_type = Halves

    def fit(self, column, summary, fitting):
        shares = [count / fitting.rows for count in summary.counts]
        return [BinValues(column, [12.0], [*shares, 0.0]), Cycle(column, np.pi / 12)]

    def distribution(self, summary):
        return {"counts": [*summary.counts, 0]}

    def drift_bins(self, column, distribution):
        return BinValues(column, [12.0], [0, 1, 2]), ["am", "pm", "missing"]

    def typical(self, distribution):
        return 6.0 + 12 * np.argmax(distribution["counts"])


FIELDS = [Field("at", "feature", HourKind()), Field("y", "label", NUMBER)]
ROWS = Batch(5, {"at": np.float32([6, 13, 18, 22, np.nan]), "y": np.float32([0, 1, 1, 0, 1])})


@pytest.fixture
def path(monkeypatch, tmp_path):
    """Profiles the rows on two workers, and saves a model with the encoder fitted to them."""
    monkeypatch.setitem(KINDS, "hour", HourKind())
    merged = summarise_columns(FIELDS)
    for part in (slice(2), slice(2, None)):
        merged.merge(as_sent(summarise_columns(FIELDS, [ROWS.select(part)])))
    encoder = fit_encoder(FIELDS, merged, ROWS.rows, encoding_options({}), 100)
    model = make_model(Graph.layered([4], "tanh"), encoder.targets, steps=encoder.steps)
    record = {"distributions": fit_distributions(FIELDS, merged, encoder)}
    (tmp_path / "m").write_bytes(model_file.to_bytes(replace(model, fields=FIELDS, record=record)))
    return tmp_path / "m"


def test_a_further_kind_is_fitted_stored_scored_and_explained(path):
    model = load_model(path)
    assert model.fields == FIELDS
    encoded = model.encoder.encode(ROWS, "float32")[[0, 2, 4], :2]
    np.testing.assert_allclose(encoded, [[0.2, 1], [0.6, -1], [0, 0]], atol=1e-6)
    scores = model.score(ROWS)
    assert model.predict({"at": 18}) == model.predict([{"at": 18}]) == scores[2] != scores[0]
    _, ((_, effects),) = Reasons(model, 1, adverse=model.classes[0]).of(ROWS)
    odds = scores / (1 - scores)
    np.testing.assert_allclose(effects - effects[2], np.log(odds[2] / odds), atol=1e-6)
    (drift,) = drifts_of(model)
    drift.add(ROWS)
    assert dict(zip(drift.bin_names, drift.seen, strict=True)) == {"am": 1, "pm": 3, "missing": 1}


def test_a_further_kind_is_exported_or_refused_by_name(path, monkeypatch):
    model = load_model(path)
    hours = Batch(ROWS.rows, {"at": ROWS.numbers("at")})
    exported = onnx.scorer(onnx.to_bytes(model), model)
    np.testing.assert_allclose(exported(hours), model.score(hours), atol=1e-6)
    with pytest.raises(InputError, match="PMML cannot hold the encoding 'cycle' of column 'at'"):
        pmml.to_bytes(model)
    monkeypatch.delattr(Cycle, "to_onnx")
    with pytest.raises(InputError, match="ONNX cannot hold the encoding of column 'at'"):
        onnx.to_bytes(model)


def test_an_unknown_kind_or_encoding_is_refused_by_name(path, monkeypatch):
    monkeypatch.delitem(codec._TAGGED, "cycle")
    with pytest.raises(InputError, match=r"Cannot load the model .* knows no encoding 'cycle'"):
        load_model(path)
    monkeypatch.delitem(KINDS, "hour")
    with pytest.raises(InputError, match=r"the column 'at' is of the kind 'hour'.*Upgrade"):
        load_model(path)


@pytest.mark.parametrize(("kind", "is_number"), [(NUMBER, True), (CATEGORY, False)])
def test_numbers_and_categories_are_stored_as_the_first_release_stored_them(kind, is_number):
    stored = {"name": "x", "role": "feature", "classes": None, "is_optional": False}
    field = Field.from_json(stored | {"is_number": is_number})
    assert (field.kind, field.is_number) == (kind, is_number)
    assert field.to_json() == stored | {"is_number": is_number}
