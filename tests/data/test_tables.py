"""Only a table's live rows are read. Spark wrote the tables, and said which rows those are."""

import json
import shutil
import sys
import tarfile
import uuid
from datetime import date, datetime

import deltalake
import fastavro
import polars as pl
import pyarrow
import pyarrow.parquet
import pytest
from pyiceberg.catalog.memory import InMemoryCatalog
from pyiceberg.types import DateType
from zmq.utils import z85

from guagua_py import InputError, Listener
from guagua_py.storage import Storage
from tests.support.jobs import FIXTURES, check, cli, train
from tests.support.tables import ids_where, rows_of

TABLES = [
    *("delta", "delta_renamed", "delta_ids", "delta_vectors", "stream"),
    *("iceberg", "iceberg_renamed", "iceberg_positions", "iceberg_vectors"),
    *("iceberg_orc", "iceberg_imported"),
]
JOB = {"input.label": "y", "input.features": "amount", "iteration.count": 6, "validation.rate": 0}
COMMITTED = {"input.uncommitted": "none"}


@pytest.fixture(scope="module")
def warehouse(tmp_path_factory):
    folder = tmp_path_factory.mktemp("moved é%41")
    with tarfile.open(FIXTURES / "tables/tables.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def expected(warehouse):
    return json.loads((warehouse / "expected.json").read_text())


@pytest.fixture
def copy(warehouse, tmp_path):
    return lambda name: shutil.copytree(warehouse / name, tmp_path / name)


def first_snapshot(table):
    if table.name.startswith("delta"):
        return 1
    return json.loads((table / "metadata/v2.metadata.json").read_text())["current-snapshot-id"]


@pytest.mark.parametrize("split_size", [300, 10**6])
@pytest.mark.parametrize("name", TABLES)
def test_a_table_gives_the_rows_that_spark_reads(warehouse, expected, name, split_size):
    assert rows_of(warehouse / name, {"input.split.size": split_size}) == expected[name]


@pytest.mark.parametrize("name", ["delta", "delta_vectors", "iceberg_positions", "stream"])
def test_a_table_on_hdfs_gives_them_too(warehouse, expected, hdfs, name):
    assert rows_of(hdfs.upload(warehouse / name)) == expected[name]


@pytest.mark.parametrize("name", TABLES)
def test_a_table_on_s3_gives_them_too(warehouse, expected, s3, name):
    assert rows_of(s3.upload(warehouse / name).replace("s3:", "s3a:")) == expected[name]


@pytest.mark.parametrize("name", ["delta", "delta_renamed", "iceberg_renamed", "iceberg_vectors"])
def test_an_older_snapshot_has_its_own_rows_and_columns(warehouse, expected, name):
    settings = {"input.snapshot": first_snapshot(warehouse / name)}
    assert rows_of(warehouse / name, settings) == expected[f"{name} at first"]


@pytest.mark.parametrize(
    ("path", "months"),
    [
        ("delta/month=9", [9]),
        ("delta/month={9,10}/*/*.parquet", [9, 10]),
        ("delta/*", [9, 10, None]),
        ("delta_vectors/month=9", [9]),
        ("iceberg/data", [9, 10, None]),
        ("iceberg/data/month=10", [10]),
        ("iceberg_positions/data/*.parquet", [9, 10, None]),
        ("iceberg/metadata/v5.metadata.json", [9, 10, None]),
    ],
)
def test_a_part_of_a_table_gives_only_its_live_rows(warehouse, expected, path, months):
    wanted = [row for row in expected[path.partition("/")[0]] if row["month"] in months]
    assert rows_of(warehouse / path) == wanted


def test_a_table_is_found_from_inside_it_and_through_a_link(warehouse, tmp_path, monkeypatch):
    wanted = rows_of(warehouse / "delta/month=9")
    (tmp_path / "link").symlink_to(warehouse / "delta/month=9")
    monkeypatch.chdir(warehouse / "delta/month=9")
    assert rows_of(".") == rows_of(tmp_path / "link") == wanted


def test_a_superseded_file_is_refused(warehouse):
    commit = (warehouse / "delta/_delta_log" / f"{2:020}.json").read_text().splitlines()
    removed = next(json.loads(line)["remove"] for line in commit if '"remove"' in line)
    (path,) = (warehouse / "delta").rglob(removed["path"].rpartition("/")[2])
    with pytest.raises(InputError, match="none of its live rows"):
        rows_of(path)


def test_where_and_validation_read_one_version_of_a_table(warehouse, expected):
    rows = expected["delta at first"]
    settings = {"input.dir": warehouse / "delta", "input.where": "month = 9", "input.snapshot": 1}
    report = check(JOB | settings | {"validation.dir": warehouse / "delta/month=10"}).json
    assert report["rows"] == sum(row["month"] == 9 for row in rows)
    settings |= {"validation.where": "month = 10"}
    for table, own in {"iceberg": expected["iceberg"], "delta": rows}.items():
        model = train(warehouse / "model", JOB | settings | {"validation.dir": warehouse / table})
        assert model.record["rows"]["validation"] == sum(row["month"] == 10 for row in own)


def test_a_streams_uncommitted_files_are_not_read(copy, expected):
    stream = copy("stream")
    for path in list(stream.rglob("*.parquet")):
        shutil.copy(path, path.with_name(f"failed-{path.name}"))
    for batch in stream.glob("_spark_metadata/0"):
        batch.unlink()  # Spark deletes the logs that a compacted one repeats.
    assert rows_of(stream) == expected["stream"]
    assert rows_of(stream / "month=9") == [row for row in expected["stream"] if row["month"] == 9]
    assert rows_of(stream, {"input.snapshot": 1}) == expected["stream"][:40]


def test_typed_partition_values_are_spelt_as_in_folders(tmp_path):
    row = {"id": 1, "day": date(2024, 1, 2), "at": datetime(2024, 1, 2, 3), "is_new": True}
    deltalake.write_deltalake(tmp_path, pyarrow.Table.from_pylist([row]), partition_by=[*row][1:])
    assert rows_of(tmp_path) == [
        {"id": 1, "day": "2024-01-02", "at": "2024-01-02 03:00:00", "is_new": "true"}
    ]


class Interruption(Listener):
    def on_iteration(self, iteration, figures):
        if iteration == 2:
            raise KeyboardInterrupt


@pytest.fixture
def interrupted(tmp_path):
    """A job on a table that `deltalake` wrote, and overwrote after the job was interrupted."""
    frame = pl.DataFrame({"y": [0, 1] * 20, "amount": range(40)})
    deltalake.write_deltalake(tmp_path / "t", frame.to_arrow())
    settings = JOB | {"input.dir": tmp_path / "t", "app.id": "job", "iteration.count": 200}
    settings |= {"transport": "zookeeper", "nn.hidden.nodes": 2}
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "model", settings, [Interruption()])
    deltalake.write_deltalake(tmp_path / "t", frame.head(10).to_arrow(), mode="overwrite")
    return settings


