"""Holds the commands that talk to a job in ZooKeeper."""

import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import takewhile
from typing import Any

from rich.console import Console

from guagua_py.config import Settings, read_entries, read_options
from guagua_py.coordination import admin
from guagua_py.coordination.protocol.effects import Procedure, drive, retry
from guagua_py.coordination.protocol.job import JobOptions
from guagua_py.coordination.protocol.ownership import log_in
from guagua_py.coordination.store.credentials import private_servers
from guagua_py.errors import DeniedError, InputError, UnreachableError
from guagua_py.keys import FRAMEWORK_KEYS
from guagua_py.launch import cleaning
from guagua_py.launch.roles import session
from guagua_py.storage import Storage
from guagua_py.storage.audience import Audience
from guagua_py.wire import Json
from nn.cli.console import print_json, print_table, stdout_failure
from nn.cli.watch import follow, print_lines, show_live
from nn.formats import model_bytes
from nn.tools.inspect import job_inputs, job_model, job_status
from nn.training.spec.keys import KEYS

_Runner = Callable[[Procedure[Any]], Any]


def _settings(arguments: Namespace, needs_servers: bool = True) -> Settings:
    settings = Settings([*FRAMEWORK_KEYS, *KEYS], read_entries(None, arguments.flags))
    servers = arguments.zk or settings["zk.servers"]
    if not servers and len(running := private_servers()) == 1:
        servers = running[0]
    if not servers and needs_servers:
        raise InputError(
            "Give ZooKeeper's address with --zk. Private ones that run: "
            f"{', '.join(running) or 'none'}."
        )
    return settings.with_values({"zk.servers": servers, "app.id": arguments.app_id})


@contextmanager
def _connected(settings: Settings) -> Iterator[_Runner]:
    with session(settings) as store:
        yield lambda procedure: drive(procedure, store, settings.seconds("zk.connect.timeout"))


def inspect(arguments: Namespace) -> None:
    settings = _settings(arguments)
    if not arguments.app_id and (arguments.save or arguments.watch):
        raise InputError("--save and --watch need an app id.")
    with _connected(settings) as run:
        if not arguments.app_id:
            jobs = run(admin.list_jobs())
            return print_json(jobs) if arguments.json else print(*jobs or ["No jobs."], sep="\n")
        try:
            run(retry(lambda: log_in(arguments.app_id, Storage(settings))))
        except DeniedError:  # Anyone may see a job's progress.
            if arguments.save:
                raise
        view = run(admin.view_job(arguments.app_id))
        if arguments.save:
            storage = Storage(settings)
            storage.audience = Audience(job_inputs(view))
            storage.replace(arguments.save, model_bytes(job_model(view, settings), arguments.save))
        if arguments.watch:
            return _watch(arguments, settings, job_status(view), run)
        _print_status(job_status(view), arguments.json)


def _watch(arguments: Namespace, settings: Settings, first: Json, run: _Runner) -> None:
    app_id = arguments.app_id
    options = read_options(JobOptions, settings)

    def look() -> Json:
        try:
            return job_status(run(admin.view_job(app_id)))
        except InputError:
            if app_id in run(admin.list_jobs()):
                raise
            return {"state": "ended", "worker_states": {}}
        except UnreachableError:
            return {"state": "unreachable", "worker_states": {}}

    statuses = takewhile(lambda _: not stdout_failure(), follow(app_id, first, look, options))
    console = Console()
    if arguments.json:
        for status in statuses:
            print_json(status)
    elif sys.stdout.isatty() and console.is_interactive and not console.options.ascii_only:
        show_live(app_id, statuses, console)
    else:
        print_lines(statuses)


def _print_status(status: Json, as_json: bool) -> None:
    if as_json:
        return print_json(status)
    workers = [(f"worker {number}", state) for number, state in status["worker_states"].items()]
    print_table(
        [*(item for item in status.items() if not isinstance(item[1], dict | list)), *workers]
    )


def stop(arguments: Namespace) -> None:
    with _connected(settings := _settings(arguments)) as run:
        run(retry(lambda: log_in(arguments.app_id, Storage(settings))))
        run(admin.stop_job(arguments.app_id))
    print(f"Job {arguments.app_id} will stop at its next iteration.")


def clean(arguments: Namespace) -> None:
    settings = _settings(arguments, needs_servers=False)
    output = settings["nn.output"]
    outcomes = cleaning.clean(settings, arguments.app_id, output, arguments.checkpoints)
    print_table(outcomes or [["No jobs."]])
