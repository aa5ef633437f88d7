"""A file format is one class and one entry in the table of readers."""

import subprocess
import sys
from functools import partial

import polars as pl
import pyarrow.ipc
import pytest

from nn.data.read.formats import READERS
from nn.data.read.reader import CellType, RawBatch, Reader, TableHead, place_of_row
from tests.support.jobs import check, cli, train, write_table


class ArrowReader(Reader):
    name = "arrow"

    def recognises(self, path, start):
        return start.startswith(b"ARROW1")

    def head(self, storage, paths, options):
        with storage.open(paths[0]) as stream:
            schema = pyarrow.ipc.open_file(stream).schema
        return TableHead(
            paths[0], schema.names, [*map(CellType.of_arrow, schema.types)], can_split=False
        )

    def read(self, storage, file, splits, table):
        with storage.open(file.path) as stream:
            cells = pyarrow.ipc.open_file(stream).read_all()
        names = table.wanted_in(cells.column_names, file.path)
        cells = cells.select(list(names)).rename_columns(list(names.values()))
        yield RawBatch(splits[0], cells, range(len(cells)), partial(place_of_row, file.path))


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    monkeypatch.setitem(READERS, ArrowReader.name, ArrowReader())


def test_a_new_format_goes_from_init_to_predictions(tmp_path):
    inputs, labels = write_table(tmp_path / "rows")
    frame = pl.DataFrame(inputs).with_columns(y=labels, shop=pl.Series(["a", "b", None] * 100))
    results = []
    for write in (frame.write_ipc, frame.write_parquet):
        write(table := tmp_path / "table")
        (conf := tmp_path / "conf").write_text(cli("init", table, "--label", "y").out)
        model = train(tmp_path / "m", {"iteration.count": 8, "nn.hidden.nodes": 4}, conf=conf)
        scores = cli("predict", tmp_path / "m", table, "--keep", "shop").out
        results.append((conf.read_text(), model.weights.tobytes(), scores))
    assert results[0] == results[1]
    assert len(scores.splitlines()) == 301


def test_a_new_formats_bad_cell_is_named(tmp_path):
    pl.DataFrame({"y": [0, 1], "x": ["1", "one"]}).write_ipc(tmp_path / "t")
    assert "t, row 2, column x: 'one' is not a number" in check({"input.dir": tmp_path}).err


def test_only_reading_rows_imports_a_library_and_text_needs_no_pyarrow(tmp_path):
    write_table(tmp_path / "rows")
    script = """
import sys
from guagua_py import configure
from nn.cli import main
from nn.training.application import NNApplication

application = NNApplication(configure(NNApplication, {"input.dir": sys.argv[1], "nn.output": "m"}))
application.master(application.plan())
assert not {"polars", "pyarrow"} & set(sys.modules)
assert main(["check", "/dev/null", "-D", f"guagua.input.dir={sys.argv[1]}"]) == 0
assert not {"pandas", "pyarrow"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "rows"], check=True, timeout=120)
