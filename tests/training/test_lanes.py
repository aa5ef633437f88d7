"""The default job: its model must not depend on who carries its lanes."""

import gzip

import fastavro
import numpy as np
import polars as pl
import pyarrow.orc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from guagua_py import InputError, configure, run_job
from nn.training.application import NNApplication
from nn.training.spec import draws, training_spec
from nn.training.spec.hyperparameters import Hyperparameters
from nn.training.spec.lanes import LabelSums, Sharding, dealt, shard_evenly
from tests.support.jobs import Figures, check, train, write_table

SHAPES = [
    {"worker.number": 1, "nn.threads": 1, "transport": "zookeeper"},
    {"worker.number": 1, "nn.threads": 3, "transport": "direct"},
    {"worker.number": 2, "transport": "direct"},
    {"worker.number": 3, "nn.threads": 2, "transport": "zookeeper"},
    {"worker.number": 16, "transport": "direct", "direct.fanout": 2},
]


def files_of(tmp_path, settings, shapes=SHAPES):
    files = set()
    for shape in shapes:
        train(tmp_path / "m", settings | shape)
        files.add((tmp_path / "m").read_bytes())
    return files


@pytest.fixture(scope="module")
def shops(tmp_path_factory):
    """The label is decided by a column of 400 identifiers."""
    random, path = np.random.default_rng(0), tmp_path_factory.mktemp("shops") / "rows.parquet"
    codes, effects = random.integers(400, size=8000), random.normal(size=400)
    frame = pl.DataFrame(
        {"y": effects[codes] > 0, "shop": [f"s{code}" for code in codes], "x": random.random(8000)}
    )
    frame.write_parquet(path)
    settings = {"input.dir": path, "input.categorical": "shop", "input.split.size": 9000}
    return settings | {"encode.categories": "embedding", "nn.hidden.nodes": 16, "nn.bags": 1}, frame


def test_the_defaults_give_the_same_file_on_any_workers(table, tmp_path, zk):
    shapes = [*SHAPES, {"worker.number": 3, "zk.servers": zk, "launcher": "local"}]
    assert len(files_of(tmp_path, {"input.dir": table[0]["input.dir"]}, shapes)) == 1


@pytest.mark.parametrize(
    "job",
    [
        {"nn.lanes": 4, "nn.bags": 2, "stop.metric": "auc", "nn.passes": 8},
        {"nn.lanes": 3, "iteration.count": 41},
        {"nn.lanes": 5, "nn.algorithm": "nesterov", "nn.kernel": "numpy", "nn.passes": 3},
        {"nn.lanes": 2, "nn.strategy": "lanes", "nn.batch.size": 0, "nn.passes": 20},
    ],
    ids=["bags", "single steps", "numpy", "full batch"],
)
def test_several_shards_give_the_same_file_on_any_workers(job, table, tmp_path):
    assert len(files_of(tmp_path, table[0] | job)) == 1


def test_embeddings_and_a_validation_table_give_the_same_file_on_any_workers(shops, tmp_path):
    shops[1].with_columns(x=1 - pl.col("x")).write_parquet(held := tmp_path / "held.parquet")
    settings = shops[0] | {"nn.lanes": 4, "nn.passes": 4, "validation.dir": held}
    assert len(files_of(tmp_path, settings)) == 1


def test_one_shard_does_not_depend_on_where_the_splits_fall(table, tmp_path):
    one, other = (
        train(tmp_path / "m", table[0] | {"nn.passes": 5, "input.split.size": size}).weights
        for size in (3000, 10**6)
    )
    assert one.tobytes() == other.tobytes()


@pytest.mark.parametrize("lanes", [1, 3])
def test_joining_small_files_changes_no_row_and_no_draw(shops, tmp_path, monkeypatch, lanes):
    (folder := tmp_path / "parts").mkdir()
    for part, rows in enumerate(shops[1].with_columns(pl.col("x").round(1)).iter_slices(170)):
        rows.write_parquet(folder / f"{part}.parquet")
    settings = {"input.dir": folder, "input.categorical": "shop", "nn.lanes": lanes}
    settings |= {"nn.bags": 1, "nn.passes": 2}
    joined = files_of(tmp_path, settings, SHAPES[:3:2])
    monkeypatch.setattr(draws, "_JOINED_ROWS", 1)
    assert joined == files_of(tmp_path, settings, SHAPES[:1])


