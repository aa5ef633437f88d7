"""Holds the commands that check, run and ship a job, and shows a job's progress."""

import shlex
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import Any, Self

from guagua_py.api import Listener
from guagua_py.config import Settings
from guagua_py.launch.interrupts import sigterm_interrupts
from guagua_py.launch.standalone import run_role
from guagua_py.launch.submit import configure, run_job
from guagua_py.storage import Storage
from guagua_py.wire import Json
from nn.cli.console import print_json, print_table, shown
from nn.training.application import NNApplication
from nn.training.job.timing import TimingLogs, summarise_timing

_SECONDS_BETWEEN_LINES = 2

_ERRORS = {"squared": "rmse", "poisson": "deviance", "tweedie": "deviance", "quantile": "pinball"}


def summarise(figures: Json) -> str:
    if "finishing" in figures:
        return "learning from the validation rows too"
    if "label" in figures and (figures.get("latest") or figures["label"]["loss"] == "squared"):
        return _in_units(figures)
    text = f"train error {figures['train_error']:.5f}"
    if figures["test_error"]:
        text += f"  validation error {figures['test_error']:.5f}"
    if figures.get("best") is not None:
        text += f"  best {figures['metric']} {figures['best']:.5f} at {figures['best_iteration']}"
    return text


def _in_units(figures: Json) -> str:
    """The network sees an amount scaled, so its own loss would mean nothing to the user."""
    parts, std, loss = [], figures["label"]["std"], figures["label"]["loss"]
    name, power = _ERRORS.get(loss, "mae"), 0.5 if loss == "squared" else 1
    if loss in ("squared", "absolute"):
        parts.append(f"train {name} {figures['train_error'] ** power * std:.5g}")
    if figures.get("latest"):
        parts.append(f"validation {name} {figures['latest'][name]:.5g}")
    if figures.get("validation"):
        parts.append(
            f"best {name} {figures['validation'][name]:.5g} at {figures['best_iteration']}"
        )
    return "  ".join(parts)


class ProgressDisplay(Listener):
    def __init__(self, is_json: bool = False) -> None:
        """With `is_json`, standard output is left to the command."""
        self.app_id: str | None = None
        self._out = sys.stderr if is_json else sys.stdout
        self._bar: Any = None
        self._last: tuple[int, Json] | None = None
        self._printed_at = float("-inf")
        self._printed = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if self._bar:
            self._bar.stop()
        if self._last and kind is None:
            self._print_line(*self._last)
            if reason := self._last[1]["stop"]:
                print(f"Stopped, since {reason}.", file=sys.stderr)
            if timing := self._last[1].get("timing"):
                print(*summarise_timing(timing), sep="\n", file=sys.stderr)

    def on_start(self, app_id: str, servers: str | None) -> None:
        self.app_id = app_id
        print(f"App id: {app_id}", file=self._out, flush=True)
        if servers:
            command = f"guagua-nn inspect {app_id} --zk {shlex.quote(servers)}"
            print(f"Inspect: {command}", file=self._out, flush=True)

    @property
    def figures(self) -> Json:
        return self._last[1] if self._last else {}

    def on_iteration(self, iteration: int, figures: Json) -> None:
        if iteration == 1:
            return
        self._last = iteration, figures
        if sys.stderr.isatty():
            self._bar = self._bar or _start_bar(figures["iterations"])
            self._bar.update(
                self._bar.task_ids[0], completed=iteration, description=summarise(figures)
            )
        elif time.monotonic() >= self._printed_at + _SECONDS_BETWEEN_LINES:
            self._print_line(iteration, figures)

    def _print_line(self, iteration: int, figures: Json) -> None:
        if iteration != self._printed:
            print(
                f"Iteration {iteration}/{figures['iterations']}: {summarise(figures)}",
                file=sys.stderr,
            )
        self._printed_at = time.monotonic()
        self._printed = iteration


def _start_bar(iterations: int) -> Any:
    from rich import progress
    from rich.console import Console

    columns = progress.BarColumn(12), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
    bar = progress.Progress(
        *columns,
        "{task.description}",
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
    )
    bar.add_task("", total=iterations)
    bar.start()
    return bar


def job_settings(arguments: Namespace) -> Settings:
    return configure(NNApplication, path=arguments.conf, flags=arguments.flags)


def _follow(settings: Settings, run: Callable[..., str], is_json: bool = False) -> None:
    logs = TimingLogs(settings["statistics.log"], settings["statistics.trace"])
    with logs, ProgressDisplay(is_json) as display:
        path = run(NNApplication, settings, listeners=[display, logs])
    if not is_json:
        return print(f"Model: {path}")
    figures = display.figures
    found = {"event_time": figures.get("event_time"), "validation": figures.get("validation", {})}
    print_json({"app_id": display.app_id, "model": path} | found)


def train(arguments: Namespace) -> None:
    # Only a whole job is saved on SIGTERM. A single role just dies, and its scheduler restarts it.
    with sigterm_interrupts():
        _follow(job_settings(arguments), partial(run_job, may_fork=True), arguments.json)


def master(arguments: Namespace) -> None:
    _follow(job_settings(arguments), run_role)


def worker(arguments: Namespace) -> None:
    run_role(NNApplication, job_settings(arguments), arguments.id)


def check(arguments: Namespace) -> None:
    from nn.tools.check import dry_run

    report = dry_run(job_settings(arguments), arguments.rows)
    if arguments.json:
        return print_json(report)
    print(f"Files: {len(report['files'])}", *report["plan"], sep="\n")
    memory = {
        name: f"{size / 2**20:,.0f} MiB" for name, size in report["memory_per_worker"].items()
    }
    print(
        f"Memory per worker: about {memory['heap']}, and {memory['rows']} of "
        "rows mapped from disk\n"
    )
    titles = ["name", "kind", "missing", "distinct", "mean", "std", "min", "max"]
    titles += [key for key in ("iv", "ks", "psi") if any(one[key] for one in report["columns"])]
    print_table(
        [titles, *([column.get(title) for title in titles] for column in report["columns"])]
    )
    if report["labels"]:
        print("\nThe first rows, label first:")
        print_table(
            [label, *row[:12]]
            for label, row in zip(report["labels"], report["features"], strict=True)
        )
    for hint in report["hints"]:
        print(shown(hint))
    for warning in report["warnings"]:
        print(f"warning: {shown(warning)}")


def pack(arguments: Namespace) -> None:
    from guagua_py.launch.packing import pack_environment

    settings = configure(NNApplication, flags=arguments.flags)
    projects = ["guagua-py", *settings["environment.packages"]]
    pack_environment(Storage(settings), arguments.output, projects)
    print(f"Environment: {arguments.output}")