def test_a_resumed_job_keeps_its_snapshot(tmp_path, interrupted, caplog):
    with caplog.at_level("INFO", "guagua"):
        resumed = train(tmp_path / "model", interrupted)
    assert "Resuming" in caplog.text
    assert f"Snapshot 0 of the Delta table {tmp_path / 't'}" in caplog.text
    assert "Snapshot 1" not in caplog.text
    assert resumed.record["snapshots"]["train"]["version"] == 0
    unbroken = train(tmp_path / "other", interrupted | {"input.snapshot": 0})
    assert resumed.weights.tolist() == unbroken.weights.tolist()


def test_a_vacuumed_snapshot_is_named_as_the_cause(tmp_path, interrupted):
    deltalake.DeltaTable(tmp_path / "t").vacuum(0, dry_run=False, enforce_retention_duration=False)
    with pytest.raises(InputError, match=r"is gone\. VACUUM"):
        train(tmp_path / "model", interrupted)


def test_a_job_does_not_resume_on_another_table_in_the_same_place(tmp_path, interrupted, copy):
    shutil.rmtree(tmp_path / "t")
    copy("delta").rename(tmp_path / "t")
    with pytest.raises(InputError, match=r"the table .* has changed"):
        train(tmp_path / "model", interrupted)


def test_the_commands_score_live_rows(warehouse, expected, tmp_path):
    train(tmp_path / "model", JOB | {"input.dir": warehouse / "delta_vectors"})
    table, ids = warehouse / "iceberg_positions", [r["id"] for r in expected["iceberg_positions"]]
    lines = cli("predict", tmp_path / "model", table, "--keep", "id").out.splitlines()
    assert sorted(int(line.split(",")[0]) for line in lines[1:]) == ids
    assert cli("evaluate", tmp_path / "model", table, "--json").json["rows"] == len(ids)
    assert cli("init", table, "--label", "y").status == 0


