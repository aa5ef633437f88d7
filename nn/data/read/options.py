"""Defines the keys that say what a table holds and how it is read, and their typed values."""

import codecs
import re
from dataclasses import dataclass
from typing import Annotated

from guagua_py.config import Given, Key
from guagua_py.errors import InputError
from guagua_py.values import FLAG, FRACTION, TEXT, TEXTS, Kind, choice, integer, list_of, number
from nn.data.columns import spell
from nn.data.encode.kinds.base import EncodingOptions
from nn.data.profile.levels import MAX_CATEGORIES
from nn.data.read.table import Dialect
from nn.data.times import checked_format
from nn.kernels.functions import LOSSES


def _character(text: str) -> str:
    """Parses a character that is given as itself, by name, or as an escape."""
    names = {"tab": "\t", "\\t": "\t", "space": " ", "^a": "\x01", "backslash": "\\"}
    text = text.strip(" ") or " "
    if code := re.fullmatch(r"\\(?:[ux]([0-9a-fA-F]{2,4})|([0-7]{3}))", text):
        text = chr(int(code[1], 16) if code[1] else int(code[2], 8))
    character = names.get(text.lower(), text)
    if len(character) != 1 or character in "\r\n" or character.isdigit():
        raise ValueError(text)
    return character


def _encoding(text: str) -> str:
    try:
        "a".encode(text.strip())
    except LookupError:
        raise ValueError(text) from None
    return text.strip()


_DELIMITER = Kind("one character, `tab`, or an escape such as `\\u0001`", _character)
_TIME_FORMAT = Kind("formats such as `opened=%d/%m/%Y,paid=ms,wait=duration`", checked_format)
_QUOTE = Kind("one character or none", lambda t: "none" if t.strip() == "none" else _character(t))


# fmt: off
DIALECT_KEYS = (
    Key("input.delimiter", _DELIMITER, "|", "What stands between fields."),
    Key("input.header", FLAG, False, "Whether every file starts with the column names."),
    Key("input.skip.lines", integer(0, 10_000), 0, "Lines to skip at each file's top."),
    Key("input.decimal", choice(".", ","), ".", "The decimal mark."),
    Key("input.number.format", choice("plain", "spreadsheet"), "plain",
        "`spreadsheet` also reads `1,234.50`, `$12`, `5%` (as 0.05) and `(3.00)` (as -3)."),
    Key("input.time.format", _TIME_FORMAT, None,
        "How times are written: a pattern with a year, `s`, `ms`, `us` or `ns` from 1970, `excel` "
        "or `duration`. `column=` limits it to a column. If unset, each column's cells decide."),
    Key("input.quote", _QUOTE, '"', "What encloses a field that holds the delimiter."),
    Key("input.escape", _QUOTE, None,
        "What escapes a quote inside quotes, such as `backslash`. "
        "If unset, a backslash where the first rows need that, as Spark's CSV may."),
    Key("input.multiline", FLAG, False,
        "Quoted fields may hold line breaks, so files are not cut into splits. "
        "Such a field among the first rows has the same effect."),
    Key("input.encoding", Kind("an encoding such as `cp1252` or `utf-16`", _encoding), "utf-8",
        "The text encoding."),
    Key("input.missing", TEXTS, [],
        "What marks a missing cell, besides an empty field. `income=NA` does so in one column."),
    Key("input.extra.columns", choice("error", "ignore"), "error",
        "`ignore` drops fields past the expected ones, as Java does."),
    Key("input.columns", TEXTS, None,
        "The column names. If unset: the header, or `.pig_header`, or `1`, `2`, ..."),
)


