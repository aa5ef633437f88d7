import hashlib
from xml.etree import ElementTree

import numpy as np
import onnx
import polars as pl
import pytest

import nn
from guagua_py.errors import InputError
from nn.formats import model_file
from tests.support.jobs import FIXTURES, cli, train
from tests.support.payments import QUICK, ROLES, payments, saved

BRIEF = QUICK | ROLES | {"nn.passes": 1}


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def test_the_fingerprint_follows_the_cells_and_not_the_files(tmp_path):
    def fingerprint(path, settings={}):  # noqa: B006
        model = train(tmp_path / "model", BRIEF | {"input.dir": path} | settings)
        return model.record["fingerprints"]["train"]

    frame = payments(500).with_columns(pl.col("x").round(3), z=pl.when(pl.col("id") > 0).then(0.0))
    original = fingerprint(saved(frame, tmp_path / "a.parquet"))
    frame.reverse().write_csv(tmp_path / "b.csv")
    text = {
        "input.delimiter": ",",
        "input.header": True,
        "input.split.size": 999,
        "worker.number": 3,
    }
    assert fingerprint(tmp_path / "b.csv", text) == original
    swapped = frame["fraud"].gather(np.roll(np.arange(500), 1))
    for other in (frame.with_columns(swapped), frame.rename({"x": "z", "z": "x"}), frame[1:]):
        assert fingerprint(saved(other, tmp_path / "a.parquet")) != original


def test_a_refreshed_model_names_its_parent_its_partition_its_filter_and_its_bags(
    trained, tmp_path
):
    (folder := tmp_path / "table/month=10").mkdir(parents=True)
    saved(payments(seed=3).drop("month"), folder / "part-0.parquet")
    values = {"input.dir": folder, "input.where": "amount > 5", "nn.init.model": trained / "model"}
    model = train(tmp_path / "model", ROLES | values | {"nn.passes": 1})
    assert model.record["recipe"]["bags"] == len(model.bags) == 2
    assert model.record["files"][0][0] == "month=10/part-0.parquet"
    assert (
        cli("report", tmp_path / "model", tmp_path / "table", "-o", tmp_path / "page").status == 0
    )
    facts = sha256(trained / "model"), sha256(tmp_path / "model"), "amount &gt; 5", "in 2 bags"
    for fact in (*facts, model.record["fingerprints"]["train"], "trained on month=10/part-0"):
        assert fact in (tmp_path / "page").read_text()


def test_exports_name_the_model_file(trained, tmp_path):
    for kind in ("onnx", "pmml"):
        assert cli("export", trained / "model", "--format", kind, "-o", tmp_path / kind).status == 0
    in_onnx = {one.key: one.value for one in onnx.load(tmp_path / "onnx").metadata_props}
    header = ElementTree.parse(tmp_path / "pmml").getroot()[0]
    assert in_onnx["guagua.model_sha256"] == header.get("modelVersion") == sha256(trained / "model")
    assert in_onnx == {one.get("name"): one.get("value") for one in header[:-1]}


@pytest.mark.parametrize(
    "path", sorted((FIXTURES / "formats").rglob("*.safetensors")), ids=lambda p: p.name
)
def test_a_stored_models_identity_is_its_files_hash(path):
    assert model_file.identity(nn.load_model(path)) == sha256(path)


def test_a_job_from_init_writes_the_same_file_twice(trained, tmp_path):
    conf = tmp_path / "job.properties"
    assert cli("init", trained / "new.parquet", "--label", "fraud", "-o", conf).status == 0
    for name in "ab":
        train(tmp_path / name, QUICK, conf=conf)
    assert sha256(tmp_path / "a") == sha256(tmp_path / "b")


@pytest.mark.parametrize("case", ["the same file", "copied rows", "overlapping filters"])
def test_validation_rows_that_are_training_rows_are_refused(tmp_path, case):
    frame = payments(20_000)
    rows = saved(frame, tmp_path / "rows.parquet")
    mixed = saved(pl.concat([payments(seed=1), frame[:500]]), tmp_path / "mixed.parquet")
    values = {"input.dir": rows, "validation.dir": mixed if case == "copied rows" else rows}
    if case == "overlapping filters":
        values |= {"input.where": "month <= 10", "validation.where": "month >= 10"}
    with pytest.raises(InputError, match="validation rows are also training rows"):
        train(tmp_path / "model", BRIEF | values)
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize("features", ["channel", "channel,month", "channel,shop", "shop,month"])
def test_rows_that_are_equal_by_chance_are_no_overlap(trained, tmp_path, features):
    values = {"input.dir": trained / "old.parquet", "validation.dir": trained / "new.parquet"}
    model = train(tmp_path / "model", BRIEF | values | {"input.features": features})
    assert model.record["rows"] == {"train": 8000, "validation": 4000}
