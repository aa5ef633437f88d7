"""Files as people and Hadoop's tools really write them."""

import bz2
import csv
import gzip
import io
import lzma
from unittest import mock

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from guagua_py.storage.compression import zstd
from nn.data.read import conversion, delimited
from tests.support.jobs import check, train, write_table

CLEAN = "y,amount,kind\n1,2.5,a b\n0,,c\n1,-4,a b\n0,1e3,é\n"
ROWS = [[2.5, "a b"], [None, "c"], [-4, "a b"], [1000, "é"]]
CSV = {
    "input.delimiter": ",",
    "input.header": True,
    "input.categorical": "kind",
    "input.label": "y",
}


def read(tmp_path, content, settings=(), name="table"):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return check({"input.dir": tmp_path} | dict(settings))


@pytest.mark.parametrize("size", [7, 1000])
@pytest.mark.parametrize(
    ("name", "content", "settings"),
    [
        ("cr", CLEAN.replace("\n", "\r"), {}),
        ("bom", "\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
        ("blank", "\n\n" + CLEAN.replace("\n", "\n \n,,\n"), {}),
        ("padded", CLEAN.replace(",", " , "), {}),
        (
            "quoted",
            "".join(
                ",".join(f'"{c}"' for c in row.split(",")) + "\n" for row in CLEAN.splitlines()
            ),
            {},
        ),
        ("case", CLEAN.replace("y,amount,kind", "Y,AMOUNT,Kind"), {}),
        ("joined", CLEAN.replace("1,-4", "\ufeffy,amount,kind\n1,-4"), {}),
        ("trailing", CLEAN.replace("\n", ",\n"), {}),
        ("nfd", CLEAN.replace("é", "e\u0301"), {}),
        ("code", CLEAN.replace("0,,", "0,-999.0,"), {"input.missing": -999}),
        ("marker", CLEAN.replace("0,,", "0, NA,"), {"input.missing": "NA"}),
        ("latin", CLEAN.encode("cp1252"), {"input.encoding": "cp1252"}),
        (
            "wide",
            CLEAN.replace(",", "\t").encode("utf-16"),
            {"input.encoding": "utf-16", "input.delimiter": "tab"},
        ),
        ("t.gz", gzip.compress(CLEAN[:20].encode()) + gzip.compress(CLEAN[20:].encode()), {}),
        ("t.BZ2", bz2.compress(CLEAN.encode()), {}),
        ("t.xz", lzma.compress(CLEAN.encode()), {}),
        ("t.zst", zstd.compress(CLEAN.encode()), {}),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 9 else "",
)
def test_another_spelling_gives_the_same_rows(tmp_path, name, content, settings, size):
    report = read(tmp_path, content, CSV | settings | {"input.split.size": size}, name).json
    assert (report["labels"], report["features"]) == ([1, 0, 1, 0], ROWS)


def test_parts_may_order_their_columns_differently(tmp_path):
    (tmp_path / "z").write_text("kind,y,amount\nd,1,7\n")
    assert read(tmp_path, CLEAN, CSV).json["features"] == [*ROWS, [7, "d"]]
    (tmp_path / "z").write_text("1,7,d\n")
    assert "z: its columns differ" in read(tmp_path, CLEAN, CSV).err


@pytest.mark.parametrize("delimiter", [",", " "])
def test_a_row_that_equals_a_header_of_numbers_stays(tmp_path, delimiter):
    content = "0,1\n1,5\n0,1\n".replace(",", delimiter)
    settings = {"input.header": True, "input.delimiter": delimiter}
    assert read(tmp_path, content, settings).json["features"] == [[5], [1]]


def test_a_quoted_line_break_keeps_the_file_whole(tmp_path):
    report = read(
        tmp_path, CLEAN.replace("c\n", '"c,\n1,2,x"\n'), CSV | {"input.split.size": 5}
    ).json
    assert [row[1] for row in report["features"]] == ["a b", "c,\n1,2,x", "a b", "é"]


@pytest.mark.parametrize(
    ("name", "content", "settings", "message"),
    [
        ("t", CLEAN, {}, "Set guagua.input.delimiter=,"),
        ("t", '"y";"x"\n1;2,5\n0;3\n', {"input.header": True}, "guagua.input.delimiter=;"),
        ("t", "1\t2\n0\t3\n", {}, "guagua.input.delimiter=tab"),
        (
            "t",
            CLEAN,
            {"input.delimiter": ",", "input.categorical": "auto"},
            "Set guagua.input.header=true",
        ),
        ("t", CLEAN, CSV | {"input.header": False}, "set guagua.input.header=true"),
        ("t", "1|5\n0|3\n", {"input.header": True}, "Set guagua.input.header=false"),
        ("t", "Report\n" + CLEAN, CSV, "guagua.input.skip.lines"),
        ("t", "Report,,\n" + CLEAN, CSV, "guagua.input.skip.lines"),
        ("t", CLEAN, CSV | {"input.label": "amuont"}, "Is it 'amount'?"),
        ("t", CLEAN + "1,nan,c\n", CSV, "line 6, column 2 (amount): 'nan' is not a number"),
        ("t", CLEAN + "1,1e60,c\n", CSV, "line 6, column 2 (amount): '1e60' is too large"),
        ("t", CLEAN + "1,2,c,d\n1,2\n", CSV, "line 6: 3 fields expected, 4 found"),
        ("t", CLEAN + '1,2,"c\n0,3,d\n', CSV, "line 6: a quote is not closed"),
        ("t", CLEAN.encode("cp1252"), CSV, "line 5: the text is not UTF-8"),
        ("t", CLEAN.encode("utf-16"), CSV, "guagua.input.encoding=utf-16"),
        (
            "t",
            "1;2,5\n0;1.250\n",
            {"input.delimiter": ";", "input.decimal": ","},
            "line 2, column 2: '1.250'",
        ),
        (
            "t",
            "1|2|1\n0|3|-1\n",
            {"input.weight": 3},
            "line 2, column 3: the weight -1 is negative",
        ),
        ("t", "yes|1\nYes|2\nno|3\n", {}, "differ only in letter case"),
        ("t", "1|1\n1|2\n", {}, "has 1 classes"),
        ("t", gzip.compress(CLEAN.encode()), CSV, "lacks its suffix"),
        ("t", b"ORC\x11\x00", {}, "not a whole ORC file"),
        ("t.lzo", b"\x89LZO", {}, "LZO codec is not supported"),
        ("t.zst", zstd.compress(CLEAN.encode())[:-5], CSV, "ends early"),
        ("t.parquet", b"PAR1\x15 cut", {}, "not a whole Parquet file"),
        ("t", "1|" + "7" * 6_000_000, {}, "longer than the limit of 4 MiB"),
        ("t", "1" + "|2" * 20_000, {}, "over the limit of 20000"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_a_mistake_is_named(tmp_path, name, content, settings, message):
    outcome = read(tmp_path, content, settings, name)
    assert outcome.status == 2
    assert message in outcome.err


def test_bad_rows_are_skipped_up_to_the_allowance_and_reported(tmp_path):
    content = CLEAN.replace("1,-4", "1,x,c\n1\n1,-4")
    outcome = read(tmp_path, content, CSV | {"input.bad.rows": 2})
    assert (outcome.json["features"], outcome.json["bad_rows"]) == (ROWS, 2)
    assert "line 4, column 2" in outcome.err
    assert "line 5: 3 fields" in outcome.err
    assert read(tmp_path, content, CSV | {"input.bad.rows": 1}).status == 2


def test_skipping_a_real_row_is_not_silent(tmp_path):
    assert (
        "line 1 looks like a row" in read(tmp_path, "1|2\n0|3\n1|4\n", {"input.skip.lines": 1}).err
    )


@given(
    st.lists(
        st.text('ab,"\n é', min_size=1, max_size=5).map(lambda t: f"x{t}x"), min_size=2, max_size=6
    )
)
def test_whatever_a_csv_writer_writes_is_read_back(tmp_path_factory, texts):
    csv.writer(text := io.StringIO()).writerows(
        [["y", "kind"], *([n % 2, t] for n, t in enumerate(texts))]
    )
    with mock.patch.object(delimited, "BLOCK_BYTES", 6):
        assert read(tmp_path_factory.mktemp("csv"), text.getvalue(), CSV).json["features"] == [
            [t] for t in texts
        ]


@pytest.mark.parametrize("size", [100, 10**6])
def test_parquet_reads_only_the_wanted_columns(tmp_path, size):
    frame = pl.read_csv(CLEAN.encode()).with_columns(
        nested=pl.lit([1, 2]), amount=pl.col("amount").fill_null(float("nan"))
    )
    frame.write_parquet(tmp_path / "000000_0", row_group_size=3)
    settings = {
        "input.dir": tmp_path,
        "input.categorical": "auto",
        "input.ignore": "nested",
        "input.split.size": size,
    }
    with mock.patch.object(conversion, "_parse", wraps=conversion._parse) as parse:
        assert check(settings).json["features"] == ROWS
    assert {tuple(call.args[0].columns) for call in parse.call_args_list} == {
        ("y", "amount", "kind")
    }


def test_parquet_from_hdfs(tmp_path, hdfs):
    pl.read_csv(CLEAN.encode()).write_parquet(tmp_path / "t.parquet")
    assert (
        check({"input.dir": hdfs.upload(tmp_path / "t.parquet"), "input.categorical": "kind"}).json[
            "features"
        ]
        == ROWS
    )


def test_line_ends_and_split_sizes_leave_the_validation_rows_in_place(tmp_path):
    write_table(table := tmp_path / "table")
    settings = {"input.dir": table, "iteration.count": 12, "nn.hidden.nodes": 4, "worker.number": 1}
    clean = train(tmp_path / "model", settings)
    table.write_bytes(table.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert train(tmp_path / "model", settings | {"input.split.size": 999}).weights == pytest.approx(
        clean.weights, abs=1e-6
    )


def test_one_big_compressed_file_is_shared_by_the_workers(tmp_path):
    write_table(table := tmp_path / "table.gz", rows=12_000)
    settings = {"input.dir": table, "nn.strategy": "gradient_sum"}
    rows = [
        check(settings | {"worker.number": n}, 0).json["memory_per_worker"]["rows"] for n in (1, 2)
    ]
    assert rows[1] < 0.7 * rows[0]
