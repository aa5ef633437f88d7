import csv
import gzip
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest

from nn.data.encode.kinds.category import Levels
from nn.data.encode.kinds.number import Standard
from nn.evaluation.outcomes import predicted_classes
from nn.formats import encog, model_file, onnx, pmml
from nn.kernels.functions import ACTIVATIONS
from nn.kernels.operations import Affine, Operation
from nn.model.graph import Graph
from tests.formats.engines import PMML_ENGINES, run_onnx, run_pmml
from tests.formats.models import (
    BINARY,
    MODELS,
    PORTABLE,
    TEXT,
    chain,
    hard_rows,
    make_model,
    stored_steps,
)
from tests.support.jobs import DATA, cli, train

ROWS = [{k: "NaN" if v != v else v for k, v in row.items()} for row in hard_rows()]
ADULT_TEST = DATA / "adult/adult.test.gz"


def assert_scores_alike(model, rows, results):
    """`results` are an engine's columns: for each label the prediction, then any scores."""
    columns = [part for column in results.values() for part in np.atleast_2d(np.array(column).T)]
    rows = [{k: None if v == "NaN" else v for k, v in row.items()} for row in rows]
    for target, expected in model.by_target(model.predict(rows)):
        assert expected.std(axis=0).min() > 1e-3 * target.std
        if target.classes:
            assert list(columns.pop(0)) == [target.classes[n] for n in predicted_classes(expected)]
        found = np.column_stack([columns.pop(0) for _ in range(target.outputs)]).astype(float)
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5 * target.std)
    assert not columns


def saved(folder, model, rows=None):
    (folder / "model.safetensors").write_bytes(model_file.to_bytes(model))
    with (folder / "rows.csv").open("w", newline="", encoding="utf-8") as file:
        rows = rows or hard_rows()
        cells = ([None if x != x else x for x in row.values()] for row in rows)
        csv.writer(file).writerows([list(rows[0]), *cells])
    return folder / "model.safetensors", folder / "rows.csv"


def export(model, kind, output, *more):
    return cli("export", model, "--format", kind, "-o", output, *more)


@pytest.fixture(scope="module")
def adult(tmp_path_factory):
    path = tmp_path_factory.mktemp("adult") / "adult.safetensors"
    model = train(path, {"iteration.count": 30, "nn.hidden.nodes": 8}, conf="adult.properties")
    lines = gzip.decompress(ADULT_TEST.read_bytes()).decode().splitlines()[1:301]
    rows = [dict(zip(model.feature_names, line.split(","), strict=False)) for line in lines]
    assert any(row["workclass"] == " ?" for row in rows)
    return path, model, [*rows, rows[0] | {"age": None, "occupation": " Astronaut"}]


@pytest.fixture(scope="module")
def from_pmml(tmp_path_factory, adult):
    cases = {name: (pmml.to_bytes(model), ROWS) for name, model in PORTABLE.items()}
    cases["adult"] = pmml.to_bytes(adult[1]), adult[2]
    return run_pmml(tmp_path_factory.mktemp("pmml"), cases)


def test_the_models_cover_every_step_operation_and_activation():
    operations = [op for model in MODELS.values() for op in model.program.operations]
    steps = {one for one in stored_steps() if "text" not in one.__module__}  # Exports refuse text.
    encoders = [model.encoder for model in MODELS.values()]
    assert {type(step) for e in encoders for step in (*e.steps, *e.derived.values())} == steps
    assert set(map(type, operations)) == set(Operation.__subclasses__())
    assert {op.activation for op in operations if isinstance(op, Affine)} == set(ACTIVATIONS)


@pytest.mark.parametrize("name", MODELS)
def test_onnxruntime_scores_raw_rows_as_the_model_does(name):
    assert_scores_alike(MODELS[name], ROWS, run_onnx(onnx.to_bytes(MODELS[name]), ROWS))


