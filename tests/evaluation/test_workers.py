"""The commands give the same on any workers, and pooled rows nearly what single ones do."""

import os
import signal
import stat

import numpy as np
import polars as pl
import pytest

import nn
from guagua_py import Application, configure
from guagua_py.storage import Storage
from nn.data.columns import Batch, Coded
from nn.data.sampling import Sample
from nn.evaluation import outcomes
from tests.support.jobs import cli, train
from tests.support.payments import QUICK, ROLES, configuration, payments
from tests.support.processes import Running, wait_until

ROWS = payments(30_000, seed=3)
RANKED = "auc", "/ks", "precision", "gains", "calibration", "catch_rate", "cost/t", "cost/flag"
WEIGHTED = {"input.weight": "month"}
ASKED = "--by", "channel", "--champion", "old", "--cost", "5,amount", "--threshold", 0.3


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    path = tmp_path_factory.mktemp("large") / "rows.parquet"
    ROWS.write_parquet(path, row_group_size=1000)
    return path


def on_both(*arguments, settings=None):
    one, two = (cli(*arguments, "--workers", count, settings=settings) for count in (1, 2))
    assert (one.status, two.status) == (0, 0), one.err + two.err
    assert one.out == two.out
    return two


def test_evaluate_gives_the_same_bits(trained, table):
    more = *ASKED, "--compare", trained / "weak", "--json"
    found = on_both("evaluate", trained / "model", table, *more, settings=WEIGHTED).json
    assert found["rows"] == found["compare"]["rows"] == 30_000
    on_threads = WEIGHTED | {"launcher": "threads", "worker.number": 3}
    assert cli("evaluate", trained / "model", table, *more, settings=on_threads).json == found


@pytest.mark.parametrize("command", ["report", "calibrate"])
def test_an_output_has_the_same_bytes_and_is_as_private_as_the_input(
    trained, table, tmp_path, command
):
    (rows := tmp_path / "rows.parquet").write_bytes(table.read_bytes())
    rows.chmod(0o600)
    for count in "12":
        done = cli(command, trained / "model", rows, "-o", tmp_path / count, "--workers", count)
        assert done.status == 0, done.err
    assert (tmp_path / "1").read_bytes() == (tmp_path / "2").read_bytes()
    assert stat.S_IMODE((tmp_path / "2").stat().st_mode) == 0o600


def test_predict_keeps_the_order_in_a_stream_and_in_parts(trained, table, tmp_path):
    asked = "predict", trained / "model", table, "--keep", "id,shop", "--reasons", 1
    streamed = pl.read_csv(on_both(*asked, settings={"scratch.dir": tmp_path}).out.encode())
    assert streamed["id"].to_list() == list(range(30_000)) and not list(tmp_path.iterdir())
    assert cli(*asked, "-o", f"{tmp_path}/out.parquet/", "--workers", 3).status == 0
    marker, *parts = sorted((tmp_path / "out.parquet").iterdir())
    assert marker.name == "_SUCCESS" and len(parts) == 3
    assert len({one.stat().st_mode for one in (marker, *parts)}) == 1
    scores = nn.load_model(trained / "model").predict(ROWS)[:, 0].tolist()
    assert pl.read_parquet(parts)["score"].to_list() == streamed["score"].to_list() == scores
    assert "already exists" in cli(*asked, "-o", f"{tmp_path}/out.parquet/").err


def test_the_bad_rows_of_all_tasks_count_together(trained, tmp_path):
    spoilt = ROWS.with_columns(x=pl.when(pl.col("id") % 10_000 > 0).then("x").otherwise(np.inf))
    spoilt.write_parquet(rows := tmp_path / "rows.parquet", row_group_size=1000)
    asked = "predict", trained / "model", rows, "-o", f"{tmp_path}/out/", "--workers", 3
    for allowed, complaint in ((0, "row 1, column x"), (2, "at least 3 bad rows")):
        outcome = cli(*asked, settings={"input.bad.rows": allowed})
        assert outcome.status == 2 and complaint in outcome.err
        assert list(tmp_path.iterdir()) == [rows]
    outcome = cli(*asked, settings={"input.bad.rows": 3})
    assert "row 20001, column x" in outcome.err and "Skipped 3 bad rows in all" in outcome.err


