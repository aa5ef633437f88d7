import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from guagua_py.errors import InputError
from nn.data.columns import Batch, one_cell, spell
from nn.data.encode.encoder import Encoder
from nn.data.encode.kinds.category import Levels, LevelValues
from nn.data.encode.kinds.number import Absent, BinValues, Ramps, Standard
from nn.data.encode.kinds.text import Length, Pick, TextScores
from nn.data.tokens import in_chunks
from nn.formats import model_file
from nn.kernels.fused import FusedKernel
from nn.kernels.library import usable_instruction_sets
from nn.model import model as model_module
from nn.model import scorer
from nn.model.graph import Graph
from tests.formats.models import (
    BINARY,
    CATEGORIES,
    DERIVED,
    EDGES,
    LEVELS,
    MODELS,
    MULTICLASS,
    NUMBERS,
    OF_DERIVED,
    OF_TIMES,
    REGRESSION,
    TIMES,
    hard_rows,
    make_model,
    stored_steps,
)

_FLOATS = st.floats(-30, 30) | st.sampled_from([*EDGES, 0.1, -999.0, np.nan])
_NUMBERS = st.one_of(
    _FLOATS,
    _FLOATS.map(np.float32),
    st.floats(-30, 30).map(" {} ".format),
    st.integers(-30, 30).map(np.int64),
    st.sampled_from([None, "", " ? ", "n/a", "-999", -999, True, 3]),
)
_CATEGORIES = st.one_of(
    st.sampled_from([*LEVELS, None, np.nan, "?", " red ", "Ab", 7, 7.0, np.int8(7), True, -999]),
    st.text(max_size=3),
)
ROWS = st.fixed_dictionaries(
    dict.fromkeys(NUMBERS, _NUMBERS)
    | dict.fromkeys(CATEGORIES, _CATEGORIES)
    | dict.fromkeys(TIMES, st.none() | st.dates() | st.datetimes() | st.integers(10**8, 10**13))
)


@settings(max_examples=600)
@given(st.sampled_from(list(MODELS)), ROWS)
@example("binary", dict.fromkeys(NUMBERS + CATEGORIES))
def test_one_row_scores_as_it_does_in_a_batch(name, row):
    model = MODELS[name]
    expected = model.predict([row, hard_rows(1)[0]])[:1]
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(model_module, "to_batch")
        found = model.predict(row | {"unused": object()})
    unit = max(target.std for target in model.encoder.targets)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5 * unit)


_FINITE = st.floats(-(2.0**127), 2.0**127, width=32) | st.floats(-30, 30)


_BUCKETS = np.unique(next(in_chunks(LEVELS))[0].buckets)
_WEIGHTS = np.random.default_rng(0).uniform(0.5, 2, (3, len(_BUCKETS)))
OF_TEXTS = {
    "length": Length("c"),
    "scores": TextScores("c", [1], **TextScores.stored(_BUCKETS, _WEIGHTS)),
    "pick": Pick("scores", 1),
}


@settings(max_examples=300)
@given(
    st.data(),
    st.sampled_from(["float32", "float64"]),
    st.lists(_FINITE.map(np.float32).map(float), min_size=2, max_size=6, unique=True).map(sorted),
    st.tuples(_FINITE, _FINITE.map(abs), st.sampled_from([0.0, 0.1, 6.0])),
    st.sampled_from([*LEVELS, "", "RED", "Ab", "unseen"]),
)
def test_every_step_encodes_one_cell_to_the_bits_of_a_column(data, precision, edges, scale, text):
    steps = [
        Standard("x", *scale),
        Absent("x"),
        Ramps("x", edges, 0.5),
        BinValues("x", edges, np.linspace(-1, 1, len(edges) + 2).tolist()),
        Levels("c", LEVELS),
        LevelValues("c", LEVELS, np.linspace(-1, 1, len(LEVELS) + 1).tolist()),
    ]
    steps += [*OF_DERIVED, *map(Standard, OF_TIMES)]
    derived = DERIVED | OF_TIMES | OF_TEXTS
    steps += map(Standard, ("length", "pick"))
    assert set(map(type, [*steps, *derived.values()])) == stored_steps()
    number = data.draw(_FINITE | st.floats(edges[0], edges[-1]) | st.sampled_from([*edges, np.nan]))
    cells = {"x": np.array(number, precision).item(), "c": text}
    cells |= {"score": cells["x"], "prediction": text}
    batch = Batch(1, {name: one_cell(cell, precision) for name, cell in cells.items()})
    for name in TIMES:
        cells[name] = data.draw(st.floats(-1e10, 1e10) | st.just(np.nan))
        batch.columns[name] = one_cell(cells[name], "float64")
    encoder = Encoder(steps, [BINARY], derived)
    expected = encoder.encode(batch, precision)
    assert encoder.encode_one(cells, precision).tobytes() == expected.tobytes()


