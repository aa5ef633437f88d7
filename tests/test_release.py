"""What the releases stored opens and resumes."""

import base64
import gzip
import json
import shutil

import numpy as np
import pytest

import nn
from guagua_py import InputError, Listener
from guagua_py.codec import to_json
from nn.data.encode.encoder import Encoder
from tests.support.jobs import FIXTURES, cli
from tests.support.release import (
    APP_ID,
    INTERRUPTED,
    JOBS,
    copy_inputs,
    interrupted_at,
    run,
    sample_rows,
)

FOLDER = FIXTURES / "formats/70ddab9"
RECORDED = json.loads((FOLDER / "scores.json").read_text())


@pytest.fixture(autouse=True)
def in_the_jobs_folder(tmp_path, monkeypatch):
    copy_inputs(FOLDER, tmp_path)
    monkeypatch.chdir(tmp_path)


class Iterations(Listener):
    def __init__(self):
        self.seen = []

    def on_iteration(self, iteration, figures):
        self.seen.append(iteration)


def assert_as_recorded(name, model):
    """Allows some fifty times the difference that another processor's rounding makes."""
    recorded = nn.load_model(FOLDER / f"{name}.safetensors")
    np.testing.assert_allclose(model.weights, recorded.weights, rtol=0, atol=1e-5)
    ours, theirs = (np.array(one.record["history"], float) for one in (model, recorded))
    np.testing.assert_allclose(ours[:, [0, 2]], theirs[:, [0, 2]], rtol=1e-5)
    assert model.record["best_iteration"] == recorded.record["best_iteration"]
    assert json.loads(json.dumps(to_json(Encoder, model.encoder))) == json.loads(
        json.dumps(to_json(Encoder, recorded.encoder)),
        parse_float=lambda text: pytest.approx(float(text), rel=1e-12),
    )


def restore_znodes(name, znodes):
    stored = json.loads(gzip.decompress((FOLDER / f"{name}.znodes.json.gz").read_bytes()))
    znodes.create("/_guagua")
    for path, data in stored.items():
        znodes.create(path, data and base64.b64decode(data))


@pytest.mark.parametrize("name", JOBS)
def test_a_model_gives_its_recorded_scores(name):
    model = nn.load_model(FOLDER / f"{name}.safetensors")
    for row, expected in zip(
        model.predict(sample_rows(model)), RECORDED["scores"][name], strict=True
    ):
        assert row == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("name", [name for name, stop in INTERRUPTED.items() if stop > 1])
def test_a_checkpoint_resumes_to_the_recorded_weights(name):
    shutil.copy(FOLDER / f"{name}.checkpoint", f".model.{APP_ID}.checkpoint")
    iterations = Iterations()
    assert_as_recorded(name, run(name, {"zk.servers": "memory"}, listeners=[iterations]))
    assert iterations.seen[0] == INTERRUPTED[name]


@pytest.mark.parametrize("name", INTERRUPTED)
def test_a_jobs_znodes_are_shown_and_resume_to_the_recorded_weights(name, zk, znodes):
    restore_znodes(name, znodes)
    for commit in FOLDER.glob(f"{name}.commit*"):
        shutil.copy(commit, f".model.{APP_ID}{commit.suffix}")
    assert cli("inspect", APP_ID, "--zk", zk, "--json").json["iteration"] == INTERRUPTED[name] - 1
    iterations = Iterations()
    model = run(name, {"zk.servers": zk}, listeners=[iterations])
    assert iterations.seen[0] == INTERRUPTED[name]
    if INTERRUPTED[name] > 1:  # Before that, the job had drawn no weights.
        assert_as_recorded(name, model)


def test_a_checkpoint_refuses_a_key_that_its_release_did_not_have():
    shutil.copy(FOLDER / "binary.checkpoint", f".model.{APP_ID}.checkpoint")
    with pytest.raises(InputError, match=r"guagua\.input\.where was unset"):
        run("binary", {"zk.servers": "memory", "input.where": "shop <> 's1'"})


def test_a_checkpoint_resumes_in_processes_that_began_with_todays_defaults(zk):
    shutil.copy(FOLDER / "binary.checkpoint", f".model.{APP_ID}.checkpoint")
    assert_as_recorded("binary", run("binary", {"zk.servers": zk, "launcher": "local"}))


@pytest.mark.parametrize("change", [{"nn.strategy": "lanes"}, {"worker.number": 3}])
def test_a_checkpoint_keeps_its_strategy_and_so_its_workers(change):
    shutil.copy(FOLDER / "binary.checkpoint", f".model.{APP_ID}.checkpoint")
    with pytest.raises(InputError, match=f"guagua.{next(iter(change))} was"):
        run("binary", {"zk.servers": "memory"} | change)


def test_a_default_job_of_24af6d3_resumes_to_that_releases_scores(tmp_path):
    stored = FIXTURES / "formats/24af6d3/default.checkpoint.gz"
    (tmp_path / f".model.{APP_ID}.checkpoint").write_bytes(gzip.decompress(stored.read_bytes()))
    unset = dict.fromkeys(["iteration.count", "validation.interval", "input.split.size"])
    unset |= dict.fromkeys(["nn.hidden.nodes", "encode.bins"])
    settings = unset | {"zk.servers": "memory", "nn.bags": 1, "encode.numbers": "zscore"}
    model = run("binary", settings, listeners=[iterations := Iterations()])
    assert (iterations.seen[0], model.record["best_iteration"]) == (4, 5)
    expected = [0.4584192, 0.1109015, 0.3054016, 0.7113611]
    assert model.predict(sample_rows(model))[:, 0] == pytest.approx(expected, abs=1e-5)


def test_a_job_of_today_keeps_no_value_that_its_settings_have_lost():
    with pytest.raises(KeyboardInterrupt):
        run("binary", {"zk.servers": "memory", "nn.strategy": "gradient_sum"}, interrupted_at(5))
    with pytest.raises(InputError, match=r"guagua\.nn\.strategy was gradient_sum"):
        run("binary", {"zk.servers": "memory"})
