"""A batch, the live scorer's memory and a plain loop give every column the same bits."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guagua_py import InputError
from nn.data.cells import CellRules
from nn.data.encode.field import Field
from nn.data.encode.kinds import CATEGORY, NUMBER, ORDER
from nn.data.history.choice import Shape, columns_of
from nn.data.history.columns import ALL, MEASURES, HistoryColumn
from nn.data.history.memory import Memory
from nn.data.history.spec import KNOWN, History
from nn.data.history.windows import history_of
from nn.data.read.frames import RowReader, to_batch

SHAPE = Shape(["2", "5", "9"], ["amount"], ["y"])
COLUMNS = [*columns_of(("card",), SHAPE), *columns_of(("card", "shop"), SHAPE)]
COLUMNS += [HistoryColumn("labels", ("shop",), "y", "5"), HistoryColumn("new", ("shop",), "card")]
KINDS = {"ts": ORDER, "card": CATEGORY, "shop": CATEGORY, "amount": NUMBER}
FIELDS = [Field(name, "context", kind) for name, kind in KINDS.items()]
LABEL, KNOWN_AT = Field("y", "label", NUMBER), Field("known", "known", ORDER)
HISTORY = History(
    COLUMNS,
    FIELDS,
    "ts",
    1e6,
    LABEL,
    {"y": None},
    {"y": 0.25},
    KNOWN_AT,
    0,
    {"y": 1e6, "amount": 1e4},
)
RULES = CellRules(precision="float32")

EVENTS = st.lists(
    st.fixed_dictionaries(
        {
            "ts": st.integers(-3, 20) | st.none(),
            "card": st.sampled_from(["a", "b", None]),
            "shop": st.sampled_from(["x", "y", "z", None]),
            "amount": st.sampled_from([0.25, -3.5, 12.0, 1e8, None]),
            "y": st.sampled_from([0, 1, None]),
            "known": st.integers(-3, 25) | st.none(),
        }
    ),
    min_size=1,
    max_size=25,
    unique_by=lambda event: tuple(event[name] for name in KINDS),
)


def records_of(events):
    return HISTORY.records(to_batch(events, [*FIELDS, LABEL, KNOWN_AT], RULES))


def in_batch(events):
    return history_of(HISTORY, COLUMNS, records_of(events)).T


def record_of(event):
    return HISTORY.record(RowReader(FIELDS, RULES).cells(event))


def live(memory, event):
    return np.array(memory.columns(record_of(event)), np.float32)


def remember(memory, event):
    memory.columns(record := record_of(event))
    memory.add_event(record)
    if None not in (event["y"], event["known"], event["ts"]):
        record[KNOWN] = HISTORY.instant(max(event["known"], event["ts"]))
        record[KNOWN + 1] = HISTORY.steps("y", event["y"])
        memory.add_label(record)


def plainly(column, event, events):
    now, subject = event["ts"], column.subject
    if None in (now, *(event[name] for name in column.entity)):
        return math.nan
    start = -math.inf if column.window == ALL else now - int(column.window)
    own = [
        e for e in events if e["ts"] is not None and all(e[n] == event[n] for n in column.entity)
    ]
    earlier = [e for e in own if e["ts"] < now]
    inside = [e for e in earlier if e["ts"] >= start]
    cells = [e[subject] for e in inside if subject and e[subject] is not None]
    known = (e for e in own if None not in (e["y"], e["known"]))
    labels = [e["y"] for e in known if start <= max(e["known"], e["ts"]) < now]

    usual = 0.25 if column.window == ALL else plainly(replace(column, window=ALL), event, events)

    def mean():
        return sum(cells) / len(cells) if cells else math.nan

    return {
        "count": lambda: len(inside),
        "sum": lambda: sum(cells),
        "mean": mean,
        "over_mean": lambda: event[subject] / mean() if mean() and event[subject] else math.nan,
        "since_last": lambda: min((now - e["ts"] for e in earlier), default=math.nan),
        "since_first": lambda: max((now - e["ts"] for e in earlier), default=math.nan),
        "new": lambda: len(set(cells) - {e[subject] for e in earlier if e["ts"] < start}),
        "distinct": lambda: len(set(cells)),
        "labels": lambda: len(labels),
        "rate": lambda: (sum(labels) + 2 * usual) / (len(labels) + 2),
    }[column.measure]()


def test_the_columns_cover_every_measure_and_are_found_by_their_names():
    assert {column.measure for column in COLUMNS} == set(MEASURES)
    assert [HistoryColumn.named(column.name, "y") for column in COLUMNS] == COLUMNS
    assert HistoryColumn("count", ("card",), "", "1h").name == "count(card, 1h)"


@settings(max_examples=150)
@given(EVENTS, st.randoms(use_true_random=False))
def test_a_batch_agrees_with_a_plain_loop_in_any_order_and_with_repeats(events, random):
    rows = random.sample([*events, *events[:3]], len(events) + len(events[:3]))
    expected = [[plainly(column, row, events) for column in COLUMNS] for row in rows]
    np.testing.assert_array_equal(in_batch(rows), np.array(expected, np.float32))


@settings(max_examples=150)
@given(EVENTS, st.integers(0, 25))
def test_the_memory_agrees_with_a_batch_however_late_or_often_events_come(events, known):
    memory = Memory(HISTORY)
    memory.fill(records_of(events)[:, :known])
    for count, event in enumerate(events[known:], known + 1):
        np.testing.assert_array_equal(live(memory, event), in_batch(events[:count])[-1])
        remember(memory, event)
        remember(memory, events[count // 2 - 1 if count > 1 else 0])
    again = Memory(HISTORY)
    again.load(*memory.to_bundle())
    np.testing.assert_array_equal([live(again, event) for event in events], in_batch(events))


def stream(count):
    random = np.random.default_rng(0)
    return [
        {"ts": n // 40, "card": f"c{random.integers(30)}", "shop": f"s{random.integers(40)}"}
        | {"amount": n / 4, "y": int(random.random() < 0.2), "known": n // 40 + 3}
        for n in range(count)
    ]


@pytest.mark.parametrize("filled", [0, 4000])
def test_the_memory_forgets_what_no_window_needs_and_stays_exact(filled):
    events, memory = stream(8000), Memory(HISTORY)
    events[100] |= {"ts": 10**9}  # One time far in the future must not empty the state.
    expected = in_batch(events)
    memory.fill(records_of(events)[:, :filled])
    for number, event in enumerate(events[filled:], filled):
        if number != 100:
            np.testing.assert_array_equal(live(memory, event), expected[number])
        remember(memory, event)
    assert memory.to_bundle()[1]["0/0/sizes"].sum() < 1600
    with pytest.raises(InputError, match="comes too late"):
        live(memory, events[0])


def test_a_sum_returns_to_exactly_0_after_a_huge_amount():
    rows = [(0, "a", 3e38), (1, "a", 0.01), (1, "b", 0.07), (3, "a", 0), (3, "b", 0), (9, "a", 0)]
    events = [
        {"ts": t, "card": c, "shop": "x", "amount": x, "y": 0, "known": 0} for t, c, x in rows
    ]
    sums = in_batch(events)[3:, HISTORY.names.index("sum(amount, card, 2)")]
    assert sums.tolist() == np.array([0.01, 0.07, 0], np.float32).tolist()


def test_spellings_of_an_entity_are_one_unless_training_told_them_apart():
    assert HISTORY.key("card", "00Ab") == HISTORY.key("card", "aB")
    exact = replace(HISTORY, exact=["card"])
    assert exact.key("card", "Ab") != exact.key("card", "aB")
