"""Windows are the same however the input is cut, and equal those of plain Python."""

import tempfile
import threading
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from itertools import pairwise
from operator import itemgetter
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etlrelay import (
    Batch,
    Checkpoint,
    Collect,
    ForEach,
    Rejects,
    Summary,
    Window,
    col,
    row_count,
    source,
)
from etlrelay.ext import ResumableSource
from etlrelay.tables.windows import totals

AT, KEY, V = itemgetter("at"), itemgetter("k"), col("v")
SECOND, MINUTE, HOUR, DAY = (timedelta(seconds=n) for n in (1, 60, 3600, 86400))
NOON = datetime(2024, 5, 1, 12, tzinfo=UTC)
AGGREGATES = {
    "n": row_count(),
    "total": V.sum(),
    "first": V.first(),
    "last": V.last(),
    "kinds": V.count_distinct(),
}


def plain_windows(rows, size=None, every=None, gap=None, wait=0):
    """Every window is kept for ever, with a mark once it has closed."""
    windows, closed, late, newest = [], [], [], None

    def close(up_to):
        due = [w for w in windows if w["is_open"] and w["end"] <= up_to]
        for window in sorted(due, key=lambda w: (w["end"], w["rows"][0])):
            window["is_open"] = False
            closed.append(
                (window["k"], window["start"], window["end"], [rows[n] for n in window["rows"]])
            )

    for number, row in enumerate(rows):
        if (at := row["at"]) is None:
            late.append(number)
            continue
        newest = at if newest is None else max(newest, at)
        close(newest - wait)
        own = [w for w in windows if w["k"] == row["k"]]
        if gap:
            met = [w for w in own if w["start"] < at + gap and at < w["end"]]
            is_inside = any(w["start"] <= at for w in met)
            if not all(w["is_open"] for w in met) or (at + gap <= newest - wait and not is_inside):
                late.append(number)
                continue
            windows[:] = [w for w in windows if w not in met]
            edges = [at, at + gap, *(w[edge] for w in met for edge in ("start", "end"))]
            members = sorted([number, *(n for w in met for n in w["rows"])])
            span = {"start": min(edges), "end": max(edges)}
            windows.append({"k": row["k"], **span, "rows": members, "is_open": True})
            continue
        starts = [s for s in range(at - size + 1, at + 1) if s % (every or size) == 0]
        if starts[0] + size <= newest - wait:
            late.append(number)
            continue
        for start in starts:
            if not (found := [w for w in own if w["start"] == start]):
                span = {"start": start, "end": start + size}
                windows += (found := [{"k": row["k"], **span, "rows": [], "is_open": True}])
            found[0]["rows"].append(number)
    held = len({n for w in windows if w["is_open"] for n in w["rows"]})
    close(float("inf"))
    return closed, late, held


def totalled(key, start, end, rows):
    values = [row["v"] for row in rows if row["v"] is not None]
    return {"window_start": start, "window_end": end, "k": key, "n": len(rows)} | {
        "total": sum(values) if values else None,
        "first": next(iter(values), None),
        "last": next(reversed(values), None),
        "kinds": len(set(values)),
    }


@st.composite
def streams(draw):
    step = st.tuples(st.integers(-7, 9) | st.none(), st.sampled_from(["a", "a", "b", None]))
    at, rows = draw(st.integers(-30, 5)), []
    for move, key in draw(st.lists(step, min_size=3, max_size=30)):
        at += move or 0
        value = draw(st.integers(0, 5) | st.none())
        rows.append({"at": None if move is None else at, "k": key, "v": value})
    return rows


LAYOUTS = [{"size": 5}, {"size": 6, "every": 2}, {"size": 7, "every": 3}, {"gap": 4}]


def in_runs(step, items, stops, rows):
    """The output of one run for each stop, and then of a final one; and what that found held."""
    out, summary = [], Summary()
    with tempfile.TemporaryDirectory() as folder:
        for stop in [*sorted(stops), len(items)]:
            job = source(items[:stop]) | step | ForEach(out.append)
            job.run(checkpoint=Checkpoint(folder, rows=rows), summary=summary)
        held = summary.held
        job.run(checkpoint=Checkpoint(folder, final=True), summary=summary)
    assert summary.held == 0
    return out, held


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
@pytest.mark.parametrize("tables", [False, True])
@settings(max_examples=12)
@given(streams(), st.sampled_from([0, 3, 12]), st.lists(st.integers(0, 30)), st.integers(1, 12))
def test_any_cut_gives_the_windows_of_plain_python(layout, tables, rows, wait, cuts, segment):
    expected, late, held = plain_windows(rows, wait=wait, **layout)
    aside = []
    options = layout | {"wait": wait, "rejects": Rejects(ForEach(aside.append))}
    step, items, read = Window(AT, key=KEY, **options), rows, list
    if tables:
        step = Window("at", **options).group_by("k", **AGGREGATES)
        parts = (rows[start:stop] for start, stop in pairwise([0, *sorted(cuts), 30]))
        items = [Batch.from_rows(part) for part in parts if part]
        expected = [totalled(*each) for each in expected]
        read = lambda batches: [row for batch in batches for row in batch.rows()]  # noqa: E731
    assert read(source(items) | step) == expected
    out, were_held = in_runs(step, items, cuts[:2], segment)
    assert (read(out), were_held) == (expected, held)
    assert [(each["position"], each["item"]) for each in aside] == [(n, rows[n]) for n in late] * 2


