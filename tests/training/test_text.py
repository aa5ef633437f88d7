"""Free text: what it learns, what it must not see or keep, and how `init` tells it from keys."""

import hashlib
import uuid
from collections import Counter
from datetime import datetime, timedelta
from unittest import mock

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import nn
from guagua_py import InputError
from nn.data import tokens
from nn.data.encode import text_models
from nn.estimators import NNClassifier
from nn.tools.column_checks import is_free_text
from nn.tools.selection import Screen
from nn.training.job.shard import ShardWriter
from tests.support.jobs import check, cli, train
from tests.training.test_lanes import files_of

QUICK = {"input.text": "memo", "nn.hidden.nodes": 8, "nn.passes": 6, "nn.bags": 1}
RISKY = ["casino", "κρυπτονόμισμα", "ставка", "賭博", "การพนัน", "जुआघर"]
PLAIN = ["bakery", "φαρμακείο", "аренда", "書店", "ร้านอาหาร", "किराना"]
FILLERS = ["card", "online", "payment", "for", "march", "store", "ref", "town", "ltd", "thanks"]


def memos(rows, seed=0):
    """One word of each memo tells the label, but for a twentieth of the rows."""
    random = np.random.default_rng(seed)
    is_risky = random.random(rows) < 0.3
    texts = [
        f"{' '.join(random.choice(FILLERS, 2))} {random.choice(RISKY if x else PLAIN)} #{n}"
        for x, n in zip(is_risky, random.integers(10**6, size=rows), strict=True)
    ]
    labels = (is_risky ^ (random.random(rows) < 0.05)) * 1
    return pl.DataFrame({"y": labels, "memo": texts, "amount": random.random(rows)})


def saved(frame, folder, name="rows.parquet"):
    frame.write_parquet(folder / name)
    return QUICK | {"input.dir": folder / name}


def auc(model, frame):
    return roc_auc_score(frame["y"], model.predict(frame)[:, 0])


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("memos")
    settings = saved(memos(1500), folder)
    return settings, train(folder / "m", settings), folder / "m"


def buckets(text):
    return next(tokens.in_chunks([text]))[0].buckets.tolist()


def test_the_hashes_that_models_store_never_change():
    assert buckets("Tea 茶!") == [
        46522,
        179184,
        184776,
        208270,
        345817,
        527897,
        754250,
        782084,
        830362,
        988065,
        1011605,
    ]


def test_letter_case_width_and_spacing_do_not_matter():
    assert buckets("Straße Café 12") == buckets("STRASSE\t CAFE\u0301 \uff11\uff12")
    assert buckets("") == buckets(" \n") == []


def test_words_are_learnt_in_any_script_and_case_and_pieces_within_new_words(job):
    rows = memos(1000, 1)
    assert auc(job[1], rows.with_columns(pl.col("memo").str.to_uppercase())) > 0.9
    risky, plain = job[1].predict(
        [{"memo": f"card MY{x}S", "amount": 0.5} for x in ("casino", "bakery")]
    )
    assert risky > plain + 0.1


def test_one_row_scores_as_in_a_batch_however_that_is_chunked(job):
    odd = [None, "", "?", "a\0b", "casino " * 10_000, "\U0001f3b0", "12"]
    rows = [{"memo": memo, "amount": 0.5} for memo in [*odd, *memos(30, 1)["memo"]]]
    together = job[1].predict(rows)
    assert np.isfinite(together).all()
    assert (np.vstack([job[1].predict(row) for row in rows]) == together).all()
    with mock.patch.object(tokens, "_CHUNK_CHARACTERS", 50):
        assert (job[1].predict(rows) == together).all()


def test_no_word_is_stored_and_a_token_of_one_row_has_no_weight(tmp_path):
    frame = pl.concat([memos(500), pl.DataFrame({"y": 1, "memo": "Zyxwq", "amount": 0.5})])
    settings = saved(frame, tmp_path) | {"validation.rate": 0}
    step = train(tmp_path / "m", settings).encoder.derived["scores(memo)"]
    assert not step.apply_one("Zyxwq").any() and step.apply_one("casino").all()
    done = cli("report", tmp_path / "m", settings["input.dir"], "-o", tmp_path / "page.html")
    assert done.status == 0 and "common words" in (tmp_path / "page.html").read_text()
    for name in ("m", "page.html"):
        content = (tmp_path / name).read_bytes().lower()
        assert b"zyxwq" not in content and b"casino" not in content


