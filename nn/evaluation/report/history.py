"""Writes the sections about the job that made a model: its curves, its time and its manifest."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from guagua_py.config import PREFIX
from nn.data.columns import listed
from nn.data.encode.kinds.category import FEW_LEVELS
from nn.data.read.source import TableSnapshot
from nn.evaluation.report.findings import MASK, Findings, Masking
from nn.evaluation.report.markup import (
    Content,
    Line,
    absent,
    bar,
    card,
    chart,
    folded_table,
    guide,
    legend,
    table,
    tag,
)
from nn.evaluation.report.performance import COLOURS
from nn.formats.model_file import identity
from nn.model.model import Model
from nn.model.scorer import Record

_PHASES = "loading", "computing", "encoding", "waiting", "merging"
_LISTS_OF_CLASSES = "input.classes", "nn.class.weights"
_UNRECORDED = "not recorded"


def learning_curves(models: Mapping[str, Findings]) -> Element:
    lines = []
    for (name, one), colour in zip(models.items(), COLOURS, strict=False):
        record = one.table.model.record
        if not record.get("history"):
            continue
        at, train, validation = np.array(record["history"], float).T
        owner = f"{name}, " if len(models) > 1 else ""
        lines += [
            Line(f"{owner}validation", colour, at, validation),
            Line(f"{owner}training", f"{colour}.faint", at, train),
        ]
        if colour == COLOURS[0] and (best := record.get("best_iteration")):
            ends = np.nanmin([train, validation]), np.nanmax([train, validation])
            # The history lists weights under the iteration in which their validation ended.
            place = at[min(np.searchsorted(at, best), len(at) - 1)]
            lines.append(guide(f"the weights kept, from iteration {best:,}", (place, place), ends))
    if not lines:
        return absent("This model keeps no history of its training.")
    caption = (
        "With mini-batches the training loss is that of one batch under dropout, so it is noisy."
    )
    return card("Learning curves", caption, chart(lines, "Iteration", "Loss", 940))


def timing(record: Record) -> Element:
    if not (spent := record.get("timing")):
        return absent(
            "The job's time was not recorded. To see where it goes, train with "
            f"{PREFIX}statistics.enable=true."
        )
    seconds = spent["seconds"]
    longest = max(sum(role.values()) for role in seconds.values()) or 1
    phases = [phase for phase in _PHASES if any(phase in role for role in seconds.values())]
    rows: list[list[Content]] = []
    for name, role in seconds.items():
        parts = (bar(role[p] / longest, p, f"{p}: {role[p]:.2f} s") for p in phases if p in role)
        figures = (f"{role[phase]:,.2f}" if phase in role else "" for phase in phases)
        sent = _size(spent["bytes"][name]) if name in spent["bytes"] else ""
        rows.append([name, tag("td.bars", tag("div.stack", *parts)), *figures, sent])
    caption = f"Seconds over {spent['rounds']:,} rounds. The bottleneck was {spent['bottleneck']}"
    caption += f", and the slowest was {one}." if (one := spent.get("slowest_worker")) else "."
    listing = folded_table(["Role", "", *map(str.title, phases), "Sent"], rows, "numbers.timing")
    return card("Where the time went", caption, listing, legend((p, p) for p in phases))


def manifest(models: Mapping[str, Findings]) -> list[Element]:
    facts = [_facts(one) for one in models.values()]
    settings = [_settings(one) for one in models.values()]
    names = ["", *models] if len(models) > 1 else []
    parts = [card("Model", "What was trained, and on what.", _side_by_side(names, facts))]
    if any(settings):
        differing = [
            {key: text for key, text in one.items() if len({s.get(key) for s in settings}) > 1}
            for one in settings
        ]
        every = tag("details", tag("summary", "All settings"), _side_by_side(names, settings))
        caption = "Those that can change the result. Unset ones are left out."
        if any(differing):
            caption += " The models differ in these:"
        shown = _side_by_side(names, differing) if any(differing) else None
        parts.append(card("Settings", caption, shown, every))
    return parts


def _side_by_side(titles: Sequence[str], columns: Sequence[dict[str, str]]) -> Element:
    keys = dict.fromkeys(key for column in columns for key in column)
    return table(titles, ([key, *(c.get(key, "") for c in columns)] for key in keys), "facts")


def _facts(findings: Findings) -> dict[str, str]:
    model, masking = findings.table.model, findings.masking
    record, files = model.record, findings.table.source.files
    widths = [str(operation.width) for operation in model.program.operations]
    shape = "-".join(widths) if model.program.layers else f"a graph of {len(widths)} vertices"
    rows = ", ".join(f"{count:,} ({part})" for part, count in record.get("rows", {}).items())
    hyper = (
        f"{key.replace('_', ' ')} {_short(value)}"
        for key, value in record.get("recipe", {}).items()
    )
    labels = (
        f"{one.column}: {one.aim}" + (f" ({_classes(one.classes)})" if one.classes else "")
        for one in model.encoder.targets
    )
    bags = f" in {len(model.bags)} bags" if len(model.bags) > 1 else ""
    return {
        "File": findings.model_path,
        "SHA-256 of the model": identity(model),
        "Label": "; ".join(labels),
        "Columns": listed(model.feature_names, 30),
        "Network": f"{shape}, {model.weights.size:,} weights{bags}",
        "SHA-256 of the weights": hashlib.sha256(model.weights.tobytes()).hexdigest(),
        "Training files": _files(record.get("files", ()), masking) or _UNRECORDED,
        "Training rows": rows or _UNRECORDED,
        **_lineage(model, masking),
        "Hyperparameters": ", ".join(hyper) or _UNRECORDED,
        "Seed": str(model.settings.get("nn.seed", _UNRECORDED)),
        "Trained with": f"guagua-py {record['release']}" if "release" in record else _UNRECORDED,
        "Measured on": _files([(file.path, file.size) for file in files], masking),
    }


def _classes(names: Sequence[str]) -> str:
    return listed(names) if len(names) <= FEW_LEVELS else f"{len(names):,} classes"


def _lineage(model: Model, masking: Masking) -> dict[str, str]:
    record, settings = model.record, model.settings
    snapshots = {part: TableSnapshot(**one) for part, one in record.get("snapshots", {}).items()}
    fingerprints = (f"{value} ({part})" for part, value in record.get("fingerprints", {}).items())
    facts = {
        "Fingerprint of the rows": ", ".join(fingerprints) or _UNRECORDED,
        "Training filter": masking.condition(settings.get("input.where")),
        "Validation filter": masking.condition(settings.get("validation.where")),
        "TableSnapshot": "; ".join(f"{one} ({part})" for part, one in snapshots.items()),
        "SHA-256 of the parent model": record.get("parent"),
    }
    if fitted := record.get("calibration"):
        factors = ", ".join(f"{factor:.4g}" for factor in model.calibration)
        facts["Calibration"] = (
            f"The odds of the model {fitted['model']} times {factors}, to fit {fitted['rows']:,} "
            f"rows of {_files(fitted['files'], masking)}"
            + (f" where {masking.condition(fitted['where'])}" if fitted["where"] else "")
        )
    return {name: text for name, text in facts.items() if text}


def _settings(findings: Findings) -> dict[str, str]:
    def text(key: str, value: object) -> str:
        if key.endswith(".where"):
            return findings.masking.condition(str(value))
        if isinstance(value, list):
            if key in _LISTS_OF_CLASSES and len(findings.table.model.classes) > FEW_LEVELS:
                return MASK
            return ", ".join(text(key, one) for one in value)
        return str(value).lower() if isinstance(value, bool) else findings.masking.path(str(value))

    settings = sorted(findings.table.model.settings.items())
    return {PREFIX + key: text(key, value) for key, value in settings if value not in (None, [])}


def _files(files: Sequence[Sequence[Any]], masking: Masking) -> str:
    return listed([f"{masking.path(name)} ({_size(size)})" for name, size in files], 5)


def _size(count: int) -> str:
    power = min(max(int(count).bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:,.1f} {' KMGT'[power]}iB" if power else f"{count} B"


def _short(value: object) -> object:
    return f"{value:.6g}" if isinstance(value, float) else value
