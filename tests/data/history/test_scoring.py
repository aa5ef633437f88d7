"""The commands, Python and the live scorer give a row the same score."""

import io
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import nn
from guagua_py import InputError, wire
from nn.formats import onnx
from tests.formats.engines import run_onnx
from tests.support.jobs import FIXTURES, cli, train

LATER = "ts >= '2024-04-01'"


@pytest.fixture(scope="module")
def parts(job):
    _, events, _, model = job
    is_later = events.ts >= "2024-04-01"
    return events[~is_later], events[is_later], model.predict(events)[is_later]


def predicted(folder, *arguments, settings=None):
    done = cli("predict", folder / "model", *arguments, settings=settings)
    assert done.status == 0, done.err
    return pd.read_csv(io.StringIO(done.out))


def assert_same(scores, expected):
    np.testing.assert_array_equal(np.ravel(scores).astype("f"), np.ravel(expected).astype("f"))


def test_history_may_come_in_the_input_or_beside_it_or_both(job, parts):
    (folder, _, _, model), (earlier, later, expected) = job, parts
    assert_same(predicted(folder, folder / "events.parquet", "--where", LATER).score, expected)
    for name in ("earlier.parquet", "events.parquet"):
        found = predicted(folder, folder / "later.parquet", "--history", folder / name)
        assert_same(found.score, expected)
        assert_same(model.predict(later, history=folder / name), expected)
    assert_same(model.predict(later[::-1], history=earlier.sample(frac=1))[::-1], expected)


def test_a_history_saved_as_text_in_another_letter_case_serves_alike(job, parts, tmp_path):
    earlier, later, expected = parts
    earlier.assign(card=earlier.card.str.upper()).to_csv(tmp_path / "earlier.csv", index=False)
    later.to_csv(tmp_path / "later.csv", index=False)
    arguments = tmp_path / "later.csv", "--history", tmp_path / "earlier.csv"
    found = predicted(job[0], *arguments, settings={"input.header": True, "input.delimiter": ","})
    assert_same(found.score, expected)


@pytest.mark.parametrize("command", ["predict", "evaluate", "report", "calibrate"])
def test_rows_without_their_history_are_refused(job, tmp_path, command):
    folder, output = job[0], () if command == "evaluate" else ("-o", tmp_path / "out")
    arguments = command, folder / "model", folder / "later.parquet", *output
    refused = cli(*arguments)
    assert (refused.status, list(tmp_path.iterdir())) == (2, [])
    assert "needs the events from 2024-0" in refused.err
    assert "--history" in refused.err
    assert cli(*arguments, "--history", "none").status == 0
    served = cli(*arguments, "--history", folder / "earlier.parquet")
    assert (served.status, "needs the events" in served.err) == (0, False)


def test_a_hole_or_a_stray_early_row_is_no_history(job, parts, caplog):
    model, (earlier, later, _) = job[3], parts
    for rows in (later, later.iloc[0].to_dict(), pd.concat([earlier.head(1), later])):
        with pytest.raises(InputError, match="history='none'"):
            model.predict(rows)
    with pytest.raises(InputError, match="needs the events"):
        model.predict(later, history=later.tail(1))
    model.predict(later, history=earlier[earlier.ts < "2024-03-01"])
    assert "some of that time has none" in caplog.text


def test_labels_need_their_times_and_may_be_absent(job, parts):
    model, (earlier, later, expected) = job[3], parts
    with pytest.raises(InputError, match="not the column 'known'"):
        model.predict(later.drop(columns="known"), history=earlier)
    fresh = later[later.ts < "2024-04-03"].drop(columns=["known", "fraud"])
    assert_same(model.predict(fresh, history=earlier), expected[: len(fresh)])


def test_reasons_importance_and_drift_name_the_history_columns(job, parts, tmp_path):
    (folder, _, _, model), (earlier, later, expected) = job, parts
    table = folder / "events.parquet", "--where", LATER
    row = predicted(folder, *table, "--reasons", 2).iloc[place := expected.argmax()]
    before, event = pd.concat([earlier, later[:place]]), later.iloc[place].to_dict()
    found = model.reasons(event, 2, history=before)
    assert found == model.live(before).reasons(event, 2)
    assert found[0] == (row.reason_1, pytest.approx(row.effect_1))
    assert "(card" in row.reason_1
    assert "count(card, 6h)" in cli("evaluate", folder / "model", *table, "--json").json["drift"]
    assert cli("report", folder / "model", *table, "-o", tmp_path / "page").status == 0
    assert "count(card, 6h)" in (tmp_path / "page").read_text()


def test_exports_take_the_history_columns_that_keep_and_the_live_scorer_give(job, parts, tmp_path):
    (folder, _, _, model), (earlier, later, expected) = job, parts
    table = folder / "events.parquet", "--where", LATER
    kept = predicted(folder, *table, "--keep", "history").head(5)
    assert list(predicted(folder, *table, "--keep", "card,count(card, 6h)"))[:2] == [
        "card",
        "count(card, 6h)",
    ]
    live, events = model.live(earlier), later.head(5).to_dict("records")
    inputs = [live.inputs(event) for event in events]
    assert_same(pd.DataFrame(inputs), kept[list(inputs[0])])
    rows = [e | own | {"ts": e["ts"].timestamp()} for e, own in zip(events, inputs, strict=True)]
    rows = [{name: row[name] for name in model.feature_names} for row in rows]
    assert run_onnx(onnx.to_bytes(model), rows)["score"].ravel() == pytest.approx(
        expected[:5, 0], abs=1e-5
    )