def scores_seen(frame, folder):
    """Returns the text's scores that each row is trained or validated with, and which validate."""
    found, as_trained = [], ShardWriter._as_trained

    def spy(self, drawn, unseen_rate):
        whole = as_trained(self, drawn, unseen_rate)
        found.append((whole.columns["scores(memo)"], drawn.is_held_out))
        return whole

    with mock.patch.object(ShardWriter, "_as_trained", spy):
        train(folder / "m", saved(frame, folder) | {"worker.number": 1, "nn.passes": 1})
    return [*map(np.concatenate, zip(*found, strict=True))]


def flipped(frame, rows):
    return frame.with_columns(y=frame["y"].to_numpy() ^ np.isin(np.arange(len(frame)), rows))


def test_a_row_sees_neither_its_own_label_nor_a_validation_rows(tmp_path):
    before, is_held_out = scores_seen(frame := memos(600), tmp_path)
    assert (scores_seen(flipped(frame, np.flatnonzero(is_held_out)), tmp_path)[0] == before).all()
    after, _ = scores_seen(flipped(frame, row := is_held_out.argmin()), tmp_path)
    assert (after[row] == before[row]).all() and (after != before).any()


def test_in_time_a_row_sees_no_later_label(tmp_path):
    times = [datetime(2024, 1, 1) + timedelta(hours=n) for n in range(900)]
    frame = memos(900).with_columns(ts=pl.Series(times))
    before, _ = scores_seen(frame, tmp_path)
    after, _ = scores_seen(flipped(frame, np.arange(450, 900)), tmp_path)
    assert before[:451].any() and (after[:451] == before[:451]).all() and (after != before).any()
    assert auc(train(tmp_path / "m", saved(frame, tmp_path)), frame) > 0.9


@pytest.mark.parametrize("task", ["regression", "multiclass"])
def test_the_model_is_the_same_on_any_workers(task, tmp_path):
    frame, random = memos(900), np.random.default_rng(0)
    more = random.normal(size=900) if task == "regression" else random.integers(2, size=900)
    shops = pl.Series([f"s{n}" for n in random.integers(40, size=900)])
    frame.with_columns(y=frame["y"] + more, w=random.random(900), shop=shops).write_csv(
        tmp_path / "t"
    )
    settings = QUICK | {"input.dir": tmp_path / "t", "input.header": True, "input.delimiter": ","}
    settings |= {"input.weight": "w", "input.categorical": "shop", "input.split.size": 9000}
    shapes = [{"worker.number": 1}, {"worker.number": 3, "transport": "direct"}]
    with mock.patch.object(text_models, "SAMPLE_CHARACTERS", 15_000):
        assert len(files_of(tmp_path, settings | {"nn.lanes": 2, "nn.passes": 2}, shapes)) == 1
    assert nn.load_model(tmp_path / "m").encoder.targets[0].task == task


def test_a_text_tells_the_rate_of_a_count(tmp_path):
    frame, random = memos(1500), np.random.default_rng(0)
    years = random.uniform(0.2, 2, 1500)
    counts = frame.with_columns(
        y=random.poisson(years * (1 + 4 * frame["y"].to_numpy())), years=years
    )
    settings = saved(counts, tmp_path) | {"nn.loss": "poisson", "input.exposure": "years"}
    model = train(tmp_path / "m", settings)
    assert auc(model, memos(500, 1).with_columns(years=1.0)) > 0.9


def test_a_bounded_sample_takes_a_rare_class_whole(tmp_path):
    frame = memos(4000).filter((pl.col("y") == 0) | (pl.col("amount") < 0.05))
    with (
        mock.patch.object(text_models, "SAMPLE_CHARACTERS", 8000),
        mock.patch.object(text_models, "_fit", wraps=text_models._fit) as fit,
    ):
        train(tmp_path / "m", saved(frame, tmp_path) | {"validation.rate": 0})
    (labels,) = fit.call_args.args[1].labels
    assert labels.sum() == frame["y"].sum() and 250 < len(labels) < 400


