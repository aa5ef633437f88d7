"""Seeded fuzzing: a reader gives a working value or a clear error, and nothing else."""

import bz2
import contextlib
import copy
import gzip

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nn
from guagua_py import InputError, wire
from nn.formats import encog, model_file
from tests.support.jobs import FIXTURES

MODEL = (FIXTURES / "formats/model-1.safetensors").read_bytes()
PARAMS = nn.NNParams(
    weights=[1, 2], notes={"grid": [1, 2]}, arrays={"a": np.arange(3.0)}
).to_bytes()
ENCOG = (FIXTURES / "guagua/models/shifu_style.eg").read_bytes()
PIECES = st.sampled_from(
    [b"", b"-", b"9" * 12, b",", b"\n", b"\xff", b"nan", b"1e999", b"["]
) | st.binary(max_size=3)
EDITS = st.lists(
    st.tuples(st.floats(0, 1), st.sampled_from([0, 1, 2, 9, 10**6]), PIECES), min_size=1, max_size=3
)


def damaged(data, edits):
    for place, length, piece in edits:
        at = int(place * len(data))
        data = data[:at] + piece + data[at + length :]
    return data


@settings(max_examples=400)
@given(EDITS)
def test_params_and_their_trailer(edits):
    with contextlib.suppress(InputError):
        params = nn.NNParams.from_bytes(damaged(PARAMS, edits))
        assert params.notes in ({}, {"grid": [1, 2]})


@settings(max_examples=400)
@given(EDITS)
def test_encog_files(edits):
    with contextlib.suppress(InputError), wire.parsing("Encog"), np.errstate(all="ignore"):
        model = encog.from_bytes(damaged(ENCOG, edits))
        assert model.predict(np.zeros((2, len(model.feature_names)))).shape[0] == 2


@settings(max_examples=400)
@given(EDITS)
def test_a_damaged_model_file_never_loads_as_another_model(edits):
    with contextlib.suppress(InputError):
        assert model_file.to_bytes(
            model_file.from_bytes(damaged(MODEL, edits))
        ) == model_file.to_bytes(model_file.from_bytes(MODEL))


@settings(max_examples=300)
@given(st.data(), st.sampled_from([None, -1, 0, 10**12, 1.5, "x", [], {}, [[]], True]))
def test_a_model_file_with_a_good_checksum_and_bad_content(tmp_path_factory, data, value):
    content, arrays = wire.unpack(MODEL)
    node = content = copy.deepcopy(content)
    while True:
        key = data.draw(
            st.sampled_from(
                [k for k in node if k not in ("settings", "record")]
                if isinstance(node, dict)
                else range(len(node))
            )
        )
        if (
            not (isinstance(node[key], dict | list) and node[key])
            or data.draw(st.integers(0, 5)) == 0
        ):
            break
        node = node[key]
    node[key] = value
    path = tmp_path_factory.getbasetemp() / "fuzzed"
    path.write_bytes(wire.pack(content, arrays))
    with contextlib.suppress(InputError), np.errstate(all="ignore"):
        assert nn.load_model(path).weights.size == arrays["weights"].size


@pytest.mark.parametrize(("name", "compress"), [("gzip", gzip.compress), ("bzip2", bz2.compress)])
def test_bombs_and_cut_streams_are_refused(monkeypatch, name, compress):
    monkeypatch.setattr(wire, "MAX_INFLATED_BYTES", 1 << 20)
    with pytest.raises(InputError, match="past the limit of 1 MiB"):
        wire.SERIALIZERS[name].decode(compress(bytes(1 << 20)) * 10_000)
    with pytest.raises(InputError, match=f"not a whole {name}"):
        wire.SERIALIZERS[name].decode(compress(PARAMS)[:-9])


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    content, arrays = wire.unpack(MODEL)
    (tmp_path / "m").write_bytes(wire.pack(content | {"version": 99}, arrays))
    with pytest.raises(InputError, match=r"format version 99.*Upgrade"):
        nn.load_model(tmp_path / "m")