@pytest.mark.parametrize(
    ("path", "settings", "message"),
    [
        ("delta", {"input.snapshot": 9}, "has the versions 0 to 4"),
        ("iceberg", {"input.snapshot": 9}, "no such snapshot"),
        ("stream", {"input.snapshot": 9}, "has no batch"),
        ("expected.json", {"input.snapshot": 9}, "keeps no versions"),
        ("{delta,stream}", {}, "must be the whole input"),
    ],
)
def test_a_wrong_input_is_named(warehouse, path, settings, message):
    with pytest.raises(InputError, match=message):
        rows_of(warehouse / path, settings)


@pytest.mark.parametrize(("name", "library"), [("delta", "deltalake"), ("iceberg", "pyiceberg.io")])
def test_a_missing_extra_is_named(warehouse, monkeypatch, name, library):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, "nn.data.read.table_files.iceberg_metadata", raising=False)
    with pytest.raises(InputError, match=rf'pip install "\.\[{name}\]"'):
        rows_of(warehouse / name)


def test_a_deletion_vector_may_stand_in_the_log(copy, expected):
    table = copy("delta_vectors")
    for commit in table.glob("_delta_log/*.json"):
        actions = list(map(json.loads, commit.read_text().splitlines()))
        for part in (part for action in actions for part in action.values()):
            if vector := part.get("deletionVector"):
                name = uuid.UUID(bytes=z85.decode(vector["pathOrInlineDv"]))
                content = (table / f"deletion_vector_{name}.bin").read_bytes()
                content = content[vector.pop("offset") + 4 :][: vector["sizeInBytes"]]
                text = z85.encode(content + bytes(-len(content) % 4)).decode()
                vector.update(storageType="i", pathOrInlineDv=text)
        commit.write_text("\n".join(map(json.dumps, actions)))
    assert rows_of(table) == expected["delta_vectors"]


def test_a_damaged_deletion_vector_is_refused(copy):
    table = copy("delta_vectors")
    for path in table.glob("deletion_vector_*"):
        path.write_bytes(path.read_bytes()[:-6] + bytes(6))
    with pytest.raises(InputError, match="checksum"):
        rows_of(table)


def test_equality_deletes_are_refused(copy):
    table = copy("iceberg_positions")
    for path in table.glob("metadata/*-m*.avro"):
        with path.open("rb") as file:
            reader = fastavro.reader(file)
            entries = list(reader)
        for entry in entries:
            entry["data_file"]["content"] *= 2  # 1 marks position deletes, and 2 equality deletes.
        with path.open("wb") as file:
            fastavro.writer(file, json.loads(reader.metadata["avro.schema"]), entries)
    with pytest.raises(InputError, match=r"equality deletes.*rewrite_data_files"):
        rows_of(table)