@pytest.mark.parametrize("texts", [[None], ["same"], ["ab", "cd"], ["ab cd", None]])
def test_a_lone_column_of_odd_texts_trains(texts, tmp_path):
    cells = pl.Series(texts * (200 // len(texts)), dtype=pl.String)
    frame = pl.DataFrame({"y": [0, 1] * 100, "memo": cells})
    model = train(tmp_path / "m", saved(frame, tmp_path))
    assert auc(model, frame) == len(texts) / 2


def test_reasons_and_drift_name_the_text_and_exports_refuse_it(job, tmp_path):
    (rows := memos(400, 1)).write_parquet(path := tmp_path / "new.parquet")
    assert cli("predict", job[2], path, "--reasons", 1, "-o", tmp_path / "out.parquet").status == 0
    assert {
        *pl.read_parquet(tmp_path / "out.parquet").filter(pl.col("score") > 0.7)["reason_1"]
    } == {"memo"}
    assert cli("evaluate", job[2], path, "--json").json["drifted"] == []
    for kind in ("onnx", "pmml"):
        done = cli("export", job[2], "--format", kind, "-o", tmp_path / kind)
        assert done.status and "cannot hold the free text of column 'memo'" in done.err
    rows.with_columns(pl.col("memo").str.reverse()).write_parquet(path)
    assert cli("evaluate", job[2], path, "--json").json["drifted"] == ["memo"]
    rows.with_columns(memo=pl.lit("")).write_parquet(path)
    assert "memo: 400 of 400 cells are missing" in cli("evaluate", job[2], path).err


def test_a_text_that_is_missing_can_be_the_reason(tmp_path):
    frame = memos(800).with_columns(memo=pl.when(pl.col("y") == 0).then("memo"))
    train(tmp_path / "m", settings := saved(frame, tmp_path))
    out = tmp_path / "out.parquet"
    cli("predict", tmp_path / "m", settings["input.dir"], "--reasons", 1, "-o", out)
    risky = pl.read_parquet(out).filter(frame["y"] == 1)
    assert {*risky["reason_1"]} == {"memo"} and risky["effect_1"].min() > 1


def test_a_further_job_keeps_the_text(job, tmp_path):
    settings = {"input.dir": job[0]["input.dir"], "nn.init.model": job[2], "nn.passes": 1}
    further = train(tmp_path / "m", settings)
    assert further.encoder.steps == job[1].encoder.steps and auc(further, memos(1000, 1)) > 0.9


def test_init_proposes_the_text_and_the_studies_use_it(tmp_path):
    noise = {f"x{n}": np.random.default_rng(n).integers(9, size=600) for n in range(2)}
    keys = pl.Series([str(uuid.uuid5(uuid.NAMESPACE_OID, str(n))) for n in range(600)])
    memos(600).with_columns(token=keys, **noise).write_csv(path := tmp_path / "rows.csv")
    cli("init", path, "--label", "y", "-o", conf := tmp_path / "conf")
    assert {"guagua.input.text=memo", "guagua.input.ignore=token"} <= {*conf.read_text().split()}
    quick = {"zk.servers": "memory", "worker.number": 1, "nn.hidden.nodes": 8, "nn.passes": 6}
    best = tmp_path / "best"
    with mock.patch.object(Screen, "candidates", return_value=["x0", "x1"]):
        found = cli("select", conf, "--count", 1, "-o", best, "--json", settings=quick).json
    assert found["features"] == ["memo"]
    assert (
        cli("cross-validate", best, "--folds", 2, "--json", settings=quick).json["mean"]["auc"]
        > 0.88
    )


def test_the_estimators_take_text():
    rows, later = memos(600), memos(400, 1)
    fitted = NNClassifier(settings=QUICK).fit(rows.drop("y"), rows["y"])
    assert fitted.score(later.drop("y"), later["y"]) > 0.9
    assert fitted.feature_importances_.argmax() == 0


def test_check_describes_a_text_and_a_second_role_is_refused(job, tmp_path):
    assert check(job[0]).json["columns"][0]["kind"] == "text"
    with pytest.raises(InputError, match=r"input\.text has memo, which is a category"):
        train(tmp_path / "m", job[0] | {"input.categorical": "memo"})


def digest(n):
    return hashlib.sha1(str(n).encode()).hexdigest()


def word(n):
    return (FILLERS + PLAIN[:3] + RISKY[:3])[n % 16]


@pytest.mark.parametrize(
    ("name", "value", "is_text"),
    [
        ("descriptor", lambda n: f"{word(n).upper()}*{digest(n)[:6]} {n % 97}", True),
        ("memo", lambda n: f"{word(n)} {word(n // 16)} {word(n // 256)}", True),
        ("memo", lambda n: "".join(chr(0x4E00 + int(x, 16)) for x in digest(n)[:8]), True),
        ("token", lambda n: str(uuid.UUID(digest(n)[:32])), False),
        ("hash", digest, False),
        ("serial", lambda n: f"SN {2000 + n % 20} {n:06}", False),
        ("iban", lambda n: f"DE{n % 90 + 10} {digest(n)[:4].upper()} {n:04} 0044", False),
        ("contact", lambda n: f"{word(n)}.{word(n // 16)}{n}@example.com", False),
        ("full_name", lambda n: f"{word(n)} {word(n // 16)} {word(n // 256)}".title(), False),
        ("town", lambda n: f"{word(n)} {word(n // 16 % 4)}", False),
    ],
)
def test_text_is_told_from_keys_and_categories(name, value, is_text):
    assert is_free_text(name, Counter(map(value, range(1000)))) is is_text
