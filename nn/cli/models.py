"""Holds the commands that use or convert a model."""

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
from nn.cli.console import print_json, print_table
from nn.cli.figures import print_evaluation
from nn.evaluation import figures, scoring
from nn.evaluation.comparison import shortfall
from nn.evaluation.evaluation import Questions
from nn.evaluation.parity import require_parity
from nn.evaluation.predictions import predictions, save_predictions, write_text
from nn.formats import model_bytes, read_model
from nn.model.model import Model
from nn.tools import calibration
from nn.training.spec.keys import KEYS

_FORMATS = {"eg": "encog", "onnx": "onnx", "pmml": "pmml"}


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
    report = figures.evaluate(model, arguments.input, settings, questions(arguments, storage))
    (print_json if arguments.json else print_evaluation)(report)
    for text in filter(None, map(shortfall, report.get("labels", {"": report}).values())):
        logging.getLogger("guagua").warning(text)


def report(arguments: Namespace) -> None:
    from nn.evaluation.report.page import ReportWriter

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
    from nn.formats.shifu.model_set import read_model_set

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
