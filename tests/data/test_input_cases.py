"""Every case of tests/fixtures/inputs/cases.json, from local disk and from HDFS."""

import json

import numpy as np
import pytest

from tests.support.jobs import FIXTURES, check, cli, train

INPUTS = FIXTURES / "inputs"
CASES = {case["id"]: case for case in json.loads((INPUTS / "cases.json").read_text())}
SETTINGS = {
    "header-each-part": {"input.delimiter": ",", "input.header": True},
    "hive-export": {"input.delimiter": "\x01", "input.missing": "\\N"},
    "pig-output": {"input.label": "txn::is_bad"},
    "spreadsheet": {
        "input.delimiter": ";",
        "input.decimal": ",",
        "input.skip.lines": 1,
        "input.header": True,
    },
    "width-mismatch": {"nn.input.nodes": 3},
    "label-out-of-range": {"input.classes": "0,1,2"},
    "row-weights": {"input.weight": 4},
}
TEN_STEPS = {"iteration.count": 11, "nn.batch.size": 0, "validation.rate": 0, "nn.hidden.nodes": 4}


def cases(result):
    names = [
        name
        for name, case in CASES.items()
        if case["result"] == result and "properties" not in name
    ]
    return pytest.mark.parametrize("name", names)


def local(name):
    return {"input.dir": INPUTS / CASES[name]["path"]} | SETTINGS.get(name, {})


@pytest.fixture(params=["local", "hdfs"])
def settings(request, name):
    if request.param == "local":
        return local(name)
    return local(name) | {
        "input.dir": request.getfixturevalue("hdfs").upload(local(name)["input.dir"])
    }


@cases("rows")
def test_rows(name, settings):
    case, report = CASES[name], check(settings).json
    for key in {"labels", "features", "feature_names", "weights"} & case.keys():
        assert report[key] == case[key]
    for key in {"mean", "std"} & case.keys():
        assert [column[key] for column in report["columns"]] == pytest.approx(case[key], abs=1e-9)
    if "classes" in case:
        assert report["classes"] == list(map(str, case["classes"]))
    if "files_read" in case:
        assert [path.rpartition("/")[2] for path in report["files"]] == case["files_read"]


@cases("rows")
def test_rows_at_every_split_size(name):
    for size in range(1, 70 if name in ("split-crlf", "header-each-part") else 20):
        assert (
            check(local(name) | {"input.split.size": size}).json["features"]
            == CASES[name]["features"]
        )


@cases("rows")
def test_five_workers_train_what_one_does(name, settings, tmp_path):
    settings |= TEN_STEPS | {"input.split.size": 16}
    one, five = (train(tmp_path / "model", settings | {"worker.number": n}) for n in (1, 5))
    assert one.record["rows"]["train"] == five.record["rows"]["train"] == len(CASES[name]["labels"])
    assert np.isfinite(one.weights).all()
    assert one.weights.tobytes() == five.weights.tobytes()


@cases("error")
@pytest.mark.parametrize(
    "extra", [{"worker.number": 1}, {"worker.number": 3, "input.split.size": 16}]
)
def test_errors(name, settings, extra, tmp_path):
    (model := tmp_path / "model").write_bytes(b"earlier")
    outcome = cli(
        "train",
        "/dev/null",
        settings=settings | extra | {"nn.output": model, "zk.servers": "memory"},
    )
    facts = CASES[name]["message_names"]
    assert outcome.status == 2
    assert len(outcome.err.splitlines()) == 1
    if name != "decimal-comma-undeclared" or extra["worker.number"] == 1:  # It has two bad rows.
        assert facts["cause"] in outcome.err
        assert all(
            f"{place} {facts[place]}" in outcome.err for place in ("line", "column") if facts[place]
        )
    assert facts["file"] in outcome.err
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"earlier"]


def test_a_weight_counts_as_repeated_rows(tmp_path):
    plain = TEN_STEPS | {"encode.numbers": "none"}
    weighted = train(tmp_path / "a", local("row-weights") | plain)
    repeated = train(tmp_path / "b", {"input.dir": INPUTS / "row-weights/repeated.txt"} | plain)
    np.testing.assert_allclose(weighted.weights, repeated.weights, atol=1e-5)


def test_constant_columns_standardise_to_zero(tmp_path):
    model = train(tmp_path / "model", local("constant-column") | TEN_STEPS)
    assert model.predict([[0.1, 0, 2]]) == model.predict([[7, -3, 2]])