def both(times, **options):
    """The start, end and size of each window, on which items and tables must agree."""
    values = times if isinstance(times, list) else times.to_pylist()
    items = [(w.start, w.end, len(w.items)) for w in Window(lambda t: t, **options)(values)]
    step = Window("at", **options).group_by(n=row_count())
    batches = source([Batch(pa.table({"at": times}))]) | step
    rows = [tuple(row.values()) for batch in batches for row in batch.rows()]
    assert [tuple(map(str, row)) for row in rows] == [tuple(map(str, row)) for row in items]
    return items


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_any_unit_of_time(unit):
    times = pa.array([NOON, NOON + 59 * SECOND, NOON + MINUTE], pa.timestamp(unit, "UTC"))
    assert both(times, size=MINUTE) == [
        (NOON, NOON + MINUTE, 2),
        (NOON + MINUTE, NOON + 2 * MINUTE, 1),
    ]
    assert both(times, gap=30 * SECOND)[1] == (NOON + 59 * SECOND, NOON + 90 * SECOND, 2)


@pytest.mark.parametrize(
    ("zone", "day", "hours"),
    [
        ("Europe/Paris", date(2024, 3, 31), 23),
        ("Europe/Paris", date(2024, 10, 27), 25),
        ("America/Sao_Paulo", date(2018, 11, 4), 23),  # which had no midnight
        ("Asia/Kolkata", date(1969, 12, 31), 24),
    ],
)
def test_days_follow_the_zone_and_hours_stay_hours(zone, day, hours):
    first = datetime(day.year, day.month, day.day, tzinfo=UTC) - DAY
    times = [(first + n * HOUR).astimezone(ZoneInfo(zone)) for n in range(72)]
    assert {start.date(): n for start, _, n in both(times, size=DAY)}[day] == hours
    assert [n for *_, n in both(times, size=HOUR)] == [1] * 72


def test_dates_fixed_offsets_and_times_with_no_zone():
    assert both([date(2024, 1, 1)], size=DAY) == [(date(2024, 1, 1), date(2024, 1, 2), 1)]
    for zone in None, timezone(-3 * HOUR):
        midnight = datetime(2024, 1, 1, tzinfo=zone)
        assert both([midnight + 23 * HOUR], size=DAY) == [(midnight, midnight + DAY, 1)]


def test_numbers_fall_where_they_read():
    tenths = [n / 100 for n in range(-300, 300)]
    assert both(tenths, size=0.01) == [(a, b, 1) for a, b in pairwise([*tenths, 3.0])]
    assert both([2**62 + 1], size=2) == [(2**62, 2**62 + 2, 1)]
    assert both([Decimal("0.3")], size=Decimal("0.1")) == [(Decimal("0.3"), Decimal("0.4"), 1)]
    assert both([0.5, 1.25, 3.0], gap=1) == [(0.5, 2.25, 2), (3.0, 4.0, 1)]


def steps(**options):
    return [
        lambda times: list(Window(lambda t: t, **options)(times)),
        lambda times: list(
            source(pa.table({"at": [t]}) for t in times)
            | Window("at", **options).group_by(n=row_count())
        ),
    ]


@pytest.mark.parametrize("run", [0, 1], ids=["items", "tables"])
@pytest.mark.parametrize(
    ("times", "size", "message"),
    [
        ([NOON + HOUR, NOON], MINUTE, "is late.*wait="),
        ([NOON, None], MINUTE, "time is null"),
        ([1.0, float("nan")], 1, "time is nan"),
        ([1.0, float("inf")], 1, "time is inf"),
        ([datetime(2999, 1, 1)], MINUTE, "in the future.*future=None"),
        ([NOON, NOON.replace(tzinfo=None)], MINUTE, "now are datetimes with no zone"),
        ([NOON, NOON.astimezone(ZoneInfo("Asia/Tokyo"))], DAY, "now are datetimes in Asia/Tokyo"),
        (["2024-05-01"], MINUTE, "must be datetimes.*to_datetime"),
        ([NOON], 60, "must be numbers.*size=timedelta"),
        ([True], 60, "must be numbers"),
        ([NOON.date()], HOUR, "whole days"),
    ],
)
def test_a_row_that_fits_no_window_is_an_error(run, times, size, message):
    with pytest.raises((ValueError, TypeError), match=message):
        steps(size=size)[run](times)


