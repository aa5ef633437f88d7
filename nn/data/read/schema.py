"""Gives each column of a previewed table its role, for training or for scoring."""

import logging
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from guagua_py.errors import InputError
from nn.data.columns import Vocabulary, listed
from nn.data.encode.field import Field
from nn.data.encode.kinds import CATEGORY, NUMBER, TEXT, TIME
from nn.data.read.options import InputOptions
from nn.data.read.preview import Preview
from nn.data.read.reader import CellType, TableHead
from nn.data.read.table import Table

log = logging.getLogger("guagua")

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")


class NoInputsError(InputError):
    """No column of the table can be an input."""


def training_table(
    preview: Preview, options: InputOptions, precision: str, inputs: int | None
) -> Table:
    """Makes the table that a job reads. `inputs` is the configured number of features, if any."""
    head = preview.head
    names = preview.names or numbered(preview.width)
    known = preview.columns(names)
    vocabulary = Vocabulary(known)

    def columns(key: str, wanted: Sequence[str]) -> list[str]:
        return [known[vocabulary.require(name, f"guagua.{key}", head.path)] for name in wanted]

    declared, exposure = options.named_categories, options.fitting.exposure
    try:
        labels = columns("input.label", options.fitting.labels or names[:1])
        weights = columns("input.weight", [options.weight] if options.weight else [])
        exposures = columns("input.exposure", [exposure] if exposure else [])
        ignored = columns("input.ignore", options.ignore)
        chosen = columns("input.features", options.features or ())
        categorical = set(columns("input.categorical", declared))
        times = set(columns("input.times", options.times))
        texts = set(columns("input.text", options.text))
    except InputError as error:
        raise InputError(f"{error} {head.naming_hint}".strip()) from None
    claimed = [*labels, *weights, *exposures, *ignored]
    if len(set(claimed)) < len(claimed):
        raise InputError(
            "A column stands twice among guagua.input.label, .weight, .exposure and .ignore."
        )
    if both := sorted(times & {*categorical, *labels, *weights}):
        raise InputError(f"guagua.input.times has {both[0]}, which is a category, label or weight.")
    if both := sorted(texts & {*categorical, *times, *labels, *weights}):
        raise InputError(
            f"guagua.input.text has {both[0]}, which is a category, time, label or weight."
        )
    types = zip(names, head.types, strict=False)
    times |= {name for name, stored in types if stored is CellType.TIME} - categorical
    if both := [name for name in chosen if name in (*labels, *weights)]:
        raise InputError(f"guagua.input.features has {both[0]}, which is the label or the weight.")
    require_flat(preview, [name for name in (*labels, *weights) if name not in categorical])
    taken = set(claimed)
    features = [name for name in dict.fromkeys(chosen or names) if name not in taken]
    if not chosen:
        features = _usable(preview, names, features, categorical | texts)
    if inputs and len(features) > inputs and preview.dialect.ignore_extra and not head.header:
        features = features[:inputs]
        names = names[: 1 + max(map(vocabulary.find, [*claimed, *features]))]
    if inputs and len(features) != inputs:
        raise InputError(
            f"{head.place}: {inputs} inputs configured, "
            f"{len(features)} features found. Change guagua.nn.input.nodes, "
            "or see guagua.input.ignore and guagua.input.extra.columns."
        )
    if not features:
        advice = f"Check guagua.input.delimiter, which is {preview.dialect.delimiter!r}."
        if head.types or len(names) > 1:
            advice = f"Its columns ({listed(names)}) are the label, the weight, ignored or nested."
        raise NoInputsError(f"{head.place}: no column is left as an input. {advice}")
    if len(declared) < len(options.categorical):
        later = slice(1 if len(head.rows) > 1 else 0, None)  # A header must not decide.
        categorical |= {
            n for n in features if preview.share_of_numbers(n, vocabulary.find(n), later) == 0
        }
    kinds = (
        dict.fromkeys(categorical, CATEGORY)
        | dict.fromkeys(times, TIME)
        | dict.fromkeys(texts, TEXT)
    )
    fields = [Field(name, "feature", kinds.get(name, NUMBER)) for name in features]
    for name in exposures:  # It keeps its place among the columns, by which arrays are scored.
        before = sum(vocabulary.find(one) < vocabulary.find(name) for one in features)
        fields.insert(before, Field(name, "exposure", NUMBER))
    for number, name in enumerate(labels):
        place = vocabulary.find(name)
        fields.append(_label(preview, options, name, number, place, name in categorical))
    fields += [Field(name, "weight", NUMBER) for name in weights]
    if exposures and not all(field.is_unsigned for field in fields if field.role == "label"):
        raise InputError(
            "guagua.input.exposure needs guagua.nn.loss=poisson or tweedie, and "
            "guagua.nn.task=regression."
        )
    table = preview.table(names, fields, precision)
    _require_data_first(preview, table)
    return table


