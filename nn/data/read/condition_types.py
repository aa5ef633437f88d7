"""Chooses the type that each mention of a column in a condition is read as.

One column may be text in `concat(year, month)` and a number in `month < 9`. Values that are
compared must share a type, and numbers or times are never compared as text instead.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from sqlglot import exp

from nn.data.cells import DURATION, CellRules, to_numbers
from nn.data.read.condition import SqlError, as_time, duckdb_sql, type_of
from nn.data.times import as_timestamps, to_times, usual_times

# A double cannot tell such whole numbers apart, so they are compared as long integers.
_LONG_INTEGER = r"^[-+]?\d{16,}$"
_TIME = re.compile(r"\d{4}[-/]\d\d?[-/]\d\d?([ T].*)?")
_WORD = re.compile(r"\D*|.*[^\W\d].*")
_FAMILIES = {"integer": "number", "whole number": "number"}
_EQUALITIES = exp.EQ, exp.NEQ, exp.NullSafeEQ, exp.NullSafeNEQ, exp.In
_ORDERINGS = exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Between, exp.Greatest, exp.Least
_CHOICES = exp.Coalesce, exp.Nullif, exp.Case, exp.If


@dataclass(frozen=True)
class ColumnSample:
    """Holds a column's first cells, and the types that it can be read as, its own type first."""

    cells: pl.Series
    types: list[str]
    is_guessed: bool = False

    @classmethod
    def of(cls, cells: pl.Series, rules: CellRules, is_text: bool, is_whole: bool = False) -> Self:
        """`is_text` says that the column is known to be text, `is_whole` that it has no more."""
        present = without_missing(cells, rules).drop_nulls()
        if present.dtype != pl.String:
            is_number = present.dtype.is_numeric() or present.dtype == pl.Boolean
            is_time = present.dtype in (pl.Date, pl.Datetime)
            return cls(present, ["number" if is_number else "time" if is_time else "other", "text"])
        number = "whole number" if present.str.contains(_LONG_INTEGER).any() else "number"
        names = ("integer", number, "time") if is_whole else (number, "integer", "time")
        misfits = 0 if is_whole else len(present) / 2
        fitting = [name for name in names if as_type(present, name, rules).null_count() <= misfits]
        is_text &= not rules.is_own_format
        if is_whole and "integer" in fitting:  # The folders 7 and 007 can only be told as text.
            is_text |= as_type(present, "integer", rules).n_unique() < present.n_unique()
        return cls(present, ["text", *fitting] if is_text else [*fitting, "text"], not is_text)


def without_missing(column: pl.Series, rules: CellRules) -> pl.Series:
    if column.dtype.is_numeric():
        return column.clone().scatter(np.flatnonzero(np.isnan(to_numbers(column, rules))), None)
    if column.dtype in (pl.String, pl.Categorical, pl.Enum, pl.Binary, pl.Null):
        return column.cast(pl.String).str.strip_chars().replace(list(rules.texts), None)
    return column


def as_type(column: pl.Series, name: str, rules: CellRules) -> pl.Series:
    """Gives null for a cell that is not of the type. A column with a stored type keeps it.

    A code is text in which all spellings of a number are one.
    """
    if name == "code":
        texts = column.cast(pl.String)
        numbers = (as_type(texts, "number", rules) + 0.0).cast(pl.String).str.strip_suffix(".0")
        return texts.zip_with(numbers.is_null() | texts.str.contains(_LONG_INTEGER), numbers)
    if name == "text" and column.dtype == pl.Datetime:
        utc = column.dt.convert_time_zone("UTC").dt.to_string("%Y-%m-%d %H:%M:%S%.6f")
        return utc.str.replace(r"\.?0*$", "")
    if name == "text":
        return column.cast(pl.String)
    if column.dtype != pl.String:
        return column
    if name == "time" and rules.time_format not in (None, DURATION):
        seconds = to_times(column, rules)
        return as_timestamps(column.name, np.where(np.isinf(seconds), np.nan, seconds))
    if name == "time":
        return usual_times(column)
    if name == "number":
        values = to_numbers(column, rules)
        return pl.Series(np.where(np.isinf(values), np.nan, values)).fill_nan(None)
    return column.cast(pl.Int64 if name == "integer" else pl.Decimal(38, 0), strict=False)


