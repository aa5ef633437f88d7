"""Parses a condition in the SQL of Hive and Spark, and evaluates it with that meaning in DuckDB."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import duckdb
import numpy as np
import polars as pl
from sqlglot import Dialect, ErrorLevel, exp, parse_one
from sqlglot.errors import ParseError, SqlglotError
from sqlglot.tokenizer_core import Token, TokenType

from guagua_py.errors import InputError
from guagua_py.wire import Array

CLOCK = re.compile(r"(current_|local)(date|time|timestamp)", re.IGNORECASE)
_ROW = "row of the batch"

MAX_LENGTH = 100_000
_SPARK = Dialect.get_or_raise("spark")
# sqlglot translates these functions. Any other goes to DuckDB under its own name.
_TRANSLATED = {
    *("cast", "try_cast", "string", "coalesce", "ifnull", "nvl", "nvl2", "nullif", "if"),
    *("greatest", "least", "log", "ln", "mod", "concat", "concat_ws", "substr", "substring"),
    *("instr", "locate", "position", "trim", "ltrim", "rtrim", "startswith", "endswith", "split"),
    *("regexp_like", "regexp_extract", "regexp_replace", "extract", "year", "month", "day"),
    *("dayofmonth", "dayofweek", "dayofyear", "weekofyear", "datediff", "date_add", "date_sub"),
    *("add_months", "to_date", "to_timestamp", "date_format", "unix_timestamp", "from_unixtime"),
}
# DuckDB has functions of these names too, which give other values.
_DIFFERENT = {
    *("array_position", "array_intersect", "array_sort", "array_prepend", "base64", "bit_count"),
    *("chr", "dayname", "decode", "element_at", "encode", "factorial", "hash", "isnan"),
    *("monthname", "printf", "regexp_extract_all", "typeof", "url_decode", "url_encode"),
}
_TEMPLATES = {
    "isnull": "$x IS NULL",
    "isnotnull": "$x IS NOT NULL",
    "weekday": "isodow($x) - 1",
    "pmod": "if($x % nullif($y, 0) < 0, ($x % $y + $y) % $y, $x % nullif($y, 0))",
    "log10": "log10(CASE WHEN $x > 0 THEN $x END)",
    "log2": "log2(CASE WHEN $x > 0 THEN $x END)",
}
_PLAIN_PATTERN = re.compile(r"(%[YymdHMS](strict)?|[-/:. ])+")
_PLAIN_PART = re.compile("year|quarter|month|week|day|doy|hour|minute|epoch|isodow", re.IGNORECASE)
_LOST_BACKSLASH = re.compile(r"""\\[^'"%_nrtu0]""")
_VERBATIM = "verbatim "


class SqlError(InputError):
    """A condition cannot be translated, or evaluated on the columns that it was given."""


def rows_that_meet(sql: str, rows: int, columns: list[pl.Series]) -> Array:
    """Returns a mask. As in SQL, a row for which the condition is NULL does not meet it."""
    meets = np.zeros(rows, bool)
    with _cursor(rows, columns) as cursor:
        meets[cursor.execute(f'SELECT "{_ROW}" FROM cells WHERE {sql}').fetchnumpy()[_ROW]] = True
    return meets


def type_of(sql: str, columns: list[pl.Series]) -> str:
    """Returns the name of an expression's type. The columns are empty."""
    with _cursor(0, columns) as cursor:
        return cursor.execute(f"DESCRIBE SELECT {sql} FROM cells").fetchall()[0][1]


def is_unsteady(function: str, arguments: int) -> bool:
    """Tells whether a call depends on more than its arguments, as one that reads the clock does."""
    if (function, arguments) == ("age", 1):  # It counts from today, yet DuckDB lists it as steady.
        return True
    overloads = _functions().get(function.lower(), [])
    if body := " ".join(macro for _, macro in overloads if macro):
        called = set(re.findall(r"(\w+)\"?\(", body)) - {function.lower()}
        return bool(CLOCK.search(body)) or any(is_unsteady(name, -1) for name in called)
    return bool(overloads) and all(stability != "CONSISTENT" for stability, _ in overloads)


@cache
def _functions() -> dict[str, list[tuple[str | None, str | None]]]:
    query = """
        SELECT function_name, list((stability, macro_definition))
        FROM duckdb_functions() WHERE function_type IN ('scalar', 'macro') GROUP BY ALL"""
    with _database().cursor() as cursor:
        return dict(cursor.execute(query).fetchall())


@contextmanager
def _cursor(rows: int, columns: list[pl.Series]) -> Iterator[Any]:
    frame = pl.DataFrame([pl.int_range(rows, eager=True).alias(_ROW), *columns])
    with _database().cursor() as cursor:
        try:
            yield cursor.register("cells", frame.to_arrow())
        except duckdb.Error as error:
            raise SqlError(str(error).partition("\n")[0][:300].rstrip(".")) from error


@cache
def _database() -> Any:
    """It can reach no file or network, and reads times alike on every machine."""
    off = ("enable_external_access", "autoinstall_known_extensions", "autoload_known_extensions")
    database = duckdb.connect(config={**dict.fromkeys(off, False), "threads": 1})
    database.execute("SET GLOBAL TimeZone = 'UTC'").fetchall()
    return database


def parse(text: str, origin: str) -> exp.Expr:
    """Accepts one expression whose value depends on nothing but a row's own cells."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"{origin} is over the limit of {MAX_LENGTH:,} characters.")
    try:
        tree, *others = _SPARK.parser().parse(_tokens(text), text)
        if others or not isinstance(tree, exp.Condition | exp.Subquery):
            raise SqlError("something follows its end")
        whole = exp.Paren(this=tree)
        for node in reversed(list(tree.bfs())):
            if isinstance(node, exp.Anonymous):
                node.set("this", node.name.removeprefix(_VERBATIM))
            _require_steady(node, origin)
            if _differs(node):
                raise InputError(
                    f"{origin} has {node.sql(_SPARK)[:100]}, which Hive, Spark and DuckDB do not "
                    "compute alike. Write it another way, or store its value in a column."
                )
            if (corrected := _corrected(node)) is not node:
                node.replace(corrected)
        duckdb_sql(whole)
    except (SqlglotError, SqlError, RecursionError) as error:
        cause = str(error)
        if isinstance(error, ParseError) and error.errors:
            cause = f"it cannot be parsed at {error.errors[0]['highlight']!r}"
        raise InputError(f"{origin} is no SQL condition ({text[:200]}): {cause[:200]}.") from None
    return whole


def constant(sql: str) -> str | None:
    """Returns a literal's value as a cell would spell it, or raises `ValueError`."""
    try:
        value = parse_one(sql, _SPARK)
    except SqlglotError as error:
        raise ValueError(sql) from error
    while isinstance(value, exp.Cast):
        value = value.this
    if value.is_number or isinstance(value, exp.Boolean):
        return value.sql().lower()
    if not (value.is_string or isinstance(value, exp.Null)):
        raise ValueError(sql)
    return value.name if value.is_string else None


def duckdb_sql(tree: exp.Expr) -> str:
    return tree.sql("duckdb", comments=False, unsupported_level=ErrorLevel.RAISE)


def columns_of(tree: exp.Expr) -> list[str]:
    return list(dict.fromkeys(column.name for column in tree.find_all(exp.Column, bfs=False)))


def without(condition: exp.Expr, other: exp.Expr) -> exp.Expr:
    """Returns the condition for the rows that meet the first one and do not meet the other."""
    return _filled("$x AND NOT coalesce(CAST($y AS BOOLEAN), false)", condition, other)


def bound(tree: exp.Expr, is_known: Callable[[str], bool], otherwise: bool) -> exp.Expr:
    """Replaces with `otherwise` each part of an AND or OR that needs an unknown column.

    With True, the result holds wherever the condition may. With False, only where it must.
    """
    if all(map(is_known, columns_of(tree))):
        return tree
    if not isinstance(tree := tree.unnest(), exp.And | exp.Or):
        return exp.Boolean(this=otherwise)
    join = exp.and_ if isinstance(tree, exp.And) else exp.or_
    return join(*(bound(part, is_known, otherwise) for part in tree.flatten()))


def as_time(value: exp.Expr, cast: str = "CAST") -> exp.Expr:
    """Gives the time in UTC without a zone, which DuckDB can compare with any other."""
    return _filled(f"CAST({cast}($x AS TIMESTAMPTZ) AS TIMESTAMP)", value)


def _tokens(text: str) -> list[Token]:
    """Reads double quotes and doubled single quotes as standard SQL does."""
    tokens: list[Token] = []
    for token in _SPARK.tokenize(text):
        last = tokens[-1] if tokens else Token(TokenType.BREAK, "")
        if token.token_type is TokenType.STRING:
            quote = text[token.end]
            if _LOST_BACKSLASH.search(text[token.start : token.end].replace("\\\\", "")):
                raise SqlError(r"Hive and Spark drop a single backslash in text. Write it as \\")
            token.token_type = TokenType.IDENTIFIER if quote == '"' else TokenType.STRING
            if last.token_type is token.token_type and last.end + 1 == token.start:
                last.text, last.end = last.text + quote + token.text, token.end
                continue
        is_name = last.token_type in (TokenType.VAR, TokenType.IDENTIFIER)
        is_call = is_name and token.token_type is TokenType.L_PAREN
        if is_call and last.text.lower() not in _TRANSLATED:
            last.text = _VERBATIM + last.text.lower()
        tokens.append(token)
    return tokens


def _require_steady(node: exp.Expr, origin: str) -> None:
    if isinstance(node, exp.Query | exp.Window | exp.Star | exp.Placeholder | exp.Parameter):
        raise InputError(f"{origin} may look only at a row's own columns, by their names.")
    name = node.name if isinstance(node, exp.Column | exp.Anonymous) else ""
    if isinstance(node, exp.Func) and not name:
        name = node.sql_name().lower()
    is_keyword = isinstance(node, exp.Func) and name.startswith(("current_", "session_", "uuid"))
    is_call = isinstance(node, exp.Anonymous) and is_unsteady(name, len(node.expressions))
    if CLOCK.fullmatch(name) or is_keyword or is_call:
        raise InputError(
            f"{origin} uses {name}, so workers and reruns would read different rows. "
            "Write the value itself."
        )


def _differs(node: exp.Expr) -> bool:
    """Tells whether a translation would be wrong, or which meaning is wanted is not known."""
    match node:
        case exp.Anonymous() if node.name in ("date_part", "datepart") and node.expressions:
            return not _PLAIN_PART.fullmatch(node.expressions[0].name)
        case exp.Anonymous():
            return node.name in _DIFFERENT
        case exp.Extract():
            return not _PLAIN_PART.fullmatch(node.name)
        case exp.DateDiff():
            return bool(node.args.get("unit"))
        case exp.RegexpReplace():
            new = node.args.get("replacement")
            return not (new and new.is_string) or bool(re.search(r"[$\\]", new.name))
        case exp.Bracket():
            # Spark counts from 0 and DuckDB from 1, which sqlglot allows for only after `split`.
            is_split = isinstance(node.this, exp.RegexpSplit)
            return not all(one.is_string or (is_split and one.is_int) for one in node.expressions)
        case exp.Dot():
            return isinstance(node.expression, exp.Func)
    if isinstance(node, exp.Func) and isinstance(pattern := node.args.get("format"), exp.Expr):
        return not (pattern.is_string and _PLAIN_PATTERN.fullmatch(pattern.name))
    return isinstance(node, exp.BitwiseXor | exp.SimilarTo)


def _corrected(node: exp.Expr) -> exp.Expr:
    """Covers what sqlglot leaves with DuckDB's meaning."""
    match node:
        case exp.Column() if node.table:
            return exp.Dot.build([exp.Column(this=node.parts[0]), *node.parts[1:]])
        case exp.Paren(this=exp.Column() | exp.Literal()):
            return node.this
        case exp.Anonymous() if template := _TEMPLATES.get(node.name):
            if len(node.expressions) != 1 + ("$y" in template):
                raise SqlError(f"{node.name} has the wrong number of arguments")
            return _filled(template, *node.expressions)
        case exp.Ln():
            return _filled("ln(CASE WHEN $x > 0 THEN $x END)", node.this)
        case exp.Log():
            template = "ln(CASE WHEN $y > 0 THEN $y END) / ln(CASE WHEN $x > 0 THEN $x END)"
            return _filled(template, node.this, node.expression)
        case exp.IntDiv():
            return _filled("($x - $x % nullif($y, 0)) // nullif($y, 0)", node.this, node.expression)
        case exp.TsOrDsAdd(expression=exp.Interval()):
            return _filled("$x + $y", node.this, node.expression)
        case exp.TsOrDsAdd() | exp.AddMonths():
            return exp.Cast(this=node.copy(), to=exp.DataType.build("date"))
        case exp.Like() | exp.ILike() if not isinstance(node.parent, exp.Escape):
            return exp.Escape(this=node.copy(), expression=exp.Literal.string("\\"))
        case exp.Cast():
            return _cast(node)
    return node


def _cast(node: exp.Cast) -> exp.Expr:
    """A cast that fails is an error, as in Spark 4. One to an integer drops the fraction."""
    cast, to = "TRY_CAST" if node.args.get("safe") else "CAST", duckdb_sql(node.to)
    template = f"{cast}($x AS {'DECIMAL(10, 0)' if to == 'DECIMAL' else to})"
    if node.to.is_type(*exp.DataType.INTEGER_TYPES):
        double = f"{cast}($x AS DOUBLE)"
        whole = f"{cast}(trunc({double}) AS {to})"
        template = f"CASE WHEN abs({double}) < {2**53} THEN {whole} ELSE {template} END"
    return as_time(node.this, cast) if to == "TIMESTAMPTZ" else _filled(template, node.this)


def _filled(template: str, *arguments: exp.Expr) -> exp.Expr:
    """Puts the arguments in the places $x and $y of DuckDB's SQL."""
    tree = exp.Paren(this=parse_one(template, "duckdb"))
    for place in list(tree.find_all(exp.Placeholder)):
        argument = arguments["xy".index(place.name)].copy()
        is_whole = isinstance(argument, exp.Column | exp.Literal | exp.Interval)
        place.replace(argument if is_whole else exp.Paren(this=argument))
    return tree
