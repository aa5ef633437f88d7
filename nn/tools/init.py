"""Proposes settings for a table, each with its reason."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from guagua_py.config import Settings
from guagua_py.errors import InputError
from guagua_py.storage import Storage
from nn.data.columns import KEY_NAME, Vocabulary, as_number, listed
from nn.data.encode.encoder import Target
from nn.data.encode.field import Field, summarise_columns
from nn.data.encode.kinds import NUMBER, TIME
from nn.data.encode.kinds.category import is_identifier
from nn.data.encode.labels import fit_target, label_counts, stray_labels
from nn.data.history.choice import history_hint
from nn.data.profile.levels import LevelSummary
from nn.data.profile.statistics import Statistics
from nn.data.read.options import class_entry
from nn.data.read.preview import Preview, guess_settings, preview_files, select
from nn.data.read.reader import CellType, Tally, no_good_rows
from nn.data.read.sampled import with_column_types, with_time_formats
from nn.data.read.schema import NoInputsError, training_table
from nn.data.read.table import Table
from nn.data.read.table_files import TABLE_PREFIX, find_files
from nn.data.sampling import Sample
from nn.tools.column_checks import Suspicion, suspicion, why_codes
from nn.tools.column_types import Advice, type_columns

_MOST_BAD_SHARE = 0.5
_AFFIRMATIVE = {"1", "true", "t", "yes", "y"}


def advise(settings: Settings, patterns: Sequence[str]) -> Advice:
    """Reads the table twice: as text, to type its columns, and then as training would."""
    advice, storage = Advice(settings), Storage(settings)
    for key, guess in guess_settings(storage, advice.options, patterns).items():
        advice.propose(key, guess.value, guess.reason)
    found = find_files(storage, advice.options, patterns)
    where = "guagua.input.where", advice.options.where
    held_out = "guagua.validation.where", settings["validation.where"]
    selection = select(where) if settings["validation.dir"] else select(where, unless=held_out)

    def training_rows() -> Preview:
        options = advice.options
        return preview_files(storage, options, found, selection, options.named_columns)

    preview = training_rows()
    type_columns(advice, preview)
    _note_partitions(advice, preview)
    try:
        _judge_rows(advice, training_rows())
    except NoInputsError as error:
        raise InputError(" ".join([str(error), *advice.warnings])) from None
    is_table = patterns[0].startswith(TABLE_PREFIX)
    name = re.split(r"[.:]", PurePosixPath(patterns[0]).name)[-1 if is_table else 0]
    stem = re.sub(r"[^\w-]", "", name)
    advice.propose("nn.output", f"out/{stem or 'model'}.safetensors", "Where the model goes.")
    return advice


def _note_partitions(advice: Advice, preview: Preview) -> None:
    named = Vocabulary(advice.options.named_columns)
    if unused := [name for name in preview.partitions if named.find(name) is None]:
        advice.notes.append(
            f"The partition columns ({listed(unused)}) are no inputs unless guagua.input.features "
            "names them. They can choose rows in guagua.input.where and guagua.validation.where."
        )


def _judge_rows(advice: Advice, preview: Preview) -> None:
    """Proposes the task and an allowance of bad rows, and looks for suspicious columns."""
    options = with_column_types(preview, advice.options)
    table = with_time_formats(preview, options, training_table(preview, options, "float64", None))
    table = replace(table, skips_unlabelled=bool(advice.settings["history.entities"]))
    sample, bad_rows = Sample(), Tally()
    excerpt = advice.excerpt(preview, table, bad_rows)
    statistics = summarise_columns(table.fields, map(sample.add, excerpt))
    total = excerpt.rows + bad_rows.count
    if not excerpt.rows or bad_rows.count > _MOST_BAD_SHARE * total:
        if bad_rows.count:
            raise InputError(bad_rows.first)
        raise no_good_rows(preview.head.path, options.where)
    labels = table.having("label")
    if len(labels) == 1 and _propose_two_classes(advice, labels[0], statistics):
        return _judge_rows(advice, preview)
    advice.basis = f"all {total:,} rows" if excerpt.is_whole else f"a sample of {total:,} rows"
    if bad_rows.count:
        reason = f"{bad_rows.count:,} of {advice.basis} are bad. The first: {bad_rows.first}"
        reason += "" if excerpt.is_whole else " The whole table will need a larger allowance."
        advice.propose("input.bad.rows", bad_rows.count, reason)
        advice.notes.append(reason)
    target, *others = (
        fit_target(one, number, statistics, options.fitting) for number, one in enumerate(labels)
    )
    if not others:
        _describe_label(advice, target, labels[0], statistics)
    truth, columns = target.apply(sample.batch()), sample.columns()
    types, codes = zip(table.names, preview.head.types, strict=False), dict[str, str]()
    texts = {name for name, stored in types if stored is CellType.TEXT}
    for one in table.having("feature"):
        values = columns[one.name]
        if one.kind is NUMBER and (
            why := why_codes(one.name, values, one.name in texts, target, truth)
        ):
            codes[one.name] = why
        doubt = suspicion(one, statistics.columns[one.name], values, target, truth)
        # Prices in cents are whole and distinct too, so the name has to agree.
        if doubt is Suspicion.IDENTIFIER and KEY_NAME.fullmatch(one.name):
            advice.leave_out(one.name, doubt)
        elif doubt:
            advice.doubt(one.name, doubt)
    advice.propose_ignoring()
    _describe_identifiers(advice, table, statistics, codes)
    inputs = [one for one in table.having("feature") if one.name not in advice.left_out]
    if any(one.kind is TIME for one in inputs) and not advice.settings["history.entities"]:
        advice.hints += history_hint(inputs, statistics)
    training_table(preview, advice.options, "float64", None)  # Some column must be left.


def _describe_identifiers(
    advice: Advice, table: Table, statistics: Statistics, codes: dict[str, str]
) -> None:
    """Adds the numbers that are codes to the categories, and says which columns are identifiers."""
    names, reason = advice.guesses.get("input.categorical", ([], ""))
    lines = [reason] if reason else []
    for one in table.having("feature"):
        summary = statistics.columns[one.name]
        if one.name in advice.left_out:
            continue
        if one.name in codes:
            names = [*names, one.name]
            lines.append(
                f"The numbers in column {one.name} are taken for codes, {codes[one.name]}."
            )
        elif isinstance(summary, LevelSummary) and is_identifier(summary, advice.options.fitting):
            lines.append(
                f"Column {one.name} is an identifier: its {len(summary):,} values recur, so it "
                "gets counts and label statistics."
            )
    advice.propose("input.categorical", names, "\n".join(lines))


def _propose_two_classes(advice: Advice, label: Field, statistics: Statistics) -> bool:
    """Proposes the classes if that makes bad rows of stray labels, and returns whether it did."""
    counts = label_counts(label, statistics) or Counter()
    if label.classes or advice.options.fitting.tasks or not (strays := stray_labels(counts)):
        return False
    classes = sorted(counts.keys() - strays, key=lambda x: (as_number(x) is None, as_number(x), x))
    reason = f"Other labels ({listed(strays)}) occur once, as those of totals and notes do."
    advice.propose("input.classes", [*map(class_entry, classes)], reason)
    return True


def _describe_label(advice: Advice, target: Target, label: Field, statistics: Statistics) -> None:
    if not target.classes:
        summary = statistics.numbers(label.name)
        reason = f"The label runs from {summary.low:g} to {summary.high:g}."
        return advice.propose(
            "nn.task", [target.task], f"{reason} If those are classes: multiclass."
        )
    counts = label_counts(label, statistics) or Counter()
    shares = [f"{name} ({counts[name]:,} rows)" for name in target.classes]
    advice.propose("nn.task", [target.task], f"The classes are {listed(shares, 30)}.")
    if len(target.classes) == 2 and not advice.settings.is_given("input.classes"):
        positive = target.classes[1]
        if positive.casefold() not in _AFFIRMATIVE and as_number(positive) is None:
            positive = min(reversed(target.classes), key=counts.__getitem__)
        advice.propose("input.positive", positive, "The class that the score is about.")
