"""ORC, Avro, Parquet and Hadoop's codecs give the rows of the clean text, or say why not."""

import errno
import io
import os
import shutil
import subprocess
import tracemalloc
import zlib
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, date, datetime
from decimal import Decimal
from unittest import mock

import cramjam
import fastavro
import polars as pl
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guagua_py import configure
from guagua_py.config import read_options
from guagua_py.errors import InputError, MachineError
from guagua_py.storage import Storage
from guagua_py.storage.compression import open_inflated, zstd
from nn.data.columns import Batch
from nn.data.encode.field import Field
from nn.data.encode.kinds import CATEGORY
from nn.data.read.formats import READERS, reader_of
from nn.data.read.options import InputOptions
from nn.data.read.preview import preview_table
from nn.data.read.reader import BadRows, CellType
from nn.data.sampling import seed_of
from nn.kernels.library import LOOPS, load_library
from nn.training.application import NNApplication
from nn.training.spec import draws
from tests.support.jobs import COMMAND, FIXTURES, check, cli, flags, train
from tests.support.services import require
from tests.support.spark_files import CODECS, ROWS, TYPES

SPARK = FIXTURES / "spark"
CLEAN = (SPARK / "clean.csv").read_bytes()
TYPED = [f"{codec}.{kind}" for kind in ("parquet", "orc", "avro") for codec in CODECS[kind]]
TEXT = [f"text.csv.{codec}" for codec in CODECS["csv"]]
HIVE = "000000_0"
ONE_OF_EACH = ["snappy.parquet", "zstd.orc", "snappy.avro"]
STORAGE = Storage(configure(NNApplication))


def settings_for(path):
    name = os.path.basename(path)
    settings = {"input.dir": path, "input.categorical": "country,channel,day"}
    settings["input.ignore"] = "seen,tags" if name in TYPED else "seen"
    if ".csv" in name:
        return settings | {"input.delimiter": ",", "input.header": True}
    return settings | ({"input.columns": ",".join(TYPES)} if name == HIVE else {})


def rows_of(settings):
    report = check(settings).json
    return report["rows"], report["feature_names"], report["labels"], report["features"]


def plan(path, columns, split_size=None):
    """Returns the reader, the source and a table that wants these columns as they are stored."""
    values = {"input.split.size": split_size} if split_size else {}
    options = read_options(InputOptions, configure(NNApplication, values))
    preview = preview_table(STORAGE, options, [str(path)])
    table = replace(preview.table(preview.names, [], "float32"), keep=columns)
    return READERS[table.format], preview.source(STORAGE, options), table


def raw_batches(path, columns, split_size=None, storage=STORAGE):
    """Reads each split alone, as so many workers would."""
    reader, source, table = plan(path, columns, split_size)
    for split in source.splits:
        yield from reader.read(storage, source.files[0], [split], table)


def cells(path, *columns):
    batches = [raw.cells for raw in raw_batches(path, list(columns))]
    return pa.Table.from_batches(batches).to_pydict()


def refusal(path, **settings):
    outcome = check(settings_for(path) | settings)
    assert outcome.status == 2, outcome.err
    assert "delimiter" not in outcome.err
    return outcome.err


def write_avro(path, fields, records, **options):
    schema = {"type": "record", "name": "row", "fields": []}
    schema["fields"] = [{"name": name, "type": kind} for name, kind in fields.items()]
    with path.open("wb") as file:
        fastavro.writer(
            file, schema, [dict(zip(fields, one, strict=True)) for one in records], **options
        )
    return path


class Disk:
    """Counts the bytes that are read from local files, and fails after so many."""

    def __init__(self, error=None, lasts=float("inf")):
        self.error = error
        self.lasts = lasts
        self.bytes_read = 0

    @contextmanager
    def open(self, path):
        disk = self

        class File(io.FileIO):
            def read(self, size):
                disk.bytes_read += len(data := super().read(size))
                if disk.bytes_read > disk.lasts:
                    raise disk.error
                return data

        with File(path) as file:
            yield file


