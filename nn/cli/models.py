"""Holds the commands that use or convert a model, and prints what `evaluate` finds."""

import importlib
import logging
import sys
from argparse import Namespace
from contextlib import closing, suppress
from typing import Any

from guagua_py.config import Settings, read_entries
from guagua_py.errors import InputError
from guagua_py.keys import FRAMEWORK_KEYS
from guagua_py.storage import Storage
from guagua_py.storage.paths import canonical
from guagua_py.values import TEXTS
from guagua_py.wire import Json
from nn.cli.console import print_json, print_table
from nn.evaluation import scoring
from nn.evaluation.comparison import result_of, shortfall
from nn.evaluation.evaluation import Questions
from nn.evaluation.figures import evaluate as evaluation_of
from nn.evaluation.parity import require_parity
from nn.evaluation.predictions import predictions, save_predictions, write_text
from nn.formats import model_bytes, read_model
from nn.model.model import Model
from nn.tools import calibration
from nn.training.spec.keys import KEYS

_FORMATS = {"eg": "encog", "onnx": "onnx", "pmml": "pmml"}


def print_evaluation(report: Json) -> None:
    print(f"rows  {report['rows']}")
    for label, figures in report.get("labels", {"": report}).items():
        _print_figures(label, figures)
        if "weighted" in figures:
            _print_figures(f"{label} weighted".strip(), figures["weighted"])
        if found := figures.get("validation"):
            title = f"against {found['rows']} validation rows"
            _print_differences(title, "here", "validation", found["differences"])
        if "groups" in figures:
            keys = ["rows", *(key for key in _numbers(figures) if key != "threshold")]
            rows = ([name, *map(one.get, keys)] for name, one in figures["groups"].items())
            print()
            print_table([["group", *keys], *rows])
            _print_group_rates(figures)
        for side in ("champion", "compare"):
            if side in figures:
                print_comparison(figures[side])
    if moved := {name: report["drift"][name] for name in report["drifted"]}:
        rows = ([name, psi, report["unseen"].get(name)] for name, psi in moved.items())
        print()
        print_table([["drifted", "psi", "unseen"], *sorted(rows, key=lambda row: -row[1])])


def print_comparison(found: Json) -> None:
    for key in ("figures", "weighted"):
        if key in found:
            title = f"{'weighted, ' * (key == 'weighted')}on {found['rows']} rows"
            _print_differences(title, "model", found["name"], found[key])
    if swaps := dict(found.get("swap_set", {})):
        title = f"reviewing {swaps.pop('review_rate'):.1%}"
        print()
        print_table([[title, *swaps["both"]], *([key, *x.values()] for key, x in swaps.items())])


def _print_differences(title: str, own: str, other: str, differences: Json) -> None:
    rows = ([name, *one.values(), result_of(name, one)] for name, one in differences.items())
    print()
    print_table([[title, own, other, "difference", "low", "high", ""], *rows])


def _print_group_rates(figures: Json) -> None:
    title = f"{'weighted, ' * ('weighted' in figures)}above {figures.get('threshold', 0):.6g}"
    for key in figures.get("rates", ()):
        rates = {n: one.get("weighted", one)["rates"][key] for n, one in figures["groups"].items()}
        rows = ([name, *one.values()] for name, one in rates.items())
        print()
        print_table([[title, "rows", key, "low", "high", "ratio to lowest"], *rows])


def _print_decisions(figures: Json) -> None:
    if rates := figures.get("rates"):
        print()
        print_table([["", *rates["flag_rate"]], *([key, *x.values()] for key, x in rates.items())])
    if cost := figures.get("cost"):
        keys = "threshold", "flag_rate", "total", "low", "high"
        rules = {
            "review nothing": {"flag_rate": 0, "total": cost["without"]},
            "given cut-off": cost["given"],
            "best cut-off": cost,
            "score * miss > review": cost["expected"],
        }
        print()
        print_table([["cost", *keys], *([name, *map(x.get, keys)] for name, x in rules.items())])


def _numbers(figures: Json) -> Json:
    numbers = ((key, one) for key, one in figures.items() if key != "cost")
    return {key: one for key, one in numbers if one is None or isinstance(one, float)}


