"""Whole jobs on the torch kernel, beside the same jobs on NumPy."""

import signal
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import torch

import nn
from guagua_py.errors import MachineError
from nn.kernels.pytorch.kernel import TorchKernel
from nn.training.job.worker import WorkerRows
from tests.support.jobs import train
from tests.support.processes import Running


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    random, count = np.random.default_rng(0), 3000
    x, shop = random.normal(size=(2, count)), random.integers(60, size=count)
    risk = x[0] + x[0] * x[1] + 2 * np.sin(shop) + random.logistic(size=count) / 3
    columns = {"y": (risk > 0) * 1, "a": x[0], "b": np.where(x[1] > 2, np.nan, x[1])}
    columns |= {"shop": [f"s{n}" for n in shop], "town": [f"t{n % 4}" for n in shop]}
    columns |= {"day": np.datetime64("2025-01-01") + random.integers(300, size=count)}
    path = tmp_path_factory.mktemp("input") / "rows.parquet"
    pl.DataFrame(columns | {"w": random.random(count)}).write_parquet(path, row_group_size=250)
    return path


@pytest.fixture
def job(table):
    values = {"input.dir": table, "input.label": "y", "input.weight": "w", "nn.passes": 2}
    return values | {"input.categorical": "auto", "input.split.size": 4000}


@pytest.fixture
def on_torch(device):
    return {"nn.kernel": "torch", "nn.device": device}


# Without a penalty on their size and with a smooth activation, rounding stays small.
SMOOTH = {"nn.activation": "tanh", "nn.hidden.nodes": "12,7", "nn.l1": 0, "nn.l2": 0.001}


@pytest.mark.parametrize(
    "values",
    [
        {"nn.bags": 3, "nn.lanes": 4, "nn.rate.schedule": "cosine", "nn.rate.warmup": 5},
        {"encode.categories": "embedding", "nn.lanes": 2, "nn.l1": 1e-4},
        {"encode.categories": "onehot", "encode.numbers": "zscore", "nn.algorithm": "adam"},
        {"encode.numbers": "woe", "nn.negative.sample.rate": 0.5},
        {"nn.monotone": "a:-"},
        {"nn.strategy": "lanes", "nn.batch.size": 0, "nn.lanes": 2, "nn.passes": 30},
        {"nn.algorithm": "nesterov", "nn.gradient.clip": 0.3, "encode.categories": "embedding"},
        {"nn.strategy": "gradient_sum"},
        {"nn.strategy": "parameter_averaging"},
    ],
    ids=lambda values: ",".join(map(str, values.values())),
)
def test_a_job_takes_the_steps_of_the_reference(job, on_torch, values, tmp_path):
    ours = train(tmp_path / "torch", job | SMOOTH | values | on_torch)
    plain = train(tmp_path / "numpy", job | SMOOTH | values | {"nn.kernel": "numpy"})
    assert not np.array_equal(ours.weights, plain.weights), "both sides ran the same code"
    np.testing.assert_allclose(ours.weights, plain.weights, atol=2e-4)
    np.testing.assert_allclose(ours.record["history"], plain.record["history"], rtol=1e-4)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_default_job_learns_and_is_the_same_on_any_workers(
    job, table, on_torch, precision, tmp_path, monkeypatch
):
    carried, train_lanes = set(), TorchKernel.train_lanes

    def counting(kernel, lanes, *rest):
        carried.add(len(lanes))
        return train_lanes(kernel, lanes, *rest)

    monkeypatch.setattr(TorchKernel, "train_lanes", counting)
    values = job | on_torch | {"nn.precision": precision, "nn.passes": 8}
    one, three = (train(tmp_path / str(n), values | {"worker.number": n}) for n in (1, 3))
    assert np.array_equal(one.weights, three.weights)
    assert carried == {2, 1}  # Only the bags of one update rule go together.
    rows = pl.read_parquet(table)
    assert np.mean((one.predict(rows).ravel() > 0.5) == rows["y"].to_numpy()) > 0.85


def test_crashes_and_a_resume_leave_the_same_model_which_scores_without_torch(
    job, table, on_torch, zk, tmp_path
):
    values = job | on_torch | {"nn.passes": 60, "nn.averaging.steps": 32, "stop.patience": 0}
    values |= {"encode.categories": "embedding", "nn.lanes": 2, "nn.bags": 2, "zk.servers": zk}
    calm = train(tmp_path / "calm", values | {"worker.number": 1})
    values |= {"nn.output": tmp_path / "model", "app.id": "job", "worker.number": 2}
    with Running(tmp_path, "train", values) as first:
        for name in ("worker 2", "master 1"):
            first.advance(4)
            first.role(name).kill()
        first.advance(4)
        assert "libtorch" not in str(first.role("master 1").memory_maps())
        first.process.send_signal(signal.SIGTERM)
        first.process.wait(120)
    assert not (tmp_path / "model").exists()
    with Running(tmp_path, "train", values | {"worker.number": 3}) as second:
        assert "Resuming after iteration" in second.finish()
    assert np.array_equal(nn.load_model(str(tmp_path / "model")).weights, calm.weights)
    code = "import sys; sys.modules['torch'] = None; from nn.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", code, "predict", tmp_path / "model", table]
    assert len(subprocess.check_output(command, timeout=120).splitlines()) == 3001


@pytest.fixture
def never_loads(monkeypatch):
    monkeypatch.setattr(WorkerRows, "_parse", lambda *_: pytest.fail("the rows were loaded"))


def test_with_no_gpu_the_job_fails_and_does_not_fall_back(job, tmp_path):
    values = job | {"nn.device": "cuda", "nn.output": tmp_path / "model"}
    with Running(tmp_path, "train", values, env={"CUDA_VISIBLE_DEVICES": ""}) as running:
        assert "guagua.nn.device is cuda, but PyTorch" in running.finish(1)
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    ("cards", "free", "capability", "message"),
    [
        (0, 0, (9, 0), "finds no GPU|was built without CUDA"),
        (2, 1 << 30, (9, 0), "GPU 0 on .* has 1024 MiB free, and a worker needs 2048"),
        (1, 1 << 36, (7, 5), "GPU 0 on .* is too old for bfloat16"),
    ],
)
def test_an_unfit_card_is_refused_before_loading(
    job, never_loads, cards, free, capability, message, tmp_path, monkeypatch
):
    answers = {"is_available": bool(cards), "device_count": cards, "mem_get_info": (free, free)}
    answers |= {"get_device_capability": capability, "memory_reserved": 0, "memory_allocated": 0}
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    values = {"nn.device": "cuda", "nn.precision": "bfloat16", "worker.number": 1}
    with pytest.raises(MachineError, match=message):
        train(tmp_path / "model", job | values)


def test_running_out_of_memory_is_explained(job, on_torch, tmp_path, monkeypatch):
    def fail(*_):
        raise torch.cuda.OutOfMemoryError

    monkeypatch.setattr(TorchKernel, "_train_group", fail)
    with pytest.raises(MachineError, match="has run out of memory"):
        train(tmp_path / "model", job | on_torch)
