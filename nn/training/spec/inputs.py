"""What the submitter finds out before a job starts."""

import json
import logging
import tomllib
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from guagua_py.api import Plan
from guagua_py.codec import from_json, to_json
from guagua_py.errors import InputError
from guagua_py.storage import Storage
from guagua_py.storage.paths import canonical
from guagua_py.wire import Json, parsing
from nn.data.cells import inherited_formats
from nn.data.columns import Vocabulary, listed
from nn.data.encode.encoder import AMOUNT_LOSSES
from nn.data.encode.fit import least_inputs
from nn.data.encode.kinds import CATEGORY, TEXT, TIME
from nn.data.encode.kinds.base import EncodingOptions
from nn.data.exchange import ComputedColumns
from nn.data.history.spec import History
from nn.data.history.tables import as_read
from nn.data.read.options import InputOptions
from nn.data.read.preview import preview_files, select
from nn.data.read.sampled import with_column_types, with_time_formats
from nn.data.read.schema import numbered, scoring_table, training_table
from nn.data.read.source import Source, TableSnapshot
from nn.data.read.table import Table
from nn.data.read.table_files import TableFiles, find_files
from nn.formats import model_file, read_model
from nn.model.compiler import MAX_WEIGHTS, directions_of
from nn.model.graph import Graph
from nn.model.model import Model
from nn.training.spec import migrate
from nn.training.spec.events import context_columns, event_columns
from nn.training.spec.network import most_inputs
from nn.training.spec.options import TrainingOptions

log = logging.getLogger("guagua")
MAX_GRAPH_BYTES = 4 << 20


@dataclass(frozen=True)
class ComputedHistory:
    """Says which history columns a job's rows have, and where they lie."""

    spec: History
    lookups: dict[str, ComputedColumns]
    unused: list[str]
    """The history columns replace these features as inputs."""


@dataclass(frozen=True)
class Inputs:
    """Each part is a table with its splits: `train`, and `validation` if it has its own rows."""

    tables: dict[str, Table]
    sources: dict[str, Source]
    graph: Json | None = None
    events: Sequence[tuple[Table, Source]] = ()
    """For a job with history, these are the parts' tables whole, whatever `where` keeps."""
    listed_history: Sequence[str] = ()
    history: History | None = None
    """This is set once the history has been computed."""

    def with_history(self, found: ComputedHistory | None) -> Self:
        if self.history or not found:
            return self
        tables = {
            n: x.with_history(found.spec.inputs, found.unused) for n, x in self.tables.items()
        }
        sources = {n: replace(x, history=found.lookups[n]) for n, x in self.sources.items()}
        return replace(self, tables=tables, sources=sources, history=found.spec)

    @property
    def all_sources(self) -> list[Source]:
        return [*self.sources.values(), *(source for _, source in self.events)]

    @property
    def table(self) -> Table:
        return self.tables["train"]

    @property
    def precision(self) -> str:
        return self.table.precision

    @property
    def snapshots(self) -> dict[str, TableSnapshot]:
        """Returns the snapshot of each part whose table keeps versions."""
        return {part: one.snapshot for part, one in self.sources.items() if one.snapshot}

    @classmethod
    def from_plan(cls, plan: Plan) -> Self:
        return from_json(cls, migrate.inputs(plan.details))


def initial_model(storage: Storage, options: TrainingOptions) -> Model | None:
    path = options.network.initial_model
    return read_model(storage, path) if path else None


def preview_inputs(
    storage: Storage,
    options: TrainingOptions,
    precision: str,
    usual_features: int | None,
    start: Model | None,
) -> Inputs:
    """If extra fields are ignored and no count is set, `usual_features` are taken from a row."""
    rows, reading = options.rows, _with_columns_of(start, options.input)
    held_out = "guagua.validation.where", rows.validation_where
    where = "guagua.input.where", reading.where
    selection = select(where) if rows.validation_paths else select(where, unless=held_out)
    found = find_files(storage, reading, rows.paths)
    needed = [*reading.named_columns, *filter(None, [options.events.time, options.events.known])]
    preview = preview_files(storage, reading, found, selection, needed)
    if start and start.settings:
        names = Vocabulary(preview.columns(preview.names or numbered(preview.width)))
        for name in reading.features or ():
            names.require(
                name, f"guagua.nn.init.model ({options.network.initial_model})", preview.head.path
            )
    context = context_columns(preview, reading, options.history, start)
    reading = with_column_types(preview, context.reading(reading) if context else reading)
    events = event_columns(preview, reading, options.events)
    reading = events.reading(reading)
    features = options.network.inputs
    if usual_features and preview.dialect.ignore_extra and preview.width > usual_features + 1:
        features = features or usual_features
    table = training_table(preview, reading, precision, features)
    kinds = {field.name: field.kind for field in start.features} if start and start.settings else {}
    fields = [replace(f, kind=kinds.get(f.name, f.kind)) for f in events.added_to(table.fields)]
    if context:
        fields = context.added_to(fields)
        table = replace(table, skips_unlabelled=reading.missing_labels != "mask")
        table = replace(table, partitions=preview.table(table.names, fields, precision).partitions)
    table = with_time_formats(preview, reading, replace(table, fields=fields))
    reading = replace(reading, time_format=table.dialect.time_format)
    _require_room(options, table)
    if not context:
        directions_of(options.network.monotone, table.fields)
    tables, sources = {"train": table}, {"train": preview.source(storage, reading)}
    wholes = [_whole(storage, reading, found, table)] if context else []
    if rows.validation_paths or rows.validation_where:
        if rows.validation_paths:
            found = _validation_files(storage, reading, rows.validation_paths, found.snapshot)
            wholes += [_whole(storage, reading, found, table)] if context else []
        # History needs the event time, even where that is no input.
        fields = [replace(f, role="context") if context and f.role == "time" else f for f in fields]
        needed = [f.name for f in fields if f.role not in ("time", "known")]
        preview = preview_files(storage, reading, found, select(held_out), needed)
        scored = scoring_table(preview, fields, table.names, (), True, table.precision)
        fields = [field for field in fields if field in scored.fields]
        tables["validation"] = replace(
            scored, fields=fields, skips_unlabelled=table.skips_unlabelled
        )
        sources["validation"] = preview.source(storage, reading)
    graph = _read_graph(storage, options.network.graph)
    return Inputs(tables, sources, graph, wholes, context.listed if context else ())