INPUT_KEYS = (
    Key("input.dir", TEXTS, None, "The table: files, folders or globs, comma-separated."),
    Key("input.table", TEXT, None,
        "`database.table` in Spark's catalog, in place of `input.dir`."),
    Key("input.snapshot", integer(0, 2**63 - 1), None,
        "The version of a Delta or Iceberg table. If unset, the current one, which is recorded."),
    Key("input.uncommitted", TEXTS, None,
        "Hive's `base_*` and `delta_*` folders, or Iceberg's metadata files, that were never "
        "committed, or `none`. Needed only where a table's folders cannot tell."),
    Key("input.where", TEXT, None,
        "An SQL condition on columns, partition columns among them. Only its rows are read."),
    *DIALECT_KEYS,
    Key("input.label", TEXTS, None,
        "The column to predict, or several. The first column if unset."),
    Key("input.classes", TEXTS, None,
        "The first label's classes, if not those in the data. "
        "`|` joins the spellings of one class: `no|N,yes|Y`."),
    Key("input.positive", TEXT, None,
        "The class that `score` is about. If unset, the later of the two."),
    Key("input.missing.labels", choice("error", "mask"), "error",
        "`mask` lets a row with a missing label train the other labels' outputs."),
    Key("input.weight", TEXT, None, "A column of row weights."),
    Key("input.exposure", TEXT, None,
        "Under the `poisson` or `tweedie` loss, a column that multiplies the expected count or "
        "amount, such as the years insured. Scoring needs it too."),
    Key("input.features", TEXTS, None,
        "The inputs. If unset, all but the label, the weight, ignored and partition columns."),
    Key("input.ignore", TEXTS, [], "Columns that are no inputs, such as a row's key."),
    Key("input.categorical", TEXTS, [],
        "Columns that hold categories. `auto` takes those with no number in their first rows. "
        "Stored strings need no mention."),
    Key("input.text", TEXTS, [], "Columns of free text, such as a memo or a shop's descriptor."),
    Key("input.times", TEXTS, [],
        "Columns of text or numbers that hold times. Typed dates and timestamps need no mention."),
    Key("input.bad.rows", integer(0), 0, "How many bad rows may be skipped. They are reported."),
    Key("input.split.size", integer(1, 2**60), None,
        "The bytes in a split. If unset, it grows with the root of the data's size."),
    Key("validation.dir", TEXTS, None, "A table of validation rows, in the same dialect."),
    Key("validation.where", TEXT, None,
        "An SQL condition for the validation rows. Without `validation.dir` they come from the "
        "input, whatever `input.where` says, and are never trained on."),
    Key("validation.rate", FRACTION, 0.1,
        "Without the two keys above, the share of rows held out. 0 turns early stopping off."),
)


_TASK = choice("binary", "multiclass", "regression")
_QUANTILE = number("above 0 and below 1", lambda x: 0 < x < 1)


LABEL_KEYS = (
    Key("nn.task", list_of(_TASK, _TASK.expected), [],
        "One for all labels, or one for each. "
        "If unset, labels are classes when they are text, two numbers, or up to 32 whole numbers "
        "that count from 0 or 1."),
    Key("nn.output.nodes", integer(1), None, "The number of outputs, as a check."),
    Key("nn.loss", choice(*LOSSES), None, "If unset: logistic, softmax or squared, by the task."),
    Key("nn.tweedie.power", number("above 1 and below 2", lambda x: 1 < x < 2), None,
        "The variance grows as this power of the mean; 1.5 if unset. "
        "If set, the loss defaults to `tweedie`."),
    Key("nn.quantiles", list_of(_QUANTILE, "a list of numbers above 0 and below 1"), None,
        "Those to predict, such as `0.1,0.5,0.9`; the median if unset. "
        "If set, the loss defaults to `quantile`."),
)


ENCODING_KEYS = (
    Key("encode.numbers", choice("bins", "zscore", "woe", "none"), "bins",
        "`bins` is the z-score plus piecewise-linear quantile bins; `woe` is weight of evidence."),
    Key("encode.categories", choice("statistics", "onehot", "embedding", "woe"), "statistics",
        "`statistics` is `onehot`, but a column with many values, and pairs with it, get counts "
        "and label statistics. `embedding` gives each level of a column with over 8 levels a "
        "trained vector of 8. With `nn.graph` or `encode.numbers=none`, the default is `onehot`."),
    Key("encode.bins", integer(2, 1024), None,
        "The most bins for a column. If unset, it grows with the rows, up to 128; "
        "but continuous columns share 2,048, and get at least 16, or on a small table at most 32."),
    Key("encode.clip", number(), 6.0, "The largest z-score. 0 turns clipping off."),
    Key("encode.max.levels", integer(1, MAX_CATEGORIES), None,
        "The most levels for a category. If unset, 500; but all for an embedding, and 32 beside "
        "label statistics. The rarest share one further level."),
    Key("encode.min.count", integer(1), None,
        "The fewest rows that earn a category its own level. If unset, 1 to 10 by the rows."),
)
# fmt: on