def test_long_rounds_take_the_same_steps_as_single_ones(shops, tmp_path):
    """So each round is sent every level that it touches, and all of the optimizer's state."""
    settings = shops[0] | {"validation.rate": 0, "nn.average": 0, "nn.batch.size": 50}
    settings |= {"nn.rate.warmup": 20}
    single = train(tmp_path / "m", settings | {"iteration.count": 61})
    long = train(tmp_path / "m", settings | {"iteration.count": 4, "nn.averaging.steps": 20})
    assert single.weights.tobytes() == long.weights.tobytes()


@pytest.mark.parametrize("shards", [1, 2])
def test_the_loop_in_c_agrees_with_numpy(shards, shops, tmp_path):
    settings = shops[0] | {"validation.rate": 0, "iteration.count": 3, "nn.averaging.steps": 40}
    settings |= {"nn.activation": "tanh", "nn.lanes": shards, "nn.rate.schedule": "linear"}
    settings |= {"nn.algorithm": "adamw"}  # Over 80 steps, Muon would amplify the last bits.
    start = train(tmp_path / "m", settings | {"iteration.count": 1})
    fast, plain = (train(tmp_path / "m", settings | {"nn.kernel": k}) for k in ("auto", "numpy"))
    dense = start.program.dense_count
    assert abs(plain.weights - start.weights)[dense:].max() > 0.05
    np.testing.assert_allclose(fast.weights, plain.weights, atol=2e-4)


def test_the_bags_take_the_update_rules_in_turn(table, tmp_path):
    settings = {"input.dir": table[0]["input.dir"], "nn.passes": 2, "validation.rate": 0}
    mixed, muon, adamw = (
        train(tmp_path / "m", settings | {"nn.algorithm": rule}).bags
        for rule in (None, "muon", "adamw")
    )
    assert (muon != adamw).any(axis=1).all()
    np.testing.assert_equal(mixed, [muon[0], adamw[1], adamw[2], muon[3]])


def test_a_round_longer_than_the_job_is_not_thrown_away(table, tmp_path):
    model = train(tmp_path / "m", table[0] | {"nn.passes": 2, "nn.averaging.steps": 500})
    assert model.record["best_iteration"] == 2


def test_the_outer_step_is_nesterovs(table, tmp_path):
    settings = table[0] | {"iteration.count": 10, "validation.rate": 0, "nn.learning.rate": 0.1}
    settings |= {"nn.lanes": 2, "nn.bags": 2}
    outer = train(
        tmp_path / "m", settings | {"nn.algorithm": "sgd", "nn.averaging.outer.momentum": 0.9}
    )
    inner = train(tmp_path / "m", settings | {"nn.algorithm": "nesterov"})
    assert outer.weights == pytest.approx(inner.weights, abs=1e-5)


def test_the_running_average_spans_rounds(table, tmp_path):
    settings = table[0] | {"validation.rate": 0}
    single = train(tmp_path / "m", settings | {"iteration.count": 201})
    long = settings | {"iteration.count": 11, "nn.averaging.steps": 20}
    averaged, last = (train(tmp_path / "m", long | {"nn.average": x}) for x in (0.99, 0))
    gaps = [np.linalg.norm(one.weights - single.weights) for one in (averaged, last)]
    assert gaps[0] < gaps[1] / 10


def test_an_embedding_learns_identifiers_and_a_round_sends_only_its_own(shops, tmp_path):
    settings, frame = shops
    model = train(tmp_path / "m", settings | {"nn.lanes": 2, "nn.passes": 10})
    assert ((model.predict(frame)[:, 0] > 0.5) == frame["y"].to_numpy()).mean() > 0.97
    settings = settings | {"nn.batch.size": 8, "iteration.count": 9, "statistics.enable": True}
    settings |= {"encode.numbers": "zscore", "nn.hidden.nodes": 2, "validation.rate": 0}
    train(tmp_path / "m", settings, [figures := Figures()])
    sent = [role["bytes"] for role in figures.all[8]["measured"].values()]
    assert len(sent) == 2 and 0 < max(sent) < 400 * 8 * 4 / 4