def test_iceberg_metadata_that_only_a_catalog_could_choose_from_is_refused(copy):
    folder = copy("iceberg") / "metadata"
    shutil.copy(folder / "v5.metadata.json", folder / "00005-failed.metadata.json")
    with pytest.raises(InputError, match="Only the catalog knows"):
        rows_of(folder.parent)


def test_a_hadoop_tables_temporary_metadata_is_not_read(copy, expected):
    folder = copy("iceberg") / "metadata"
    for start in ("83c1f0de", "12345678"):
        name = f"{start}-5b7a-4c1e-9d52-0a6f3e7b9c11.metadata.json"
        shutil.copy(folder / "v2.metadata.json", folder / name)
    assert rows_of(folder.parent) == expected["iceberg"]


@pytest.fixture
def create_iceberg(tmp_path):
    catalog = InMemoryCatalog("c", warehouse=f"file://{tmp_path}")
    catalog.create_namespace("db")

    def create(**properties):
        table = catalog.create_table("db.t", pyarrow.schema({"id": "int64"}), properties=properties)
        table.append(pyarrow.table({"id": [1]}))
        return table

    return create


def test_a_catalogs_iceberg_table_is_not_guessed_at(create_iceberg, tmp_path):
    table = create_iceberg()
    table.append(pyarrow.table({"id": [2]}))
    newest = table.metadata_location.rpartition("/")[2]
    with pytest.raises(InputError, match=rf"guagua\.input\.dir=.*{newest}.*uncommitted=none"):
        rows_of(tmp_path / "db/t")
    assert rows_of(tmp_path / "db/t", COMMITTED) == [{"id": 1}, {"id": 2}]
    assert rows_of(tmp_path / "db/t", {"input.uncommitted": newest}) == [{"id": 1}]


@pytest.mark.parametrize("folder", ["elsewhere/metadata", "db/t/own/folder"])
def test_iceberg_metadata_may_lie_anywhere(create_iceberg, tmp_path, folder):
    table = create_iceberg(**{"write.metadata.path": f"file://{tmp_path}/{folder}"})
    assert rows_of(table.metadata_location) == [{"id": 1}]
    with pytest.raises(InputError, match=r"db/t holds an Iceberg table's files but not its"):
        rows_of(tmp_path / "db/t/data")
    assert rows_of(tmp_path / "db/t/data", COMMITTED) == [{"id": 1}]


def test_older_iceberg_files_get_a_columns_default(create_iceberg, tmp_path):
    table = create_iceberg()
    table.update_schema().add_column("since", DateType()).commit()
    table.append(pyarrow.table({"id": [2], "since": pyarrow.nulls(1, "date32")}))
    # pyiceberg cannot write the third version of the format, which has defaults.
    metadata = json.loads(table.metadata.model_dump_json())
    metadata["schemas"][-1]["fields"][1]["initial-default"] = "2024-01-31"
    (path := tmp_path / "db/t/metadata/v9.metadata.json").write_text(json.dumps(metadata))
    assert ids_where(path, "since = '2024-01-31'") == [1]
    assert ids_where(path, "since is null") == [2]


def test_a_folder_that_lacks_some_of_its_partitions_rows_is_refused(tmp_path):
    for number in (1, 2):
        rows = pyarrow.table({"id": [number], "month": [9]})
        deltalake.write_deltalake(tmp_path, rows, partition_by=["month"], mode="append")
    commit = tmp_path / "_delta_log" / f"{1:020}.json"
    commit.write_text(commit.read_text().replace('"month=9/', '"ab/'))
    shutil.copytree(tmp_path / "month=9", tmp_path / "ab")
    assert ids_where(tmp_path, "month = 9") == [1, 2]
    with pytest.raises(InputError, match="rows of month=9 in other folders too"):
        rows_of(tmp_path / "month=9")