@pytest.mark.parametrize("name", PORTABLE)
@pytest.mark.parametrize("engine", PMML_ENGINES)
def test_pmml_engines_score_raw_rows_as_the_model_does(engine, name, from_pmml):
    assert_scores_alike(MODELS[name], ROWS, from_pmml[engine, name])


def test_all_engines_score_adult_from_the_cells_of_its_file(adult, from_pmml):
    _, model, rows = adult
    for results in (
        run_onnx(onnx.to_bytes(model), rows),
        *(from_pmml[e, "adult"] for e in PMML_ENGINES),
    ):
        assert list(results) == ["prediction", "score"]
        assert_scores_alike(model, rows, results)


def test_onnx_scores_a_single_row_of_nothing():
    model, row = MODELS["binary"], dict.fromkeys(ROWS[0])
    found = run_onnx(onnx.to_bytes(model), [row])["score_"]
    np.testing.assert_allclose(found, model.predict(row)[0], atol=1e-5)


def test_outputs_give_way_to_columns_of_the_same_name(from_pmml):
    assert list(from_pmml["jpmml", "binary"]) == ["prediction_", "score_"]
    assert list(from_pmml["jpmml", "multiclass_bags"]) == [
        "prediction_",
        "score_a",
        "score_<b>",
        "score_c d",
    ]
    assert list(from_pmml["jpmml", "two_numbers"]) == ["prediction_amount", "prediction_other"]


def test_hostile_names_and_values_stay_text_in_pmml():
    model = MODELS["binary"]
    root = ElementTree.fromstring(pmml.to_bytes(model))
    assert [f.get("name") for f in root.findall(".//{*}DataField")] == list(model.columns)
    assert {"</row><!--", "&lt;", "a\r\nb"} <= {x.text for x in root.findall(".//{*}input")}


@pytest.mark.parametrize(
    ("kind", "name"), [("onnx", name) for name in MODELS] + [("pmml", name) for name in PORTABLE]
)
def test_verify_passes_on_hard_rows(kind, name, tmp_path):
    model, rows = saved(tmp_path, MODELS[name])
    done = export(model, kind, tmp_path / "out", "--verify", rows)
    assert done.status == 0 and "Verified on 200 rows" in done.err, done.err
    assert (tmp_path / "out").read_bytes() == {"onnx": onnx, "pmml": pmml}[kind].to_bytes(
        MODELS[name]
    )


@pytest.mark.parametrize("kind", ["onnx", "pmml"])
def test_verify_passes_on_adult(kind, adult, tmp_path):
    more = "--verify", ADULT_TEST, "-D", "guagua.input.skip.lines=1"
    assert "Verified on 16281 rows" in export(adult[0], kind, tmp_path / "out", *more).err


@pytest.mark.parametrize("kind", ["onnx", "pmml"])
def test_verify_reads_parquet_with_categories_that_are_numbers(kind, tmp_path):
    steps = [Standard("x"), Levels("code", ["", "1", "2"]), Levels("flag", ["true"])]
    model, _ = saved(tmp_path, make_model(Graph.layered([3]), [BINARY], steps=steps))
    columns = {"x": [1, None, 3], "code": [2.0, np.nan, None], "flag": [True, False, None]}
    pl.DataFrame(columns).write_parquet(tmp_path / "rows.parquet")
    done = export(model, kind, tmp_path / "out", "--verify", tmp_path / "rows.parquet")
    assert "Verified on 3 rows" in done.err