@pytest.mark.parametrize("victim", ["worker", "submitter"])
def test_parts_appear_whole_or_not_at_all_after_a_kill(trained, table, tmp_path, victim):
    arguments = table, "-o", f"{tmp_path}/out/", "--keep", "id", "--workers", 2
    with Running(tmp_path, "predict", {}, *arguments, conf=trained / "model") as run:
        worker = run.role("worker 2")
        worker.suspend()
        wait_until(lambda: list(tmp_path.glob(".out*/part-*")), "a part")
        assert not (tmp_path / "out").exists()
        if victim == "worker":
            worker.kill()
            assert "Worker 2 was killed by SIGKILL; restarting it." in run.finish()
        else:
            run.process.kill()
            worker.resume()
            run.finish(-signal.SIGKILL)
            wait_until(lambda: not worker.is_running() or worker.status() == "zombie", "its end")
            assert not (tmp_path / "out").exists()
            assert cli("predict", trained / "model", *arguments).status == 0
    assert pl.read_csv(tmp_path / "out/*.csv")["id"].to_list() == list(range(30_000))
    assert not list(tmp_path.glob(".out*"))


def test_workers_read_and_write_hdfs(trained, table, hdfs):
    rows = hdfs.upload(table)
    found = on_both("evaluate", trained / "model", rows, "--json").json
    asked = "predict", trained / "model", rows, "-o", hdfs.url("out/"), "--workers", 2
    assert cli(*asked).status == 0 and hdfs.names() == ["out", "rows.parquet"]
    hdfs.client.download(f"{hdfs.path}/out", str(table.parent))
    scores = pl.read_csv(table.parent / "out/*.csv")["score"]
    assert (len(scores), scores.mean()) == (30_000, pytest.approx(found["mean_score"]))


def test_workers_read_and_write_s3(trained, table, s3):
    rows = s3.upload(table)
    found = on_both("evaluate", trained / "model", rows, "--json").json
    asked = "predict", trained / "model", rows, "-o", s3.url("out/"), "--workers", 2
    assert cli(*asked).status == 0 and s3.names() == ["out", "rows.parquet"]
    success, *parts = s3.names("out")
    assert success == "_SUCCESS" and len(parts) > 1
    storage = Storage(configure(Application))
    contents = (storage.read(s3.url(f"out/{part}"), 1 << 30) for part in parts)
    scores = pl.concat(map(pl.read_csv, contents))["score"]
    assert (len(scores), scores.mean()) == (30_000, pytest.approx(found["mean_score"]))


def test_check_finds_the_same(table):
    settings = ROLES | {"input.dir": table, "validation.where": "month = 12"}
    one, two = (
        cli("check", os.devnull, "--json", "--workers", n, settings=settings).json for n in (1, 2)
    )
    for found in one, two:
        del found["settings"], found["memory_per_worker"]
    assert one == two and one["rows"] == ROWS.filter(pl.col("month") < 12).height


@pytest.mark.parametrize("more", [(), ("--group", "customer", "--time", "month")])
def test_a_study_cuts_the_same_folds(table, tmp_path, more):
    conf = configuration(tmp_path / "job", QUICK | ROLES | {"input.dir": table, "nn.passes": 1})
    asked = "cross-validate", conf, "--folds", 2, "--json", "-o", tmp_path / "out.csv", *more
    alone = cli(*asked).json, (tmp_path / "out.csv").read_bytes()
    assert (cli(*asked, "--workers", 2).json, (tmp_path / "out.csv").read_bytes()) == alone


def test_a_sample_is_bounded_and_the_same_however_it_is_merged():
    def sampled(splits):
        sample = Sample(2000)
        for split in splits:
            numbers = np.arange(1000.0) + 1000 * split
            names = Coded([f"s{split}", "any"], np.arange(1000) % 2)
            sample.add(Batch(1000, {"number": numbers, "name": names}), split)
        return sample

    whole, merged = sampled(range(80)), sampled(range(3)).merge(sampled(range(3, 80)))
    np.testing.assert_equal(whole.batch().columns, merged.batch().columns)
    numbers = whole.columns()["number"]
    assert 500 < len(numbers) < 1000 and numbers.mean() == pytest.approx(40_000, rel=0.1)