def _whole(
    storage: Storage, reading: InputOptions, found: TableFiles, trained: Table
) -> tuple[Table, Source]:
    """Returns all the rows of these files as events."""
    fields = [field for field in trained.fields if field.role != "weight"]
    preview = preview_files(storage, reading, found, None, [field.name for field in fields])
    names = Vocabulary(preview.columns(preview.names or trained.names))
    fields = as_read([f for f in fields if f.role != "known" or names.find(f.name) is not None])
    table = scoring_table(preview, fields, trained.names, (), False, trained.precision)
    return table, preview.source(storage, reading)


def _with_columns_of(start: Model | None, reading: InputOptions) -> InputOptions:
    """Makes an initial model's inputs ours. Those of an Encog file have no names."""
    if not (start and start.settings):
        return reading
    features = [field for field in start.features if not field.is_computed]
    inputs = Vocabulary([field.name for field in features])

    def others(names: list[str]) -> list[str]:
        return [name for name in names if inputs.find(name) is None]

    if needed := [name for name in reading.ignore if inputs.find(name) is not None]:
        log.warning(f"The initial model needs {listed(needed)}, so guagua.input.ignore gives way.")
    return replace(
        reading,
        fitting=_with_loss_of(start, reading.fitting),
        features=list(inputs.names),
        missing=reading.missing or list(start.missing),
        time_format=inherited_formats(start.rules.time_format, reading.time_format),
        ignore=others(reading.ignore),
        categorical=others(reading.categorical)
        + [f.name for f in start.features if f.kind is CATEGORY],
        text=others(reading.text) + [f.name for f in start.features if f.kind is TEXT],
        times=others(reading.times) + [f.name for f in start.features if f.kind is TIME],
    )


def _with_loss_of(start: Model, fitting: EncodingOptions) -> EncodingOptions:
    """An initial model's outputs suit one kind of loss, which also decides what rows are bad."""
    target = start.encoder.targets[0]
    loss = target.loss or fitting.loss
    is_other = fitting.loss not in (None, loss) or (loss in AMOUNT_LOSSES and not target.loss)
    if is_other or (fitting.exposure and not target.exposure):
        raise InputError(
            f"guagua.nn.init.model is for {target.aim}. Unset guagua.nn.loss and "
            "guagua.input.exposure, or train without an initial model."
        )
    return replace(fitting, loss=loss, exposure=target.exposure)


def _validation_files(
    storage: Storage, options: InputOptions, paths: list[str], trained: TableSnapshot | None
) -> TableFiles:
    """Reads the table of the training rows at their snapshot, and any other at its current one."""
    found = find_files(storage, replace(options, snapshot=None), paths)
    current = found.snapshot
    if trained and current and current.table == trained.table and current != trained:
        return find_files(storage, replace(options, snapshot=trained.version), paths)
    return found


def _require_room(options: TrainingOptions, table: Table) -> None:
    """Refuses, before any row is loaded, layers that no encoding of these columns would fit."""
    features = least_inputs(table.fields)
    if features > most_inputs(options, len(table.having("label"))):
        raise InputError(
            f"With {features} feature columns, the network would be over the limit of "
            f"{MAX_WEIGHTS} weights. Lower guagua.nn.hidden.nodes, or see guagua.input.ignore."
        )


def _read_graph(storage: Storage, path: str | None) -> Json | None:
    if not path:
        return None
    data = storage.read(path, MAX_GRAPH_BYTES)
    with parsing(f"The graph in {path}"):
        parse = json.loads if path.lower().endswith(".json") else tomllib.loads
        return Graph.from_json(parse(data.decode("utf-8-sig"))).to_json()


def make_plan(options: TrainingOptions, inputs: Inputs, start: Model | None, output: str) -> Plan:
    options.descent.kernel.require_valid(inputs.precision)
    files = [file for source in inputs.all_sources for file in source.files]
    if canonical(output) in {canonical(file.path) for file in files}:
        raise InputError(f"guagua.nn.output ({output}) is one of the input files.")
    marks: Json = {}
    for source in inputs.all_sources:
        if source.snapshot:
            # A resumed job reads the files in its stored plan, so later commits change nothing.
            marks[f"the table {source.snapshot.table}"] = source.snapshot.id
        else:
            marks |= {f"the input {file.path}": [file.size, file.modified] for file in source.files}
    if inputs.graph:
        marks["the graph"] = inputs.graph
    if start:
        marks[f"the model {options.network.initial_model}"] = zlib.crc32(model_file.to_bytes(start))
    return Plan({"version": migrate.PLAN_VERSION, **to_json(Inputs, inputs)}, marks)