@pytest.mark.parametrize(("kind", "writer"), [("onnx", onnx), ("pmml", pmml), ("eg", encog)])
def test_verify_scores_the_bytes_and_fails_when_they_are_wrong(kind, writer, tmp_path, monkeypatch):
    sound = make_model(Graph.layered([3], "tanh"), [BINARY], steps=[Standard("x", 1.0, 2.0)])
    model, rows = saved(tmp_path, sound, [{"x": 0.5}, {"x": 3}])
    output = tmp_path / "out"
    assert export(model, kind, output, "--verify", rows).status == 0
    before, wrong = (
        output.read_bytes(),
        writer.to_bytes(replace(sound, weights=sound.weights + 1e-3)),
    )
    monkeypatch.setattr(writer, "to_bytes", lambda _: wrong)
    done = export(model, kind, output, "--verify", rows)
    assert done.status == 1 and "differs from the model" in done.err and "in row 1" in done.err
    assert output.read_bytes() == before


@pytest.mark.parametrize("kind", ["onnx", "pmml"])
def test_verify_finds_a_spelling_that_only_the_model_knows(kind, tmp_path):
    rows = [ROWS[0] | dict.fromkeys(["score", "nn_0"], 1) | {TEXT: x} for x in ("rEd", "+7")]
    model, path = saved(tmp_path, MODELS["linear"], [hard_rows()[0] | row for row in rows])
    done = export(model, kind, tmp_path / "out", "--verify", path)
    assert done.status == 1 and "in row 2" in done.err and "'+7'" in done.err, done.err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("kind", "model", "named"),
    [
        ("pmml", MODELS["mixed_labels"], "labels of both classes and numbers"),
        ("pmml", make_model(chain(("log",)), [BINARY]), "the activation log"),
        ("pmml", make_model(chain(("relu", 0.5)), [BINARY]), "relu with the parameters 0.5"),
        ("pmml", make_model(chain(), [BINARY], steps=[Levels("c", ["a\x01"])]), r"'a\x01'"),
        ("pmml", make_model(Graph.layered([1500, 1500]), [BINARY]), "the limit is 2000000"),
        ("eg", MODELS["binary"], "the encoding of column 'score'"),
    ],
)
def test_what_a_format_cannot_hold_is_refused_by_name(kind, model, named, tmp_path):
    done = export(saved(tmp_path, model)[0], kind, tmp_path / "out")
    assert done.status == 2 and "cannot hold" in done.err and named in done.err
    assert not (tmp_path / "out").exists()


def test_onnx_holds_control_characters():
    model = make_model(chain(), [BINARY], steps=[Levels("c\x01", ["a\x00b", "a\x01", "a"])])
    rows = [{"c\x01": text} for text in ("a\x00b", "a\x01", "a", "b")]
    assert_scores_alike(model, rows, run_onnx(onnx.to_bytes(model), rows))


def test_an_export_never_replaces_what_it_reads(tmp_path):
    model, rows = saved(tmp_path, MODELS["binary"])
    for path in (model, rows):
        before = path.read_bytes()
        assert export(model, "onnx", path, "--verify", rows).status == 2
        assert path.read_bytes() == before


def test_without_the_extra_onnx_names_it_and_pmml_still_verifies(tmp_path):
    model, rows = saved(tmp_path, MODELS["binary"])
    script = "import sys, nn.cli; sys.modules['onnxruntime'] = None; sys.exit(nn.cli.main())"
    command = [sys.executable, "-c", script, "export", model, "-o", tmp_path / "out"]
    refused, done = (
        subprocess.run(
            [*command, "--verify", rows, "--format", kind],
            capture_output=True,
            text=True,
            timeout=120,
            env={"PATH": ""},
        )
        for kind in ("onnx", "pmml")
    )
    assert refused.returncode == 2 and 'pip install ".[onnx]"' in refused.stderr
    assert done.returncode == 0 and "Verified" in done.stderr


def test_onnxruntime_is_imported_with_its_telemetry_off(tmp_path):
    (tmp_path / "onnxruntime.py").write_text("import os; print(os.getenv('ORT_DISABLE_TELEMETRY'))")
    script = "import sys; sys.path.insert(0, sys.argv[1]); import nn.formats.onnx"
    command = [sys.executable, "-c", script, tmp_path]
    assert subprocess.check_output(command, env={}, text=True, timeout=120) == "1\n"