@pytest.mark.parametrize("kind", ["onnx", "pmml"])
def test_an_export_is_verified_on_rows_with_their_history(job, tmp_path, kind):
    folder, _, settings, _ = job
    train(tmp_path / "m", settings | {"input.ignore": "ts", "history.entities": "card"})
    arguments = "--verify", folder / "later.parquet", "--history", folder / "earlier.parquet"
    done = cli("export", tmp_path / "m", "--format", kind, *arguments, "-o", tmp_path / kind)
    assert "Verified on" in done.err


def test_the_live_scorer_gives_the_batchs_very_scores_over_a_restart(job, parts, tmp_path):
    (folder, _, _, model), (_, later, expected) = job, parts
    live, scores = model.live(history=folder / "earlier.parquet"), []
    for number, event in enumerate(later.to_dict("records")):
        scores.append(live.score(event))
        live.label(event, event["fraud"], event["known"])
        if number % 500 == 0:
            assert_same(live.score(event), scores[-1])  # A retry counts once.
            live.save(tmp_path / "state")
            live = nn.load_model(folder / "model").live(state=tmp_path / "state")
    assert np.vstack(scores).tobytes() == expected.tobytes()
    assert (tmp_path / "state").stat().st_mode & 0o777 == 0o600


def test_threads_may_share_the_live_scorer(job, parts):
    model, (earlier, later, expected) = job[3], parts
    live, events = model.live(earlier), later.head(200).to_dict("records")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(live.score, events))
        list(pool.map(lambda event: live.label(event, event["fraud"]), events))
        assert_same(list(pool.map(live.score, events)), expected[:200])


def test_the_live_scorer_refuses_what_it_cannot_take(job, parts, tmp_path):
    model, (earlier, later, _) = job[3], parts
    live, event = model.live(earlier), later.iloc[0].to_dict()
    live.save(tmp_path / "state")
    content, arrays = wire.unpack((tmp_path / "state").read_bytes())

    def started(change):
        (tmp_path / "other").write_bytes(wire.pack(content | change, arrays))
        return model.live(state=tmp_path / "other")

    for act, complaint in [
        (lambda: live.score({"ts": event["ts"]}), "needs the column 'card'"),
        (lambda: live.score(event | {"amount": "lots"}), "'lots', which is not a number"),
        (lambda: live.score(earlier.iloc[0].to_dict()), "comes too late"),
        (lambda: live.label(event, "maybe"), "is none of no, yes"),
        (lambda: live.label(event | {"known": None}, "yes"), "time at which it became known"),
        (lambda: started({"version": 2}), "Upgrade"),
        (lambda: started({"history": "0"}), "another history"),
    ]:
        with pytest.raises(InputError, match=complaint):
            act()


def test_live_state_1_gives_its_recorded_scores():
    recorded = json.loads((FIXTURES / "formats/live-1.json").read_text())
    model = nn.load_model(FIXTURES / "formats/live-1-model.safetensors")
    live = model.live(state=FIXTURES / "formats/live-1.state")
    inputs = pd.DataFrame(live.inputs(event) for event in recorded["events"])
    pd.testing.assert_frame_equal(inputs, pd.DataFrame(recorded["inputs"], dtype=float), rtol=0)
    scores = [live.score(event).item() for event in recorded["events"]]
    assert scores == pytest.approx(recorded["scores"], abs=1e-5)


def test_long_sequence_numbers_order_a_file_without_a_header_as_they_do_a_frame(job, tmp_path):
    events = job[1].assign(ts=10**13 + 7 * job[1].index)[["fraud", "ts", "card", "amount"]]
    events.to_csv(tmp_path / "rows", header=False, index=False, sep="|")
    settings = {"input.dir": tmp_path / "rows", "input.columns": ",".join(events), "nn.passes": 1}
    settings |= {"input.event.time": "ts", "input.label.known": 50, "history.entities": "card"}
    model = train(tmp_path / "model", settings)
    assert_same(predicted(tmp_path, tmp_path / "rows").score, expected := model.predict(events))
    assert_same(model.live(events[:-1]).score(events.to_dict("records")[-1]), expected[-1])


def test_rows_without_a_label_are_no_bad_rows(job, tmp_path):
    folder, events, _, _ = job
    events.assign(fraud=events.fraud.mask(events.index % 9 == 0)).to_parquet(tmp_path / "rows")
    assert cli("evaluate", folder / "model", tmp_path / "rows", "--json").json["auc"] > 0.85
    said = cli("init", tmp_path / "rows", "--label", "fraud", settings={"history.entities": "auto"})
    assert (said.status, "bad.rows" in said.out) == (0, False)


def test_workers_compute_the_history_of_one_process(job, tmp_path):
    folder, _, settings, _ = job
    scored = folder / "model", folder / "later.parquet", "--history", folder / "earlier.parquet"
    scratch = {"scratch.dir": tmp_path, "input.split.size": 20_000}
    for command in ("predict", *scored, "--keep", "history"), ("evaluate", *scored, "--json"):
        one, two = (cli(*command, "--workers", n, settings=scratch) for n in (1, 2))
        assert (two.status, two.out) == (0, one.out), two.err
    one, two = (
        cli("check", "/dev/null", "--json", "--workers", n, settings=settings | scratch).json
        for n in (1, 2)
    )
    assert one["columns"] == two["columns"] and not list(tmp_path.iterdir())
