import gzip
import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import nn
from guagua_py.config import read_entries
from nn.formats import encog
from tests.support.jobs import cli

FILES = Path(__file__).parent / "shifu"
RECORDED = json.loads((FILES / "normalised.json").read_text())
CELLS, ZSCALED = RECORDED["cells"], np.array(RECORDED["inputs"]["ZSCALE"])
STATUSES = ["good", "fraud", "chargeback", "good", "good", "fraud", "good", "good"]


class ModelSet:
    """A folder like Shifu's. Its networks read `amount`, `country` and `flat`."""

    def __init__(self, folder):
        self.folder, self.networks = folder, []
        self.config = json.loads((FILES / "ModelConfig.json").read_text())
        self.columns = json.loads((FILES / "ColumnConfig.json").read_text())
        self.output, self.conf = folder / "model.safetensors", folder / "job.properties"
        (folder / "models").mkdir()

    def add(self, sizes=(3, 2, 1), subset="", output="sigmoid"):
        count = sum((a + 1) * b for a, b in pairwise(sizes))
        weights = np.random.default_rng(len(self.networks)).normal(size=count)
        network = encog.plain_model(list(sizes), [("tanh", ()), (output, ())], weights)
        text = encog.to_bytes(network).decode().replace("BasicNetwork", "BasicFloatNetwork")
        path = self.folder / f"models/model{len(self.networks)}.nn"
        path.write_text(f"{text}[BASIC:SUBSET]\nSUBSETFEATURES={subset}\n")
        self.networks.append(network)
        return network

    def run(self):
        (self.folder / "ModelConfig.json").write_text(json.dumps(self.config))
        (self.folder / "ColumnConfig.json").write_text(json.dumps(self.columns))
        return cli("import-shifu", self.folder, "-o", self.output, "--conf", self.conf)

    def model(self):
        done = self.run()
        assert done.status == 0, done.err
        return nn.load_model(self.output)

    def table(self, repeats=1):
        rows = [
            [f"id{n}", amount, status, "0", country, flat, str(n + 1)]
            for n, ((amount, country, flat), status) in enumerate(zip(CELLS, STATUSES, strict=True))
        ]
        path = self.folder / "data.txt"
        path.write_text("".join("\a".join(row) + "\n" for row in rows) * repeats)
        return path

    def settings(self):
        return {e.key.removeprefix("guagua."): e.text for e in read_entries(str(self.conf))}


@pytest.fixture
def shifu(tmp_path):
    return ModelSet(tmp_path)


@pytest.mark.parametrize("norm_type", RECORDED["inputs"])
def test_each_normalisation_gives_the_network_what_shifu_does(shifu, norm_type):
    shifu.config["normalize"]["normType"] = norm_type.lower()
    expected = shifu.add().predict(np.array(RECORDED["inputs"][norm_type]))
    np.testing.assert_allclose(shifu.model().predict(CELLS), expected, atol=1e-10)


def test_bags_are_averaged_and_each_reads_its_own_columns(shifu):
    first, second = shifu.add(subset="5,1,4"), shifu.add((1, 2, 1), subset="4")
    expected = (first.predict(ZSCALED) + second.predict(ZSCALED[:, 1:2])) / 2
    np.testing.assert_allclose(shifu.model().predict(CELLS), expected, atol=1e-10)


@pytest.mark.parametrize(
    ("flags", "inputs"),
    [
        ({}, ["amount", "country", "flat"]),
        ({1: "ForceRemove"}, ["country", "flat"]),
        ({1: "Candidate", 3: "Candidate"}, ["amount", "flat"]),
    ],
)
def test_without_a_selection_the_good_candidates_are_the_inputs(shifu, flags, inputs):
    for number, column in enumerate(shifu.columns):
        column |= {"finalSelect": False, "columnFlag": flags.get(number, column["columnFlag"])}
    shifu.add((len(inputs), 2, 1))
    assert shifu.model().feature_names == inputs