def _print_figures(title: str, figures: Json) -> None:
    print(f"\n{title}:" if title else "")
    print_table(_numbers(figures).items())
    if quantiles := figures.get("quantiles"):
        print()
        print_table([list(quantiles[0]), *(list(row.values()) for row in quantiles)])
    if figures.get("auc") is not None:
        print()
        print_table([list(figures["gains"][0]), *(list(row.values()) for row in figures["gains"])])
    if 0 < len(classes := figures.get("classes", ())) <= 30 and figures["accuracy"] is not None:
        print()
        rows = ([name, *row] for name, row in zip(classes, figures["confusion"], strict=True))
        print_table([["actual \\ predicted", *classes], *rows])
    _print_decisions(figures)


def given_settings(arguments: Namespace) -> Settings:
    return Settings([*FRAMEWORK_KEYS, *KEYS], read_entries(None, arguments.flags))


def load(arguments: Namespace) -> tuple[Settings, Storage, Model]:
    settings = given_settings(arguments)
    if settings.is_given("worker.number") or settings.is_given("launcher"):
        settings = settings.with_defaults({"inline.bytes": 0})
    storage = Storage(settings)
    return settings, storage, read_model(storage, arguments.model)


def predict(arguments: Namespace) -> None:
    settings, _, model = load(arguments)
    table = scoring.ScoredTable(
        model, arguments.input, settings, False, TEXTS.parse(arguments.keep)
    )
    if arguments.output:
        return save_predictions(table, arguments.output, arguments.reasons, arguments.adverse)
    if settings["launcher"] == "spark":
        raise InputError("On Spark, predict writes a folder of parts. Name it with -o.")
    frames = predictions(table, arguments.reasons, arguments.adverse)
    with closing(frames), suppress(BrokenPipeError):  # The reader, such as `head`, wants no more.
        write_text(frames, sys.stdout.buffer)


def questions(arguments: Namespace, storage: Storage) -> Questions:
    rival = arguments.compare and (arguments.compare, read_model(storage, arguments.compare))
    cost: Any = None if arguments.cost is None else tuple(TEXTS.parse(arguments.cost))
    by, champion, group = arguments.by, arguments.champion, arguments.group
    return Questions(by, champion, rival or None, group, arguments.threshold, cost)


def evaluate(arguments: Namespace) -> None:
    settings, storage, model = load(arguments)
    report = evaluation_of(model, arguments.input, settings, questions(arguments, storage))
    (print_json if arguments.json else print_evaluation)(report)
    for text in filter(None, map(shortfall, report.get("labels", {"": report}).values())):
        logging.getLogger("guagua").warning(text)


def report(arguments: Namespace) -> None:
    from nn.evaluation.report import ReportWriter

    settings, storage, model = load(arguments)
    asked = questions(arguments, storage)
    found = ReportWriter(settings, (arguments.model, model), arguments.input, asked)
    found.save(arguments.input, arguments.output)
    print(f"Report: {arguments.output}")


def calibrate(arguments: Namespace) -> None:
    settings, _, model = load(arguments)
    found = calibration.calibrate(model, arguments.input, settings, arguments.output)
    print_table([list(found[0]), *(list(one.values()) for one in found)])
    print(f"Model: {arguments.output}")


def export(arguments: Namespace) -> None:
    writer = importlib.import_module(f"nn.formats.{_FORMATS[arguments.format]}")
    settings, storage, model = load(arguments)
    sources = filter(None, (arguments.model, arguments.verify))
    if canonical(arguments.output) in map(canonical, sources):
        raise InputError(f"The output {arguments.output} is one of the input files.")
    content = writer.to_bytes(model)
    if arguments.verify:
        score = writer.scorer(content, model)
        rows, largest = require_parity(model, score, arguments.verify, settings)
        print(f"Verified on {rows} rows: the largest difference is {largest:.1e}.", file=sys.stderr)
    storage.require_writable(arguments.output)
    storage.replace(arguments.output, content)
    print(f"Exported: {arguments.output}")


def import_shifu(arguments: Namespace) -> None:
    from nn.formats.shifu import read_model_set

    storage = Storage(Settings(FRAMEWORK_KEYS, read_entries(None, arguments.flags)))
    model, properties, notes = read_model_set(storage, arguments.folder)
    files = [("Model", arguments.output, model_bytes(model, arguments.output))]
    if arguments.conf:
        files.append(("Configuration", arguments.conf, properties.encode()))
    for _, path, _ in files:
        storage.require_writable(path)
    for kind, path, content in files:
        storage.replace(path, content)
        print(f"{kind}: {path}")
    if notes:
        print("Not carried over:", *notes, sep="\n- ")
