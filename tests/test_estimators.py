import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import nn
from tests.support.jobs import train, write_table

SMALL = {"hidden_nodes": 16, "iterations": 60}
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": (
        "A weight scales a row's loss. Repeating the row also changes the fitted preprocessing, "
        "the validation rows and the batches."
    )
}


@parametrize_with_checks(
    [nn.NNClassifier(**SMALL), nn.NNRegressor(**SMALL)],
    expected_failed_checks=lambda _: EXPECTED_FAILURES,
)
def test_scikit_learn_accepts_it(estimator, check):
    check(estimator)


def mixed_table(rows=400):
    random = np.random.default_rng(0)
    colour = random.choice(np.array(["red", "green", None]), rows)
    size = np.where(random.random(rows) < 0.2, np.nan, random.normal(size=rows))
    columns = {"colour, dyed": colour.tolist(), "y": size, "flag": random.random(rows) < 0.5}
    return columns, np.where((colour == "red") | np.isnan(size), "fraud", "fine")


def test_frames_and_arrays_with_text_and_holes_give_one_model():
    columns, labels = mixed_table()
    frame = pd.DataFrame(columns)
    tables = [
        frame,
        frame.astype({"colour, dyed": "category", "y": "Float64", "flag": "boolean"}),
        pl.DataFrame(columns).fill_nan(None).cast({"colour, dyed": pl.Categorical}),
    ]
    fitted = [nn.NNClassifier(16, iterations=120).fit(table, labels) for table in tables]
    assert fitted[0].score(frame, labels) > 0.97
    assert fitted[0].model_.feature_names == list(columns)
    assert fitted[0].model_.classes == ["fine", "fraud"]
    for estimator, table in zip(fitted, tables, strict=True):
        np.testing.assert_array_equal(
            estimator.predict_proba(table), fitted[0].predict_proba(frame)
        )
    for rows in (frame.to_numpy(), frame.to_numpy().tolist()):
        assert nn.NNClassifier(16, iterations=120).fit(rows, labels).score(rows, labels) > 0.97


def test_it_trains_the_weights_that_a_job_on_the_same_rows_does(tmp_path):
    inputs, labels = write_table(tmp_path / "rows")
    frame = pl.DataFrame(inputs).insert_column(0, pl.Series("y", labels))
    frame.write_parquet(tmp_path / "part-000000.parquet")
    settings = {"nn.hidden.nodes": 16, "iteration.count": 60, "validation.rate": 0}
    job = train(tmp_path / "m", settings | {"input.dir": tmp_path / "part-000000.parquet"})
    fitted = nn.NNClassifier(**SMALL, validation_rate=0).fit(inputs, labels)
    np.testing.assert_array_equal(fitted.model_.weights, job.weights)


def test_weights_move_the_scores():
    inputs, labels = np.zeros((200, 1)), np.arange(200) % 2
    estimator = nn.NNClassifier(
        0, batch_size=0, validation_rate=0, learning_rate=0.1, iterations=150
    )
    estimator.fit(inputs, labels, sample_weight=1 + 2 * labels)
    assert estimator.predict_proba(inputs)[0, 1] == pytest.approx(0.75, abs=0.02)


@pytest.mark.parametrize("classes", [["a", "A"], ["x,y", "z|"], ["", " "], [True, False], [-1, 7]])
def test_any_classes_come_back_as_given(classes):
    inputs, labels = np.tile([[0.0], [1.0]], (40, 1)), classes * 40
    assert nn.NNClassifier(**SMALL).fit(inputs, labels).predict(inputs).tolist() == labels


def test_it_works_in_a_parallel_search_over_a_pipeline(tmp_path):
    inputs, labels = write_table(tmp_path / "rows", 600)
    pipeline = make_pipeline(StandardScaler(), nn.NNClassifier(iterations=200))
    search = GridSearchCV(pipeline, {"nnclassifier__hidden_nodes": [0, (16, 16)]}, cv=2, n_jobs=2)
    assert search.fit(inputs, labels).best_params_ == {"nnclassifier__hidden_nodes": (16, 16)}
    revived = pickle.loads(pickle.dumps(search))
    np.testing.assert_array_equal(revived.predict_proba(inputs), search.predict_proba(inputs))


def test_settings_reach_the_engine():
    inputs = np.tile([[1.0], [2.0], [-9.0]], (30, 1))
    settings = {"guagua.nn.bags": 2, "input.categorical": ["x0"]}
    model = nn.NNRegressor(**SMALL, settings=settings).fit(inputs, inputs[:, 0]).model_
    assert len(model.bags) == 2
    assert not model.fields[0].kind.is_numeric


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"activation": "rleu"}, "nn.activation"),
        ({"settings": {"nn.bgas": 2}}, "nearest known key is guagua.nn.bags"),
        ({"settings": {"input.label": "x0"}}, "describes the table itself"),
    ],
)
def test_bad_parameters_are_value_errors(parameters, message):
    with pytest.raises(ValueError, match=message):
        nn.NNRegressor(**parameters).fit([[1], [2]], [1, 2])


def test_complex_numbers_are_refused_by_name():
    with pytest.raises(ValueError, match="'z' holds complex"):
        nn.NNRegressor().fit(pd.DataFrame({"z": [1j, 2j]}), [1, 2])


def test_a_pickle_that_holds_the_model_alone_still_predicts_and_reports():
    x = np.random.default_rng(0).normal(size=(200, 2))
    fitted, opened = nn.NNClassifier(iterations=5).fit(x, x[:, 0] > 0), nn.NNClassifier()
    added = "_texts", "_label_names", "_events"
    opened.__setstate__({k: v for k, v in fitted.__getstate__().items() if k not in added})
    np.testing.assert_array_equal(opened.predict_proba(x), fitted.predict_proba(x))
    assert "AUC" in opened.report(x, x[:, 0] > 0).html