def test_predict_evaluate_and_export_take_shifus_table(shifu):
    expected, table = shifu.add().predict(ZSCALED)[:, 0], shifu.table()
    assert shifu.model().classes == ["good", "fraud"]
    header, *lines = cli("predict", shifu.output, table, "--keep", "id").out.splitlines()
    assert header == "id,prediction,score"
    np.testing.assert_allclose([float(line.split(",")[2]) for line in lines], expected, atol=1e-9)
    report = cli("evaluate", shifu.output, table, "--json").json
    losses = -np.log(np.where(np.array(STATUSES) == "good", 1 - expected, expected))
    assert report["log_loss"] == pytest.approx(losses.mean())
    assert report["weighted"]["log_loss"] == pytest.approx(np.average(losses, weights=range(1, 9)))
    for kind in ("onnx", "pmml"):
        more = "-o", shifu.folder / "out", "--verify", table
        assert "Verified on 8 rows" in cli("export", shifu.output, "--format", kind, *more).err


@pytest.mark.parametrize(
    ("tags", "outputs", "classes"),
    [(["a", "b|B2", "c"], 3, ["a", "b", "c"]), (["a", "b"], 1, ["b", "a"]), ([], 1, [])],
)
def test_tags_without_negative_ones_are_classes_and_none_is_regression(
    shifu, tags, outputs, classes
):
    shifu.config["dataSet"] |= {"posTags": tags, "negTags": []}
    network = shifu.add((3, 2, outputs), output="sigmoid" if tags else "linear")
    model = shifu.model()
    assert model.classes == classes
    np.testing.assert_allclose(model.predict(CELLS), network.predict(ZSCALED), atol=1e-10)


def test_a_marker_that_is_a_category_keeps_its_own_bin(shifu):
    shifu.columns[4]["columnBinning"]["binCategory"][0] = "?"
    shifu.add()
    assert "'country' has the missing marker '?' as a category" in shifu.run().out
    found = shifu.model().predict([["10.1", "?", "3"]])
    np.testing.assert_allclose(found, shifu.networks[0].predict(ZSCALED[:1]), atol=1e-10)


def test_the_configuration_converts_and_lists_the_rest(shifu):
    shifu.add()
    done = shifu.run()
    assert shifu.settings() == {
        "input.dir": "data.txt",
        "input.delimiter": "\a",
        "input.header": "false",
        "input.quote": "none",
        "input.missing": "?,null,-999",
        "input.columns": "id,amount,status,noise,country,flat,dollars",
        "input.label": "status",
        "input.classes": "good,fraud|chargeback",
        "input.weight": "dollars",
        "input.categorical": "country",
        "input.ignore": "id,noise",
        "validation.rate": "0.25",
        "encode.numbers": "zscore",
        "encode.categories": "woe",
        "encode.clip": "2.0",
        "nn.hidden.nodes": "2",
        "nn.activation": "tanh",
        "nn.loss": "squared",
        "nn.algorithm": "R",
        "nn.learning.rate": "0.05",
        "nn.batch.size": "0",
        "nn.bags": "2",
        "iteration.count": "6",
        "nn.output": "out/fraud.safetensors",
    }
    notes = [line[2:] for line in done.out.splitlines() if line.startswith("- ")]
    assert [note.split(":")[0] for note in notes] == [
        "normalize.normType=ZSCALE",
        'basic.runMode="DIST"',
        'dataSet.filterExpressions="amount > 0"',
        "stats.maxNumBin=8",
        'stats.binningMethod="EqualPositive"',
        "varSelect",
        "train.baggingWithReplacement=true",
        "train.params.RegularizedConstant=0.01",
    ]
    assert all(f"# - {note}\n" in shifu.conf.read_text() for note in notes)