@pytest.fixture(scope="module")
def clean_rows():
    return rows_of(settings_for(SPARK / "clean.csv"))


@pytest.mark.parametrize("name", [*TYPED, *TEXT, HIVE])
def test_what_spark_wrote_gives_the_rows_of_the_clean_text(name, clean_rows):
    assert clean_rows[0] == ROWS
    assert rows_of(settings_for(SPARK / name)) == clean_rows
    assert rows_of(settings_for(SPARK / name) | {"input.split.size": 1500}) == clean_rows


def weights(path, output, split_size):
    settings = settings_for(path) | {"input.split.size": split_size}
    settings |= {"iteration.count": 8, "nn.hidden.nodes": 4, "worker.number": 3}
    # Draws of rows follow from the file's name, so they must not see a codec's suffix.
    with mock.patch.object(draws, "seed_of", lambda seed, purpose, *_: seed_of(seed, purpose)):
        return train(output, settings).weights


@pytest.fixture(scope="module")
def clean_weights(tmp_path_factory):
    return weights(SPARK / "clean.csv", tmp_path_factory.mktemp("clean") / "m", 10**6)


@pytest.mark.parametrize("name", [*ONE_OF_EACH, HIVE, *TEXT])
def test_every_format_gives_the_weights_of_the_clean_text(tmp_path, name, clean_weights):
    path = SPARK / name
    assert weights(path, tmp_path / "m", 10**6).tobytes() == clean_weights.tobytes()
    # Other splits add the same gradients in other groups, which shows in the last bits.
    assert weights(path, tmp_path / "m", 700) == pytest.approx(clean_weights, abs=1e-5)


def test_every_format_gives_those_rows_and_weights_from_hdfs(
    tmp_path, hdfs, clean_rows, clean_weights
):
    for name in [*ONE_OF_EACH, *TEXT]:
        url = hdfs.upload(SPARK / name)
        assert rows_of(settings_for(url)) == clean_rows
        assert weights(url, tmp_path / "m", 3000) == pytest.approx(clean_weights, abs=1e-5)


@pytest.mark.parametrize("name", ONE_OF_EACH)
@pytest.mark.parametrize("split_size", [1, 97, 2000, 10**6])
def test_each_row_belongs_to_one_split(name, split_size):
    if split_size == 1 and name != "snappy.avro":
        split_size = 13  # Only Avro's boundaries depend on single bytes.
    reader, source, table = plan(SPARK / name, ["visits"], split_size)
    batches = reader.read(STORAGE, source.files[0], source.splits, table)
    together = [(raw.split, n) for raw in batches for n in raw.cells["visits"].to_pylist()]
    assert [n for _, n in together] == list(range(ROWS))
    if split_size >= 97:
        alone = raw_batches(SPARK / name, ["visits"], split_size)
        assert [(r.split, n) for r in alone for n in r.cells["visits"].to_pylist()] == together


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_a_file_without_any_wanted_column_still_counts_its_rows(name):
    batches = list(raw_batches(SPARK / name, [], 2000))
    assert sum(len(raw.positions) for raw in batches) == ROWS
    assert sum(raw.cells.num_rows for raw in batches) == ROWS


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_a_cell_is_placed_by_its_row_in_the_whole_file(name):
    for raw in raw_batches(SPARK / name, ["visits"], 2000):
        row = raw.cells["visits"][-1].as_py() + 1
        assert raw.place(raw.positions[-1], "x") == f"{SPARK / name}, row {row}, column x"


@pytest.mark.parametrize("name", ONE_OF_EACH)
@pytest.mark.parametrize("alias", ["part-0", "t.parquet", "t.orc", "t.avro", "t.snappy"])
def test_the_content_decides_the_format(tmp_path, name, alias):
    path = shutil.copy(SPARK / name, tmp_path / alias)
    assert reader_of(STORAGE, str(path)).name == name.partition(".")[2]


