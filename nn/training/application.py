"""The `nn` application, as the framework sees it."""

import logging
from pathlib import Path

from guagua_py.api import Application, Plan
from guagua_py.config import Settings, read_options
from guagua_py.coordination.protocol.files import JobFiles
from guagua_py.errors import InputError
from guagua_py.passes import byte_ranges
from guagua_py.storage import Storage
from guagua_py.storage.splits import deal
from guagua_py.wire import Json
from nn.data.read.table_files import TABLE_PREFIX
from nn.params import NNParams
from nn.training.java_preset import JavaPreset
from nn.training.job.context import JobContext, Preset
from nn.training.job.master import NNMaster
from nn.training.job.messages import Report, combine_lanes
from nn.training.job.strategy import make_strategy
from nn.training.job.worker import NNWorker
from nn.training.spec import migrate
from nn.training.spec.inputs import Inputs, initial_model, make_plan, preview_inputs
from nn.training.spec.keys import KEYS
from nn.training.spec.lanes import dealt
from nn.training.spec.options import TrainingOptions, with_implied_defaults

log = logging.getLogger("guagua")

_PRESETS = {None: Preset(), "guagua": JavaPreset()}


class NNApplication(Application[NNParams]):
    keys = KEYS
    result_type = NNParams
    reads_views = True
    worker_imports = ("nn.data.read.conversion",)

    def __init__(self, settings: Settings) -> None:
        self._preset = _PRESETS[settings["nn.preset"]]
        if table := settings["input.table"]:
            if settings.is_given("input.dir"):
                raise InputError("Set guagua.input.dir or guagua.input.table, but not both.")
            settings = settings.with_defaults({"input.dir": [TABLE_PREFIX + table]})
        super().__init__(self._preset.configure(with_implied_defaults(settings)))
        self.options = read_options(TrainingOptions, self.settings)
        self.strategy = make_strategy(self.settings)
        self.admits_java = isinstance(self._preset, JavaPreset)
        self.is_asynchronous = self.strategy.is_asynchronous
        self.is_elastic = self.strategy.has_lanes
        if self.is_elastic and self.settings["min.workers.ratio"] < 1:
            raise InputError(
                "Every lane counts in every round, so guagua.min.workers.ratio needs another "
                "guagua.nn.strategy."
            )
        self.combines = self.is_elastic or (self.strategy.adds_up and self._preset.has_grid)

    @property
    def output_path(self) -> str:
        return str(self.settings.required("nn.output"))

    def preview_inputs(self, storage: Storage) -> Inputs:
        precision, features = self._preset.precision, self._preset.usual_features
        self.settings.required("input.dir")
        start = initial_model(storage, self.options)
        return preview_inputs(storage, self.options, precision, features, start)

    def plan(self) -> Plan:
        storage = Storage(self.settings)
        inputs, start = self.preview_inputs(storage), initial_model(storage, self.options)
        self._preset.prepare(self.options, inputs, start)  # It refuses what is known to fail.
        return make_plan(self.options, inputs, start, self.output_path)

    def input_files(self, plan: Plan) -> list[str]:
        sources = Inputs.from_plan(plan).all_sources
        paths = [file.path for source in sources for file in source.files]
        return [*paths, *filter(None, [self.options.network.initial_model])]

    def carried_over(self, settings: Json, plan: Plan) -> Json:
        return migrate.kept_defaults(self.settings, settings, plan.details)

    def combine(self, first: NNParams, second: NNParams) -> NNParams:
        if self.strategy.has_lanes:
            return combine_lanes(first, second)
        return (Report.from_params(first) + Report.from_params(second)).to_params("float64")

    def input_ranges(self, plan: Plan) -> list[list[tuple[str, int, int]]]:
        """Tells Spark what each worker reads, so that it can place the worker near those blocks."""
        source = Inputs.from_plan(plan).sources["train"]
        count, workers = len(source.splits), self.options.workers
        if self.is_elastic:
            return byte_ranges(source, [dealt(count, place, workers) for place in range(workers)])
        return byte_ranges(source, deal(source.splits, workers))

    def master(self, plan: Plan) -> NNMaster:
        context = self._context(plan)
        # Only the stored plan says which snapshot a resumed job reads.
        for snapshot in dict.fromkeys(context.inputs.snapshots.values()):
            log.info("%s", snapshot)
        return NNMaster(context)

    def worker(self, plan: Plan, number: int, scratch: Path) -> NNWorker:
        return NNWorker(self._context(plan), number, scratch)

    def _context(self, plan: Plan) -> JobContext:
        storage = Storage(self.settings, patient=True)
        inputs, files = (
            Inputs.from_plan(plan),
            JobFiles(self.output_path, self.settings["app.id"]),
        )
        return JobContext(self.options, inputs, self.strategy, self._preset, storage, files.shared)
