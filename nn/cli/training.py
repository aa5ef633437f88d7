"""Holds the commands that check, run and ship a job."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial

from guagua_py.config import Settings
from guagua_py.launch.interrupts import sigterm_interrupts
from guagua_py.launch.standalone import run_role
from guagua_py.launch.submit import configure, run_job
from guagua_py.storage import Storage
from nn.cli.console import print_json, print_table, shown
from nn.cli.progress import ProgressDisplay
from nn.training.application import NNApplication
from nn.training.job.timing import TimingLogs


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
