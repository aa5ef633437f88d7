"""Proposes, for `init`, which columns are numbers, categories or text, and which no inputs."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from guagua_py.config import Settings, read_options
from guagua_py.errors import InputError
from nn.data.cells import DURATION, CellRules, with_formats
from nn.data.columns import Vocabulary, listed
from nn.data.encode.field import Field
from nn.data.encode.kinds import CATEGORY, NUMBER
from nn.data.read.options import InputOptions, class_entry
from nn.data.read.preview import Preview
from nn.data.read.reader import BadRows, CellType, Guess, Tally
from nn.data.read.sampled import Excerpt, excerpt_of
from nn.data.read.schema import is_index, numbered, require_flat
from nn.data.read.table import Table
from nn.data.read.text import MISSING_MARKERS
from nn.data.spellings import amount, currencies
from nn.data.time_formats import choice_among, find_formats
from nn.data.times import ISO
from nn.tools.column_checks import is_free_text, is_key

CELLS_READ = 2_000_000

_STRAY_SHARE = 0.02
_MOST_CODES = 20
_MOST_PLACED = 12  # Finding a cell's line takes a reading of the table.
_PLAIN_MARKERS = {"?", "\\n", "null", "n/a", "#n/a", "<na>", "nan"}
_ERROR = re.compile(
    r"#[^\s\d]\S{1,14}[!?]|#(N/[ABD]|NV|ERROR)|##+|Err:\d+|[-+]?(?i:inf|infinity|∞)"
)
"""This matches what spreadsheets in any language, and programs, write for a failed formula."""
_DATE = re.compile(
    r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}([ T].*)?|\d+:\d\d(:\d\d.*)?"
    r"|(\d\d?\w*\.?[- ][^\W\d]{3,9}|[^\W\d]{3,9}\.? \d\d?\w*)[.,]?[- ](19|20)\d\d( .*)?"
)
_AMOUNT = re.compile(r"[-+($€£¥\u2212 ]*\d[\d.,' \u00a0\u202f]*[%$€£¥)\- ]*")

_Cells = dict[str, Counter[str]]
"""This counts the rows of each text in each column."""


@dataclass
class Advice:
    """Collects the settings that `init` proposes, and what it warns of."""

    settings: Settings
    """These are the given settings, with the guesses so far as their defaults."""
    guesses: dict[str, Guess] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """These are the doubts that the user has to settle."""
    hints: list[str] = field(default_factory=list)
    """These point to settings that may give a better model."""
    left_out: dict[str, str] = field(default_factory=dict)
    """This says of each column that the guesses ignore why it can be no input."""
    basis: str = ""
    """This says how much of the table was read."""

    @property
    def options(self) -> InputOptions:
        return read_options(InputOptions, self.settings)

    @property
    def warnings(self) -> list[str]:
        left_out = (f"Column {name} {why}. It is left out." for name, why in self.left_out.items())
        return [*self.notes, *left_out]

    def leave_out(self, name: str, reason: str) -> None:
        """Proposes to ignore the column, or only notes it if the user has chosen the inputs."""
        if self.settings.is_given("input.ignore") or self.settings.is_given("input.features"):
            return self.doubt(name, reason)
        self.left_out[name] = reason

    def doubt(self, name: str, reason: str) -> None:
        self.notes.append(f"Column {name} {reason}. Consider guagua.input.ignore.")

    def propose_ignoring(self) -> None:
        lines = (f"Column {name} {reason}." for name, reason in self.left_out.items())
        self.propose("input.ignore", list(self.left_out), "\n".join(lines))

    def propose(self, key: str, value: Any, reason: str) -> None:
        if value != [] and not self.settings.is_given(key):
            self.guesses[key] = Guess(value, reason)
            self.settings = self.settings.with_defaults({key: value})

    def amend(self, key: str, text: str | None, reason: str) -> None:
        """Proposes a value that takes in the given one, if there is one."""
        self.guesses[key] = Guess(text, reason)
        self.settings = self.settings.with_values({key: text})

    def excerpt(self, preview: Preview, table: Table, bad_rows: BadRows) -> Excerpt:
        return excerpt_of(self.options, preview, table, bad_rows, CELLS_READ)


def type_columns(advice: Advice, preview: Preview) -> None:
    """Proposes markers, formats, categories and classes, and leaves out what can be no input."""
    known = preview.columns(preview.names or numbered(preview.width))
    vocabulary, wanted = Vocabulary(known), advice.options.fitting.labels or ()
    labels = [known[vocabulary.require(name, "--label", preview.head.path)] for name in wanted]
    require_flat(preview, labels)
    cells, infinities, is_whole = _count_cells(
        advice, preview, [*labels, *_inputs(advice, preview, labels)]
    )
    with_gaps = {name for name, counts in cells.items() if counts.pop("", 0)}
    is_number = preview.dialect.is_number
    words = {
        name: Counter({text: n for text, n in counts.items() if not is_number(text)})
        for name, counts in cells.items()
    }
    amounts = _take_amounts(advice, preview, words, cells)
    unmarked = {
        name: Counter({text: n for text, n in counts.items() if not _may_be_marker(text)})
        for name, counts in cells.items()
        if name not in labels
    }
    times = take_times(advice, unmarked)
    markers = _markers(words, cells, times, with_gaps)
    markers += sorted({x for found in infinities.values() for x in found}.difference(markers))
    advice.propose("input.missing", markers, "These stand for missing cells.")
    categorical, rules = [], CellRules(advice.options.missing)
    free, declared = [], Vocabulary(advice.options.text)
    errors = {
        name: [x for x in texts if _ERROR.fullmatch(x) and x in rules.of(name).missing]
        for name, texts in (words | infinities).items()
    }
    _note_cells(advice, preview, amounts, errors)
    for name, counts in cells.items():
        for marker in rules.of(name).missing:
            del counts[marker], words[name][marker]
        if name in labels:
            if len(labels) == 1 and words[name].total() > counts.total() / 2:
                _join_spellings(advice, counts)
        elif name in times or declared.find(name) is not None:
            continue
        elif not counts:
            advice.leave_out(name, "is empty")
        elif _has_only_strays(counts, words[name]):
            continue
        elif _may_propose_text(advice, name, words[name]) and is_free_text(name, counts):
            free.append(name)
        elif words[name] or any(re.fullmatch(r"0\d+", text) for text in counts):
            categorical.append(name)
            if why := _why_no_category(counts, words[name], is_whole):
                advice.leave_out(name, why)
    advice.propose_ignoring()
    kept = [name for name in categorical if name not in advice.left_out]
    reason = "These hold text. Add any column whose numbers are codes, not amounts."
    advice.propose("input.categorical", kept, reason)
    advice.propose("input.text", free, "These hold free text, whose words recur more than it does.")


def _may_propose_text(advice: Advice, name: str, words: Counter[str]) -> bool:
    is_named = Vocabulary(advice.options.categorical).find(name) is not None
    return not (
        is_named or advice.settings.is_given("input.text") or _are_dates(words, words.total())
    )


def _are_dates(words: Counter[str], rows: int) -> bool:
    return sum(n for text, n in words.items() if _DATE.fullmatch(text)) > rows / 2


def _inputs(advice: Advice, preview: Preview, labels: list[str]) -> list[str]:
    """Returns the columns that may be inputs, and leaves out those that their files rule out."""
    options, head = advice.options, preview.head
    known = preview.columns(preview.names or numbered(preview.width))
    vocabulary = Vocabulary(known)
    places = set(range(preview.width)).difference(map(vocabulary.find, preview.partitions))
    if options.features:
        places = {
            vocabulary.require(n, "guagua.input.features", head.path) for n in options.features
        }
    taken = *labels, *options.ignore, options.weight, options.fitting.exposure
    places -= {vocabulary.find(name) for name in taken if name}
    inputs = []
    for place in sorted(places):
        name = known[place]
        if head.types[place : place + 1] == [CellType.OTHER]:
            advice.leave_out(name, "is nested, or holds neither numbers nor text")
        elif head.types[place : place + 1] == [CellType.TIME] and name not in options.categorical:
            continue  # Its type says all that is needed.
        elif (name in head.index_names or is_index(head, name, place)) and not options.features:
            advice.leave_out(name, "is the index of a data frame")
        else:
            inputs.append(name)
    return inputs


def _count_cells(
    advice: Advice, preview: Preview, columns: list[str]
) -> tuple[_Cells, _Cells, bool]:
    """Counts the texts of the columns, but only the infinities of inputs that are typed numbers.

    It also returns whether it read the whole table.
    """
    names, labels = preview.names or numbered(preview.width), advice.options.fitting.labels or ()
    numbers = {name for place, name in enumerate(names) if preview.head.holds_numbers(place)}
    numbers -= set(columns[: len(labels)])
    cells = {name: Counter[str]() for name in columns if name not in numbers}
    infinities = {name: Counter[str]() for name in columns if name in numbers}
    table = preview.table(names, [Field(name, "feature", CATEGORY) for name in cells], "float64")
    bad_rows = Tally()
    excerpt = advice.excerpt(preview, replace(table, keep=[*infinities]), bad_rows)
    for batch in excerpt:
        for name, counts in cells.items():
            counts.update(batch.coded(name).counts())
        for name, counts in infinities.items():
            if (typed := batch.kept[name]).dtype.is_float():
                counts.update(map(str, typed.filter(typed.is_infinite())))
    if bad_rows.count and not excerpt.rows:
        raise InputError(bad_rows.first)
    return cells, infinities, excerpt.is_whole


def _take_amounts(
    advice: Advice, preview: Preview, words: _Cells, cells: _Cells
) -> dict[str, list[str]]:
    """Proposes the format that makes numbers of whole columns, whose amounts are then no words.

    It returns those amounts. A few prices that recur, with no plain number, stay categories.
    """
    found = {}
    for name, counts in cells.items():
        amounts = [t for t in words[name] if amount(t, preview.dialect.decimal) is not None]
        others = [t for t in words[name].keys() - amounts if not _may_be_marker(t)]
        rows, is_mixed = counts.total(), len(words[name]) < len(counts)
        is_numeric = sum(counts[text] for text in others) <= max(1, _STRAY_SHARE * rows)
        is_numeric &= len(currencies(amounts)) < 2
        if amounts and is_numeric and (is_mixed or len(counts) > min(_MOST_CODES, rows / 2)):
            found[name] = amounts
    if not found or advice.settings.is_given("input.number.format"):
        return {}
    example = next(iter(found.values()))[0]
    advice.propose("input.number.format", "spreadsheet", f"Numbers are written as {example}.")
    for name, amounts in found.items():
        for text in amounts:
            del words[name][text]
    return found


def _may_be_marker(text: str) -> bool:
    return text.casefold() in MISSING_MARKERS or bool(_ERROR.fullmatch(text))


def _markers(words: _Cells, cells: _Cells, times: list[str], with_gaps: set[str]) -> list[str]:
    """Finds the missing markers. A word such as `none` is one only among numbers or times."""
    columns, levels = dict[str, list[str]](), set[str]()
    for name, texts in words.items():
        known = set(filter(_may_be_marker, texts))
        is_numeric = texts.total() - sum(texts[t] for t in known) < (cells[name] - texts).total()
        for text in known:
            if is_numeric or name in times or text.casefold() in _PLAIN_MARKERS:
                columns.setdefault(text, []).append(name)
            # R writes every gap as NA, which is a level beside empty cells, or codes such as EU.
            elif text != "NA" or name in with_gaps or sum(map(_is_like_na, texts)) > 1:
                levels.add(text)
    own = [f"{name}={text}" for text in sorted(levels) for name in columns.get(text, ())]
    return [*sorted(columns.keys() - levels), *own]


def _is_like_na(text: str) -> bool:
    return bool(re.fullmatch("[A-Z]{2}|EMEA|APAC|LATAM", text))


def _note_cells(
    advice: Advice,
    preview: Preview,
    amounts: Mapping[str, list[str]],
    errors: Mapping[str, list[str]],
) -> None:
    """Names each column's first amount and first error, with the setting that takes it."""
    notes = [
        (name, text, f"is read as {amount(text, preview.dialect.decimal):.15g}", "number.format")
        for name, (text, *_) in amounts.items()
    ]
    notes += [(name, x[0], "is taken as missing", "missing") for name, x in errors.items() if x]
    for number, (name, text, meaning, key) in enumerate(notes):
        place = _place_of(advice, preview, name, text) if number < _MOST_PLACED else None
        place = place or f"Column {name}"
        advice.notes.append(f"{place}: {text!r} {meaning}, by guagua.input.{key}.")


