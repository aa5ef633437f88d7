"""Trains several models on parts of one table, for `cross-validate`, `tune` and `select`.

A study's folder is named after all that decides its jobs, so a rerun resumes.
"""

import getpass
import hashlib
import logging
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import TypeVar

from guagua_py.api import Listener
from guagua_py.config import PREFIX, Settings
from guagua_py.errors import BusyError, GuaguaError, InputError, is_resumable
from guagua_py.launch.interrupts import let_ctrl_c_end_waits, sigterm_interrupts
from guagua_py.launch.submit import in_memory_by_default, run_job
from guagua_py.launch.workers import Workers, working_folder
from guagua_py.storage import Storage
from guagua_py.storage.paths import absolute
from guagua_py.wire import Json
from nn.data.columns import Batch
from nn.data.read.reader import BadRows
from nn.data.read.table import Table
from nn.evaluation.evaluation import Questions
from nn.evaluation.figures import evaluate
from nn.evaluation.predictions import require_output
from nn.evaluation.scoring import ScoredTable
from nn.formats import read_model
from nn.model.model import Model
from nn.tools.study.parts import Folds
from nn.tools.study.rows import ParsedRows, TableParser, Ticker, log
from nn.training.application import NNApplication
from nn.training.spec.history import HistoryPasses
from nn.training.spec.inputs import initial_model, make_plan
from nn.training.spec.options import output_defaults
from nn.training.spec.profiling import JobRows

T = TypeVar("T")

_MOST_AT_ONCE = 8
# These describe the user's own table and job, as do all `input.` keys.
_REPLACED = (
    *("validation.dir", "validation.where", "nn.input.nodes", "nn.output", "app.id"),
    *("statistics.enable", "statistics.log", "statistics.trace"),
)


@dataclass(frozen=True)
class StudyJob:
    title: str
    held: Collection[int]
    """The job's model will be measured on these parts."""
    values: Json = field(default_factory=dict)
    gives_up: Callable[[int, float], bool] | None = None
    """This hears each validation loss, and may end the job."""