@pytest.mark.parametrize("parts", [[1], [1, 2]])
def test_a_delta_checkpoint_counts_only_with_all_its_parts(tmp_path, parts):
    for number in (1, 2):
        deltalake.write_deltalake(tmp_path, pyarrow.table({"id": [number]}), mode="append")
    deltalake.DeltaTable(tmp_path).create_checkpoint()
    (whole,) = (log := tmp_path / "_delta_log").glob("*.checkpoint.parquet")
    actions = pyarrow.parquet.read_table(whole)
    whole.unlink()
    for part in parts:
        path = log / f"{1:020}.checkpoint.{part:010}.{2:010}.parquet"
        pyarrow.parquet.write_table(actions[:2] if part == 1 else actions[2:], path)
    if len(parts) == 2:
        (log / f"{0:020}.json").unlink()
    assert rows_of(tmp_path) == [{"id": 1}, {"id": 2}]


def test_column_mapping_needs_its_protocol(tmp_path):
    deltalake.write_deltalake(tmp_path, pyarrow.table({"id": [1]}))
    commit = tmp_path / "_delta_log" / f"{0:020}.json"
    mapped = '"configuration":{"delta.columnMapping.mode":"name"}'
    commit.write_text(commit.read_text().replace('"configuration":{}', mapped))
    assert mapped in commit.read_text() and rows_of(tmp_path) == [{"id": 1}]


def test_partitions_keep_their_declared_types(tmp_path):
    rows = {"id": [1, 2], "code": ["9", "10"], "rate": pyarrow.array([0.1, 0.7], "float32")}
    deltalake.write_deltalake(tmp_path, pyarrow.table(rows), partition_by=["code", "rate"])
    assert [row["rate"] for row in rows_of(tmp_path)] == ["0.1", "0.7"]
    assert ids_where(tmp_path, "code > '5'") == ids_where(tmp_path, "code < 10") == [1]


def test_partition_folders_may_escape_utf8(tmp_path):
    rows = pyarrow.table({"id": [1, 2], "city": ["Zürich", "a/%41"]})
    pyarrow.parquet.write_to_dataset(rows, tmp_path, ["city"])
    assert rows_of(tmp_path) == rows.to_pylist()


def test_streams_that_were_copied_can_be_read_together(warehouse, expected, tmp_path):
    for name in "ab":
        shutil.copytree(warehouse / "stream", tmp_path / name, copy_function=shutil.copyfile)
    assert len(rows_of(tmp_path)) == 2 * len(expected["stream"])


def write_folders(table, names):
    """Writes a file in each of Hive's folders, whose one row holds the folder's name."""
    for number, name in enumerate(names):
        path = table / name if name == "000000_0" else table / name / "000000_0"
        path.parent.mkdir(parents=True, exist_ok=True)
        pl.DataFrame({"id": [number], "name": [name]}).write_parquet(path)


def delta(first, last, suffix=""):
    return f"delta_{first:07}_{last:07}{suffix}"


@pytest.mark.parametrize("glob", ["", "/*", "/*/*"])
@pytest.mark.parametrize(
    ("live", "replaced"),
    [
        (["000000_0", delta(1, 1, "_0000"), delta(1, 1, "_0001"), delta(2, 2, "_0000")], []),
        (["base_0000002", delta(3, 3)], ["000000_0", "base_0000001", delta(1, 2), delta(2, 2)]),
        (
            ["base_0000002_v0000009"],
            ["base_0000002", "base_0000002_v0000008", delta(2, 2, "_0001")],
        ),
        ([delta(1, 2, "_v0000007"), delta(3, 3)], [delta(1, 2, "_v0000005"), delta(2, 2, "_0000")]),
        ([delta(1, 1)], [delta(1, 1, "_0000"), delta(1, 1, "_0001")]),
        (["base_3", "delta_4_4"], ["delta_1_1", "delta_2_2"]),
        ([delta(1, 2, "_v0000009"), "delta_3_3"], ["delta_1_1", "delta_2_2"]),
        (["base_2023", "base_2024"], []),
    ],
)
def test_hives_replaced_folders_are_not_read(tmp_path, live, replaced, glob):
    write_folders(tmp_path / "m=1", [*live, *replaced])
    write_folders(tmp_path / "m=2", [delta(1, 1)])
    found = [(row["m"], row["name"]) for row in rows_of(f"{tmp_path}{glob}", COMMITTED)]
    assert sorted(found) == sorted([*(("1", name) for name in live), ("2", delta(1, 1))])