@pytest.mark.parametrize("start", ["ORC\t1\n", "ORCHARD,x\n", "ORC\x011\n", "PARENT,x", "Obj\x01a"])
def test_text_that_starts_like_a_format_stays_text(tmp_path, start):
    (tmp_path / "t").write_text(start * 3)
    assert reader_of(STORAGE, str(tmp_path / "t")).name == "text"


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_a_part_in_another_format_is_named(tmp_path, name):
    shutil.copy(SPARK / name, tmp_path / "a")
    (tmp_path / "b").write_bytes(CLEAN)
    message = refusal(SPARK / name, **{"input.dir": tmp_path})
    assert f"b is not in the {name.partition('.')[2]} format".lower() in message.lower()


@pytest.mark.parametrize("name", [*ONE_OF_EACH, "xz.avro", *TEXT])
@pytest.mark.parametrize("share", [0.01, 0.5, 0.999])
def test_a_cut_file_is_refused(tmp_path, name, share):
    content = (SPARK / name).read_bytes()
    (tmp_path / name).write_bytes(content[: int(len(content) * share)])
    assert ("ends early" if name in TEXT else "is not a whole") in refusal(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("snappy.parquet", "column amount is damaged: a page does not match its checksum"),
        ("zlib.orc", "is damaged"),
        ("snappy.avro", "the block at byte"),
        ("deflate.avro", "the block at byte"),
        ("text.csv.deflate", "it is damaged"),
        ("text.csv.snappy", "it is damaged"),
        ("text.csv.lz4", "it is damaged"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, name, message):
    content = bytearray((SPARK / name).read_bytes())
    start = 1500 if name.endswith(".avro") else 400
    content[start : start + 60] = b"\xff" * 60
    (tmp_path / name).write_bytes(content)
    assert message in refusal(tmp_path / name)


@pytest.mark.parametrize("name", ONE_OF_EACH)
@pytest.mark.parametrize("error", [MachineError("HDFS is unavailable"), OSError(errno.EIO, "I/O")])
def test_a_failing_disk_is_not_taken_for_a_damaged_file(name, error):
    list(raw_batches(SPARK / name, ["score"], storage=(sound := Disk())))
    for lasts in (0, sound.bytes_read - 1):
        with pytest.raises(MachineError):
            list(raw_batches(SPARK / name, ["score"], storage=Disk(error, lasts)))


@pytest.mark.parametrize("kind", ["parquet", "orc"])
def test_a_worker_reads_only_its_groups_and_the_wanted_columns(tmp_path, kind):
    numbers = pa.table({name: pa.array(range(200_000), pa.float64()) for name in "abcd"})
    if kind == "orc":
        pa.orc.write_table(numbers, tmp_path / "t", stripe_size=1 << 16, batch_size=10_000)
    else:
        pa.parquet.write_table(numbers, tmp_path / "t", row_group_size=10_000)
    size = (tmp_path / "t").stat().st_size
    reader, source, table = plan(tmp_path / "t", ["b"], size // 4)
    batches = reader.read(disk := Disk(), source.files[0], source.splits[2:3], table)
    assert sum(len(raw.positions) for raw in batches) == pytest.approx(50_000, abs=1)
    assert disk.bytes_read < size / 10


@pytest.mark.parametrize("kind", ["parquet", "orc", "avro"])
def test_far_dates_are_read_rightly_or_refused(kind):
    path = SPARK / f"far-dates.{kind}"
    assert cells(path, "day") == {"day": [date(9999, 12, 31), date(1900, 1, 1), None]}
    if kind == "orc":
        with pytest.raises(InputError, match=r"column seen has an unsupported .* out of range"):
            cells(path, "seen")
    else:
        seen = [one and str(one.replace(tzinfo=None)) for one in cells(path, "seen")["seen"]]
        assert seen == ["9999-12-31 23:59:59", "1900-01-01 00:00:00.250000", None]


def test_parquet_whose_footer_counts_no_rows_is_read(tmp_path):
    pa.parquet.write_table(pa.table({"x": [5, 6, 7]}), path := tmp_path / "t")
    count = b"\x16\x06\x19\x1c"  # In Thrift, this is 3 rows and then a list of one row group.
    assert path.read_bytes().count(count) == 1
    path.write_bytes(path.read_bytes().replace(count, b"\x16\x00\x19\x1c"))
    assert pa.parquet.read_metadata(path).num_rows == 0
    assert cells(path, "x") == {"x": [5, 6, 7]}


def test_a_damaged_parquet_column_blocks_only_those_who_want_it(tmp_path):
    table = pa.table({"y": [0, 1], "x": [1, 2], "note": ["first", "second"]})
    options = {"compression": "none", "write_page_checksum": True, "write_statistics": False}
    pa.parquet.write_table(table, path := tmp_path / "t", **options)
    path.write_bytes(path.read_bytes().replace(b"first", b"fir5t"))
    assert cells(path, "y", "x") == {"y": [0, 1], "x": [1, 2]}
    with pytest.raises(InputError, match=r"column note is damaged: .* checksum"):
        cells(path, "x", "note")


def test_encrypted_parquet_is_named(tmp_path):
    (tmp_path / "t").write_bytes(b"PARE\x20\0\0\0" + bytes(32) + b"\x10\0\0\0PARE")
    assert "t is encrypted" in refusal(tmp_path / "t")


def test_text_that_parquet_holds_as_bytes_is_text(tmp_path):
    table = pa.table({"y": [0, 1], "shop": [b"caf\xc3\xa9", None], "hash": [b"\xff\xfe", b"\0"]})
    pa.parquet.write_table(table, tmp_path / "t")
    options = read_options(InputOptions, configure(NNApplication))
    head = READERS["parquet"].head(STORAGE, [str(tmp_path / "t")], options)
    assert head.types == [CellType.NUMBER, CellType.TEXT, CellType.OTHER]


@pytest.mark.parametrize("write", [pa.parquet.write_table, pa.orc.write_table])
def test_a_dot_in_a_name_is_no_path(tmp_path, write):
    write(pa.table({"a": [{"c": 1}], "a.b": [2], "x y": [3]}), tmp_path / "t")
    assert cells(tmp_path / "t", "a.b", "x y") == {"a.b": [2], "x y": [3]}


def test_orc_char_loses_its_padding_and_an_encrypted_column_is_refused():
    path = SPARK / "char-and-encrypted.orc"
    assert cells(path, "city") == {"city": ["Rome", "Zürich", "Łódź"]}
    with pytest.raises(InputError, match="column card is encrypted"):
        cells(path, "y", "card")


def test_hives_numbered_columns_get_advice():
    outcome = check({"input.dir": SPARK / HIVE, "input.label": "fraud"})
    assert "List them in guagua.input.columns" in outcome.err


def test_orc_times_do_not_depend_on_the_time_zone_of_the_writer_or_the_reader():
    assert cells(SPARK / HIVE, "_col8")["_col8"][:2] == [
        datetime(2024, 1, 15, 23, 30),
        datetime(2024, 4, 14, 23, 30),
    ]
    settings = settings_for(SPARK / HIVE) | {"input.ignore": "day,country,channel"}
    settings["input.categorical"] = "seen"
    command = [*COMMAND, "check", os.devnull, "--json", "--rows", "3", *flags(settings)]
    environment = os.environ | {"TZ": "Asia/Tokyo"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert "2024-04-14 23:30:00" in done.stdout


def test_a_full_acid_file_is_refused_with_the_way_out(tmp_path):
    names = ["operation", "originalTransaction", "bucket", "rowId", "currentTransaction"]
    table = pa.table({name: [0] for name in names} | {"row": [{"y": 1, "x": 2.0}]})
    pa.orc.write_table(table, tmp_path / "bucket_00000")
    assert "CREATE EXTERNAL TABLE" in refusal(tmp_path / "bucket_00000")


def test_avro_types(tmp_path):
    money = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
    moment = datetime(2024, 1, 2, 3, 4, 5, 6000, UTC)
    columns = {
        "kind": ({"type": "enum", "name": "kind", "symbols": ["a", "b"]}, ["b", "a"]),
        "same_kind": (["null", "kind"], [None, "b"]),
        "money": ([money, "null"], [Decimal("-0.05"), None]),
        "huge": (money | {"precision": 60}, [Decimal("-2.5"), Decimal(0)]),
        "number": (["null", "long", "double"], [1, 2.5]),
        "moment": ({"type": "long", "logicalType": "timestamp-millis"}, [moment] * 2),
        "unknown": ({"type": "int", "logicalType": "shoe-size"}, [41, 42]),
        "nothing": ("null", [None, None]),
        "list": ({"type": "array", "items": "int"}, [[1], []]),
    }
    expected = {name: values for name, (_, values) in columns.items()}
    fields = {name: kind for name, (kind, _) in columns.items()}
    write_avro(tmp_path / "t", fields, zip(*expected.values(), strict=True))
    assert cells(tmp_path / "t", *columns) == expected


AVRO_COLUMNS = {
    "flag": ("boolean", st.booleans()),
    "small": ("int", st.integers(-(2**31), 2**31 - 1)),
    "large": ("long", st.integers(-(2**63), 2**63 - 1)),
    "narrow": ("float", st.floats(width=32, allow_nan=False)),
    "wide": ("double", st.floats(allow_nan=False)),
    "text": ("string", st.text()),
    "raw": ("bytes", st.binary()),
    "pair": ({"type": "fixed", "name": "pair", "size": 2}, st.binary(min_size=2, max_size=2)),
    "kind": ({"type": "enum", "name": "kind", "symbols": ["a", "b"]}, st.sampled_from("ab")),
    "day": ({"type": "int", "logicalType": "date"}, st.dates()),
    "money": (
        {"type": "bytes", "logicalType": "decimal", "precision": 27, "scale": 2},
        st.decimals(-(10**24), 10**24, places=2),
    ),
    "nested": (
        {"type": "map", "values": {"type": "array", "items": ["null", "pair", "double"]}},
        st.dictionaries(st.text(), st.lists(st.none() | st.floats() | st.just(b"ab"))),
    ),
    "nulls": ({"type": "array", "items": "null"}, st.just([None] * 999)),
}
AVRO_ROWS = st.lists(st.tuples(*(st.none() | x for _, x in AVRO_COLUMNS.values())), min_size=1)


@settings(max_examples=150)
@given(AVRO_ROWS, st.none() | st.tuples(st.integers(18, 200), st.integers(0, 255)))
def test_c_reads_avro_as_fastavro_does_and_survives_damage(tmp_path_factory, rows, damage):
    require("cc", "a C compiler")
    assert load_library(LOOPS), "the loops were not built"
    fields = {name: ["null", kind] for name, (kind, _) in AVRO_COLUMNS.items()}
    path = write_avro(tmp_path_factory.mktemp("avro") / "t", fields, rows, sync_interval=300)
    wanted = list(fields)[:-2]
    if not damage:
        with mock.patch("nn.data.read.avro.load_library", return_value=None):
            expected = cells(path, *wanted)
        assert expected == dict(zip(wanted, map(list, zip(*rows, strict=True)), strict=False))
        with mock.patch("nn.data.read.avro_file.AvroFile.records", side_effect=AssertionError):
            assert cells(path, *wanted) == expected
        return
    content = bytearray(path.read_bytes())
    content[-damage[0]] = damage[1]
    path.write_bytes(content)
    wanted.remove("day")  # Python has no date for most numbers.
    with suppress(InputError):
        found = cells(path, *wanted)
        with mock.patch("nn.data.read.avro.load_library", return_value=None):
            assert str(cells(path, *wanted)) == str(found)


def test_an_avro_type_may_hold_itself(tmp_path):
    link = {"type": "record", "name": "link", "fields": [{"name": "to", "type": ["null", "link"]}]}
    path = write_avro(tmp_path / "t", {"chain": link, "y": "int"}, [({"to": {"to": None}}, 7)])
    assert cells(path, "y") == {"y": [7]}


def test_an_avro_column_that_is_not_wanted_may_hold_anything(tmp_path):
    fields = {"y": "int", "day": {"type": "int", "logicalType": "date"}, "note": "string"}
    path = write_avro(tmp_path / "t", fields, [(1, 2**31 - 1, "café")])
    path.write_bytes(path.read_bytes().replace("é".encode(), b"\xe9\xe9"))
    assert cells(path, "y") == {"y": [1]}
    with pytest.raises(InputError, match="column note cannot be read: its text is not UTF-8"):
        cells(path, "note")


def test_avro_without_rows_or_with_another_codec_is_named(tmp_path):
    path = write_avro(tmp_path / "t", {"y": "int"}, [], codec="bzip2")
    assert "no data rows" in refusal(path)
    path.write_bytes(path.read_bytes().replace(b"bzip2", b"bzip3"))
    assert "codec 'bzip3', which is not supported" in refusal(path)


def avro_long(number):
    fastavro.schemaless_writer(stream := io.BytesIO(), "long", number)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("codec", "rows", "size", "data", "message"),
    [
        ("null", 1, 1 << 40, b"\0", "ends early"),
        ("null", 1, -1, b"\0", "negative"),
        ("null", 1 << 40, 1, b"\0", "more records than bytes"),
        ("null", 1, 2, b"\0\0", "do not fill it"),
        ("null", 1, 6, avro_long(1 << 40), "ends early"),
        ("snappy", 1, 9, b"\xff\xff\xff\xff\x07\0\0\0\0", "claims 2147483647 bytes"),
        ("snappy", 1, 7, b"\x01\0\0\0\0\0\0", "checksum"),
    ],
)
def test_avro_sizes_are_checked_before_allocation(tmp_path, codec, rows, size, data, message):
    header = write_avro(path := tmp_path / "t", {"y": "string"}, [], codec=codec).read_bytes()
    path.write_bytes(header + avro_long(rows) + avro_long(size) + data + header[-16:])
    with pytest.raises(InputError, match=message):
        cells(path, "y")


def test_an_avro_block_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    path = write_avro(tmp_path / "t", {"y": "string"}, [("x" * (2 << 20),)], codec="deflate")
    monkeypatch.setattr("nn.data.read.avro_file.MAX_BLOCK_BYTES", 1 << 20)
    with pytest.raises(InputError, match="over the limit of 1 MiB"):
        cells(path, "y")


STANDARD = {
    "snappy": cramjam.snappy.compress,
    "lz4": cramjam.lz4.compress,
    "zst": zstd.compress,
    "deflate": zlib.compress,
}


@pytest.mark.parametrize("suffix", STANDARD)
def test_standard_frames_are_read_joined_and_refused_if_cut(tmp_path, suffix):
    packed = bytes(STANDARD[suffix](CLEAN * 20))
    (path := tmp_path / f"t.csv.{suffix}").write_bytes(packed * 2)
    with open_inflated(STORAGE, str(path)) as stream:
        stream.seek(len(CLEAN) * 15)
        assert stream.read() == CLEAN * 25
    path.write_bytes(packed[:-9])
    assert "ends early" in refusal(path)


@pytest.mark.parametrize("name", TEXT)
def test_hadoops_codecs_are_unpacked_in_bounded_memory(tmp_path, name):
    (tmp_path / name).write_bytes((SPARK / name).read_bytes() * 400)
    tracemalloc.start()
    try:
        with open_inflated(STORAGE, str(tmp_path / name)) as stream:
            size = sum(map(len, iter(lambda: stream.read(1 << 16), b"")))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert size > 9_000_000 > 4 * peak


@pytest.mark.parametrize("suffix", ["snappy", "lz4", "deflate"])
def test_plain_text_under_a_codecs_suffix_is_refused(tmp_path, suffix):
    (path := tmp_path / f"t.csv.{suffix}").write_bytes(CLEAN)
    assert "not compressed as its suffix says" in refusal(path)


@pytest.mark.parametrize("name", ["zstd.orc", "snappy.avro"])
def test_a_table_goes_from_init_to_predictions(tmp_path, name):
    (conf := tmp_path / "conf").write_text(cli("init", SPARK / name, "--label", "fraud").out)
    train(tmp_path / "m", {"iteration.count": 4, "nn.hidden.nodes": 4}, conf=conf)
    scores = cli("predict", tmp_path / "m", SPARK / name, "--keep", "visits").out
    assert pl.read_csv(scores.encode())["visits"].to_list() == list(range(ROWS))


@pytest.mark.parametrize(
    ("marks", "day"),
    [
        ({"org.apache.spark.version": "2.4.8"}, date(1000, 1, 1)),
        ({"writer.proleptic": "false"}, date(1000, 1, 1)),
        ({"org.apache.spark.version": "3.5.0"}, date(1000, 1, 6)),
    ],
)
def test_avro_says_which_calendar_it_has(tmp_path, marks, day):
    field = {"name": "day", "type": ["null", {"type": "int", "logicalType": "date"}]}
    with (tmp_path / "t.avro").open("wb") as file:
        schema = {"type": "record", "name": "row", "fields": [field]}
        fastavro.writer(file, schema, [{"day": date(1000, 1, 6)}, {"day": None}], metadata=marks)
    assert cells(tmp_path / "t.avro", "day") == {"day": [day, None]}


def test_a_large_parquet_file_gives_few_and_many_values_as_they_are_written(tmp_path):
    rows = range(30_000)
    columns = {
        "few": [("a", None, " b", "NA")[n % 4] for n in rows],
        "many": [f"card {n * 7919 % 25_000}" for n in rows],
    }
    pa.parquet.write_table(pa.table(columns), tmp_path / "t", row_group_size=12_000)
    settings = configure(NNApplication, {"input.missing": "NA", "input.split.size": 20_000})
    storage, options = Storage(settings), read_options(InputOptions, settings)
    preview = preview_table(storage, options, [str(tmp_path / "t")])
    table = preview.table(
        preview.names, [Field(x, "feature", CATEGORY) for x in columns], "float32"
    )
    source = preview.source(storage, options)
    assert next(source.read_cells(storage, table))[2].cells.dtypes == [pl.Categorical, pl.String]
    whole = Batch.joined([batch for _, batch in source.read(storage, table, BadRows(0))])
    found = {name: x.translate(x.levels, object).tolist() for name, x in whole.columns.items()}
    assert found == columns | {"few": ["a", "", "b", ""] * 7500}


def test_a_bad_row_of_a_small_file_is_named_before_a_later_file_s_damage(tmp_path):
    for part, cell in enumerate(["1", "2", "x", "4"]):
        pa.parquet.write_table(pa.table({"y": [0, 1], "a": ["0", cell]}), tmp_path / f"{part}")
    values = {"input.dir": tmp_path, "nn.output": tmp_path / "_model", "worker.number": 1}
    application = NNApplication(configure(NNApplication, values))
    worker = application.worker(application.plan(), 1, tmp_path / "_scratch")
    (tmp_path / "3").write_bytes((tmp_path / "3").read_bytes()[:-9])
    with pytest.raises(InputError, match="/2, row 2, column a: 'x' is not a number"):
        worker.compute(1, None, {})
