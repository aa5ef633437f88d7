"""What a worker reads back from its scratch folder is verified, and made again if it is wrong."""

import os

import pytest

from guagua_py.wire import pack
from nn.data import cache
from tests.support.processes import Running

ROWS = bytes(range(256)) * 4000


def overwrite(path, offset, data):
    """Keeps the size and the time of modification, as a failing disk does."""
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def swap_names(folder):
    for old, new in (("rows", "spare"), ("other", "rows"), ("spare", "other")):
        (folder / old).rename(folder / new)


DAMAGES = {
    "zeros": lambda folder: overwrite(folder / "rows", 4096, bytes(8000)),
    "the last bit": lambda folder: overwrite(folder / "rows", len(ROWS) - 1, b"\xfe"),
    "cut": lambda folder: os.truncate(folder / "rows", 10),
    "missing": lambda folder: (folder / "rows").unlink(),
    "swapped": swap_names,
    "summary": lambda folder: overwrite(folder / "summary", 40, bytes(8)),
    "no checksums": lambda folder: (folder / "summary").write_bytes(
        pack({"sizes": {"rows": len(ROWS), "other": len(ROWS)}, "summary": {}}, {})
    ),
}


def fill(folder):
    (folder / "rows").write_bytes(ROWS)
    (folder / "other").write_bytes(ROWS[::-1])
    return {"rows": 4000}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_cache_is_made_again(damage, tmp_path, caplog):
    cache.cached(tmp_path / "first", fill)
    folder = (tmp_path / "first").rename(tmp_path / "rows-key")  # As if another had written it.
    DAMAGES[damage](folder)
    assert cache.cached(folder, fill) == {"rows": 4000}
    assert (folder / "rows").read_bytes() == ROWS
    assert f"{folder} fail their checksums" in caplog.text


def test_a_process_reads_its_own_cache_back_only_once_it_has_changed(tmp_path, monkeypatch):
    cache.cached(folder := tmp_path / "rows-key", fill)
    with monkeypatch.context() as patch:
        patch.delattr(cache, "_checksums")
        assert cache.read_summary(folder)
    swap_names(folder)
    assert cache.read_summary(folder) is None


@pytest.mark.parametrize("job", ["lanes", "gradient_sum"], indirect=True)
def test_a_worker_that_restarts_on_zeroed_rows_ends_with_the_same_model(
    settings, tmp_path, assert_unharmed
):
    with Running(tmp_path, "train", settings) as run:
        run.advance(10)
        (worker := run.role("worker 2")).suspend()
        (rows,) = (tmp_path / "tmp").glob("*/worker-2/*/train.rows")
        overwrite(rows, 1000, bytes(8000))
        worker.kill()
        output = run.finish()
    assert_unharmed()
    assert output.count("fail their checksums") == 1
