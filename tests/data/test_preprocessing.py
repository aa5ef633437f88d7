import itertools
import json
import logging
from fractions import Fraction
from unittest import mock
from unittest.mock import patch

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from guagua_py.codec import from_json, to_json
from nn.data.columns import Batch, Coded
from nn.data.encode.encoder import Encoder, Target
from nn.data.encode.field import Field, summarise_columns
from nn.data.encode.fit import fit_encoder, least_inputs
from nn.data.encode.kinds import CATEGORY, NUMBER
from nn.data.encode.kinds.category import LevelValues
from nn.data.encode.kinds.groups import Pairs
from nn.data.encode.kinds.number import Ramps, quantile_edges
from nn.data.profile.statistics import Statistics
from nn.data.sampling import draws, shuffled
from nn.kernels.library import LOOPS, load_library
from nn.training.in_process import train_frame
from tests.formats.models import encoding_options
from tests.support.jobs import check
from tests.support.services import require
from tests.support.tables import as_sent


def summarised(*parts):
    statistics = summarise_columns([Field("x", "feature", NUMBER)])
    for values in parts:
        statistics.add(Batch(len(values), {"x": values}))
    return statistics


def bundled(statistics):
    return to_json(Statistics, statistics)


@given(st.integers(0, 99), st.sampled_from([3, 700, 3000]))
def test_statistics_merge_to_the_same_bits_in_any_order(seed, size):
    random = np.random.default_rng(seed)
    parts = [random.normal(1e6 * seed, 10**n, size).astype(np.float32) for n in range(3)]
    parts[0][0] = np.nan
    whole = summarised(*parts)
    for first, *rest in itertools.permutations(parts):
        merged = summarised(*rest)
        merged.merge(as_sent(summarised(first)))
        assert bundled(merged) == bundled(whole)
    values, summary = np.concatenate(parts).astype(float), whole.numbers("x")
    assert (summary.mean, summary.std) == pytest.approx(
        (np.nanmean(values), np.nanstd(values)), rel=1e-6
    )


@given(st.data(), st.sampled_from([32, 64]))
def test_sums_are_exact(data, width):
    values = data.draw(st.lists(st.floats(width=width, allow_infinity=False), max_size=30))
    summary = summarised(np.array(values, f"float{width}")).numbers("x")
    known = [Fraction(value) for value in values if value == value]
    assert Fraction(summary.total, 2**1074) == sum(known)
    assert Fraction(summary.squares, 4**1074) == sum(value**2 for value in known)


@pytest.mark.parametrize("distinct", [1, 1024, 1025, 100_000])
@pytest.mark.parametrize("scale", [1e-42, 1.0, 1e30])
def test_c_and_numpy_summarise_alike_in_batches_of_any_size(distinct, scale):
    require("cc", "a C compiler")
    assert load_library(LOOPS), "the loops were not built"
    random = np.random.default_rng(0)
    pool = np.array([np.nan, -0.0, 0.0, *random.normal(0, scale, distinct - 1)], np.float32)
    values = random.choice(pool, 150_000)
    by_c = bundled(summarised(*np.array_split(values, 7)))
    with mock.patch("nn.data.profile.numbers.load_library", return_value=None):
        assert bundled(summarised(values)) == by_c


def test_a_typeset_cell_trains_as_its_plain_twin():
    cells = Coded(["d'Or", "d\u2019Or", "l\u2019Est", "D'OR"], np.arange(40) % 4)
    fields = [Field("shop", "feature", CATEGORY), Field("y", "label", NUMBER)]
    statistics = summarise_columns(fields)
    statistics.add(batch := Batch(40, {"shop": cells, "y": np.arange(40.0) % 2}))
    (step,) = fit_encoder(fields, statistics, 40, encoding_options({}), 100).steps
    assert step.levels == ["D'OR", "d'Or", "l\u2019Est"]
    assert step.apply(batch)[:4].tolist() == [1, 1, 2, 0]


def test_a_packed_encoder_has_the_same_steps():
    values = np.random.default_rng(0).normal(size=2000).tolist()
    steps = [LevelValues("x", list(map(str, values)), values), Pairs("a", "b", 3, [*range(2000)])]
    encoder = Encoder(steps, [Target("y", "regression")])
    packed = json.loads(json.dumps(to_json(Encoder, encoder, packs=True)))
    assert "packed" in packed["steps"][0]["values"]
    assert json.dumps(to_json(Encoder, from_json(Encoder, packed))) == json.dumps(
        to_json(Encoder, encoder)
    )


