"""Sort, Join, GroupBy and Dedupe(latest=) against plain Python, in memory and on disk."""

import math
import statistics
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal, localcontext
from itertools import pairwise
from unittest.mock import patch
from uuid import UUID

import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from etlrelay import Batch, Dedupe, GroupBy, Join, Lookup, Sort, col, row_count, source
from etlrelay.tables.engine import sort, workspace

NAN, INF = math.nan, math.inf
MOMENT = datetime(2024, 10, 27, 0, 30, tzinfo=UTC)  # Berlin's clocks show 2:30 again in an hour
HUGE = Decimal("9" * 60)
WORDS = pa.dictionary(pa.int8(), pa.string())

# Each type with groups of equal values, in ascending order.
LADDERS = {
    "int": (pa.int64(), [[-(2**63)], [0], [2**53], [2**53 + 1]]),
    "uint": (pa.uint64(), [[0], [2**63], [2**64 - 1]]),
    "bool": (pa.bool_(), [[False], [True]]),
    "float": (pa.float64(), [[-INF], [-0.0, 0.0], [0.1], [INF], [NAN, -NAN]]),
    "float32": (pa.float32(), [[-1.5], [-0.0, 0.0], [NAN, -NAN]]),
    "float16": (pa.float16(), [[-1.5], [-0.0, 0.0], [NAN]]),
    "text": (pa.string(), [[""], ["B"], ["a"], ["a\0"], ["a "], ["é"], ["\uffff"], ["😀"]]),
    "bytes": (pa.large_binary(), [[b""], [b"\0"], [b"\xff"]]),
    "dictionary": (WORDS, [["a"], ["b"], ["c"]]),
    "uuid": (pa.uuid(), [[UUID(int=n).bytes] for n in (1, 2**64, 2**127)]),
    "decimal32": (pa.decimal32(4, 2), [[Decimal("-1.25")], [Decimal("1.10")]]),
    "decimal": (pa.decimal128(38, 2), [[Decimal("-1.25")], [Decimal("9" * 36)]]),
    "decimal256": (pa.decimal256(70, 2), [[-HUGE], [Decimal(-1)], [Decimal(2**62)], [HUGE]]),
    "date": (pa.date32(), [[date.min], [date.max]]),
    "time": (pa.time32("s"), [[time(0)], [time(23, 59, 59)]]),
    "zoned": (pa.timestamp("ms", "Europe/Berlin"), [[MOMENT], [MOMENT + timedelta(hours=1)]]),
    "nanoseconds": (pa.timestamp("ns", "Asia/Tokyo"), [[-1], [1], [2], [2**62]]),
    "duration": (pa.duration("ns"), [[-1], [1], [2], [30 * 86_400 * 10**9]]),
    "null": (pa.null(), []),
    "list": (pa.list_(pa.float64()), [[[]], [[-0.0], [0.0]], [[0.0, 1.0]], [[NAN]], [[None]]]),
    "struct": (
        pa.struct({"n": pa.duration("s"), "N": WORDS}),
        [[{"n": 1, "N": "a"}], [{"n": 1, "N": "b"}], [{"n": 2, "N": None}]],
    ),
    "empty struct": (pa.struct([]), [[{}]]),
    "map": (pa.map_(pa.string(), pa.int8()), [[[]], [[("a", 1)]], [[("a", 2)]]]),
}
NAMES = ["n", "N", 'a "b"', "row"]


class Column:
    """Values, with `ranks` that are equal and ordered as they are, and None for null."""

    def __init__(self, kind, picks):
        self.type, ladder = LADDERS[kind]
        rungs = [(rank, value) for rank, equal in enumerate(ladder) for value in equal]
        rungs.append((None, None))
        self.ranks = [rungs[pick % len(rungs)][0] for pick in picks]
        self.values = [rungs[pick % len(rungs)][1] for pick in picks]

    def at(self, rows):
        return pa.array([None if row is None else self.values[row] for row in rows], self.type)


def columns_of(kinds, picks):
    return {
        name: Column(kind, [row[place] for row in picks])
        for place, (name, kind) in enumerate(zip(NAMES, kinds, strict=False))
    }