def leaves(content, path=""):
    if isinstance(content, dict | list):
        for key, one in content.items() if isinstance(content, dict) else enumerate(content):
            yield from leaves(one, f"{path}/{key}")
    else:
        yield path, content


def nearly(value):
    return pytest.approx(value, rel=1e-6, abs=1e-9) if isinstance(value, float) else value


def exact_and_pooled(monkeypatch, *arguments, settings=None):
    exact = cli("evaluate", *arguments, "--json", settings=settings).json
    monkeypatch.setattr(outcomes, "MOST_ROWS", 4000)
    return exact, cli("evaluate", *arguments, "--json", settings=settings).json


@pytest.mark.parametrize("settings", [{}, WEIGHTED])
def test_pooled_rows_keep_sums_exact_and_the_rest_close(trained, table, monkeypatch, settings):
    asked = trained / "model", table, *ASKED, "--compare", trained / "weak"
    exact, pooled = exact_and_pooled(monkeypatch, *asked, settings=settings)
    assert abs(exact["auc"] - pooled["auc"]) < pooled["auc_error"] < 1e-4
    found = dict(leaves(pooled))
    for path, value in leaves(exact):
        if "/curve/" in path:
            continue
        if "swap_set" in path and value:
            assert found[path] == pytest.approx(value, rel=0.2, abs=60), path
        elif path.endswith(("/low", "/high")):
            low, high = (found[f"{path.rpartition('/')[0]}/{end}"] for end in ("low", "high"))
            assert found[path] == pytest.approx(value, abs=0.2 * (high - low)), path
        elif any(word in path for word in RANKED) and "/given/" not in path:
            assert found[path] == pytest.approx(value, rel=2e-3, abs=2e-3), path
        else:
            assert found[path] == nearly(value), path


def test_the_best_cut_off_of_pooled_rows_costs_what_is_said(trained, table, monkeypatch):
    monkeypatch.setattr(outcomes, "_MOST_CELLS", 300)
    exact, pooled = exact_and_pooled(monkeypatch, trained / "model", table, "--cost", "5,amount")
    is_flagged = nn.load_model(trained / "model").predict(ROWS)[:, 0] > pooled["threshold"]
    total = np.where(is_flagged, 5, ROWS["fraud"] * ROWS["amount"]).sum()
    assert pooled["cost"]["total"] == pytest.approx(total)
    assert exact["cost"]["total"] < total < 1.01 * exact["cost"]["total"]
    assert abs(exact["auc"] - pooled["auc"]) < pooled["auc_error"] < 0.02


@pytest.mark.parametrize(
    "label",
    [
        {"input.label": "channel"},
        {"input.label": "amount", "nn.loss": "tweedie"},
        {"input.label": "amount", "nn.loss": "quantile", "nn.quantiles": "0.1,0.5"},
    ],
)
def test_other_labels_pool_exactly(trained, table, tmp_path, monkeypatch, label):
    rows = {"input.dir": trained / "old.parquet", "input.features": "x,z", "nn.passes": 1}
    train(tmp_path / "model", QUICK | rows | label)
    asked = tmp_path / "model", table, "--by", "month"
    exact, pooled = exact_and_pooled(monkeypatch, *asked, settings={"input.weight": "old"})
    assert dict(leaves(pooled)) == {path: nearly(value) for path, value in leaves(exact)}


def test_pooled_rows_calibrate_alike(trained, table, tmp_path, monkeypatch):
    cli("calibrate", trained / "model", table, "-o", tmp_path / "exact")
    monkeypatch.setattr(outcomes, "MOST_ROWS", 500)
    cli("calibrate", trained / "model", table, "-o", tmp_path / "pooled")
    exact, pooled = (nn.load_model(tmp_path / name).calibration for name in ("exact", "pooled"))
    assert pooled == pytest.approx(exact, rel=1e-8) and pooled != exact
