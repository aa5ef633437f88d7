"""Training with history."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import nn
from guagua_py import InputError, configure, run_job
from nn.data import cache, exchange
from nn.data.history import stage, windows
from nn.training.application import NNApplication
from tests.support.jobs import check, cli, train
from tests.support.processes import Running, wait_until
from tests.support.release import interrupted_at

LATER = "ts >= '2024-04-01'"


def later_auc(model, events):
    is_later = (events.ts >= "2024-04-01").to_numpy()
    return roc_auc_score(events.fraud[is_later] == "yes", model.predict(events)[is_later, 0])


def properties(path, settings):
    path.write_text("".join(f"guagua.{key}={value}\n" for key, value in settings.items()))
    return path


def test_history_finds_what_no_single_row_shows(job, tmp_path):
    folder, events, settings, model = job
    alone = train(tmp_path / "alone", settings | {"history.entities": None})
    assert later_auc(alone, events) < 0.65 < 0.85 < later_auc(model, events)
    assert "count(card, 6h)" in model.feature_names
    assert b'"c17"' not in (folder / "model").read_bytes()
    assert not list(folder.glob(".*"))


def test_the_model_is_the_same_on_any_workers_splits_and_buckets(job, tmp_path, monkeypatch, zk):
    _, _, settings, model = job
    other = {"worker.number": 3, "input.split.size": 9000}
    on_processes = train(tmp_path / "m", settings | other | {"zk.servers": zk})
    monkeypatch.setattr(stage, "_RUN_ROWS", 2000)
    monkeypatch.setattr(stage, "_DEALT_AT_ONCE", 3000)
    monkeypatch.setattr(cache, "_MOST_HEAP_BYTES", 1000)
    monkeypatch.setattr(windows, "_ROWS_AT_ONCE", 900)
    monkeypatch.setattr(exchange, "_BLOCK_ROWS", 700)
    in_pieces = train(tmp_path / "m", settings | other | {"worker.number": 1})
    assert on_processes.weights.tobytes() == in_pieces.weights.tobytes() == model.weights.tobytes()


def test_training_scoring_and_the_report_run_on_s3(job, s3, tmp_path):
    folder, events, settings, model = job
    table, path = s3.upload(folder / "events.parquet"), s3.url("model")
    assert train(path, settings | {"input.dir": table}).weights.tobytes() == model.weights.tobytes()
    scoring = cli("predict", path, table, "-o", s3.url("scores.parquet/"), "--workers", 2)
    assert scoring.status == 0, scoring.err
    assert cli("report", path, table, "-o", s3.url("report.html")).status == 0
    assert s3.names() == ["events.parquet", "model", "report.html", "scores.parquet"]
    key = s3.url("scores.parquet").removeprefix("s3://")
    scores = pd.read_parquet(key, filesystem=s3.server.client)
    assert scores["score"].to_numpy() == pytest.approx(model.predict(events)[:, 0], abs=1e-6)


def test_a_strategy_without_lanes_computes_the_same_history(job, tmp_path):
    _, _, settings, model = job
    other = train(tmp_path / "m", settings | {"nn.strategy": "gradient_sum", "nn.passes": 1})
    assert other.record["distributions"] == model.record["distributions"]


def test_an_interrupted_job_keeps_its_history_until_it_has_resumed_or_is_cleaned(job, tmp_path):
    _, _, settings, model = job
    settings = settings | {"app.id": "job", "zk.servers": "memory", "nn.output": tmp_path / "m"}
    settings["direct.commit.interval"] = 0

    def interrupt():
        with pytest.raises(KeyboardInterrupt):
            run_job(kind := interrupted_at(4), configure(kind, settings))
        assert (tmp_path / ".m.job.shared").stat().st_mode & 0o777 == 0o700

    interrupt()
    assert train(tmp_path / "m", settings).weights.tobytes() == model.weights.tobytes()
    assert [path.name for path in tmp_path.iterdir()] == ["m"]
    interrupt()
    for path in (tmp_path / ".m.job.shared").iterdir():
        path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match="is gone or damaged"):
        run_job(NNApplication, configure(NNApplication, settings))
    assert cli("clean", "--checkpoints", settings={"nn.output": tmp_path / "m"}).status == 0
    assert [path.name for path in tmp_path.iterdir()] == ["m"]


def test_rows_that_do_not_train_are_history_all_the_same(tmp_path):
    ts = pd.date_range("2024-01-01", periods=400, freq="h")
    rows = pd.DataFrame({"ts": ts, "card": "a", "x": np.arange(400) % 7, "y": np.arange(400) % 2})
    rows.assign(y=rows.y.where(rows.x > 0)).to_csv(tmp_path / "rows.csv", index=False)
    settings = {"input.dir": tmp_path / "rows.csv", "input.header": True, "input.delimiter": ","}
    settings |= {"input.label": "y", "input.times": "ts", "input.where": "x <> 1"}
    settings |= {"history.entities": "card", "history.windows": "1d", "input.ignore": "card"}
    found = check(settings).json
    counts = np.array(found["features"])[:, found["feature_names"].index("count(card)")]
    assert counts.astype(float).tolist() == np.flatnonzero(rows.x > 1).tolist()
    assert "windows 1d" in next(line for line in found["plan"] if line.startswith("History"))


def test_labels_that_are_not_yet_known_change_no_training_row(job, tmp_path):
    _, events, settings, model = job
    flipped = events.assign(fraud=events.fraud.mask(events.ts >= "2024-04-01", "yes"))
    flipped.assign(amount=events.amount.mask(events.ts >= "2024-04-01", 1)).to_parquet(
        tmp_path / "events.parquet", index=False
    )
    again = train(tmp_path / "m", settings | {"input.dir": tmp_path / "events.parquet"})
    assert again.weights.tobytes() == model.weights.tobytes()


@pytest.mark.parametrize("way", ["validation.where", "validation.dir"])
def test_validation_rows_get_the_history_that_scoring_gives_them(job, tmp_path, way):
    folder, _, settings, _ = job
    given = {way: LATER}
    if way == "validation.dir":
        given = {way: folder / "later.parquet", "input.dir": folder / "earlier.parquet"}
    model = train(tmp_path / "m", settings | given | {"input.where": None})
    found = cli("evaluate", tmp_path / "m", folder / "events.parquet", "--where", LATER, "--json")
    assert found.json["log_loss"] == pytest.approx(model.record["validation"]["log_loss"], 1e-5)


def test_a_refreshed_model_keeps_its_parents_history(job, tmp_path):
    folder, events, settings, model = job
    given = {"nn.init.model": folder / "model", "history.entities": None, "input.where": None}
    child = train(tmp_path / "m", settings | given | {"nn.passes": 1})
    assert child.feature_names == model.feature_names
    assert later_auc(child, events) > 0.85


@pytest.mark.parametrize("label", ["amount", "grade"])
def test_amounts_and_many_classes_have_rates_of_their_own(job, tmp_path, label):
    _, events, settings, _ = job
    events = events.assign(grade=np.array(list("abcd"))[events.index % 4]).drop(columns="fraud")
    events.to_parquet(tmp_path / "events.parquet", index=False)
    given = {"input.dir": tmp_path / "events.parquet", "input.label": label, "nn.passes": 1}
    model = train(tmp_path / "m", settings | given | {"history.entities": "card"})
    assert (
        "rate(amount, card)" if label == "amount" else "rate(grade=a, card)"
    ) in model.feature_names
    live, rows = model.live(), events.head(300).to_dict("records")
    for row in rows[:-1]:
        live.label(row, row[label])
    assert live.score(rows[-1]).tobytes() == model.predict(rows)[-1].tobytes()


def test_the_studies_measure_and_select_history_columns(job, tmp_path):
    _, events, settings, _ = job
    conf = properties(tmp_path / "job", settings | {"zk.servers": "memory", "nn.passes": 20})
    assert cli("cross-validate", conf, "--folds", 2, "--json").json["mean"]["auc"] > 0.8
    chosen = cli("select", conf, "--count", 20, "-o", tmp_path / "few", "--json").json["features"]
    model = train(tmp_path / "m", {}, conf=tmp_path / "few")
    assert sorted(model.feature_names) == sorted(chosen)
    assert later_auc(model, events) > 0.85


def test_init_and_check_point_to_history(job, tmp_path):
    folder, _, settings, _ = job
    said = cli("init", folder / "events.parquet", "--label", "fraud", "-o", tmp_path / "job")
    assert "guagua.history.entities=auto" in said.err
    assert not configure(NNApplication, path=str(tmp_path / "job"))["history.entities"]
    assert "history.entities=auto" in check(settings | {"history.entities": ""}).json["hints"][0]
    assert check(settings).json["hints"] == []


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"history.entities": "crad"}, "history.entities needs the column 'crad'.*Is it 'card'"),
        ({"history.values": "amuont"}, "history.values needs the column 'amuont'"),
        ({"history.values": "shop"}, "takes the column 'shop' for a number"),
        ({"history.entities": "fraud"}, "takes the column 'fraud' for a category"),
        ({"history.windows": "1 month"}, "needs spans such as 1h"),
        ({"history.windows": "30"}, "needs spans such as 1h"),
        ({"history.windows": ",".join(f"{n}d" for n in range(1, 99))}, "needs 1 to 500"),
        ({"input.event.time": "none"}, "needs an event time"),
        ({"input.features": "ts,amount"}, "no category has values that recur"),
    ],
)
def test_settings_that_cannot_work_are_refused(job, tmp_path, change, complaint):
    with pytest.raises(InputError, match=complaint):
        train(tmp_path / "m", job[2] | change)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("files", [0, 2])
def test_roles_killed_while_history_is_computed_leave_the_same_model(job, tmp_path, zk, files):
    _, _, settings, model = job
    settings = settings | {"zk.servers": zk, "app.id": "job", "worker.number": 2}
    shared, output = tmp_path / "out/.m.job.shared", tmp_path / "out/m"
    with Running(tmp_path, "train", settings | {"nn.output": output}) as run:
        wait_until(lambda: shared.exists() and len([*shared.iterdir()]) >= files, "the history")
        run.kill("worker 1")
        run.kill("master 1")
        assert run.finish().count("restarting it") == 2
    assert nn.load_model(output).weights.tobytes() == model.weights.tobytes()
    assert [*output.parent.iterdir()] == [output]
