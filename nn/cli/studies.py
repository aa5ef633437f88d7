"""Holds the commands that train several models on one table."""

from argparse import Namespace
from pathlib import Path

from guagua_py.config import Settings
from guagua_py.errors import InputError
from guagua_py.storage import Storage
from guagua_py.storage.paths import canonical
from guagua_py.values import TEXTS
from guagua_py.wire import Json
from nn.cli.configurations import amended
from nn.cli.console import print_json, print_table
from nn.cli.models import print_comparison
from nn.cli.training import job_settings

_USUAL_TRIALS = 30


def cross_validate(arguments: Namespace) -> None:
    from nn.tools.cross_validation import cross_validate

    settings, keep = job_settings(arguments), TEXTS.parse(arguments.keep)
    found = cross_validate(settings, arguments.folds, *_shared(arguments), keep)
    if arguments.json:
        return print_json(found)
    rows = {str(number): fold for number, fold in enumerate(found["folds"], 1)}
    rows |= {key: found[key] for key in ("mean", "std")}
    for label, mean in found["mean"].get("labels", {"": found["mean"]}).items():
        keys = [key for key, value in mean.items() if key != "rows" and not isinstance(value, dict)]
        lines = (
            [name, round(one["rows"]), *map(one.get("labels", {"": one})[label].get, keys)]
            for name, one in rows.items()
        )
        print_table([[f"{label} fold".strip(), "rows", *keys], *lines])
    if arguments.output:
        print(f"Out-of-fold scores: {arguments.output}")


def tune(arguments: Namespace) -> None:
    from nn.tools.tuning import tune

    settings, seconds = job_settings(arguments), (arguments.budget or 0) / 1000
    trials = _USUAL_TRIALS if arguments.trials is None and not seconds else arguments.trials
    found = tune(settings, trials, seconds, *_shared(arguments))
    verdict = "The best" if found["best"] else "Nothing surely better came"
    _write(arguments, settings, found["best"], f"{verdict} of {len(found['trials'])} trials.")
    if arguments.json:
        return print_json(found)
    print_table(found["tested"].items())
    if found["tested"] and found["test"]:
        print("\nThese were the best in the search. On rows that it did not use:")
        print_comparison(found["test"])
    if not found["best"]:
        print("No trial did better beyond chance, so the configuration stays as it stands.")
    print(f"Configuration: {arguments.output}")


def select(arguments: Namespace) -> None:
    from nn.tools.selection import chosen_settings, select

    settings = job_settings(arguments)
    found = select(settings, arguments.count, *_shared(arguments))
    values = chosen_settings(settings, found["features"])
    values |= {"nn.input.nodes": len(found["features"])} if settings["nn.input.nodes"] else {}
    _write(arguments, settings, values, "The columns that matter most, best first.")
    if arguments.json:
        return print_json(found)
    rows = (
        [name, rise, ", ".join(copy for copy, of in found["copies"].items() if of == name)]
        for name, rise in found["importance"].items()
    )
    print_table([["column", "importance", "near-copies"], *rows])
    print(f"Configuration: {arguments.output}")


def _shared(arguments: Namespace) -> tuple[str | None, str | None]:
    if arguments.output and canonical(arguments.output) == canonical(arguments.conf):
        raise InputError(f"The output {arguments.output} is the configuration. Name another file.")
    return arguments.group, arguments.output


def _write(arguments: Namespace, settings: Settings, values: Json, reason: str) -> None:
    text = Path(arguments.conf).read_text("utf-8-sig")
    reason = f"From guagua-nn {arguments.command}. {reason}"
    Storage(settings).replace(arguments.output, amended(text, settings, values, reason).encode())