class _Search(BadRows):
    """Keeps the place of the first bad row whose message quotes this cell."""

    def __init__(self, text: str) -> None:
        super().__init__(0)
        self._cause = f": {text!r} is "
        self.place: str | None = None

    def add(self, describe: Callable[[], str]) -> None:
        if not self.place and self._cause in (message := describe()):
            self.place = message.partition(self._cause)[0]


def _place_of(advice: Advice, preview: Preview, name: str, text: str) -> str | None:
    """Finds a cell by reading its column as plain numbers, among which it is a bad one."""
    names, search = preview.names or numbered(preview.width), _Search(text)
    table = preview.table(names, [Field(name, "feature", NUMBER)], "float64")
    table = replace(table, dialect=replace(table.dialect, missing=[], is_formatted=False))
    for _ in advice.excerpt(preview, table, search):
        if search.place:
            break
    return search.place


def _has_only_strays(counts: Counter[str], words: Counter[str]) -> bool:
    """Returns whether the words among a column's numbers are rare enough to be bad rows.

    Several amounts such as `1,25,0` never are, since skipping those would skip the large values.
    """
    rows, numbers = counts.total(), len(counts - words)
    is_rare = 0 < words.total() <= max(1, _STRAY_SHARE * rows)
    has_amounts = sum(n for text, n in words.items() if _AMOUNT.fullmatch(text)) > 1
    return is_rare and numbers > min(_MOST_CODES, rows / 2) and not has_amounts


