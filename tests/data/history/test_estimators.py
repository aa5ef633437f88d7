"""The scikit-learn estimators keep the events of `fit` as the history of later rows."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import TimeSeriesSplit, cross_val_score

import nn
from guagua_py import InputError
from tests.support.jobs import cli

SETTINGS = {"history.entities": "card,shop", "input.label.known": "1d"}
TRAIN, NEXT, LAST = slice(2000), slice(2000, 2700), slice(2700, None)


def payments(rows=3000):
    """Covers 60 days. A payment is a fraud if it is large for its card."""
    random = np.random.default_rng(0)
    cards, fraud = random.integers(0, 120, rows), random.random(rows) < 0.2
    seconds = np.sort(random.integers(0, 60 * 86_400, rows))
    columns = {
        "card": [f"c{card}" for card in cards],
        "noise": random.normal(size=rows),
        "time": pd.Timestamp("2024-01-01") + pd.to_timedelta(seconds, "s"),
        "shop": [f"s{shop}" for shop in random.integers(0, 80, rows)],
        "amount": (1.05**cards * random.uniform(8, 12, rows) * (1 + 2 * fraud)).round(2),
    }
    return pd.DataFrame(columns), fraud.astype(int)


X, Y = payments()
EVENTS = X.assign(y=Y)


def classifier(**further):
    settings = SETTINGS | {key.replace("_", "."): value for key, value in further.items()}
    return nn.NNClassifier(8, iterations=60, learning_rate=0.03, settings=settings)


def same(fitted, rows, earlier, **arguments):
    found = fitted.predict_proba(rows, **arguments)[:, 1]
    return found.tobytes() == fitted.model_.predict(rows, history=earlier).tobytes()


@pytest.fixture(scope="module")
def fitted():
    return classifier().fit(X[TRAIN], Y[TRAIN])


def test_later_rows_are_scored_with_the_events_and_labels_of_fit(fitted):
    assert same(fitted, X[NEXT], EVENTS[TRAIN]) and not same(fitted, X[NEXT], X[TRAIN])
    assert same(fitted, X[NEXT][:1], EVENTS[TRAIN])
    scores = fitted.predict_proba(X[NEXT])[:, 1]
    assert roc_auc_score(Y[NEXT], scores) > 0.9
    assert fitted.score(X[NEXT], Y[NEXT]) == np.mean((scores > 0.5) == Y[NEXT])


def test_the_rows_of_fit_are_not_counted_twice(fitted):
    expected = fitted.model_.predict(EVENTS[TRAIN])
    assert fitted.predict_proba(X[TRAIN])[:, 1].tobytes() == expected.tobytes()


def test_history_adds_events_with_or_without_labels(fitted):
    assert same(fitted, X[LAST], EVENTS[:2700], history=(X[NEXT], Y[NEXT]))
    assert same(fitted, X[LAST], EVENTS[:2700], history=(X[:2700], Y[:2700]))
    assert same(fitted, X[LAST], pd.concat([EVENTS[TRAIN], X[NEXT]]), history=X[NEXT])
    assert same(fitted, X[LAST], "none", history="none")
    scores = fitted.model_.predict(X[LAST], history="none")[:, 0]
    assert (fitted.predict(X[LAST], history="none") == (scores > 0.5)).all()


@pytest.mark.parametrize("method", ["predict", "predict_proba", "reasons", "report"])
def test_rows_long_after_the_kept_events_are_refused(fitted, method):
    with pytest.raises(InputError, match="Give the earlier events with the argument `history`"):
        getattr(fitted, method)(X[LAST])


def test_history_of_another_form_is_refused(fitted):
    with pytest.raises(ValueError, match=r"a pair \(X, y\)"):
        fitted.predict(X[NEXT], history="events.csv")
    with pytest.raises(ValueError, match="feature names"):
        fitted.predict(X[NEXT], history=X[TRAIN].assign(fraud=Y[TRAIN]))
    plain = nn.NNClassifier(0, iterations=2).fit(X[TRAIN], Y[TRAIN])
    with pytest.raises(InputError, match="reads no history"):
        plain.predict(X[NEXT], history=X[TRAIN])


def test_reasons_name_history_columns_as_the_model_does(fitted):
    found = fitted.reasons(X[LAST], 2, history=(X[NEXT], Y[NEXT]))
    assert found.index.equals(X[LAST].index)
    assert set(found["reason_1"]) & set(fitted.model_.history.names)
    expected = fitted.model_.reasons(X[LAST].iloc[0].to_dict(), 2, history=EVENTS[:2700])
    assert [tuple(found.iloc[0][[f"reason_{n}", f"effect_{n}"]]) for n in (1, 2)] == expected


@pytest.mark.parametrize(("rows", "history"), [(NEXT, None), (LAST, (X[NEXT], Y[NEXT]))])
def test_the_report_measures_the_scores_of_the_model(fitted, rows, history):
    scores = fitted.model_.predict(EVENTS[rows], history=EVENTS[: rows.start])
    page = fitted.report(X[rows], Y[rows], by=X[rows]["noise"] > 0, history=history).html
    assert f"{roc_auc_score(Y[rows], scores):.4f}" in page
    assert fitted.report(X[rows], history=history).html


def test_a_pickle_keeps_the_events_and_the_model_file_has_none(fitted, tmp_path):
    assert same(pickle.loads(pickle.dumps(fitted)), X[NEXT], EVENTS[TRAIN])
    fitted.save(tmp_path / "model")
    X[NEXT].to_parquet(tmp_path / "rows.parquet", index=False)
    assert "--history" in cli("predict", tmp_path / "model", tmp_path / "rows.parquet").err
    expected = nn.load_model(tmp_path / "model").predict(X[NEXT], history=EVENTS[TRAIN])
    assert fitted.predict_proba(X[NEXT])[:, 1].tobytes() == expected.tobytes()


def test_each_column_of_x_has_the_importance_of_its_history(fitted):
    shares = pd.Series(fitted.feature_importances_, X.columns)
    assert shares.sum() == pytest.approx(1)
    assert set(shares.nlargest(2).index) == {"card", "amount"}


def test_each_fold_in_time_has_its_own_past():
    scores = cross_val_score(
        classifier(), X, Y, cv=TimeSeriesSplit(2), scoring="roc_auc", error_score="raise"
    )
    model = classifier().fit(X[TRAIN], Y[TRAIN]).model_
    assert scores[1] == roc_auc_score(Y[2000:], model.predict(X[2000:], history=EVENTS[TRAIN]))


def test_the_evaluation_set_is_history_too():
    fitted = classifier().fit(X[TRAIN], Y[TRAIN], eval_set=(X[NEXT], Y[NEXT]))
    assert same(fitted, X[LAST], EVENTS[:2700])


def test_rows_without_weight_are_history_in_training_too():
    weights = np.arange(2000) % 2
    fitted = classifier(history_entities="card").fit(X[TRAIN], Y[TRAIN], weights)
    assert same(fitted, X[NEXT], EVENTS[TRAIN])
    dropped = classifier(history_entities="card").fit(X[1:2000:2], Y[1:2000:2], np.ones(1000))
    assert fitted.model_.record["rows"] == dropped.model_.record["rows"]
    assert fitted.model_.weights.tobytes() != dropped.model_.weights.tobytes()


@pytest.mark.parametrize("entities", ["card", None])
def test_a_column_of_x_may_say_when_labels_became_known(entities):
    table = X.assign(known=X["time"] + pd.to_timedelta(np.arange(3000) % 5, "D"))
    table = table[["known", *X.columns]]
    fitted = classifier(
        history_entities=entities, input_label_known="known", input_event_time="time"
    ).fit(table[TRAIN], Y[TRAIN])
    assert "known" not in fitted.model_.feature_names and fitted.feature_importances_[0] == 0
    assert same(fitted, table[NEXT], table.assign(y=Y)[TRAIN] if entities else None)
    assert fitted.report(table[NEXT], Y[NEXT]).html


@pytest.mark.parametrize("keys", [{}, {"history_entities": "auto", "input_categorical": "card"}])
def test_long_numbers_identify_cards_in_polars(keys):
    table = pl.from_pandas(X.assign(card=2**60 + X["card"].str[1:].astype(int)))
    fitted = classifier(**keys).fit(table[TRAIN], Y[TRAIN])
    assert same(fitted, table[NEXT], table.with_columns(y=Y)[TRAIN])


def test_a_regressor_follows_the_entities_of_an_array():
    cards = X["card"].str[1:].astype(int)
    table, amounts = np.column_stack([cards, np.arange(3000), X["noise"]]), np.log(X["amount"])
    settings = {"history.entities": "x0", "input.event.time": "x1", "input.label.known": 10}
    fitted = nn.NNRegressor(8, iterations=60, learning_rate=0.03, settings=settings)
    fitted.fit(table[TRAIN], amounts[TRAIN])
    events = pd.DataFrame(table, columns=["x0", "x1", "x2"]).assign(y=amounts)
    expected = fitted.model_.predict(table[LAST], history=events[:2700])
    found = fitted.predict(table[LAST], history=(table[NEXT], amounts[NEXT]))
    assert found.tobytes() == expected.tobytes()
    assert fitted.score(table[NEXT], amounts[NEXT]) > 0.8