def test_grids_expressions_and_unknown_settings_are_listed_and_stay_comments(shifu):
    shifu.config["dataSet"] |= {"weightColumnName": "dollars * 2", "source": "HDFS"}
    shifu.config["dataSet"] |= {"dataPath": "/data/a"}
    grid = {"LearningRate": [0.1, 0.2], "ActivationFunc": ["tanh", "relu"], "Propagation": "S"}
    shifu.config["train"]["params"] |= grid | {"x\nguagua.nn.seed": 1}
    shifu.add()
    out, settings = shifu.run().out, shifu.settings()
    assert all(name in out for name in [*grid, "weightColumnName", "guagua.nn.seed"])
    assert settings["input.dir"] == "hdfs:///data/a"
    left_out = {"nn.learning.rate", "nn.activation", "nn.algorithm", "input.weight", "nn.seed"}
    assert not left_out & set(settings)


@pytest.mark.parametrize("goes_on", [False, True])
def test_the_converted_configuration_trains(shifu, goes_on, monkeypatch):
    shifu.add()
    imported = shifu.model()
    shifu.table(repeats=20)
    monkeypatch.chdir(shifu.folder)
    settings = {"zk.servers": "memory", "worker.number": 1}
    settings |= {"nn.init.model": shifu.output} if goes_on else {}
    done = cli("train", shifu.conf, settings=settings)
    assert done.status == 0, done.err
    trained = nn.load_model("out/fraud.safetensors")
    assert (trained.feature_names, trained.classes) == (imported.feature_names, imported.classes)
    assert (trained.encoder == imported.encoder) == goes_on


def _hybrid_column(shifu):
    shifu.config["normalize"]["normType"] = "WOE"
    shifu.columns[1]["columnType"] = "H"


def _one_against_all(shifu):
    shifu.config["dataSet"] |= {"posTags": ["a", "b", "c"], "negTags": []}
    shifu.config["train"]["multiClassifyMethod"] = "ONEVSALL"


def _categories(*names):
    return lambda shifu: shifu.columns[4]["columnBinning"].update(binCategory=names)


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        *(
            (lambda s, name=name: s.config["normalize"].update(normType=name), f"normType {name}")
            for name in ("ONEHOT", "ZSCALE_ONEHOT", "ASIS_PR", "DISCRETE_ZSCORE", "WOE_INDEX")
        ),
        (lambda s: s.config["train"].update(algorithm="GBT"), "algorithm is GBT"),
        (lambda s: s.config["dataSet"].update(segExpressionFile="x"), "segExpressionFile"),
        (lambda s: s.config["dataSet"].update(posTags=[1, 2, 3], negTags=[]), "for 3 classes"),
        (_one_against_all, "ONEVSALL"),
        (_hybrid_column, "column 'amount': a hybrid column"),
        (_categories("1", "1.0"), "column 'country': its category '1.0'"),
        (lambda s: s.columns[4]["columnBinning"].pop("binPosRate"), "it has no binPosRate"),
        (lambda s: s.columns[1]["columnStats"].clear(), "column 'amount': 'mean' is missing"),
        (lambda s: s.columns[1].update(finalSelect=False), "it has 3 inputs"),
        (lambda s: s.columns[2].update(columnFlag=None), "columnFlag Target"),
        (lambda s: s.columns.append(5), "ColumnConfig.json"),
        (lambda s: s.add((3, 4, 1)), "differ in their layers"),
        (lambda s: (s.folder / "models/model0.nn").unlink(), "no .nn file"),
        (lambda s: (s.folder / "models/model0.nn").write_bytes(gzip.compress(b"")), "binary"),
        (lambda s: s.conf.mkdir(), "it is a folder"),
    ],
)
def test_the_rest_is_refused_by_name_and_writes_nothing(shifu, damage, named):
    shifu.add()
    damage(shifu)
    done = shifu.run()
    assert done.status == 2 and named in done.err, done.err
    assert not shifu.output.exists() and not shifu.conf.is_file()