class Study:
    def __init__(self, settings: Settings, rows: ParsedRows) -> None:
        self.rows, self._storage = rows, Storage(settings)
        names = ((entry, entry.key.removeprefix(PREFIX)) for entry in settings.entries)
        entries = [
            entry
            for entry, name in names
            if not name.startswith(("input.", "history.")) and name not in _REPLACED
        ]
        implied = {k: v for k, v in output_defaults(settings).items() if not settings.is_given(k)}
        self.settings = Settings(settings.keys.values(), entries).with_values(implied)
        """These are the user's settings, but for those that describe the table and the output."""
        self._workers: int = settings["worker.number"]
        # Spark has one context in a process, so its jobs take turns with all the workers.
        self.at_once = 1 if settings["launcher"] == "spark" else min(self._workers, _MOST_AT_ONCE)
        self._cancelled = threading.Event()

    def train(self, jobs: Sequence[StudyJob]) -> list[Model]:
        return self._run(self._train, jobs)

    def attempt(self, jobs: Sequence[StudyJob]) -> list[Model | None]:
        """Gives None for a job that diverges."""

        def attempt(workers: int, job: StudyJob) -> Model | None:
            try:
                return self._train(workers, job)
            except GuaguaError as error:
                if "Training diverged" not in str(error):  # Only the words cross processes.
                    raise
                return None

        return self._run(attempt, jobs)

    def _run(self, run: Callable[[int, StudyJob], T], jobs: Sequence[StudyJob]) -> list[T]:
        """Runs some jobs at once, which share the workers."""
        at_once = min(self.at_once, len(jobs))
        train = partial(run, self._workers // at_once)
        if at_once == 1:
            return list(map(train, jobs))
        with ThreadPoolExecutor(at_once) as pool:
            futures = [pool.submit(train, job) for job in jobs]
            try:
                let_ctrl_c_end_waits()
                for future in wait(futures, return_when="FIRST_EXCEPTION").done:
                    future.result()
            except BaseException:
                self._cancelled.set()
                pool.shutdown(cancel_futures=True)
                raise
        return [future.result() for future in futures]

    def evaluate(self, model: Model, part: int, asked: Questions | None = None) -> Json:
        return evaluate(model, self.rows.path, self._reading(self.rows.measuring(part)), asked)

    def table(self, model: Model, part: int | None, keep: Sequence[str] = ()) -> ScoredTable:
        """Reads one part's rows, or all."""
        where = None if part is None else self.rows.measuring(part)
        return ScoredTable(model, self.rows.path, self._reading(where), True, keep)

    def batches(self, held: Collection[int]) -> tuple[Table, Iterator[Batch]]:
        """Reads the rows as a job would."""
        application = NNApplication(self._reading(self.rows.training(held)))
        inputs = application.preview_inputs(self._storage)
        numbered = inputs.sources["train"].read(self._storage, inputs.table, BadRows(0))
        return inputs.table, (batch for _, batch in numbered)

    def _reading(self, where: str | None) -> Settings:
        values = {"input.dir": self.rows.path, "input.where": where}
        return self.settings.with_values(self.rows.values | values)

    def _train(self, workers: int, job: StudyJob) -> Model:
        name = _digest(self.rows.folder, sorted(job.held), sorted(job.values.items()))
        path, follower = f"{self.rows.folder}/{name}.safetensors", _Follower(job, self._cancelled)
        if self._storage.status(path):
            model = read_model(self._storage, path)
            for iteration, _, loss in model.record["history"]:
                follower.hear(iteration, loss)
            return model
        values = {"app.id": f"study_{name}", "nn.output": path, "worker.number": workers}
        if self.rows.has_validation:
            values["validation.dir"] = f"{self.rows.folder}/validation"
        settings = self._reading(self.rows.training(job.held)).with_values(values | job.values)
        run_job(NNApplication, in_memory_by_default(settings), [follower])
        if job.gives_up is None:  # Whoever follows the job tells of its end.
            log.info("%s: trained", job.title)
        return read_model(self._storage, path)


class _Follower(Listener):
    def __init__(self, job: StudyJob, cancelled: threading.Event) -> None:
        self._job, self._cancelled, self._ticker = job, cancelled, Ticker()
        self._loss: float | None = None
        self._has_given_up = False

    def on_iteration(self, iteration: int, figures: Json) -> bool:
        if self._cancelled.is_set():
            raise KeyboardInterrupt  # A job that is merely stopped would write its model as done.
        self._ticker.show(f"{self._job.title}: iteration {iteration}/{figures['iterations']}")
        return self.hear(iteration, figures["test_error"])

    def hear(self, iteration: int, loss: float | None) -> bool:
        """Returns True once, when the job is to end. Between validations the loss repeats."""
        if not self._job.gives_up or self._has_given_up or not loss or loss == self._loss:
            return False
        self._loss, self._has_given_up = loss, self._job.gives_up(iteration, loss)
        return self._has_given_up


@contextmanager
def open_study(
    settings: Settings,
    folds: Folds,
    purpose: object,
    output: str | None,
    keep: Sequence[str] = (),
) -> Iterator[Study]:
    """`purpose` tells this study from others on the same rows, which may run at the same time."""
    application, storage = NNApplication(settings), Storage(settings)
    if settings["nn.preset"]:
        raise InputError("guagua.nn.preset repeats Java's single job. Unset it for this command.")
    options, inputs = application.options, application.preview_inputs(storage)
    if output:
        files = (file.path for source in inputs.all_sources for file in source.files)
        require_output(storage, output, files)
    if (start := initial_model(storage, options)) and start.history:
        raise InputError(
            "A study cannot start from a model with history. Unset guagua.nn.init.model."
        )
    marks = make_plan(options, inputs, start, "").inputs

    def parse(folder: str) -> ParsedRows:
        with Workers(settings, inputs.all_sources, options.output) as workers:
            history = HistoryPasses(options, inputs, storage).run(workers, start)
            rows = JobRows(options, inputs, history)
            return TableParser(rows, folds, keep).write(workers, folder)

    decisive = application.settings.decisive() | {"worker.number": None}
    paths = [*map(absolute, options.rows.paths)]
    name = f"guagua-study-{_digest(getpass.getuser(), purpose, output, paths)}"
    command = working_folder(settings, options.output, name, is_shared=True)
    version = _digest(folds, list(keep), decisive, marks)
    with _own_folder(storage, command, version) as folder, sigterm_interrupts():
        rows = ParsedRows.open(storage, folder, parse)
        log.info("Parsed %s rows into %s", f"{rows.count:,}", folder)
        if rows.time:
            log.info(
                "Event time: %s; models are measured on later rows than they train on, in %d "
                "periods. For shuffled rows, give --time none.",
                rows.time,
                len(rows.sizes),
            )
        with _quiet_jobs():
            yield Study(settings, rows)


@contextmanager
def _own_folder(storage: Storage, command: str, version: str) -> Iterator[str]:
    """Holds a folder that no running study has, and removes what this command has left before."""
    with ExitStack() as stack:
        for number in count():
            with suppress(BusyError):
                stack.enter_context(storage.holding(folder := f"{command}-{version}-{number}"))
                break
        for other in storage.noted():
            if other.startswith(absolute(command)):
                storage.discard(other)
        storage.make_private(folder)
        try:
            yield folder
        except BaseException as error:
            if is_resumable(error):
                log.warning(
                    f"The work so far is in {folder}. To resume, run the same command again."
                )
            else:
                storage.delete_folder(folder)
            raise
        storage.delete_folder(folder)


@contextmanager
def _quiet_jobs() -> Iterator[None]:
    """Lets only the jobs' warnings through, and each of them once."""
    jobs, seen = logging.getLogger("guagua"), set[str]()

    def is_news(record: logging.LogRecord) -> bool:
        is_new = record.levelno >= logging.WARNING and record.getMessage() not in seen
        seen.add(record.getMessage())
        return is_new

    jobs.addFilter(is_news)
    try:
        yield
    finally:
        jobs.removeFilter(is_news)


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