def typed(
    tree: exp.Expr, samples: dict[str, ColumnSample]
) -> tuple[str, dict[str, tuple[str, str]]]:
    """Returns DuckDB's SQL, and the column and the type that each name in it stands for."""
    tree = tree.copy()
    typist = _Typist(samples)
    for column in tree.find_all(exp.Column):
        column.meta["name"] = column.name.lower()
        typist.read_as(column, typist.sample(column).types[0])
    for node in reversed(list(tree.bfs())):
        groups = list(_operands(node))
        for operands in groups:
            typist.unite(node, operands)
        if not groups:
            typist.fit_arguments(node)
    return duckdb_sql(tree), typist.views(tree)


class _Typist:
    def __init__(self, samples: dict[str, ColumnSample]) -> None:
        self._samples = samples

    def sample(self, column: exp.Expr) -> ColumnSample:
        return self._samples[column.meta["name"]]

    def read_as(self, column: exp.Expr, name: str) -> None:
        column.meta["type"] = name
        column.set("this", exp.to_identifier(f"{column.meta['name']} as {name}", quoted=True))

    def views(self, tree: exp.Expr) -> dict[str, tuple[str, str]]:
        return {one.name: (one.meta["name"], one.meta["type"]) for one in tree.find_all(exp.Column)}

    def fit_arguments(self, node: exp.Expr) -> None:
        """Gives a function's columns the first of their types that it takes."""
        columns = [one for one in node.iter_expressions() if isinstance(one, exp.Column)]
        if _makes_text(node) or isinstance(node, exp.Is | exp.TryCast):
            for column in columns:
                if _makes_text(node):
                    self.read_as(column, "text")
                elif self.sample(column).is_guessed and not isinstance(
                    node.args.get("expression"), exp.Boolean
                ):
                    self.read_as(column, "code")  # No cell is bad here.
        elif columns:
            complaints = []
            choices = itertools.product(*(self.sample(column).types for column in columns))
            for choice in itertools.islice(choices, 256):
                for column, name in zip(columns, choice, strict=True):
                    self.read_as(column, name)
                try:
                    self._family(node)
                except SqlError as error:
                    complaints.append(error)
                else:
                    return
            raise complaints[0]

    def unite(self, node: exp.Expr, operands: Sequence[exp.Expr]) -> None:
        """Gives one type to values that are compared, or of which one is chosen."""
        columns = [one for one in operands if isinstance(one, exp.Column)]
        texts = [one.name for one in operands if one.is_string]
        samples = [self.sample(column) for column in columns]
        is_choice = isinstance(node, _CHOICES)
        if len(columns) == 1 == len(operands) - len(texts) and samples[0].is_guessed:
            own = _FAMILIES.get(samples[0].types[0], samples[0].types[0])
            if isinstance(node, _EQUALITIES) and own == "number" and all(map(_is_code, texts)):
                return self._convert(operands, "code")
            if not isinstance(node, _ORDERINGS) and texts and not re.search(r"\d", "".join(texts)):
                return self._convert(operands, "text")
        if is_choice and _makes_text(_user_of(node)) and len(columns) + len(texts) == len(operands):
            return self._convert(operands, "text")
        accepted = [self._accepted(one) for one in operands]
        order = ["number", "time", "text", "other"]
        if all(sample.types[0] == "text" for sample in samples):
            order.insert(0, "text")
        if any(map(_TIME.fullmatch, texts)) and any(_are_other_times(one, node) for one in samples):
            order = ["time"]
        for family in order:
            if all(family in one for one in accepted):
                return self._convert(operands, family)
        described = (
            f"{one.meta['name'] if one in columns else one.sql('spark')[:60]} ({families[0]})"
            for one, families in zip(operands[:4], accepted, strict=False)
        )
        raise SqlError(
            f"It sets {' against '.join(described)}. Write a number as 1000.5 and a time as "
            "'2024-01-31 13:45:00', give a column's pattern in guagua.input.time.format, "
            "or compare text with cast(... AS string)"
        )

    def _accepted(self, operand: exp.Expr) -> list[str]:
        if isinstance(operand, exp.Column):
            sample = self.sample(operand)
            families = [_FAMILIES.get(name, name) for name in sample.types]
            is_blank = sample.is_guessed and sample.cells.is_empty()
            return families if families[0] == "text" or is_blank else families[:-1]
        if operand.is_string:
            is_number, is_time = _number(operand.name), _TIME.fullmatch(operand.name.strip())
            return ["text", "number" if is_number else "time" if is_time else "text", "other"]
        family = "number" if operand.is_number else self._family(operand)
        if isinstance(operand, exp.Null):
            return ["text", "number", "time", "other"]
        return ["text", "number", "time"] if family == "text" else [family]

    def _convert(self, operands: Sequence[exp.Expr], family: str) -> None:
        if family == "code":
            texts = [one for one in operands if one.is_string]
            codes = as_type(
                pl.Series([one.name for one in texts], dtype=pl.String), family, CellRules()
            )
            for one, code in zip(texts, codes, strict=True):
                one.set("this", code)
        for one in operands:
            if isinstance(one, exp.Column):
                types = (t for t in self.sample(one).types if _FAMILIES.get(t, t) == family)
                self.read_as(one, next(types, family))
            elif one.is_string and family == "number":
                one.args.update(this=_number(one.name), is_string=False)
            elif one.is_string and family == "time":
                one.replace(as_time(one))
            elif family in ("number", "time") and not one.is_number and self._family(one) == "text":
                one.replace(exp.cast(one, "double") if family == "number" else as_time(one))

    def _family(self, node: exp.Expr) -> str:
        columns = [
            as_type(self._samples[column].cells.clear(), name, CellRules()).alias(alias)
            for alias, (column, name) in self.views(node).items()
        ]
        name = type_of(duckdb_sql(node), columns)
        if re.fullmatch(r"\w*INT(EGER)?|DOUBLE|FLOAT|BOOLEAN|DECIMAL\(.*\)", name):
            return "number"
        if name.startswith(("DATE", "TIMESTAMP")):
            return "time"
        return "text" if name == "VARCHAR" else "other"


