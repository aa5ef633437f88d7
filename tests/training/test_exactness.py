import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nn.training.exact_sums import ExactSum, Grid, add_up
from nn.training.job.shard import in_calls
from tests.support.jobs import Figures, train


@given(st.integers(0, 10**6), st.integers(2, 60), st.floats(1e-3, 1e9))
def test_a_sum_on_the_grid_ignores_order_and_grouping(seed, count, scale):
    random = np.random.default_rng(seed)
    terms = random.normal(size=(count, 5)) * scale * 10.0 ** random.integers(-8, 8, (count, 5))
    grid = Grid.around(scale, count)

    def total(groups):
        sums = [ExactSum(5, grid) for _ in groups]
        for partial, group in zip(sums, groups, strict=True):
            for start in range(0, len(group), 3):
                partial.add(group[start : start + 3].copy())
        return sum(partial.total for partial in sums)

    assert total([terms]).tobytes() == total(np.array_split(random.permutation(terms), 7)).tobytes()
    assert total([terms]) == pytest.approx(
        terms.clip(-grid.ceiling, grid.ceiling).sum(axis=0), abs=scale * 1e-7
    )


@given(st.integers(0, 10**6), st.integers(2, 60), st.integers(0, 36))
def test_a_huge_value_does_not_round_the_others_away(seed, count, digits):
    random = np.random.default_rng(seed)
    terms = random.uniform(-1, 1, (count, 2)) * [10.0**digits, 1]
    grid = Grid.around(10.0**digits, count, typical_weight=1)

    def total(groups):
        sums = [ExactSum(2, grid) for _ in groups]
        for partial, group in zip(sums, groups, strict=True):
            partial.add(group.copy())
        return add_up(add_up(partial.levels for partial in sums))

    assert total([terms]).tobytes() == total(np.array_split(random.permutation(terms), 2)).tobytes()
    assert total([terms])[1] == pytest.approx(terms[:, 1].sum(), abs=count * 2**-16)


def write_columns(path, *columns):
    np.savetxt(path, np.column_stack(columns), "%.15g", "|")
    return {"input.dir": path, "input.split.size": 4000, "encode.numbers": "none"}


@pytest.mark.parametrize("role", ["feature", "weight"])
def test_a_job_learns_beside_a_huge_value_and_alike_on_any_workers(role, table, tmp_path, caplog):
    _, inputs, _ = table
    huge = 1.7e12 + np.arange(1500) if role == "feature" else np.append(1e15, np.ones(1499))
    settings = write_columns(tmp_path / "rows", inputs[:, 0] > 0, inputs, huge)
    settings |= {"nn.hidden.nodes": 8, "nn.activation": "tanh", "nn.batch.size": 100}
    settings |= {"nn.strategy": "gradient_sum"}
    settings |= {"input.weight": 6} if role == "weight" else {}
    train(tmp_path / "m", settings | {"iteration.count": 4}, [figures := Figures()])
    assert all(0.1 < figures.all[iteration]["train_error"] < 5 for iteration in (2, 3, 4))
    assert 0.1 < figures.all[4]["test_error"] < 5
    assert ("Values in 6 reach 1.7e+12" in caplog.text) == (role == "feature")

    settings |= {"nn.batch.size": 0, "validation.rate": 0, "nn.algorithm": "sgd"}
    start = train(tmp_path / "m", settings | {"iteration.count": 1}).weights
    one, five = (
        train(tmp_path / "m", settings | {"iteration.count": 5, "worker.number": count}).weights
        for count in (1, 5)
    )
    assert one.tobytes() == five.tobytes() != start.tobytes()


@pytest.mark.parametrize("size", [1e6, 1e12])
def test_the_errors_of_a_huge_unscaled_label_are_not_cut(size, table, tmp_path):
    settings = write_columns(tmp_path / "rows", np.full(1500, size), table[1])
    settings |= {"nn.task": "regression", "nn.hidden.nodes": 0, "iteration.count": 14}
    model = train(tmp_path / "m", settings)
    assert [row[2] for row in model.record["history"]] == pytest.approx([size**2] * 2, rel=0.01)


@given(st.integers(0, 500), st.integers(1, 10**6), st.integers(1, 16))
def test_calls_keep_the_units_in_order_and_end_with_one_for_each_thread(count, weights, threads):
    calls = list(in_calls(range(count), weights, threads))
    assert [unit for call in calls for unit in call] == list(range(count))
    assert all(len(call) == 1 or len(call) * weights <= 1 << 17 for call in calls)
    assert threads == 1 or {len(call) for call in calls[-threads:]} <= {1}


@pytest.mark.parametrize("kernel", ["auto", "numpy"])
def test_full_batches_give_the_same_file_at_any_worker_and_thread_count(table, kernel, tmp_path):
    settings = table[0] | {
        "nn.batch.size": 0,
        "iteration.count": 30,
        "nn.dropout": 0.1,
        "nn.kernel": kernel,
        "encode.numbers": "bins",
        "stop.metric": "auc",
    }
    shapes = [
        (1, 1, "zookeeper"),
        (2, 1, "zookeeper"),
        (5, 3, "zookeeper"),
        (1, 2, "zookeeper"),
        (7, 1, "direct"),
    ]
    files = set()
    for workers, threads, transport in shapes:
        train(
            tmp_path / "m",
            settings
            | {
                "worker.number": workers,
                "nn.threads": threads,
                "transport": transport,
                "direct.fanout": 2,
            },
        )
        files.add((tmp_path / "m").read_bytes())
    assert len(files) == 1


def test_mini_batches_are_the_same_rows_at_any_worker_count(table, tmp_path):
    settings = table[0] | {"iteration.count": 11, "nn.batch.size": 64, "nn.algorithm": "momentum"}
    settings |= {"nn.strategy": "gradient_sum"}
    one, again, five, reseeded = (
        train(tmp_path / "m", settings | extra).weights
        for extra in (
            {"worker.number": 1},
            {"worker.number": 1},
            {"worker.number": 5},
            {"nn.seed": 1},
        )
    )
    assert one.tobytes() == again.tobytes()
    assert five == pytest.approx(one, abs=1e-5)
    assert reseeded != pytest.approx(one, abs=1e-2)


def test_float32_on_the_wire_changes_only_the_rounding(table, tmp_path):
    settings = table[0] | {
        "iteration.count": 11,
        "nn.batch.size": 0,
        "validation.rate": 0,
        "nn.hidden.nodes": "64,64",
        "statistics.enable": True,
        "nn.algorithm": "sgd",
    }
    wide, narrow = (
        train(tmp_path / "m", settings | {"nn.wire.precision": p}) for p in ("float64", "float32")
    )
    assert narrow.weights == pytest.approx(wide.weights, abs=1e-6)
    assert (
        narrow.record["timing"]["bytes"]["master"] < 0.55 * wide.record["timing"]["bytes"]["master"]
    )
