import html
import re

import numpy as np
import polars as pl
import pytest

import nn
from guagua_py.errors import InputError
from tests.support.jobs import cli
from tests.support.payments import payments, saved

COLUMNS = ["x", "z", "channel", "shop"]


def parts(seed):
    frame = payments(seed=seed).to_pandas().set_axis(np.arange(4000) + 7)
    return frame[COLUMNS], frame["fraud"].map({0: "good", 1: "risky"})


@pytest.fixture(scope="module")
def fitted():
    return nn.NNClassifier(8, iterations=300).fit(*parts(0), eval_set=[parts(0), parts(1)])


def test_the_last_eval_set_validates_and_every_row_trains(fitted):
    rows, labels = parts(1)
    chances = fitted.predict_proba(rows)[np.arange(4000), (labels == "risky").astype(int)]
    assert fitted.model_.record["rows"] == {"train": 4000, "validation": 4000}
    assert fitted.model_.record["best"] == pytest.approx(-np.log(chances).mean(), 1e-5)


def test_an_eval_set_must_be_other_rows_of_known_classes():
    rows, labels = parts(0)
    with pytest.raises(InputError, match="also training rows"):
        nn.NNClassifier(iterations=3).fit(rows, labels, eval_set=(rows, labels))
    with pytest.raises(ValueError, match="'other' is not among"):
        nn.NNClassifier(iterations=3).fit(rows, labels, eval_set=(rows[:1], ["other"]))


def test_importances_come_from_unseen_rows_so_a_memorised_identifier_has_none(fitted):
    rows, _ = parts(0)
    amounts = 2 * rows["x"] + np.random.default_rng(5).normal(size=4000)
    regressor = nn.NNRegressor(8, iterations=300).fit(rows, amounts)
    for importances in (fitted.feature_importances_, regressor.feature_importances_):
        assert importances.sum() == pytest.approx(1)
        assert importances[0] > 0.7 and importances[[1, 3]].max() < 0.02


def test_reasons_and_the_saved_file_agree_with_the_command(fitted, tmp_path):
    rows = payments(50, seed=4)
    fitted.save(tmp_path / "model")
    more = "--reasons", 2, "-o", tmp_path / "out.parquet"
    assert cli("predict", tmp_path / "model", saved(rows, tmp_path / "rows"), *more).status == 0
    assert fitted.reasons(rows[COLUMNS], 2).equals(pl.read_parquet(tmp_path / "out.parquet"))
    assert fitted.reasons(parts(1)[0], adverse="good").index[0] == 7


def test_the_report_shows_inline(fitted, tmp_path):
    (rows, labels), further = parts(1), payments(seed=1)
    page = fitted.report(rows, labels, by=rows["channel"], champion=further["old"].to_list())
    assert (
        html.unescape(re.fullmatch('<iframe .*? srcdoc="([^"]*)"></iframe>', page._repr_html_())[1])
        == page.html
    )
    assert all(text in page.html for text in ("AUC", "By channel", "Against champion"))
    fitted.report(rows).save(tmp_path / "page.html")
    assert "These rows have no labels" in (tmp_path / "page.html").read_text()