def table_of(columns, rows):
    return pa.table({name: column.at(rows) for name, column in columns.items()})


def batches_of(columns, size):
    rows = range(len(columns["n"].ranks))
    return source([table_of(columns, rows[at : at + size]) for at in rows[::size] or [0]])


def run(chain, *, on_disk=False):
    with pytest.MonkeyPatch.context() as patch:
        if on_disk:
            patch.setattr(workspace, "_LARGEST_ROOM", 100)
        return pa.concat_tables(batch.table for batch in chain)


def spelt(table):
    """Tells -0.0 from 0.0, and takes NaN for NaN."""
    return table.schema, repr(table.to_pylist())


def in_order(rows, columns, keys, descending=()):
    for key in reversed(keys):
        ranks, sign = columns[key].ranks, -1 if key in descending else 1
        rows = sorted(rows, key=lambda row: INF if ranks[row] is None else sign * ranks[row])
    return rows


def groups_of(columns, keys):
    groups = {} if keys else {(): []}
    for row in range(len(columns["n"].ranks)):
        groups.setdefault(tuple(columns[key].ranks[row] for key in keys), []).append(row)
    return groups


KINDS = st.lists(st.sampled_from(list(LADDERS)), min_size=4, max_size=4)
PICKS = st.lists(st.tuples(*[st.integers(0, 8)] * 4), max_size=14)
SIZES = st.integers(1, 9)
FEW = settings(max_examples=20)
# Every pair of nine values in the first two columns, in no order.
ALL_PICKS = [(n * 4 % 9, n // 9, n * 7 % 11, n % 5) for n in range(81)][::2]


def check_sort(kinds, picks, size, on_disk, descending):
    columns = columns_of(kinds, picks)
    found = run(batches_of(columns, size) | Sort("n", "N", descending=descending), on_disk=on_disk)
    rows = in_order(range(len(picks)), columns, ["n", "N"], descending)
    assert spelt(found) == spelt(table_of(columns, rows))


def check_join(kinds, picks, their_picks, size, on_disk, how, keys):
    ours, theirs = columns_of(kinds, picks), columns_of(kinds, their_picks)
    by_key = groups_of(theirs, keys)
    pairs = []
    for row in range(len(picks)):
        key = tuple(ours[name].ranks[row] for name in keys)
        matches = [] if None in key else by_key.get(key, [])
        if how in ("semi", "anti"):
            pairs += [(row, None)] * (bool(matches) == (how == "semi"))
        else:
            pairs += [(row, other) for other in matches or [None] * (how != "inner")]
    matched = {other for _, other in pairs}
    unmatched = [row for row in range(len(their_picks)) if how == "full" and row not in matched]
    expected = {name: column.at(row for row, _ in pairs) for name, column in ours.items()}
    for name in NAMES:
        rest = theirs[name].at(unmatched if name in keys else [None] * len(unmatched))
        expected[name] = pa.chunked_array([expected[name], rest])
        if name not in keys and how not in ("semi", "anti"):
            expected[f"{name}2"] = theirs[name].at([other for _, other in pairs] + unmatched)
    names = sorted(expected, key=lambda name: name.endswith("2"))
    renamed = [
        table.rename_columns([f"{name}2" for name in NAMES]) for table in batches_of(theirs, size)
    ]
    join = Join(source(renamed), on={key: f"{key}2" for key in keys}, how=how)
    found = run(batches_of(ours, size) | join, on_disk=on_disk)
    assert spelt(found) == spelt(pa.table(expected).select(names))


def check_group_by(kinds, picks, size, on_disk, keys):
    columns = columns_of(kinds, picks)
    value, ranks = col("row"), columns["row"].ranks
    step = GroupBy(
        *keys,
        rows=row_count(),
        count=value.count(),
        distinct=value.count_distinct(),
        first=value.first(),
        last=value.last(),
        min=value.min(),
        max=value.max(),
    )
    found = run(batches_of(columns, size) | step, on_disk=on_disk)
    groups = list(groups_of(columns, keys).values())
    known = [[row for row in rows if ranks[row] is not None] for rows in groups]
    expected = {key: columns[key].at(rows[0] for rows in groups) for key in keys} | {
        "rows": pa.array(map(len, groups), pa.int64()),
        "count": pa.array(map(len, known), pa.int64()),
        "distinct": pa.array([len({ranks[row] for row in rows}) for rows in known], pa.int64()),
        "first": columns["row"].at(min(rows, default=None) for rows in known),
        "last": columns["row"].at(max(rows, default=None) for rows in known),
    }
    assert spelt(found.drop_columns(["min", "max"])) == spelt(pa.table(expected))
    for pick in (min, max):
        best = [pick(rows, key=ranks.__getitem__, default=None) for rows in known]
        assert Batch(found.select([pick.__name__])) == Batch(
            pa.table({pick.__name__: columns["row"].at(best)})
        )


@pytest.mark.parametrize("kind", LADDERS)
def test_every_type_is_a_key_and_passes_through(kind):
    kinds, on_disk = [kind, "bool", kind, kind], len(kind) % 2
    check_sort(kinds, ALL_PICKS, 7, on_disk, descending=[])
    check_join(kinds, ALL_PICKS[:10], ALL_PICKS[5:14], 7, on_disk, "full", ["n"])
    check_group_by(kinds, ALL_PICKS, 7, on_disk, ["n"])


@FEW
@given(KINDS, PICKS, SIZES, st.booleans(), st.sets(st.sampled_from(["n", "N"])))
def test_sort(kinds, picks, size, on_disk, descending):
    check_sort(kinds, picks, size, on_disk, descending)


@settings(max_examples=40)
@given(st.sampled_from(list(LADDERS)), PICKS, st.sets(st.sampled_from(["n", "N"])))
@example("text", [(8, 0, 0, 0)] * 300, {"n"})  # nearly all null
@example("float", [], {"n"})
def test_sorting_range_by_range_changes_nothing(kind, picks, descending):
    with patch.multiple(sort, _RANGE_ROWS=4, _SAMPLED_IN_RANGE=2):
        check_sort([kind, "bool", "int", "text"], picks + ALL_PICKS, 50, False, descending)


@pytest.mark.parametrize("how", ["inner", "left", "full", "semi", "anti"])
@settings(max_examples=8)
@given(KINDS, PICKS, PICKS, SIZES, st.booleans(), st.sampled_from([["n"], ["n", "N"], NAMES]))
def test_join(how, kinds, picks, their_picks, size, on_disk, keys):
    check_join(kinds, picks, their_picks + picks[::2], size, on_disk, how, keys)


@FEW
@given(KINDS, PICKS, SIZES, st.booleans(), st.sampled_from([[], ["n"], ["n", "N"]]))
def test_group_by(kinds, picks, size, on_disk, keys):
    check_group_by(kinds, picks, size, on_disk, keys)


@FEW
@given(KINDS, PICKS, SIZES, st.booleans(), st.sampled_from([[], ["n"], ["n", "row"]]))
def test_dedupe_keeps_the_latest(kinds, picks, size, on_disk, keys):
    columns = columns_of(kinds, picks)
    found = run(batches_of(columns, size) | Dedupe(*keys, latest="N"), on_disk=on_disk)
    groups = groups_of(columns, keys or ["n", 'a "b"', "row"]).values()
    kept = sorted(in_order(rows[::-1], columns, ["N"], ["N"])[0] for rows in groups)
    assert spelt(found) == spelt(table_of(columns, kept))


@pytest.mark.parametrize("kind", [k for k in LADDERS if not pa.types.is_nested(LADDERS[k][0])])
def test_lookup_matches_as_join_does(kind):
    column = Column(kind, range(9))
    firsts = [rows[0] for rows in groups_of({"n": column}, ["n"]).values()]
    table = pa.table({"theirs": column.at(firsts), "first": firsts})
    found = Lookup(table, on={"n": "theirs"}).process(pa.table({"n": column.at(range(9))}))
    assert found.column("first").to_pylist() == [
        None if rank is None else column.ranks.index(rank) for rank in column.ranks
    ]


def decimals(digits):
    return st.integers(1 - 10**digits, 10**digits - 1).map(lambda n: Decimal(f"{n}e-2"))


NUMBERS = [
    (pa.int64(), st.integers(-(2**63), 2**63 - 1) | st.just(2**63 - 1)),
    (pa.uint8(), st.integers(0, 255)),
    (pa.bool_(), st.booleans()),
    (pa.float64(), st.integers(-(10**9), 10**9).map(lambda n: n / 8) | st.just(INF)),
    (pa.decimal128(9, 2), decimals(9)),
    (pa.decimal128(38, 2), decimals(38) | st.just(Decimal("9" * 36))),
    (pa.decimal256(60, 2), decimals(60)),
]


@pytest.mark.parametrize(("kind", "numbers"), NUMBERS, ids=[str(kind) for kind, _ in NUMBERS])
@settings(max_examples=4)
@given(st.data())
def test_sums_are_exact_and_means_and_medians_are_pythons(kind, numbers, data):
    groups = data.draw(st.lists(st.lists(numbers | st.none(), min_size=1), min_size=6, max_size=6))
    rows = [{"k": key, "v": value} for key, group in enumerate(groups) for value in group]
    value = col("v")
    step = GroupBy("k", sum=value.sum(), mean=value.mean(), median=value.median())
    found = run(source([Batch.from_rows(rows, {"k": int, "v": kind})]) | step).to_pylist()
    for row, group in zip(found, groups, strict=True):
        if known := [each for each in group if each is not None]:
            with localcontext(prec=80):
                assert row["sum"] == sum(known)
                mean, median = sum(known) / len(known), statistics.median(known)
            assert math.isclose(row["mean"], mean, rel_tol=1e-15)
            assert math.isclose(row["median"], median, rel_tol=1e-15)
        else:
            assert row["sum"] is row["mean"] is row["median"] is None


def test_durations_add_up():
    waits = pa.table({"v": pa.array([1, 2, None], pa.duration("s"))})
    step = GroupBy(sum=col("v").sum(), mean=col("v").mean(), median=col("v").median())
    half = timedelta(seconds=1.5)
    assert run(source([waits]) | step).to_pylist() == [
        {"sum": 2 * half, "mean": half, "median": half}
    ]


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_schema_may_widen_midway(on_disk):
    day, noon = date(2024, 1, 1), datetime(2024, 1, 1, 12)
    rows = [
        {"k": None, "at": day},
        {"k": 2, "at": day, "user": {"a": 1}},
        {"k": 2.0, "at": noon, "user": {"b": "x"}, "late": 5},
        {"k": 0.5, "at": day},
    ]
    widening = source([Batch.from_rows([row]) for row in rows])
    whole = Batch.from_rows(rows).table
    for step in [
        Sort("late", "k"),
        Dedupe("k", latest="at"),
        GroupBy("k", total=(col("late") * 2).sum(), at=col("at").max(), user=col("user").last()),
        Join(pa.table({"k": [2, 7], "name": ["two", "seven"]}), on="k", how="full"),
    ]:
        assert run(widening | step, on_disk=on_disk) == run(source([whole]) | step)
    keys = source([pa.table({"k": [2, 9]})])
    assert run(keys | Join(widening, on="k"), on_disk=on_disk)["late"].to_pylist() == [None, 5]


@pytest.mark.parametrize("on_disk", [False, True])
def test_dictionaries_keep_their_type_and_their_order(on_disk, monkeypatch):
    monkeypatch.setattr(workspace, "_LARGEST_ROOM", 2000 if on_disk else 10**6)
    sizes = pa.array(["small", "large"])
    tables = [
        pa.table(
            {
                "word": pa.array([f"{n}-{part}" for n in range(100)], WORDS),
                "size": pa.DictionaryArray.from_arrays([1, 0] * 50, sizes, ordered=True),
            }
        )
        for part in range(3)
    ]
    found = run(source(tables) | Sort("word"))
    assert found.schema == tables[0].schema
    assert len(found) == 300
    assert all(a < b for a, b in pairwise(found["word"].to_pylist()))
    assert all(chunk.dictionary == sizes for chunk in found["size"].chunks)