def test_the_largest_mantissas_do_not_overflow():
    values = np.full(1 << 17, np.nextafter(np.float32(2), 0))
    assert summarised(values).numbers("x").squares == Fraction(float(values[0])) ** 2 * 2**2165


@pytest.mark.parametrize("scale", [1e-42, 1.0, 1e30])
def test_a_histogram_counts_narrow_values_as_it_counts_wide_ones(scale):
    values = (np.random.default_rng(0).standard_cauchy(100_000) * scale).astype(np.float32)
    wide = summarised(values.astype(float)).numbers("x").histogram
    narrow = summarised(*np.split(values, 100)).numbers("x").histogram
    assert wide.shift == narrow.shift > 0
    assert np.array_equal(wide.keys, narrow.keys) and np.array_equal(wide.counts, narrow.counts)


@pytest.mark.parametrize("rows", [0, 1, 5000])
def test_each_of_many_columns_has_its_own_statistics(rows):
    random = np.random.default_rng(0)
    table = random.normal(np.arange(40), np.arange(1, 41), (rows, 40)).astype(np.float32)
    table[random.random(table.shape) < np.linspace(0, 1, 40)] = np.nan
    statistics = summarise_columns([Field(str(n), "feature", NUMBER) for n in range(40)])
    statistics.add(Batch(rows, {str(n): column for n, column in enumerate(table.T)}))
    for number, column in enumerate(table.T):
        known, summary = column[~np.isnan(column)].astype(float), statistics.numbers(str(number))
        assert (summary.count, summary.missing) == (len(known), rows - len(known))
        assert summary.histogram.buckets()[1].sum() == len(known)
        if len(known):
            assert (summary.low, summary.high) == (known.min(), known.max())
            assert (summary.mean, summary.std) == pytest.approx((known.mean(), known.std()))


def test_quantiles_of_a_skewed_column_with_many_zeros():
    amounts = np.random.default_rng(0).lognormal(3, 2, 20_000)
    edges = quantile_edges(summarised(amounts, np.zeros(80_000)).numbers("x"), 11)
    assert np.histogram(amounts, edges[-11:])[0] == pytest.approx([2000] * 10, rel=0.15)


WIDE = [
    Field("y", "label", NUMBER),
    Field("shop", "feature", CATEGORY),
    *(Field(f"x{n}", "feature", NUMBER) for n in range(5)),
]


def widths(most_inputs, settings):
    """Returns how many inputs each column of `WIDE` gets: usually 101 for the shop, then 51."""
    random = np.random.default_rng(0)
    columns = {field.name: random.integers(80, size=5200) / 2 for field in WIDE}
    columns["shop"] = Coded([f"s{n}" for n in range(100)], np.arange(5200) % 100)
    statistics = summarise_columns(WIDE)
    statistics.add(Batch(5200, columns))
    options = encoding_options({"encode.categories": "onehot"} | settings)
    steps = fit_encoder(WIDE, statistics, 5200, options, most_inputs).steps
    return [sum(s.feature(0).size for s in steps if s.column == f.name) for f in WIDE[1:]]


@pytest.mark.parametrize(
    ("most_inputs", "settings", "shop", "number", "is_logged"),
    [
        (356, {}, 101, 51, False),
        (355, {}, 100, 51, True),
        (130, {}, 21, 21, True),
        (7, {}, 2, 1, True),
        (200, {"encode.bins": 30}, 45, 31, True),
        (200, {"encode.max.levels": 500}, 101, 19, True),
        (200, {"encode.bins": 30, "encode.max.levels": 500}, 101, 31, False),
    ],
)
def test_only_defaults_are_lowered_and_just_enough_to_fit(
    most_inputs, settings, shop, number, is_logged, caplog, monkeypatch
):
    monkeypatch.setattr(logging.getLogger("guagua"), "propagate", True)
    assert widths(most_inputs, settings) == [shop, *[number] * 5]
    assert ("the network has room for" in caplog.text) == is_logged


def test_the_least_width_is_one_input_for_each_feature():
    settings = {"encode.numbers": "zscore", "encode.min.count": 1000}
    assert least_inputs(WIDE) == sum(widths(1000, settings)) == 6


@given(st.integers(1, 300), st.integers(0, 2**64 - 1))
def test_each_pass_visits_each_row_once(total, seed):
    passes = shuffled(seed, total, 0, 2 * total).reshape(2, -1)
    assert (np.sort(passes) == np.arange(total)).all()
    assert (
        shuffled(seed, total, total - 1, 2).tolist()
        == passes.ravel()[total - 1 : total + 1].tolist()
    )
    assert total < 20 or (passes[0] != passes[1]).any()


