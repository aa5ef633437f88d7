"""What earlier releases stored must open whole. These fixtures are never made again."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import nn
from guagua_py import Application, configure
from guagua_py.api import Step
from guagua_py.coordination.protocol.files import JobFiles
from guagua_py.coordination.protocol.job import JobPlan, decode_json
from guagua_py.coordination.protocol.snapshots import Snapshot, plan_of
from guagua_py.storage import Storage
from guagua_py.wire import pack, unpack
from nn.training.job.outcome import model_so_far
from nn.training.spec.inputs import Inputs
from tests.support.jobs import FIXTURES


def test_model_file_1():
    model = nn.load_model(FIXTURES / "formats/model-1.safetensors")
    assert model.predict([[2, "10"], [None, "x"]])[:, 0] == pytest.approx(
        [0.4222738, 0.4170321], abs=1e-6
    )


def test_model_file_3_has_three_times_the_odds_of_model_file_1():
    model = nn.load_model(FIXTURES / "formats/model-3.safetensors")
    scores = model.predict([[2, "10"], [None, "x"]])[:, 0]
    assert scores / (1 - scores) == pytest.approx(
        [3 * 0.4222738 / 0.5777262, 3 * 0.4170321 / 0.5829679], rel=1e-5
    )


def test_checkpoint_1_with_the_znodes_and_the_trailer_in_it():
    snapshot = Snapshot.from_bytes((FIXTURES / "formats/checkpoint-1").read_bytes(), "fixture")
    job_plan, result = (
        JobPlan.from_bytes(snapshot.job_plan, "fixture"),
        nn.NNParams.from_bytes(snapshot.result),
    )
    figures, state = unpack(snapshot.state)
    assert (snapshot.iteration, job_plan.settings["iteration.count"]) == (5, 9999)
    assert result.weights[:2].tolist() == [0.2780252452954348, -0.36684767238750615]
    assert (state["strategy/count"], len(result.notes["grid"])) == (4, 2)
    step = Step(result, state, decode_json("fixture", snapshot.constants), figures)
    model = model_so_far(job_plan.settings, Inputs.from_plan(job_plan.plan), step)
    assert model.predict([[2, "10"], [None, "x"]])[:, 0] == pytest.approx(
        [0.4222738, 0.4170321], abs=1e-6
    )


def test_checkpoint_2_names_a_compressed_plan_beside_it(tmp_path):
    old, new = (
        Snapshot.from_bytes((FIXTURES / f"formats/checkpoint-{n}").read_bytes(), "") for n in (1, 2)
    )
    shutil.copy(FIXTURES / "formats/plan-2", tmp_path / ".model.job.plan-04c8a6520f624d54")
    files = JobFiles(str(tmp_path / "model"), "job")
    job = SimpleNamespace(files=files, storage=Storage(configure(Application)))
    assert plan_of(job, new, "fixture") == plan_of(job, old, "fixture")
    assert replace(new, job_plan=old.job_plan) == old


@given(
    st.dictionaries(
        st.text("ab/é", max_size=3),
        arrays.arrays(
            st.sampled_from(["bool", "uint8", "int32", "uint64", "float32", "float64"]),
            arrays.array_shapes(min_dims=0, max_dims=2, min_side=0),
        ),
    )
)
def test_the_library_reads_the_safetensors_that_we_write(given):
    given = {name: array.T for name, array in given.items()}
    loaded = safetensors.numpy.load(pack({"note": "é"}, given))
    assert loaded.keys() == given.keys()
    for name, array in given.items():
        np.testing.assert_array_equal(loaded[name], array, strict=True)