def test_a_row_from_the_future_makes_no_other_late():
    times, aside = [NOON, NOON.replace(year=2999), NOON], Collect()
    assert both(times, size=DAY, rejects=Rejects(aside))[0][2] == 2
    assert len(both(times[:2], size=DAY, future=None)) == 2


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"size": 1, "gap": 1},
        {"size": 0},
        {"size": 1, "every": 2},
        {"size": MINUTE, "wait": 5},
        {"size": 1, "wait": -1},
        {"size": "1m"},
    ],
    ids=str,
)
def test_lengths_that_make_no_windows_are_refused(options):
    with pytest.raises((ValueError, TypeError), match="size|wait"):
        Window(AT, **options)


def test_no_rows_still_give_the_columns():
    nothing = pa.table({"at": pa.array([], pa.timestamp("s")), "k": pa.array([], pa.string())})
    for length in "size", "gap":
        [batch] = source([nothing]) | Window("at", **{length: HOUR}).group_by("k", n=row_count())
        assert batch.table.column_names == ["window_start", "window_end", "k", "n"]
        assert batch.table.schema.types[::2] == [pa.timestamp("us"), pa.string()]


def test_many_hops_are_made_a_few_at_a_time(monkeypatch):
    monkeypatch.setattr(totals, "_MOST_SPREAD", 8)
    assert len(both(list(range(20)), size=10, every=1)) == 29


def test_a_later_step_cannot_change_an_item_of_another_window():
    def spoil(window):
        return window.items[0].pop("v")

    assert list(source([{"at": 1, "v": 7}]) | Window(AT, size=2, every=1) | spoil) == [7, 7]


@pytest.mark.parametrize("length", ["size", "gap"])
@pytest.mark.parametrize("is_saved", [False, True])
def test_a_lull_closes_windows_and_their_rows_are_then_late(length, is_saved, tmp_path):
    closed, out, aside = threading.Event(), [], []

    class Resuming(ResumableSource):
        def read_from(self, position):
            yield 1, 1
            assert closed.wait(60)
            yield from [(2, 2), (50, 3)]

    window = Window(abs, idle=0.05, rejects=Rejects(ForEach(aside.append)), **{length: 10})
    job = source(Resuming()) | window | ForEach(lambda w: (out.append(w.items), closed.set()))
    job.run(checkpoint=Checkpoint(tmp_path, seconds=0.01, final=True) if is_saved else None)
    assert (out, [each["item"] for each in aside]) == ([[1], [50]], [2])


def test_wait_may_grow_between_runs_and_size_may_not(tmp_path):
    def run(times, **options):
        out = []
        job = source(times) | Window(abs, **options) | ForEach(out.append)
        job.run(checkpoint=Checkpoint(tmp_path))
        return [window.items for window in out]

    assert run([1, 11], size=10) == [[1]]
    with pytest.raises(ValueError, match="is late"):
        run([1, 11, 21, 12], size=10)
    with pytest.raises(ValueError, match="is late"):  # a window that has closed stays so
        run([1, 11, 2], size=10, wait=50)
    with pytest.raises(ValueError, match="drop_state"):
        run([1, 11, 21], size=20)
    assert run([1, 11, 21, 12, 25], size=10, wait=5) == [[11, 12]]


def bounds_and_counts(tables, **options):
    """A window of either kind, which takes times and gives `(start, end, rows)`."""
    if not tables:
        return Window(abs, **options) | (lambda each: [(each.start, each.end, len(each.items))])
    window = Window("at", **options).group_by(n=row_count())
    return (
        (lambda at: Batch.from_rows([{"at": at}]))
        | window
        | (lambda batch: [tuple(row.values()) for row in batch.rows()])
    )


@pytest.mark.parametrize("tables", [False, True])
def test_a_fraction_in_wait_does_not_round_the_bounds(tables):
    start = 1_700_000_000_000_000_010
    steps = bounds_and_counts(tables, size=10, wait=0.5)
    assert list(source([start + 1]) | steps) == [[(start, start + 10, 1)]]


@pytest.mark.parametrize("tables", [False, True])
def test_wait_may_change_to_any_fraction_between_runs(tmp_path, tables):
    found, times = [], [11, 17, 16, 23]
    for night, wait in enumerate([3, 2.5, 2.25, 1], 1):
        steps = bounds_and_counts(tables, size=10, every=5, wait=wait) | ForEach(found.extend)
        (source(times[:night]) | steps).run(checkpoint=Checkpoint(tmp_path, final=night == 4))
    assert found == [(5, 15, 1), (10, 20, 3), (15, 25, 3), (20, 30, 1)]


@pytest.mark.parametrize("shape", [{"size": 10}, {"gap": 10}])
def test_a_window_has_each_item_as_it_was_when_it_came(shape):
    def reusing():
        row = {}
        for row["at"] in [1, 2]:
            yield row

    [window] = source(reusing) | Window(AT, **shape)
    assert window.items == [{"at": 1}, {"at": 2}]


def test_a_key_that_is_a_coroutine_is_refused():
    async def look_up(item):
        return item

    with pytest.raises(TypeError, match="returned a coroutine"):
        list(source([1]) | Window(abs, size=10, key=lambda item: look_up(item)))
