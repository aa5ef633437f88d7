import json
import os
import re
import subprocess
from dataclasses import replace
from html import unescape

import numpy as np
import polars as pl
import pytest

import nn
from nn.data import sampling
from nn.evaluation import importance
from nn.formats import model_file
from tests.support.jobs import FIXTURES, cli, train
from tests.support.services import require

HOSTILE = '</style></svg><img src=x onerror="document.title=1"><script>alert(1)</script>&amp;'
SMALL = {
    "input.delimiter": ",",
    "input.header": True,
    "input.categorical": "auto",
    "nn.hidden.nodes": 8,
    "nn.bags": 1,
    "nn.learning.rate": 0.02,  # So that 80 steps leave the scores calibrated.
    "iteration.count": 80,
}
LABELS = "risky", "grade", "value"


def write_rows(path, seed, count=2000, shift=0.0):
    random = np.random.default_rng(seed)
    signal, noise = random.normal(size=(2, count))
    value = signal + random.normal(size=count) / 3
    columns = {
        "signal": signal,
        "noise": noise + shift,
        HOSTILE: random.choice([HOSTILE, "\u202eplain"], count),
        "risky": np.where(value > 0.5, HOSTILE, "0k"),
        "grade": np.array(["a", "b", "c"])[np.digitize(value, [-0.5, 0.5])],
        "value": value,
        "weight": 1 + 9 * (value > 1),
    }
    pl.DataFrame(columns).write_csv(path)
    return path


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    write_rows(folder / "new.csv", 1, shift=1)
    base = SMALL | {"input.dir": write_rows(folder / "old.csv", 0)}
    for name, label in {
        **{one: [one] for one in LABELS},
        "every": LABELS,
        "weak": ["risky"],
    }.items():
        ignored = [one for one in (*LABELS, "weight") if one not in label]
        ignored += ["signal"] * (name == "weak")
        train(folder / name, base | {"input.label": label, "input.ignore": ignored})
    return folder


def report(folder, model, *more, table="new.csv", settings=None):
    output = folder / "report.html"
    outcome = cli("report", folder / model, folder / table, "-o", output, *more, settings=settings)
    assert outcome.status == 0, outcome.err
    return output.read_text("utf-8")


def rows_of(page, section):
    """The texts of each table row."""
    part = re.search(f'<section id="{section}">.*?</section>', page)[0]
    return [
        [unescape(re.sub("<.*?>", "", cell)) for cell in re.findall("<td.*?</td>", row)]
        for row in re.findall("<tr><td.*?</tr>", part)
    ]


def tile(page, name):
    return float(re.search(f"<span>{name}</span><strong>(.*?)<", page)[1])


@pytest.mark.parametrize(
    ("model", "name", "key", "charts"),
    [
        ("risky", "AUC", "auc", ["ROC", "Precision and recall", "Gains", "Calibration", "Scores"]),
        ("grade", "Log loss", "log_loss", ["ROC", "Gains", "Calibration", "Classes", "Confusion"]),
        ("value", "RMSE", "rmse", ["Calibration", "Residuals", "Error tolerance", "Gains"]),
    ],
)
def test_each_task_has_its_charts_and_the_figures_of_evaluate(folder, model, name, key, charts):
    page = report(folder, model)
    measured = cli("evaluate", folder / model, folder / "new.csv", "--json").json
    assert tile(page, name) == pytest.approx(measured[key], abs=1e-4)
    assert {*charts, "Learning curves", "Model"} <= set(re.findall("<h3>(.*?)</h3>", page))
    first, *rest = [(row[0], float(row[2].split()[0])) for row in rows_of(page, "importance")]
    assert first[0] == "signal"
    assert all(abs(rise) < first[1] / 10 for _, rise in rest)
    assert page == report(folder, model)


def test_row_weights_count(folder):
    weighted = {"input.weight": "weight"}
    measured = cli(
        "evaluate", folder / "risky", folder / "new.csv", "--json", settings=weighted
    ).json
    page = report(folder, "risky", settings=weighted)
    assert tile(page, "AUC") == pytest.approx(measured["weighted"]["auc"], abs=1e-4)
    assert "weighted by the column weight" in page


def test_drift_is_the_psi_of_the_training_deciles(folder):
    old, new = (pl.read_csv(folder / name)["noise"].to_numpy() for name in ("old.csv", "new.csv"))
    edges = np.quantile(old, np.arange(1, 10) / 10)
    shares = np.bincount(np.digitize(new, edges)) / len(new)
    rows = rows_of(report(folder, "risky"), "drift")
    assert rows[0][0] == "noise"
    assert [row[-1] for row in rows] == ["shifted", *["stable"] * 3]  # The last is the score's.
    expected = ((shares - 0.1) * np.log(shares / 0.1)).sum()
    assert float(rows[0][3]) == pytest.approx(expected, rel=0.03)
    same = report(folder, "risky", table="old.csv")
    assert [row[3] for row in rows_of(same, "drift")[:3]] == ["0.0000"] * 3
    assert "the model was trained on old.csv" in same