def require_flat(preview: Preview, columns: Sequence[str]) -> None:
    types = dict(zip(preview.names or (), preview.head.types, strict=False))
    if nested := [name for name in columns if types.get(name) is CellType.OTHER]:
        raise InputError(
            f"{preview.head.path}: the column {nested[0]!r} is nested or holds bytes, so it cannot "
            "be the label or the weight. Name a column of numbers or text."
        )


def is_index(head: TableHead, name: str, place: int) -> bool:
    """In text, pandas and R write the index first and give it no name."""
    is_unnamed = (head.header or [])[:1] in ([""], ["Unnamed: 0"]) and name in ("1", "Unnamed: 0")
    return (place == 0 and is_unnamed) or bool(_UNNAMED_INDEX.fullmatch(name))


def _usable(
    preview: Preview, names: list[str], features: list[str], categorical: set[str]
) -> list[str]:
    """Leaves out partition and nested columns, an index, and the one after a closing delimiter."""
    head, partitions = preview.head, Vocabulary(preview.partitions)
    features = [name for name in features if partitions.find(name) is None]
    # Bytes that the user calls categories are taken at that word.
    types = {n: kind for n, kind in zip(names, head.types, strict=False) if n not in categorical}
    if nested := [name for name in features if types.get(name) is CellType.OTHER]:
        log.warning("Left out, since they hold neither numbers nor text: %s.", listed(nested))
    if indexes := [n for at, n in enumerate(names) if is_index(head, n, at) and n in features]:
        log.warning("Left out, since a data frame saved its index there: %s.", listed(indexes))
        features = [name for name in features if name not in indexes]
    has_closing = head.header and not head.header[-1]
    is_empty = has_closing and head.share_of_numbers(len(names) - 1, preview.dialect) is None
    left_out = {*nested, names[-1]} if is_empty else set(nested)
    return [name for name in features if name not in left_out]


def _label(
    preview: Preview,
    options: InputOptions,
    name: str,
    number: int,
    place: int,
    is_categorical: bool,
) -> Field:
    """Makes the field of the label that has this `number` among labels and `place` in a row."""
    task = options.fitting.task(number)
    classes, positive = (None, None) if number else (options.spellings, options.fitting.positive)
    if task == "regression" and classes:
        raise InputError("guagua.input.classes is set, but guagua.nn.task is regression.")
    if preview.head.types[place : place + 1] == [CellType.BOOLEAN] and positive in ("0", "1"):
        classes = classes or {"0": "0", "1": "1"}
    if task or classes or is_categorical or positive:
        is_number = task == "regression"
    else:
        is_number = (share := preview.share_of_numbers(name, place)) is None or share >= 0.5
    kind = NUMBER if is_number else CATEGORY
    is_unsigned = is_number and bool(options.fitting.power)
    return Field(name, "label", kind, classes, options.missing_labels == "mask", is_unsigned)


