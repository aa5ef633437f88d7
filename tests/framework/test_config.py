import json

import pytest

from guagua_py import InputError, configure
from guagua_py.config import read_entries
from guagua_py.storage.hadoop_conf import web_addresses
from nn.training.application import NNApplication
from tests.support.jobs import FIXTURES, cli

INPUTS = FIXTURES / "inputs"
CASES = {case["id"]: case for case in json.loads((INPUTS / "cases.json").read_text())}


def test_javas_properties_syntax():
    case = CASES["properties-escapes"]
    path = str(INPUTS / case["path"])
    assert {entry.key: entry.text for entry in read_entries(path)} == case["values"]
    overrides = {"input.dir": INPUTS / "header-each-part", "input.delimiter": ","}
    typed = cli("check", path, "--json", settings=overrides).json["settings"]
    assert typed.items() >= case["typed_values"].items()


def test_a_misspelt_key_names_its_line_and_the_nearest_key():
    outcome = cli("train", INPUTS / CASES["properties-typo"]["path"])
    assert outcome.status == 2
    assert (
        "job.properties, line 3: " + CASES["properties-typo"]["message_names"]["cause"]
        in outcome.err
    )


def test_hdfs_paths_resolve_through_the_hadoop_configuration(monkeypatch):
    monkeypatch.setenv("HADOOP_CONF_DIR", str(INPUTS / "hadoop-conf"))
    expected = CASES["hadoop-conf"]["values"]["webhdfs_urls"]
    assert web_addresses("hdfs", "main", None) == web_addresses("hdfs", "", None) == expected


@pytest.mark.parametrize("key", ["nn.learning.rate", "gaugua.nn.seed", "Guagua.NN.Seed"])
def test_a_key_with_a_wrong_prefix_is_not_ignored(key):
    with pytest.raises(InputError, match="nearest known key"):
        configure(NNApplication, flags=[f"{key}=1"])


def test_javas_class_names_and_hadoops_keys_are_accepted():
    settings = configure(
        NNApplication,
        flags=[
            "guagua.master.io.serializer=ml.shifu.guagua.io.GZIPBytableSerializer",
            "guagua.worker.computable.class=ml.shifu.guagua.example.nn.NNWorker",
            "mapred.job.queue.name=default",
            "spark.executor.memory=2g",
        ],
    )
    assert settings["master.io.serializer"] == "gzip"


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("input.delimiter", "\\t", "\t"),
        ("input.delimiter", "\\001", "\x01"),
        ("input.delimiter", ", ", ","),
        ("input.header", "TRUE", True),
        ("recovery.timeout", "1.5s", 1500),
        ("nn.algorithm", "q", "Q"),
        ("input.dir", "a/{1,2}/b, c", ["a/{1,2}/b", "c"]),
    ],
)
def test_values_are_typed(key, text, value):
    assert configure(NNApplication, {key: text})[key] == value


@pytest.mark.parametrize(
    ("key", "text"),
    [
        ("worker.number", "0"),
        ("nn.learning.rate", "nan"),
        ("nn.algorithm", "S"),
        ("app.id", "../x"),
        ("validation.rate", "1"),
    ],
)
def test_a_bad_value_says_what_is_expected(key, text):
    with pytest.raises(InputError, match=f"guagua.{key} is '{text}', but must be "):
        configure(NNApplication, {key: text})