def _why_no_category(counts: Counter[str], words: Counter[str], is_whole: bool) -> str | None:
    """Returns why a column with text in it is no category, or None if it is one."""
    rows, example = counts.total(), next(iter(words), "")[:40]
    if _are_dates(words, rows):
        return (
            f"holds dates or times, such as {example!r}, in no known format: write them as "
            "2024-01-31 13:45:00, or add COLUMN=PATTERN to guagua.input.time.format"
        )
    if len(signs := currencies(filter(_AMOUNT.fullmatch, words))) > 1 and len(counts) > _MOST_CODES:
        return f"holds amounts in several currencies ({listed(sorted(signs))}): convert them to one"
    amounts = rows - words.total() + sum(n for t, n in words.items() if _AMOUNT.fullmatch(t))
    if words and amounts > 0.8 * rows and len(counts) > min(_MOST_CODES, rows / 2):
        return (
            f"holds amounts, but {example!r} is not a plain number: rewrite such cells, or list "
            "them in guagua.input.missing"
        )
    if is_key(np.fromiter(counts.values(), int), is_whole):
        return f"has {len(counts):,} values in {rows:,} rows, like a row's own key"
    return None


def _join_spellings(advice: Advice, counts: Counter[str]) -> None:
    groups: dict[str, list[str]] = {}
    for text, _ in counts.most_common():
        groups.setdefault(text.casefold().rstrip("."), []).append(text)
    if len(groups) < len(counts):
        classes = [class_entry(*group) for _, group in sorted(groups.items())]
        advice.propose("input.classes", classes, "A | joins the spellings of one class.")