def test_a_validation_is_sent_every_vector_that_it_reads(shops, tmp_path):
    settings, frame = shops
    held = frame[:150].with_columns(x=1 - pl.col("x"))
    held.write_parquet(tmp_path / "held.parquet")
    settings = settings | {"validation.dir": tmp_path / "held.parquet", "nn.passes": 3}
    model = train(tmp_path / "m", settings | {"nn.lanes": 2, "nn.bags": 2}, [figures := Figures()])
    for rows in (held, frame):  # The model keeps the other vectors too.
        scores = model.predict(rows)[:, 0]
        loss = -np.log(np.where(rows["y"], scores, 1 - scores)).mean()
        best = figures.all[max(figures.all)]["best"]
        assert loss == pytest.approx(best, rel=1e-5 if rows is held else 0.1)


def write_as(kind, frame, folder):
    path = folder / f"rows.{kind}"
    if kind == "parquet":
        frame.write_parquet(path, row_group_size=700)
    elif kind == "orc":
        pyarrow.orc.write_table(frame.to_arrow(), path, stripe_size=4096, batch_size=300)
    elif kind == "avro":
        fields = [{"name": name, "type": "double"} for name in frame.columns]
        schema = {"type": "record", "name": "row", "fields": fields}
        with path.open("wb") as file:
            fastavro.writer(file, schema, frame.to_dicts(), sync_interval=1000)
    else:
        text = frame.write_csv(separator="|", include_header=False).encode()
        path.write_bytes(gzip.compress(text) if kind.endswith("gz") else text)
    return path


@pytest.mark.parametrize("kind", ["txt", "txt.gz", "parquet", "orc", "avro"])
def test_splits_from_all_over_a_file_hold_each_row_once(kind, tmp_path):
    numbers = np.arange(3000.0)
    frame = pl.DataFrame({"y": numbers % 2, "x": numbers, "noise": np.sin(numbers)})
    settings = {"input.dir": write_as(kind, frame, tmp_path), "input.split.size": 3000}
    settings |= {"nn.lanes": 3, "nn.hidden.nodes": 2, "iteration.count": 3}
    assert len(files_of(tmp_path, settings, SHAPES[:4])) == 1
    model = train(tmp_path / "m", settings)
    assert (model.record["rows"]["train"], model.encoder.steps[0].mean) == (3000, 1499.5)


def test_a_bad_row_after_a_gap_is_named_by_its_own_line(tmp_path):
    lines = [f"{n % 2}|{n:05}" for n in range(3000)]
    lines[2700] = "1|wrong"
    (tmp_path / "rows").write_text("\n".join(lines))
    with pytest.raises(InputError, match="line 2701"):
        train(tmp_path / "m", {"input.dir": tmp_path / "rows", "input.split.size": 2000})


@pytest.mark.parametrize("layout", ["sorted", "a file for each class"])
def test_a_table_ordered_by_its_label_trains_as_well_as_a_shuffled_one(
    layout, tmp_path, monkeypatch
):
    inputs = np.random.default_rng(0).normal(size=(12_000, 3)).round(3)
    rows = np.column_stack([inputs[:, 0] * inputs[:, 1] > 1.5, inputs])
    np.savetxt(tmp_path / "shuffled", rows, "%g", "|")
    (ordered := tmp_path / "ordered").mkdir()
    parts = [rows[rows[:, 0] == label] for label in (0, 1)]
    for number, part in enumerate([np.vstack(parts)] if layout == "sorted" else parts):
        np.savetxt(ordered / f"part-{number}", part, "%g", "|")

    def loss(path):
        settings = {"input.dir": path, "input.split.size": 20_000, "nn.lanes": 4, "nn.passes": 20}
        settings |= {"nn.hidden.nodes": 16, "nn.averaging.steps": 64}
        scores = train(tmp_path / "m", settings).predict(inputs)[:, 0]
        return -np.log(np.where(rows[:, 0], scores, 1 - scores)).mean()

    allowed = 1.3 * loss(tmp_path / "shuffled")
    assert loss(ordered) < allowed
    monkeypatch.setattr(training_spec, "shard_evenly", lambda count, *_: Sharding(count))
    assert loss(ordered) > allowed


