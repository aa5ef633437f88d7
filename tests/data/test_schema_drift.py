"""Parts of a table that gain, lose, reorder or widen columns."""

import polars as pl
import pytest

from nn.data.read import preview
from tests.support.jobs import check, cli, train

JOB = {"input.label": "y", "input.header": True, "input.delimiter": ",", "iteration.count": 3}
PARTS = [
    {"y": [0, 1], "a": [1, 2], "old": [5, 6]},
    {"OLD": [7, 8], "a": [3.5, 2.0**40], "y": [0, 1]},
    {"y": [0, 1], "a": ["5", "6"], "new": [9, 10]},
]


@pytest.fixture(params=["csv", "parquet"])
def write(request, tmp_path):
    def write(parts):
        for number, part in enumerate(parts):
            (folder := tmp_path / "table" / f"day={number}").mkdir(parents=True, exist_ok=True)
            getattr(pl.DataFrame(part), f"write_{request.param}")(folder / "part")
        return JOB | {"input.dir": tmp_path / "table"}

    return write


def test_an_absent_column_is_missing_with_a_warning(write):
    outcome = check(write(PARTS))
    assert outcome.json["feature_names"] == ["a", "old", "new"]
    assert outcome.json["features"] == [
        [1, 5, None],
        [2, 6, None],
        [3.5, 7, None],
        [2**40, 8, None],
        [5, None, 9],
        [6, None, 10],
    ]
    assert outcome.err.count("so its cells count as missing") == 2
    assert "day=2/part has no column old" in outcome.err


def test_a_column_of_other_partitions_is_missing_in_the_selected_ones(write, tmp_path):
    job = write(PARTS) | {"input.where": "day < 2", "validation.where": "day = 2"}
    path = tmp_path / "m"
    assert train(path, job).feature_names == ["a", "old"]
    outcome = cli("predict", path, job["input.dir"], "--where", "day = 2 or new > 9")
    assert len(outcome.out.splitlines()) == 3
    assert "has no column old" in outcome.err


def test_a_column_is_found_beyond_the_sampled_parts(write, monkeypatch):
    monkeypatch.setattr(preview, "SAMPLED_PARTS", 2)
    job = write([*[PARTS[0]] * 3, PARTS[2], *[PARTS[0]] * 3])
    assert check(job | {"input.features": "new"}).json["features"][5:8] == [[None], [9], [10]]
    assert check(job).json["feature_names"] == ["a", "old", "new"]


def test_an_unused_column_never_blocks_scoring(write, tmp_path):
    job = write(PARTS[:2])
    train(path := tmp_path / "m", job)
    before = cli("predict", path, job["input.dir"]).out
    write([PARTS[0], {"note": ["x", "y"]} | PARTS[1]])
    assert cli("predict", path, job["input.dir"]) == (0, before, "")


@pytest.mark.parametrize(
    ("part", "message"),
    [
        ({"a": [1]}, "column y (which the file lacks): the label is missing"),
        ({"p": [1], "q": [2]}, "differ wholly from those of the first file. It has p, q,"),
        ({"y": [1], "a": [1], "A": [2]}, "two of its columns are named 'a'"),
    ],
)
def test_a_part_that_cannot_be_matched_is_refused(write, part, message):
    assert message in check(write([PARTS[0], part])).err


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"y": [0, 1]}, "no column is left as an input. Its columns (y) are"),
        ({"y": [0, 1], "tags": [[1], [2]]}, "no column is left as an input. Its columns (y, tags)"),
        ({"y": [[0], [1]], "a": [1, 2]}, "the column 'y' is nested or holds bytes"),
    ],
)
def test_a_typed_file_without_usable_columns_gets_no_advice_on_text(columns, message, tmp_path):
    pl.DataFrame(columns).write_parquet(path := tmp_path / "part")
    for outcome in check(JOB | {"input.dir": path}), cli("init", path, "--label", "y"):
        assert message in outcome.err and "delimiter" not in outcome.err