def scoring_table(
    preview: Preview,
    trained: Sequence[Field],
    layout: Sequence[str],
    keep: Collection[str],
    needs_labels: bool,
    precision: str,
) -> Table:
    """Makes the table for a model with the `trained` fields, whose own table had this `layout`."""
    head = preview.head
    features = [field for field in trained if field.is_input or field.role == "context"]
    unlabelled = [
        name for name in layout if all(f.name != name or f.role != "label" for f in trained)
    ]
    names = preview.names and _in_order_of(head, preview.names)
    if names is None:
        is_named = list(layout) != numbered(len(layout))
        if preview.width == len(unlabelled) and is_named and not needs_labels:
            names = unlabelled
        elif preview.width == len(layout) or (
            preview.width > len(layout) and preview.dialect.ignore_extra
        ):
            names = list(layout)
        else:
            raise InputError(
                f"{head.path}, line {head.line}: {len(layout)} fields expected, {preview.width} "
                f"found. The model knows the columns {listed(layout)}; name this file's in "
                "guagua.input.columns."
            )
    width, names = len(names), preview.columns(names)
    vocabulary = Vocabulary(list(names))
    fields = list(features)
    if needs_labels:
        fields += [
            f
            for f in trained
            if f.role == "label" or (f.role == "weight" and vocabulary.find(f.name) is not None)
        ]
    for field in fields:  # Another letter case takes the model's spelling.
        names[vocabulary.require(field.name, "The model", head.path)] = field.name
    kept = kept_names(names, keep, head.path)
    table = preview.table(names[:width], fields, precision)
    _require_data_first(preview, table)
    return replace(table, keep=kept, has_empty_rows=not needs_labels)


def _in_order_of(head: TableHead, names: list[str]) -> list[str]:
    """Orders the names of `input.columns` as the header does, where they respell its own."""
    ours, theirs = (
        [re.sub(r"[\W_]", "", n.casefold()) for n in x] for x in (names, head.header or ())
    )
    if all(theirs[place] == name for place, name in enumerate(ours) if name in theirs):
        return names
    if sorted(ours) != sorted(theirs) or len(set(ours)) < len(ours):
        raise InputError(
            f"{head.path} has the columns {listed(head.header or [])}, which are in another order "
            f"than {listed(names)}. Name them in this file's order in guagua.input.columns."
        )
    return [names[ours.index(name)] for name in theirs]


def kept_names(names: Sequence[str], keep: Collection[str], path: str) -> list[str]:
    """Finds further columns to read. If `keep` is a dict, it has the flag that asks for each."""
    vocabulary, flags = Vocabulary(names), keep if isinstance(keep, Mapping) else {}
    places = (vocabulary.require(name, flags.get(name, "--keep"), path) for name in keep)
    return list(dict.fromkeys(names[place] for place in places))


def numbered(count: int) -> list[str]:
    """Returns the names of columns that have none of their own."""
    return [str(number) for number in range(1, count + 1)]


def _require_data_first(preview: Preview, table: Table) -> None:
    """Refuses a first row of text that has words in every column of numbers."""
    head, dialect = preview.head, preview.dialect
    if not head.rows:
        return
    places = table.numeric_places[:50]
    numeric = [place for place in places if head.share_of_numbers(place, dialect, slice(1, 100))]
    first = [head.share_of_numbers(place, dialect, slice(1)) for place in numeric]
    # A label or a period is no column of numbers, yet its number shows that the row is data.
    others = range(min(len(head.rows[0]), 50))
    has_number = any(first) or any(head.share_of_numbers(n, dialect, slice(1)) for n in others)
    names = [name.casefold() for name in table.names]
    is_header = [cell.strip().casefold() for cell in head.rows[0]] == names
    if (is_header and not head.header and preview.names) or (
        first.count(0) > (len(first) > 1) and not has_number
    ):
        remedy = "header=true"
        if head.header:
            remedy = "skip.lines to pass over the title above it"
        elif None in first:
            remedy += ", and guagua.input.skip.lines for any title"
        column = numeric[first.index(0)] if 0 in first else 0
        raise InputError(
            f"{head.place}, column {column + 1}: {head.rows[0][column][:60]!r} "
            f"is not a number, and the line looks like a header. Set guagua.input.{remedy}."
        )