def test_a_second_model_stands_beside_the_first(folder):
    page = report(folder, "risky", "--compare", folder / "weak")
    assert [row[-1] for row in rows_of(page, "comparison-1")[:4]] == ["better"] * 4
    assert page.count(">better</b>") == 4 + 3  # So do the tiles of those with an interval.
    assert rows_of(page, "importance")[0][::3] == ["signal", "unused"]
    manifest = rows_of(page, "manifest")
    assert ["Seed", "0", "0"] in manifest
    assert [
        "guagua.input.ignore",
        "grade, value, weight",
        "grade, value, weight, signal",
    ] in manifest
    assert "(again)" in report(folder, "risky", "--compare", folder / "risky")


def test_a_difference_within_its_interval_gets_no_verdict(folder):
    model = nn.load_model(folder / "risky")
    (folder / "twin").write_bytes(model_file.to_bytes(replace(model, calibration=[1.001])))
    page = report(folder, "risky", "--compare", folder / "twin", table="old.csv")
    tiles = re.findall("<small>[^<]*twin: ", page)
    assert len(tiles) == 6 and not re.search("(better|worse)</b> than twin", page)


def test_no_rare_value_is_named(tmp_path):
    people = np.r_[["regular"] * 300, [f"secret{n // 5}" for n in range(300)]]
    frame = pl.DataFrame({"who": people, "mail": people, "x": np.arange(600), "y": people})
    frame.with_columns(number=731000 + pl.col("x")).write_parquet(
        tmp_path / "rows", partition_by="mail"
    )
    where = "who not in ('secret1', 'it''s secret2') and number <> 731311 and x > 3 /* secret3 */"
    settings = {
        "input.dir": tmp_path / "rows",
        "input.label": "y",
        "input.classes": sorted(set(people)),
        "input.features": "who,x",
        "input.categorical": "who",
        "input.where": where + " or who = 'regular'",
        "validation.where": "mail like 'secret4%'",
        "nn.passes": 1,
    }
    train(tmp_path / "model", settings)
    page = unescape(report(tmp_path, "model", "--by", "who", table="rows"))
    assert "secret" not in page and "731311" not in page
    assert "who not in ('…', '…') and number <> … and x > 3 … or who = 'regular'" in page
    assert [row[:2] for row in rows_of(page, "segments-1")] == [["regular", "300"]]
    assert "The 60 with under 20 rows" in page and 'title="regular: ' in page


def test_the_time_shows_if_it_was_recorded(folder):
    assert "guagua.statistics.enable=true" in report(folder, "risky")
    model = nn.load_model(folder / "risky")
    timing = {
        "rounds": 80,
        "seconds": {"master": {"waiting": 3, "merging": 1}, "worker 1": {"computing": 2.5}},
        "bytes": {"master": 2048},
        "bottleneck": "computing",
        "slowest_worker": "worker 1",
    }
    timed = replace(model, record=model.record | {"timing": timing})
    (folder / "timed").write_bytes(model_file.to_bytes(timed))
    assert rows_of(report(folder, "timed"), "time") == [
        ["master", "", "", "3.00", "1.00", "2.0 KiB"],
        ["worker 1", "", "2.50", "", "", ""],
    ]


def test_a_large_inputs_curves_are_sampled_and_the_page_says_so(folder, monkeypatch):
    whole = tile(report(folder, "risky"), "AUC")
    monkeypatch.setattr(sampling, "_SAMPLE_CELLS", 3000)
    write_rows(folder / "large.csv", 2, 20_000)
    page = report(folder, "risky", table="large.csv", settings={"input.split.size": 100_000})
    assert "Measured on 20,000 rows" in page and "The curves rest on a random sample of" in page
    assert tile(page, "AUC") == pytest.approx(whole, abs=0.03)


def test_a_large_model_gets_less_importance_and_the_page_says_so(folder, monkeypatch):
    weights = nn.load_model(folder / "risky").weights.size
    monkeypatch.setattr(importance, "_WEIGHTS_TOUCHED", 500 * weights)
    page = report(folder, "risky")
    assert "one shuffle of 250 rows" in page
    assert "Only the first 2 columns" in page


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("model", [*LABELS, "every"])
def test_one_row_gives_a_page(folder, model):
    page = report(folder, model, table=write_rows(folder / "one.csv", 3, 1).name)
    assert not re.search(r"\b(nan|inf)\b", page)


def test_masked_labels_are_left_out(folder):
    frame = pl.read_csv(folder / "old.csv")
    holes = frame.with_columns(pl.when(pl.col("noise") > 0).then(pl.col("risky", "value")))
    holes.write_csv(folder / "holes.csv")
    columns = {"input.label": LABELS, "input.ignore": "weight", "input.missing.labels": "mask"}
    train(folder / "masked", SMALL | columns | {"input.dir": folder / "holes.csv"})
    page = report(folder, "masked", table="holes.csv")
    measured = cli("evaluate", folder / "masked", folder / "holes.csv", "--json").json["labels"]
    assert tile(page, "AUC") == pytest.approx(measured["risky"]["auc"], abs=1e-4)
    assert tile(page, "RMSE") == pytest.approx(measured["value"]["rmse"], abs=1e-4)
    assert rows_of(page, "importance")[0][0] == "signal"