@given(
    st.lists(st.tuples(st.integers(1, 10**6), st.sampled_from([0, 0.001, 0.5, 1])), min_size=1),
    st.integers(1, 9),
)
def test_shards_are_alike_in_rows_and_labels(splits, count):
    rows = np.array([size for size, _ in splits])
    positives = np.array([round(size * rate) for size, rate in splits])
    labels = [
        LabelSums(p, p, float(p == n), float(p > 0)) for n, p in zip(rows, positives, strict=True)
    ]
    sharding = shard_evenly(count, rows, labels)
    shares = np.zeros((count, len(rows)))
    for shard in range(count):
        shares[shard, sharding.splits(shard, len(rows), "train")] = 1
    shares[:, sharding.shared] /= count
    assert shares.sum(axis=0) == pytest.approx(1)
    assert shares @ rows == pytest.approx(rows.sum() / count, rel=0.1001)
    rate, each = positives.sum() / rows.sum(), rows.sum() / count
    allowed = max(0.1 * rate * each, 4 * (rate * each) ** 0.5)
    assert abs(shares @ (positives - rate * rows)).max() <= allowed + 1e-6


def test_a_table_in_no_special_order_shares_no_split():
    positives = np.random.default_rng(0).binomial(50_000, 0.002, 96)
    assert not shard_evenly(8, [50_000] * 96, [LabelSums(p, p, 0, 1) for p in positives]).shared


def test_workers_that_divide_the_shards_parse_what_their_lanes_need():
    for place in range(2):
        needed = sorted(split for shard in range(place, 8, 2) for split in dealt(77, shard, 8))
        assert needed == dealt(77, place, 2)


def test_rounds_grow_and_follow_each_other_without_a_gap():
    hyper = Hyperparameters(9, 32, 0.1, 0, 0, 1, 0, 10, 0, first_round=16, longest_round=40)
    rounds = [hyper.steps_of(iteration) for iteration in range(2, 6)]
    assert rounds == [range(16), range(16, 48), range(48, 88), range(88, 128)]


@pytest.mark.parametrize(("rows", "lanes"), [(1000, 4), (20_000, 4), (230_000, 2)])
def test_the_lanes_follow_from_the_rows(rows, lanes, tmp_path):
    write_table(tmp_path / "rows", rows, features=3)
    assert f"Lanes: {lanes}," in "".join(check({"input.dir": tmp_path / "rows"}, 0).json["plan"])


def test_lanes_refuse_to_leave_stragglers_out(table, tmp_path):
    with pytest.raises(InputError, match=r"min\.workers\.ratio needs another"):
        train(tmp_path / "m", table[0] | {"nn.strategy": "lanes", "min.workers.ratio": 0.5})


@pytest.mark.parametrize(("rows", "usual"), [(4000, 32), (400, 6)])
def test_a_wide_tables_continuous_columns_share_their_bins(tmp_path, rows, usual):
    write_table(tmp_path / "rows", rows=rows, features=64)
    settings = {"input.dir": tmp_path / "rows", "iteration.count": 1}
    for extra, bins in (({}, usual), ({"encode.bins": 40}, 40)):
        features = train(tmp_path / "m", settings | extra).encoder.features
        assert max(feature.size for feature in features) == bins


def test_a_worker_that_finds_other_rows_than_were_counted_fails_the_job(tmp_path):
    class Changing(NNApplication):
        def master(self, plan):
            master = super().master(plan)
            compute = master.compute

            def change_and_compute(*arguments):
                write_table(tmp_path / "rows", rows=1400)
                return compute(*arguments)

            master.compute = change_and_compute
            return master

    write_table(tmp_path / "rows", rows=1500)
    values = {"input.dir": tmp_path / "rows", "input.split.size": 4000, "worker.number": 2}
    values |= {"nn.output": tmp_path / "m", "zk.servers": "memory"}
    with pytest.raises(InputError, match="rows has changed since it was first read"):
        run_job(Changing, configure(Changing, values))