def test_draws_are_even():
    assert np.histogram(draws(5, np.arange(50_000)), 10, (0, 1))[0] == pytest.approx(
        [5000] * 10, rel=0.06
    )


@pytest.fixture(scope="module")
def frame():
    random = np.random.default_rng(0)
    kind, amount = random.choice(["low", "high", "mid"], 3000), random.normal(size=3000)
    absent = random.random(3000) < 0.2
    chance = np.where(absent, 0.9, np.select([kind == "low", kind == "high"], [0.1, 0.6], 0.3))
    return pl.DataFrame(
        {
            "y": (random.random(3000) < chance) * 1,
            "kind": kind,
            "amount": np.where(absent, np.nan, amount),
        }
    )


QUICK = {
    "input.categorical": "auto",
    "nn.hidden.nodes": 8,
    "iteration.count": 150,
    "nn.batch.size": 0,
    "nn.learning.rate": 0.05,
    "worker.number": 1,
    "validation.rate": 0,
}


@pytest.mark.parametrize(
    ("numbers", "categories"), [("zscore", "onehot"), ("woe", "woe"), ("none", "woe")]
)
def test_holes_and_categories_are_learnt(frame, numbers, categories):
    model = train_frame(frame, QUICK | {"encode.numbers": numbers, "encode.categories": categories})
    rows = {"kind": ["low", "HIGH", "low", "unseen"], "amount": [0, 0, None, 0]}
    assert model.predict(rows)[:, 0] == pytest.approx([0.1, 0.6, 0.9, 0.33], abs=0.13)


def test_the_level_for_unseen_categories_is_trained(frame):
    settings = QUICK | {"nn.algorithm": "sgd", "encode.numbers": "zscore"}
    first, last = (train_frame(frame, settings | {"iteration.count": n}) for n in (1, 5))
    assert (first.program.matrices(first.weights - last.weights)[1][:, -2] != 0).any()


def test_weight_of_evidence_is_the_log_odds_ratio(frame):
    model = train_frame(frame, QUICK | {"encode.categories": "woe", "iteration.count": 2})
    step, woe = (model.encoder.derived[name] for name in ("group(kind)", "odds(group(kind))"))
    rates = np.array(
        [frame.filter(kind=level)["y"].mean() for level in step.levels] + [frame["y"].mean()]
    )
    logits = np.log(rates / (1 - rates))
    assert woe.values == pytest.approx(logits - logits[-1], abs=0.03)


def test_levels_are_bounded_and_z_scores_clipped(frame):
    model = train_frame(
        frame,
        QUICK
        | {
            "encode.max.levels": 2,
            "encode.clip": 3,
            "encode.numbers": "zscore",
            "iteration.count": 2,
        },
    )
    assert model.program.operations[0].width == 2 + 3
    assert model.predict([["low", 50]]) == model.predict([["low", 5e30]])


def test_check_warns_of_suspect_columns_only(frame, tmp_path):
    noise = np.random.default_rng(1).random(3000)
    frame.with_columns(
        id=pl.int_range(3000),
        code=pl.format("c{}", pl.int_range(3000)),
        one=1,
        paid=pl.col("y") * 5 + noise,
        outcome=pl.format("o{}", "y"),
    ).write_parquet(tmp_path / "t")
    warnings = check({"input.dir": tmp_path, "input.categorical": "auto"}, 0).json["warnings"]
    expected = {
        "id": "identifier",
        "code": "identifier",
        "one": "constant",
        "paid": "leak",
        "outcome": "leak",
    }
    assert [warning.split()[1] for warning in warnings] == list(expected)
    assert all(word in warning for word, warning in zip(expected.values(), warnings, strict=True))


@given(
    st.lists(st.floats(-1e30, 1e30).map(np.float32), min_size=2, max_size=130, unique=True),
    st.lists(st.floats(width=32), max_size=50),
)
def test_c_and_numpy_place_a_number_alike_between_its_edges(edges, cells):
    require("cc", "a C compiler")
    assert load_library(LOOPS), "the loops were not built"
    step = Ramps("x", sorted(map(float, edges)), 1.0)
    batch = Batch(len(cells) + len(edges), {"x": np.array([*cells, *edges], np.float32)})
    with patch("nn.data.encode.kinds.number.load_library", lambda name: None):
        expected = step.apply(batch)
    assert step.apply(batch).tolist() == expected.tolist()
