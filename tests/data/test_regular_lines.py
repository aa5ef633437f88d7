"""polars takes as much of a block as it can, and never reads it otherwise than the csv module."""

import io
from dataclasses import replace
from functools import partial
from unittest import mock

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from nn.data.columns import Coded
from nn.data.encode.field import Field
from nn.data.encode.kinds import CATEGORY, NUMBER
from nn.data.read import delimited
from nn.data.read.conversion import convert
from nn.data.read.reader import RawBatch
from nn.data.read.table import Dialect, Table
from nn.data.read.text_file import TextFile

NAMES = ["y", "a", "kind", "ignored", "shop", "b"]
HEADER, ROW = ";".join(NAMES), "1;2;k;i;s;3"
FIELDS = [
    Field(name, "feature", NUMBER if name in "ab" else CATEGORY)
    for name in ("a", "kind", "shop", "b")
]
DIALECT = Dialect(";", True, 0, ".", '"', "utf-8", ["?", "-9"], False)
TABLE = Table(DIALECT, "text", NAMES, NAMES, [*FIELDS, Field("y", "label", NUMBER)])


def parse(text, fields=TABLE.fields, keep=(), before="", **dialect):
    """The columns, the messages, the count of lines if more may follow, and what is unfinished."""
    table = replace(TABLE, dialect=replace(DIALECT, **dialect), fields=fields, keep=list(keep))
    header, text = (lines.replace(";", table.dialect.delimiter) for lines in (HEADER, text))
    file, messages = TextFile(io.BytesIO(header.encode()), "t", table.dialect), []
    bad_rows = mock.Mock(add=lambda describe: messages.append(describe()))
    parser = delimited._BlockParser("t", file, table, lambda: 1)
    parser.parse(before.replace(";", table.dialect.delimiter).encode())
    cells, places, unreadable, lines, unclosed = parser.parse(text.encode(errors="surrogateescape"))
    raw = RawBatch(None, cells, places, partial(parser.place, 0), unreadable, table.dialect.decimal)
    batch = convert(raw, "t", table, bad_rows)
    columns = {}
    for name, column in batch.columns.items() if batch.rows else ():
        is_coded = isinstance(column, Coded)
        columns[name] = list(
            map(str, column.translate(column.levels, object) if is_coded else column)
        )
    for name in keep if columns else ():
        columns[f"kept {name}"] = [(cell or "").strip() for cell in batch.kept[name]]
    return columns, messages, text.endswith(("\n", "\r")) and lines, unclosed


CELLS = st.sampled_from(
    [
        *(
            "0",
            " 2.5",
            "3 ",
            "1,5",
            "1,2,3",
            "-9.0",
            "",
            " ",
            "\t",
            "?",
            "? ",
            "inf",
            "1e60",
            "1_0",
            "nan",
            "TRUE",
            "\x1a",
        ),
        *("a", "é", "\udce9", '"a;b"', ' "c"', 'x"y', '"1"', ' "1"', '""', '"a""b"', '"x"y'),
        *(r'"a\"b"', r'"a\""', r'"\";"', r'"a\"', r'"a\\"', "a\\", r'"\"a\" b"'),
        *('"', '"a\n\nb"', f'"\n{ROW}\n"', "1;2", "\n"),
    ]
)
LINES = st.one_of(
    st.dictionaries(st.integers(0, 5), CELLS, max_size=2).map(
        lambda changes: ";".join(changes.get(n, cell) for n, cell in enumerate(ROW.split(";")))
    ),
    st.lists(CELLS, max_size=8).map(";".join),
    st.sampled_from([ROW, HEADER, HEADER.replace(";", "; "), ";;;;;", ROW + ";", ROW[:-2], "\x1a"]),
)
OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "delimiter": st.sampled_from(" \t"),
        "decimal": st.just(","),
        "quote": st.none(),
        "escape": st.just("\\"),
        "ignore_extra": st.just(True),
        "before": st.sampled_from([f"{ROW}\n\n", "1;x;k;i;s;3\n"]),
        "keep": st.just(["a"]),
        "fields": st.sampled_from([FIELDS, FIELDS[1:3]]),
    },
)


@settings(max_examples=400)
@example([HEADER.replace(";", "; ")], "\n", True, {"fields": FIELDS[1:3]})
@example(['1; "c";k;i;s;3'], "\n", True, {"fields": FIELDS[1:3], "keep": ["a"]})
@example(['1;2;x"y;i;s;"'], "\n", True, {})
@given(st.lists(LINES, max_size=5), st.sampled_from(["\n", "\r\n", "\r"]), st.booleans(), OPTIONS)
def test_the_quick_parser_never_differs_from_the_careful_one(lines, end, is_ended, options):
    text = end.join(lines) + end * is_ended
    quick = parse(text, **options)
    with mock.patch.object(delimited.RegularParser, "parse", return_value=None):
        assert parse(text, **options) == quick


@pytest.mark.parametrize(
    ("line", "options", "rows", "message"),
    [
        ("", {}, 0, None),
        (";;;;;", {}, 0, None),
        (HEADER, {}, 0, None),
        ("1;2;k;;s;3", {"delimiter": " "}, 1, None),
        ("1 ;2 ;k ;i ;s ;? ", {}, 1, None),
        ("1;2,5;k;i;s;3", {"decimal": ","}, 1, None),
        ("1;2,5;k.com;i;s;3", {"decimal": ","}, 1, None),
        (ROW + ";more", {"ignore_extra": True}, 1, None),
        (ROW + ";more", {}, 0, "t, line 52: 6 fields expected, 7 found"),
        ("1;2", {"ignore_extra": True}, 0, "t, line 52: 6 fields expected, 2 found"),
        ("1;2;k;i;s;x", {}, 0, "t, line 52, column 6 (b): 'x' is not a number"),
        ("1;x;k;i;s;x", {}, 0, "t, line 52, column 2 (a): 'x' is not a number"),
        (";2;k;i;s;3", {}, 0, "t, line 52, column 1 (y): the label is missing"),
    ],
)
def test_an_odd_line_leaves_its_neighbours_to_polars(line, options, rows, message):
    rows_around = f"{ROW}\n" * 50
    with mock.patch.object(delimited, "split_records", wraps=delimited.split_records) as careful:
        columns, messages, lines, _ = parse(f"{rows_around}{line}\n{rows_around}", **options)
    assert {call.args[0] for call in careful.call_args_list} <= {line.encode()}
    assert (len(columns["y"]), lines) == (100 + rows, 101)
    assert [text[: len(message)] for text in messages] == ([message] if message else [])


def test_like_columns_keep_their_own_cells():
    columns, *_ = parse("1;2;k;i;s;?\n0;-9;s;i;t;4\n")
    assert columns == {
        "a": ["2.0", "nan"],
        "kind": ["k", "s"],
        "shop": ["s", "t"],
        "b": ["nan", "4.0"],
        "y": ["1.0", "0.0"],
    }