def _operands(node: exp.Expr) -> Iterator[list[exp.Expr]]:
    """Yields each group of a node's values that must share a type."""
    if isinstance(node, exp.Case):
        branches = node.args["ifs"]
        if node.this:
            yield [node.this, *(branch.this for branch in branches)]
        results = [*(branch.args["true"] for branch in branches), node.args.get("default")]
        yield list(filter(None, results))
    elif isinstance(node, exp.If):
        yield (
            []
            if node.arg_key == "ifs"
            else [node.args[key] for key in ("true", "false") if node.args.get(key)]
        )
    elif isinstance(node, (*_EQUALITIES, *_ORDERINGS, *_CHOICES)):
        yield list(node.iter_expressions())


def _user_of(node: exp.Expr) -> exp.Expr | None:
    """Returns the node that takes a value, past those that only hand it on."""
    return _user_of(node.parent) if isinstance(node.parent, (exp.Paren, *_CHOICES)) else node.parent


def _makes_text(node: exp.Expr | None) -> bool:
    """Tells whether a function spells any value as text, which would turn the folder 02 into 2."""
    if isinstance(node, exp.Cast):
        return node.to.is_type(*exp.DataType.TEXT_TYPES)
    return isinstance(node, exp.Concat | exp.ConcatWs | exp.DPipe)


def _are_other_times(sample: ColumnSample, node: exp.Expr) -> bool:
    """Tells whether it would be senseless to compare these cells with an ISO date as text."""
    if sample.cells.dtype != pl.String or not (
        "time" in sample.types or isinstance(node, _ORDERINGS)
    ):
        return False
    return sample.cells.str.contains(r"^\d{4}[-/]").sum() < len(sample.cells) / 2


def _number(text: str) -> str | None:
    """Returns the number that quoted text stands for, as SQL writes it."""
    text = {"true": "1", "false": "0"}.get(text.lower(), text.strip())
    return text.removeprefix("+") if re.fullmatch(r"[-+]?\d*\.?\d+([eE][-+]?\d+)?", text) else None


def _is_code(text: str) -> bool:
    """Tells whether a text is a code. `1,000` is not, since it would silently match no number."""
    return bool(_number(text) or (_WORD.fullmatch(text) and not _TIME.fullmatch(text)))