def test_an_encog_model_says_what_it_lacks(folder):
    path = FIXTURES / "guagua/models/sigmoid.eg"
    rows = np.random.default_rng(0).integers(0, 2, (50, len(nn.load_model(path).columns)))
    np.savetxt(folder / "plain", rows, "%d", "|")
    page = report(folder, path, table="plain")
    assert all(words in page for words in ("no training statistics", "no history", "not recorded"))


def test_bad_requests_write_nothing(folder, tmp_path):
    model, table, output = folder / "risky", folder / "new.csv", tmp_path / "report.html"
    before = model.read_bytes(), table.read_bytes()
    for more, message in (
        (["-o", output, "--compare", folder / "value"], "needs the same labels"),
        (["-o", output, "-D", "guagua.input.weight=mass"], "no column 'mass'"),
        (["-o", model], "one of the input files"),
        (["-o", table], "one of the input files"),
    ):
        outcome = cli("report", model, table, *more)
        assert (outcome.status, message in outcome.err) == (2, True), outcome.err
    assert not output.exists()
    assert (model.read_bytes(), table.read_bytes()) == before


# The report allows no script, so a second page measures it in a frame.
MEASURE = """<iframe src="report.html" width="%d" onload="
  const page = this.contentDocument, all = query => [...page.querySelectorAll(query)];
  const holds = (outer, inner) => inner.left >= outer.left - 1 && inner.right <= outer.right + 1;
  document.body.textContent = JSON.stringify({
    text: page.body.innerText,
    titles: all('h2').map(one => one.innerText),
    foreign: all('script, img, [onerror], [src]').length,
    fetched: this.contentWindow.performance.getEntriesByType('resource').length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    curves: all('.first .line').map(one => [one.getTotalLength(), getComputedStyle(one).stroke]),
    clipped: all('svg text').filter(one => !holds(
      one.ownerSVGElement.getBoundingClientRect(), one.getBoundingClientRect())).length,
    broken: all('.tile strong').filter(
      one => one.offsetHeight > 45 || one.scrollWidth > one.clientWidth).length,
    dots: all('.first circle').map(one => one.cx.baseVal.value),
    links: all('a').every(one => page.querySelector(one.getAttribute('href'))),
  })"></iframe>"""
BROWSER_FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom
    --disable-background-networking --disable-component-update --allow-file-access-from-files"""


def browsed(page, tmp_path, width):
    command = [require("chromium", "Chromium (for the report)"), *BROWSER_FLAGS.split()]
    command += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    (tmp_path / "report.html").write_text(page, "utf-8")
    (tmp_path / "frame.html").write_text(MEASURE % width)
    command += [f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "frame.html").as_uri()]
    dump = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True)
    return json.loads(unescape(re.search("<body>(.*)</body>", dump.stdout, re.DOTALL)[1]))


@pytest.mark.parametrize(("slope", "bias", "positive"), [(1.3, -5.4, 1), (5, -12, 1), (5, -12, 0)])
def test_a_class_of_one_row_in_a_hundred_is_legible(tmp_path, slope, bias, positive):
    x, noise = np.random.default_rng(0).normal(size=(2, 40_000))
    labels = np.random.default_rng(1).logistic(size=len(x)) < slope * x + bias
    frame = pl.DataFrame({"x": x, "noise": noise, "y": (labels == positive).astype(int)})
    frame.write_parquet(tmp_path / "rows.parquet")
    settings = {"input.dir": tmp_path / "rows.parquet", "input.label": "y", "nn.bags": 1}
    train(
        tmp_path / "model", settings | {"nn.hidden.nodes": 8, "nn.passes": 10, "nn.batch.size": 256}
    )
    seen = browsed(report(tmp_path, "model", "--cost=1,20", table="rows.parquet"), tmp_path, 1100)
    assert [seen[key] for key in ("broken", "overflow", "clipped")] == [0, 0, 0]
    assert len(seen["dots"]) == 10 and np.sum(np.diff(seen["dots"]) > 6) >= 7


@pytest.mark.parametrize("width", [1200, 400])
def test_a_browser_draws_it_offline_and_shows_text_as_text(folder, tmp_path, width):
    seen = browsed(report(folder, "every"), tmp_path, width)
    rest = ["Importance", "Drift", "Training", "Time", "Manifest"]
    assert seen["titles"] == [*(f"Performance: {label}" for label in LABELS), *rest]
    assert f"The positive class is {HOSTILE}." in seen["text"]
    assert "\u202e" not in seen["text"]
    assert [seen[key] for key in ("foreign", "fetched", "overflow", "clipped")] == [0, 0, 0, 0]
    assert seen["links"]
    assert len(seen["curves"]) == 15
    assert all(length > 100 and stroke != "none" for length, stroke in seen["curves"])