def test_only_the_user_can_say_which_of_hives_writes_are_committed(tmp_path):
    write_folders(tmp_path, [delta(1, 1), delta(2, 2), "base_0000003"])
    with pytest.raises(InputError, match=r"set guagua\.input\.uncommitted=none"):
        rows_of(tmp_path)
    aborted = {"input.uncommitted": f"base_0000003,{delta(2, 2)}"}
    assert [row["name"] for row in rows_of(tmp_path, aborted)] == [delta(1, 1)]
    with pytest.raises(InputError, match="It takes none, or names"):
        rows_of(tmp_path, {"input.uncommitted": "2"})


def test_init_keeps_what_it_was_told_of_commits(tmp_path):
    (folder := tmp_path / "t" / delta(1, 1)).mkdir(parents=True)
    pl.DataFrame({"y": [0, 1] * 20, "amount": range(40)}).write_parquet(folder / "000000_0")
    outcome = cli("init", folder.parent, "--label", "y", "-D", "guagua.input.uncommitted=none")
    assert "guagua.input.uncommitted=none" in outcome.out


def test_impalas_bases_are_known_by_their_files(tmp_path):
    write_folders(tmp_path, ["base_1", "base_2"])
    (tmp_path / "base_2/000000_0").rename(tmp_path / "base_2/8d4e-91f2_17_data.0.parq")
    assert [row["name"] for row in rows_of(tmp_path, COMMITTED)] == ["base_2"]


def test_a_replaced_folder_is_refused_by_name(tmp_path):
    write_folders(tmp_path, ["base_0000002", delta(1, 1)])
    with pytest.raises(InputError, match="Hive has replaced"):
        rows_of(tmp_path / delta(1, 1) / "000000_0", COMMITTED)


@pytest.mark.parametrize("part", ["", "m=1", "m=1/base_0000001"])
@pytest.mark.parametrize(
    ("mark", "message"),
    [
        ("m=1/base_0000001/_orc_acid_version", "full ACID.*CREATE EXTERNAL TABLE"),
        ("m=1/base_0000001/bucket_00000", "full ACID"),
        (f"m=1/delete_{delta(2, 2)}/000000_0", "full ACID"),
        (".hoodie/hoodie.properties", "Hudi.*In Spark"),
    ],
)
def test_what_only_its_engine_can_read_is_refused(tmp_path, part, mark, message):
    write_folders(tmp_path / "m=1", ["base_0000001"])
    (tmp_path / mark).parent.mkdir(exist_ok=True)
    (tmp_path / mark).write_text("2")
    with pytest.raises(InputError, match=message):
        rows_of(tmp_path / part)


def test_hudis_partitions_are_refused_whatever_their_names(tmp_path):
    write_folders(tmp_path / "2024/01", ["000000_0"])
    (tmp_path / "2024/01/.hoodie_partition_metadata").touch()
    for part in ("2024", "2024/01/0*"):
        with pytest.raises(InputError, match="Hudi"):
            rows_of(tmp_path / part)


def test_folders_above_the_input_need_not_be_readable(tmp_path, monkeypatch):
    write_folders(tmp_path / "data/m=1", ["000000_0"])

    def forbidding(method):
        def call(storage, path):
            if "m=1" not in path:
                raise InputError(f"Cannot read {path}: Permission denied.")
            return method(storage, path)

        return call

    for name in ("status", "children"):
        monkeypatch.setattr(Storage, name, forbidding(getattr(Storage, name)))
    assert len(rows_of(tmp_path / "data/m=1")) == 1