@pytest.mark.parametrize("target", [BINARY, MULTICLASS, REGRESSION], ids=lambda t: t.task)
@pytest.mark.parametrize(
    ("hidden", "activation", "bags"),
    [([], "relu", 1), ([128, 128], "relu", 1), ([20, 2], "tanh", 11), ([33], "swish", 2)],
)
@pytest.mark.parametrize("instructions", usable_instruction_sets())
def test_the_c_kernel_gives_a_row_the_same_bits_wherever_it_is(
    instructions, target, hidden, activation, bags, monkeypatch
):
    monkeypatch.setattr(scorer, "make_kernel", lambda p, _: FusedKernel(p, instructions))
    model = make_model(Graph.layered(hidden, activation), [target], bags=bags)
    rows = hard_rows(150)
    expected = model.predict(rows)
    np.testing.assert_array_equal(np.vstack([model.predict(row) for row in rows]), expected)
    np.testing.assert_array_equal(model.predict(rows[::-1]), expected[::-1])
    for size in (1, 2, 3, 7, 17, 65):
        np.testing.assert_array_equal(
            model.predict(rows[size : 2 * size]), expected[size : 2 * size]
        )


def test_a_dict_may_hold_columns_or_spell_its_names_otherwise():
    model, rows = MODELS["binary"], hard_rows(5)
    expected = model.predict(rows)
    columns = {name: np.array([row[name] for row in rows], object) for name in rows[0]}
    np.testing.assert_array_equal(model.predict(columns), expected)
    respelt = {f" {name.upper()}": cell for name, cell in rows[0].items()}
    np.testing.assert_allclose(model.predict(respelt), expected[:1], atol=1e-6)


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("ten", "'score' holds 'ten', which is not a number"),
        (np.inf, "'score' holds too large a number"),
        (1e39, "'score' holds too large a number"),
        pytest.param(10**400, "'score' holds too large a number", id="long"),
    ],
)
def test_a_bad_cell_is_refused_alike_alone_and_in_a_batch(cell, message):
    row = hard_rows(1)[0] | {"score": cell}
    for rows in (row, [row]):
        with pytest.raises(InputError, match=message):
            MODELS["binary"].predict(rows)


def test_a_missing_column_is_named():
    row = hard_rows(1)[0]
    row["scor"] = row.pop("score")
    with pytest.raises(InputError, match=r"needs the column 'score'.*Is it 'scor'"):
        MODELS["binary"].predict(row)


def test_loading_and_scoring_import_neither_kazoo_nor_the_table_reader(tmp_path):
    path = tmp_path / "model.safetensors"
    path.write_bytes(model_file.to_bytes(MODELS["binary"]))
    script = (
        "import sys, nn\n"
        "model = nn.load_model(sys.argv[1])\n"
        "row = dict.fromkeys(model.feature_names, 1)\n"
        "assert model.predict(row).shape == model.predict([row]).shape == (1, 1)\n"
        "print(*sys.modules)"
    )
    command = [sys.executable, "-c", script, path]
    loaded = set(subprocess.check_output(command, text=True, timeout=60).split())
    heavy = {"kazoo", "polars", "pyarrow", "pandas", "hdfs", "zmq", "rich", "onnx", "sklearn"}
    reader = {
        f"nn.data.read.{name}" for name in ("cells", "delimited", "parquet", "source", "preview")
    }
    assert "nn.model.model" in loaded and not loaded & (heavy | reader | {"nn.training"})


@pytest.mark.parametrize("kind", [object, "category", "string"])
@given(rows=st.lists(ROWS, min_size=1, max_size=9))
def test_a_pandas_frame_in_pieces_scores_as_its_rows_do(kind, rows):
    model = MODELS["binary"]
    frame = pd.DataFrame(rows, dtype=object)
    for name in CATEGORIES:
        texts = [cell if cell is None or cell != cell else spell(cell) for cell in frame[name]]
        frame[name] = pd.Series(texts, dtype=kind)
    expected = model.predict(frame.to_dict("records"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scorer, "_ROWS_AT_ONCE", 2)
        np.testing.assert_allclose(model.predict(frame), expected, atol=1e-6)