@dataclass(frozen=True)
class InputOptions:
    table: Annotated[str | None, "input.table"]
    snapshot: Annotated[int | None, "input.snapshot"]
    uncommitted: Annotated[list[str] | None, "input.uncommitted"]
    where: Annotated[str | None, "input.where"]
    features: Annotated[list[str] | None, "input.features"]
    delimiter: Annotated[str, "input.delimiter"]
    header: Annotated[bool, "input.header"]
    skip_lines: Annotated[int, "input.skip.lines"]
    decimal: Annotated[str, "input.decimal"]
    number_format: Annotated[str, "input.number.format"]
    quote: Annotated[str, "input.quote"]
    escape: Annotated[str | None, "input.escape"]
    multiline: Annotated[bool, "input.multiline"]
    encoding: Annotated[str, "input.encoding"]
    missing: Annotated[list[str], "input.missing"]
    extra_columns: Annotated[str, "input.extra.columns"]
    columns: Annotated[list[str] | None, "input.columns"]
    classes: Annotated[list[str] | None, "input.classes"]
    missing_labels: Annotated[str, "input.missing.labels"]
    weight: Annotated[str | None, "input.weight"]
    ignore: Annotated[list[str], "input.ignore"]
    categorical: Annotated[list[str], "input.categorical"]
    text: Annotated[list[str], "input.text"]
    times: Annotated[list[str], "input.times"]
    time_format: Annotated[str | None, "input.time.format"]
    bad_rows: Annotated[int, "input.bad.rows"]
    split_size: Annotated[int | None, "input.split.size"]
    is_delimiter_given: Annotated[bool, Given("input.delimiter")]
    is_skip_lines_given: Annotated[bool, Given("input.skip.lines")]
    is_decimal_given: Annotated[bool, Given("input.decimal")]
    fitting: EncodingOptions
    """These name the labels and their tasks, which decide how labels are parsed."""

    @property
    def named_categories(self) -> list[str]:
        """Returns `categorical` without the word `auto`."""
        return [name for name in self.categorical if name.lower() != "auto"]

    @property
    def named_columns(self) -> list[str]:
        """Returns the columns that the settings give a role in training."""
        roles = (
            self.fitting.labels,
            self.features,
            self.ignore,
            self.named_categories,
            self.text,
            self.times,
            [self.weight, self.fitting.exposure],
        )
        return [name for names in roles for name in names or () if name]

    @property
    def dialect(self) -> Dialect:
        if self.quote == self.delimiter:
            raise InputError("guagua.input.quote and guagua.input.delimiter must differ.")
        return Dialect(
            delimiter=self.delimiter,
            header=self.header,
            skip_lines=self.skip_lines,
            decimal=self.decimal,
            quote=None if self.quote == "none" else self.quote,
            encoding=codecs.lookup(self.encoding).name.removesuffix("-sig"),
            missing=self.missing,
            ignore_extra=self.extra_columns == "ignore",
            escape=None if self.escape in ("none", self.quote) else self.escape,
            is_formatted=self.number_format == "spreadsheet",
            time_format=self.time_format,
        )

    @property
    def spellings(self) -> dict[str, str] | None:
        """Returns the class of each declared spelling. A class is named by its first spelling."""
        classes: dict[str, str] = {}
        for entry in self.classes or ():
            texts = re.findall(r"(?:\|\||[^|])+", entry)
            spellings = [spell(text.replace("||", "|")) for text in texts if text.strip()]
            if repeated := set(spellings) & set(classes):
                raise InputError(f"guagua.input.classes has {repeated.pop()!r} twice.")
            classes |= dict.fromkeys(spellings, spellings[0])
        return classes or None


def class_entry(*spellings: str) -> str:
    """Returns the entry of `input.classes` for one class. A `|` in a spelling is doubled."""
    return "|".join(text.replace("|", "||") for text in spellings)