def take_times(advice: Advice, cells: Mapping[str, Counter[str]]) -> list[str]:
    """Proposes the columns of times and each one's format. Returns the columns that it settles."""
    options, categories = (
        advice.options,
        Vocabulary([*advice.options.categorical, *advice.options.text]),
    )
    declared, rules = Vocabulary(options.times), options.dialect.cell_rules(options.decimal)
    cells = {name: cells[name] for name in cells if categories.find(name) is None}
    times, formats, settled = [], dict[str, str](), []
    for name, found in find_formats(cells, rules, options.times).items():
        is_declared = declared.find(name) is not None or rules.of(name).is_own_format
        is_duration = found[0].unit == DURATION
        if options.times and not (is_declared or is_duration):
            continue
        settled.append(name)
        if len(found) > 1:
            if not is_declared:
                advice.leave_out(name, choice_among(name, found))
            continue
        times += [] if is_duration else [name]
        formats |= {} if str(found[0]) == ISO else {name: str(found[0])}
    if formats and (text := with_formats(options.time_format, formats)) != options.time_format:
        reason = "No other format fits. A duration, or a time of day, is a number of seconds."
        advice.amend("input.time.format", text, reason)
    advice.propose(
        "input.times", times, "These give their trend, cycles and the gaps between them."
    )
    return settled
