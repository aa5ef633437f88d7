"""What the keys of the GPU do where there is no PyTorch. `tests_torch/` has the rest."""

import sys

import pytest

from guagua_py import InputError, configure
from nn.training.application import NNApplication
from nn.training.job.worker import WorkerRows
from tests.support.jobs import train, write_table


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.setattr(WorkerRows, "_parse", lambda *_: pytest.fail("the rows were loaded"))
    write_table(tmp_path / "table")
    return {"input.dir": tmp_path / "table"}


@pytest.mark.parametrize(
    "values", [{"nn.device": "cuda"}, {"nn.precision": "bfloat16"}, {"nn.kernel": "torch"}]
)
def test_without_pytorch_the_job_says_what_to_install(job, values, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match=r'needs PyTorch .* pip install "\.\[gpu\]"'):
        train(tmp_path / "model", job | values)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"nn.device": "cuda", "nn.kernel": "numpy"}, "only torch can run on a GPU"),
        ({"nn.precision": "bfloat16", "nn.kernel": "numpy"}, "only torch can run on a GPU"),
        ({"nn.precision": "bfloat16", "nn.preset": "guagua", "nn.input.nodes": 4}, "in float64"),
    ],
)
def test_keys_that_contradict_each_other_are_refused(job, values, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train(tmp_path / "model", job | values)


def test_a_gpu_job_has_one_worker_unless_told_otherwise():
    def workers(values):
        return NNApplication(configure(NNApplication, values)).settings["worker.number"]

    assert workers({"nn.device": "cuda"}) == 1
    assert workers({"nn.device": "cuda", "worker.number": 4}) == 4
