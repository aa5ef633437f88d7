"""Writes the report: one page about a model and a labelled table, with no script or fetch."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from importlib.resources import files
from pathlib import PurePosixPath
from xml.etree.ElementTree import Element, tostring

import numpy as np

from guagua_py.config import Settings
from guagua_py.errors import InputError
from guagua_py.storage import Storage
from nn.data.columns import listed
from nn.evaluation.comparison import shortfall
from nn.evaluation.evaluation import Evaluation, Questions
from nn.evaluation.predictions import require_output
from nn.evaluation.report.findings import Findings, examine
from nn.evaluation.report.history import learning_curves, manifest, timing
from nn.evaluation.report.inputs import drift, importance, score_drift
from nn.evaluation.report.markup import section, tag
from nn.evaluation.report.performance import performance
from nn.evaluation.report.questions import comparison, decisions, segments, validation
from nn.model.model import Model

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


class ReportWriter:
    """Checks a report's models and input at once, and measures them in `page`."""

    def __init__(
        self, settings: Settings, model: tuple[str, Model], input_path: str, asked: Questions
    ) -> None:
        """Each model comes with its path."""
        self._storage = Storage(settings)
        self._paths = [path for path, _ in filter(None, (model, asked.rival))]
        if asked.rival:
            asked = replace(asked, rival=(_names(self._paths)[1], asked.rival[1]))
        self._parts = [Evaluation(model[1], input_path, settings, asked)]
        if asked.rival:
            same = Questions(threshold=asked.threshold, cost=asked.cost)
            self._parts.append(Evaluation(asked.rival[1], input_path, settings, same))
        if len({one.table.weight for one in self._parts}) > 1:
            raise InputError(
                "The two models weigh rows differently. Name one column in guagua.input.weight."
            )

    def page(self, input_name: str, output: str | None = None) -> bytes:
        # What is not defined shows as such.
        with self._parts[0].workers(output) as workers, np.errstate(all="ignore"):
            findings = map(partial(examine, workers=workers), self._paths, self._parts)
            return _page(dict(zip(_names(self._paths), findings, strict=True)), input_name)

    def save(self, input_name: str, path: str) -> None:
        files = (file.path for file in self._parts[0].table.source.files)
        require_output(self._storage, path, [*self._paths, *files])
        self._storage.replace(path, self.page(input_name, path))


def _names(paths: list[str]) -> list[str]:
    """Returns the shortest names that tell the models apart."""
    for names in ([PurePosixPath(path).stem for path in paths], paths):
        if len(set(names)) == len(names):
            return names
    return [paths[0], f"{paths[1]} (again)"]


def _page(models: Mapping[str, Findings], input_path: str) -> bytes:
    """Returns the page about the first of `models`, which are keyed by name."""
    (name, own), *others = models.items()
    sections = list(_sections(models, own))
    style = tag("style")
    style.text = files(__package__).joinpath("style.css").read_text("utf-8")
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("link", rel="icon", href="data:,"),
        tag("title", f"{name}: model report"),
        style,
    )
    subject = f"Measured on {own.rows:,} rows of {own.masking.path(input_path)}"
    header = tag(
        "header",
        tag("p.kicker", "Model report"),
        tag("h1", name),
        tag("p", subject, *(f", and compared with {other}" for other, _ in others), "."),
        tag("nav", *(tag("a", one[0].text, href=f"#{one.get('id')}") for one in sections)),
    )
    notices = (tag("p.notice", text) for text in _notices(own))
    footer = tag("footer", f"Written by guagua-py {version('guagua-py')}.")
    body = tag("body", header, tag("main", *notices, *sections), footer)
    text = tostring(tag("html", head, body, lang="en"), "unicode", method="html")
    return f"<!doctype html>\n{text}\n".encode()


def _sections(models: Mapping[str, Findings], own: Findings) -> Iterator[Element]:
    targets = own.table.model.encoder.targets
    for label, (target, figures) in enumerate(zip(targets, own.figures, strict=True)):
        number, suffix = label + 1, f": {target.column}" if len(targets) > 1 else ""
        if own.scored:
            parts = performance({name: one.scored[label] for name, one in models.items()}, figures)
            if "validation" in figures:
                parts.append(validation(figures["validation"], own.evaluation.asked.decides))
            yield section(f"performance-{number}", f"Performance{suffix}", *parts)
        if own.evaluation.asked.decides:
            yield section("decisions", "Decisions", *decisions(own.evaluation.asked, figures))
        if own.scored and (others := [figures[side] for side in own.evaluation.names]):
            parts = [part for other in others for part in comparison(next(iter(models)), other)]
            yield section(f"comparison-{number}", f"Comparison{suffix}", *parts)
        if column := own.evaluation.asked.by:
            yield section(f"segments-{number}", f"Segments{suffix}", *segments(column, figures))
    if own.scored:
        parts = [importance(models, label) for label in range(len(targets))]
        yield section("importance", "Importance", *parts)
    yield section("drift", "Drift", drift(own), score_drift(own)[0])
    yield section("training", "Training", learning_curves(models))
    yield section("time", "Time", timing(own.table.model.record))
    yield section("manifest", "Manifest", *manifest(models))


def _notices(own: Findings) -> Iterator[str]:
    """Yields what a reader must know before trusting the figures."""
    if text := shortfall(own.figures[0]):
        yield text
    if own.scored and own.sampled < own.rows:
        yield f"The curves rest on a random sample of {own.sampled:,} of the {own.rows:,} rows."
    if not own.scored:
        yield "These rows have no labels, so the page shows how they and their scores have drifted."
    if seen := own.table.model.trained_on(own.table.source.files):
        yield (
            f"By its name and size, the model was trained on "
            f"{listed([*map(own.masking.path, seen)], 3)}. "
            "Expect it to do worse on new rows."
        )
    for field in own.table.table.having("weight"):
        yield f"Rows are weighted by the column {field.name}, except in the drift."
    if score_drift(own)[1] == "shifted":
        yield "The scores have shifted since training."
    if shifted := [one.column for one in own.drifts if one.stability() == "shifted"]:
        yield f"These columns have shifted since training: {listed(shifted)}."
