"""Follows a job: as a live view on a terminal, and otherwise as a line for each change."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import timedelta

import numpy as np
from rich.columns import Columns
from rich.console import Console, Group
from rich.live import Live
from rich.panel import Panel
from rich.progress_bar import ProgressBar
from rich.text import Text

from guagua_py.coordination.protocol.job import JobOptions
from guagua_py.errors import GuaguaError
from guagua_py.wire import Json
from nn.cli.console import shown

_SECONDS_BETWEEN_LOOKS = 0.5
_LOOKS_IN_RATE = 20
_ENDINGS = {
    "done": "Job %s is done.",
    "ended": "Job %s has ended.",
    "unreachable": "The ZooKeeper of job %s no longer answers. A private one ends with its job.",
}

log = logging.getLogger("guagua")

_CURVES = {"train": "cyan", "validation": "magenta"}
_STATES = dict.fromkeys(["reported", "done", "ended"], "green")
_BRAILLE_DOTS = np.array([[1, 8], [2, 16], [4, 32], [64, 128]])
_MARGIN = 10
_MOST_POINTS = 1024
_WORKER_WIDTH, _WORKER_LINES = 22, 4


def follow(
    app_id: str, first: Json, look: Callable[[], Json], options: JobOptions
) -> Iterator[Json]:
    """Yields a job's statuses with `rate` and `seconds_left`, until the job has ended.

    Of a job that is gone, `look` returns only the states.
    """
    marks = deque[tuple[float, int]](maxlen=_LOOKS_IN_RATE)
    status, reached, alive_at = first, 0, time.monotonic()
    while True:
        now, iteration, state = time.monotonic(), status["iteration"], status["state"]
        if iteration > max(reached, 1):
            marks.append((now, iteration))
        if iteration != reached or state == "running":
            reached, alive_at = iteration, now
        yield status | _pace(marks, status)
        if state == "failed":
            raise GuaguaError(f"Job {app_id} has failed.")
        if state in _ENDINGS:
            return log.info(_ENDINGS[state], app_id)
        # A Java job shows no roles, so only its iterations say that it lives.
        if status["iterations"]:
            key, limit = "recovery.timeout", options.recovery_timeout
        else:
            key, limit = "iteration.timeout", options.iteration_timeout
        if now - alive_at > limit:
            raise GuaguaError(
                f"No role has attended job {app_id} for {limit:g} s "
                f"(guagua.{key}). Run it again to resume it, or remove it with `guagua-nn clean`."
            )
        time.sleep(_SECONDS_BETWEEN_LOOKS)
        latest = look()
        # A job whose znodes are being removed seems to go back.
        if latest["state"] != "unattended" or latest["iteration"] >= reached:
            status = status | latest


def _pace(marks: deque[tuple[float, int]], status: Json) -> Json:
    """Returns the iterations a second and the time left. Iteration 1 only loads the data."""
    if len(marks) < 2 or marks[-1][1] <= marks[0][1]:
        return {"rate": None, "seconds_left": None}
    rate = (marks[-1][1] - marks[0][1]) / (marks[-1][0] - marks[0][0])
    left = status["iterations"] and max(0, status["iterations"] - status["iteration"]) / rate
    return {"rate": rate, "seconds_left": None if status["state"] in _ENDINGS else left}


def pace_text(status: Json) -> str:
    if not status["rate"]:
        return ""
    text, left = f"{status['rate']:,.4g} iterations/s", status["seconds_left"]
    return text if left is None else f"{text}, at most {timedelta(seconds=round(left))} left"


def errors_text(status: Json) -> str:
    errors = {"train": status["train_error"], "validation": status["test_error"]}
    return "  ".join(f"{name} error {shown(error)}" for name, error in errors.items() if error)


def print_lines(statuses: Iterable[Json]) -> None:
    last = None
    for status in statuses:
        states = list(status["worker_states"].values())
        workers = ", ".join(f"{states.count(state)} {state}" for state in sorted(set(states)))
        if (now := (status["iteration"], status["state"], workers)) != last:
            place = f"Iteration {status['iteration']}/{status['iterations'] or '?'}"
            parts = (
                status["state"],
                errors_text(status),
                pace_text(status),
                workers and f"workers: {workers}",
            )
            print(f"{place}: {'; '.join(filter(None, parts))}", flush=True)
        last = now


_STATES |= dict.fromkeys(["computing", "running"], "blue") | {"standby": "dim"}


def show_live(app_id: str, statuses: Iterable[Json], console: Console) -> None:
    seen: dict[int, list[float | None]] = {}  # For a job that publishes no history, like Java's.
    with Live(console=console, auto_refresh=False) as live:
        for status in statuses:
            if status["train_error"] is not None:
                seen[status["iteration"]] = [status["train_error"], status["test_error"] or None]
            if len(seen) > _MOST_POINTS:
                seen = dict(list(seen.items())[::2])
            history = status.get("history") or [[at, *errors] for at, errors in seen.items()]
            live.update(dashboard(app_id, status, history, console), refresh=True)


def dashboard(app_id: str, status: Json, history: Sequence[object], console: Console) -> Panel:
    width, total = console.width - 4, status["iterations"]
    headline = Text.assemble(
        (status["state"], f"bold {_STATES.get(status['state'], 'yellow')}"),
        f"  iteration {status['iteration']:,}" + (f" of {total:,}  " if total else "  "),
        (pace_text(status), "bold"),
    )
    best = f"  best at {status['best_iteration']:,}" if status["best_iteration"] else ""
    progress = ProgressBar(total or 1, status["iteration"] if total else 0, complete_style="blue")
    height = int(np.clip(console.height - 9 - _WORKER_LINES, 3, 16))
    parts = Group(
        headline,
        Columns([progress], expand=True),
        Text(errors_text(status) + best),
        Text(),
        *_plot(history, max(width - _MARGIN, 10), height),
        _workers(status["worker_states"], max(1, width // _WORKER_WIDTH) * _WORKER_LINES),
    )
    return Panel(parts, title=Text(shown(app_id), "bold"), title_align="left", border_style="dim")


def _plot(history: Sequence[object], width: int, height: int) -> list[Text]:
    """Draws the loss curves in Braille cells of two dots by four."""
    at, *curves = np.array(history, float).reshape(-1, 3).T
    if not np.isfinite(curves).any():
        return [Text("The loss curve starts once the data is loaded.", "dim"), Text()]
    low, high = np.nanmin(curves), np.nanmax(curves)
    cells, colours = np.zeros((height, width), int), np.full((height, width), "", object)
    for curve, colour in zip(curves, _CURVES.values(), strict=True):
        if (known := np.isfinite(curve)).any():
            steps = np.linspace(at[known][0], at[known][-1], 16 * width)
            depths = (high - np.interp(steps, at[known], curve[known])) / (high - low or 1)
            x = ((steps - at[0]) / (at[-1] - at[0] or 1) * (2 * width - 1)).round().astype(int)
            y = (depths * (4 * height - 1)).round().astype(int)
            np.bitwise_or.at(cells, (y // 4, x // 2), _BRAILLE_DOTS[y % 4, x % 2])
            colours[y // 4, x // 2] = colour
    marks = {0: f"{high:.4g}", height - 1: f"{low:.4g}"}
    lines = []
    for row in range(height):
        line = Text.assemble((f"{marks.get(row, ''):>{_MARGIN - 1}}│", "dim"), no_wrap=True)
        for dots, colour in zip(cells[row].tolist(), colours[row], strict=True):
            line.append(chr(0x2800 + dots) if dots else " ", colour)
        lines.append(line)
    key = Text("  ").join(Text(f"━ {name}", colour) for name, colour in _CURVES.items())
    first, last = f"{'':{_MARGIN}}{at[0]:,.0f}", f"{at[-1]:,.0f}"
    key.align("center", max(0, width + _MARGIN - len(first + last)))
    return [*lines, Text.assemble((first, "dim"), key, (last, "dim")), Text()]


def _workers(states: Json, room: int) -> Columns:
    """Lists the workers' states. If not all fit, those that hold the job up come first."""
    workers = list(states.items())
    if len(workers) > room:
        workers.sort(key=lambda worker: (worker[1] in _STATES, worker[1] != "computing"))
        workers = workers[: room - 1]
    cells = [
        Text.assemble(("● ", _STATES.get(state, "red")), f"worker {number} ", (state, "dim"))
        for number, state in workers
    ]
    if len(workers) < len(states):
        cells.append(Text(f"and {len(states) - len(workers):,} more", "dim"))
    return Columns(cells, width=_WORKER_WIDTH - 1)
