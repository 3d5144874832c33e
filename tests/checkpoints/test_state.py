"""A step's state is saved with each decision, and found again by what the step is."""

import json
import sqlite3
from collections import Counter, OrderedDict
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import IntEnum
from itertools import accumulate, takewhile
from operator import itemgetter
from uuid import UUID
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from more_itertools import unique_everseen

from etlrelay import (
    Batch,
    Checkpoint,
    Distinct,
    FileSource,
    Filter,
    FolderSink,
    PerSegment,
    Pipe,
    Rejects,
    Scan,
    Skip,
    Take,
    TakeWhile,
    Tee,
    source,
    step,
)
from etlrelay.checkpoints import claims
from etlrelay.checkpoints import state as state_module
from etlrelay.cli import main
from etlrelay.ext import RunProcessor, Traits
from etlrelay.testing import check_pipeline
from tests.checkpoints.parts import Kept
from tests.helpers import Boom, raising, rows_of


def add(total, number):
    return total + number, total + number


def run_over(nights, steps, folder, **options):
    """One run for each longer list, as a source that grows from night to night."""
    kept, items = Kept(), []
    for night in nights:
        items = [*items, *night]
        (source(items) | steps | kept).run(checkpoint=Checkpoint(folder, **options))
    return kept.items


def totals_by_parity(numbers):
    totals = Counter()
    for number in numbers:
        totals[number % 2] += number
        yield totals[number % 2]


PLAIN_TWINS = [
    (Scan(add, 0), accumulate),
    (Scan(add, 0, key=lambda number: number % 2), totals_by_parity),
    (Distinct(), unique_everseen),
    (Distinct(expire=timedelta(days=1)), unique_everseen),
    (Take(4), lambda numbers: numbers[:4]),
    (Skip(4), lambda numbers: numbers[4:]),
    (TakeWhile(lambda number: number != 5), lambda ns: takewhile(lambda n: n != 5, ns)),
    (Skip(1) | Distinct() | Take(3), lambda numbers: list(unique_everseen(numbers[1:]))[:3]),
]


@pytest.mark.parametrize(
    ("steps", "plain"), PLAIN_TWINS, ids=lambda each: repr(each).partition(" at 0x")[0]
)
@settings(max_examples=15)
@given(nights=st.lists(st.lists(st.integers(0, 6), max_size=6), max_size=3), rows=st.integers(1, 4))
def test_the_output_is_that_of_plain_python_however_the_input_is_cut(
    tmp_path_factory, steps, plain, nights, rows
):
    numbers = [number for night in nights for number in night]
    expected = list(plain(numbers))
    assert list(source(numbers) | steps) == expected
    assert run_over(nights, steps, tmp_path_factory.mktemp("state"), rows=rows) == expected
    unsaved = Kept()
    (source(iter(numbers)) | steps | unsaved).run(checkpoint=Checkpoint(None, rows=rows))
    assert unsaved.items == expected


def remember(seen, number):
    seen["numbers"].append(number)
    return seen, {"number": number, "seen": json.dumps(seen)}


def test_state_survives_a_kill_at_each_step():
    check_pipeline(
        lambda folder: (
            source([1, 2, 1, 3, 4, 3, 5, 6, 7, 8, 9])
            | Skip(1)
            | Distinct()
            | Scan(remember, {"numbers": []}, key=lambda number: number % 2)
            | Take(7)
            | FolderSink(folder / "out", mode="append")
        ),
        lambda folder: rows_of(FileSource(folder / "out")),
    )


def test_a_failed_segment_leaves_the_state_as_it_was(tmp_path):
    kept, checkpoint = Kept(), Checkpoint(tmp_path, rows=2)
    with pytest.raises(Boom):
        (source([1, 2, 3, 4]) | Scan(add, 0) | raising(Boom(), 10) | kept).run(
            checkpoint=checkpoint
        )
    (source([1, 2, 3, 4]) | Scan(add, 0) | kept).run(checkpoint=checkpoint)
    assert kept.items == [1, 3, 6, 10]


class Using(RunProcessor):
    """Each item names a function, which is called with the state."""

    def __init__(self, *uses):
        self.uses = uses

    def traits(self):
        return Traits(stateful=True, name="using")

    def bind(self, run):
        state = run.state()
        return lambda index: self.uses[index](state)


def in_turn(folder, *uses):
    """What each of `uses` gives, when each has a run of its own."""
    return run_over([[index] for index in range(len(uses))], Using(*uses), folder)


PLAIN = [
    None,
    True,
    10**30,
    -0.0,
    float("inf"),
    "\udc80 é",
    b"\0\xff",
    Decimal("1.50"),
    date(2024, 2, 29),
    datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
    datetime(2024, 1, 1, tzinfo=UTC),
    time(1, 2, 3, 4),
    timedelta(-1, 5, 7),
    UUID(int=7),
    (1, ("a", None)),
    frozenset({1}),
]


def test_plain_data_comes_back_the_same_as_keys_and_as_values(tmp_path):
    table = pa.table({"a": pa.array([1, None], pa.int8())})
    values = [*PLAIN, {1: {"dict": [2]}, "1": {3}}, [[], {}], table]
    pairs = [*((key, 0) for key in PLAIN), ("all", values)]
    _, back = in_turn(tmp_path, lambda s: s.update(pairs), lambda s: list(s.items()))
    assert repr(back) == repr(pairs)


def test_equal_keys_are_one_key_after_a_restart(tmp_path):
    noon = datetime(2024, 1, 1, 12, tzinfo=UTC)
    keys = [(1, "a"), 0.5, noon]
    twins = [(1.0, "a"), Decimal("0.50"), noon.astimezone(ZoneInfo("Asia/Tokyo"))]
    _, found = in_turn(
        tmp_path, lambda s: s.update(dict.fromkeys(keys, 1)), lambda s: [s.get(k) for k in twins]
    )
    assert found == [1, 1, 1]


@pytest.mark.parametrize(
    "value",
    [object(), Counter(), [OrderedDict()], IntEnum("E", "A").A, {"a": [bytearray()]}, {Batch: 1}],
    ids=lambda value: type(value).__name__,
)
def test_a_value_that_would_come_back_different_is_refused_as_it_is_stored(tmp_path, value):
    def store(state):
        with pytest.raises(TypeError, match="would not come back the same"):
            state["key"] = value
        return len(state)

    assert in_turn(tmp_path, store) == [0]


def test_a_value_that_is_changed_in_place_is_saved(tmp_path):
    class Holding(RunProcessor):
        def traits(self):
            return Traits(stateful=True)

        def bind(self, run):
            inner = run.state().setdefault("all", {"numbers": []})["numbers"]
            return lambda number: inner.append(number) or list(inner)

    assert run_over([[1, 2, 3], [4]], Holding(), tmp_path, rows=1)[-1] == [1, 2, 3, 4]


def test_a_change_in_place_to_something_unsavable_fails_the_segment(tmp_path):
    with pytest.raises(TypeError, match="would not come back the same"):
        in_turn(tmp_path, lambda state: state.setdefault("a", []).append(object()))


OPERATIONS = st.lists(
    st.tuples(st.sampled_from(["set", "append", "delete", "list", "clear"]), st.integers(0, 5)),
    max_size=12,
)


def operate(state, operation, key):
    match operation:
        case "set":
            state[key] = [key]
        case "append":
            state.setdefault(key, []).append(len(state))
        case "delete":
            return state.pop(key, None)
        case "clear" if not key:
            state.clear()
    return repr(list(state.items())) if operation == "list" else (len(state), 0 in state)


@settings(max_examples=40)
@given(nights=st.lists(OPERATIONS, max_size=3), rows=st.integers(1, 5))
def test_it_behaves_as_a_dict_though_few_keys_fit_in_memory(tmp_path_factory, nights, rows):
    class Operating(Using):
        def traits(self):
            return Traits(stateful=True, name="operating")

        def bind(self, run):
            return lambda item: operate(run.state(), *item)

    model = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(state_module, "_MOST_KEYS", 2)
        found = run_over(nights, Operating(), tmp_path_factory.mktemp("state"), rows=rows)
    assert found == [operate(model, *each) for night in nights for each in night]


def test_a_segment_writes_only_the_keys_that_it_changed(tmp_path):
    totals = Scan(add, 0, key=abs)
    run_over([range(500)], totals, tmp_path)
    with closing(sqlite3.connect(tmp_path / "checkpoint.db")) as database:
        database.executescript("""
            CREATE TABLE writes (key);
            CREATE TRIGGER count AFTER INSERT ON states BEGIN
                INSERT INTO writes VALUES (new.key);
            END
        """)
        assert run_over([[*range(500), 7, 0, 9]], totals, tmp_path, rows=1) == [14, 0, 18]
        assert database.execute("SELECT key FROM writes").fetchall() == [("7",), ("9",)]


def test_state_follows_its_step_when_the_chain_changes(tmp_path):
    def chain(*steps):
        return steps[0] | steps[1] | steps[2]

    by_a, by_b = Distinct(itemgetter(0)), Distinct(itemgetter(1))
    assert run_over([["ab"]], chain(by_a, by_b, Filter(bool)), tmp_path) == ["ab"]
    later = ["ab", "ba", "ac", "db"]
    assert run_over([later], chain(Filter(bool), by_b, by_a), tmp_path) == ["ba"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (Scan(add, 0), step(abs)),
        (Scan(add, 0), Scan(add, 0, key=abs)),
        (Scan(add, 0, name="a"), Scan(add, 0, name="b")),
        (Take(5, name="a"), Skip(5, name="a")),
        (Distinct(lambda n: n.real), Distinct(lambda n: n.imag)),
        (Distinct(lambda n: (n, (1, 2))), Distinct(lambda n: (n, (2, 1)))),
        (
            Distinct(lambda n: sum(m.real for m in [n])),
            Distinct(lambda n: sum(m.imag for m in [n])),
        ),
        (Distinct(lambda n: n % 10), Distinct(lambda n: n % 100)),
    ],
    ids=str,
)
def test_state_that_no_step_claims_is_an_error_whose_advice_works(tmp_path, before, after):
    run_over([[1]], before, tmp_path)
    with pytest.raises(ValueError, match=r"drop_state=\['(.*)'\]") as caught:
        run_over([[1, 2]], after, tmp_path)
    name = str(caught.value).split("drop_state=['")[1].split("'")[0]
    assert run_over([[1, 2]], after, tmp_path, drop_state=name) == list(source([2]) | after)
    run_over([[1, 2]], after, tmp_path)


def test_a_step_keeps_its_state_when_it_gets_a_name_and_then_through_edits(tmp_path):
    def add_again(total, number):
        return add(total, number)

    run_over([[1]], Scan(add, 0), tmp_path)
    assert run_over([[1, 2]], Scan(add, 0, name="sum"), tmp_path) == [3]
    assert run_over([[1, 2, 3]], Scan(add_again, 0, name="sum"), tmp_path) == [6]


def test_two_steps_that_are_alike_need_names(tmp_path):
    with pytest.raises(ValueError, match="a name= of its own"):
        run_over([[1]], Scan(add, 0) | Scan(add, 0), tmp_path)
    named = Scan(add, 0, name="a") | Scan(add, 0, name="b")
    assert run_over([[1, 1], [1]], named, tmp_path) == [1, 3, 6]


def test_a_side_sinks_steps_have_state_too(tmp_path):
    firsts, sums = Kept(), Kept()
    sides = Tee(Take(3) | firsts) | Tee(Scan(add, 0) | sums)
    assert run_over([[1, 2], [3, 4], [5]], sides, tmp_path, rows=1) == [1, 2, 3, 4, 5]
    assert (firsts.items, sums.items) == ([1, 2, 3], [1, 3, 6, 10, 15])


class Counting(RunProcessor):
    def bind(self, run):
        numbers = iter(range(100))
        return lambda item: next(numbers)


def test_a_processor_stays_bound_and_must_say_what_it_remembers_to_be_saved(tmp_path):
    kept = Kept()
    (source([7] * 4) | Counting() | kept).run(checkpoint=Checkpoint(None, rows=1))
    assert kept.items == [0, 1, 2, 3]
    with pytest.raises(ValueError, match=r"stateless=True.*run\.state\(\)"):
        run_over([[1]], Counting(), tmp_path)
    assert run_over([[1, 1, 1]], PerSegment(Counting()), tmp_path, rows=2) == [0, 1, 0]


def test_rejects_are_numbered_on_from_earlier_segments_and_runs(tmp_path):
    bad = Kept()
    run_over([[1, 0, 1], [0]], step(lambda n: 1 / n, rejects=Rejects(bad)), tmp_path, rows=1)
    assert [reject["position"] for reject in bad.items] == [1, 3]


def test_the_command_shows_each_states_size(tmp_path, capsys):
    run_over([range(1200)], Distinct(name="ids"), tmp_path)
    main(["checkpoint", str(tmp_path)])
    [line] = [line for line in capsys.readouterr().out.splitlines() if "ids" in line]
    assert "1,200 keys" in line


def test_both_readings_of_an_hour_that_repeats_are_keys(tmp_path):
    summer = datetime(2024, 11, 3, 1, 30, tzinfo=ZoneInfo("America/New_York"))
    times = [summer, summer.replace(fold=1), summer.astimezone(UTC)]
    assert [each.fold for each in Distinct()(times)] == [0, 1]
    assert [each.fold for each in run_over([times[:1], times[1:]], Distinct(), tmp_path)] == [0, 1]


def test_decimal_nans_are_one_key(tmp_path):
    nans = [Decimal("NaN"), Decimal("NaN")]
    assert len(list(Distinct()(nans))) == len(run_over([nans], Distinct(), tmp_path)) == 1


def test_a_container_in_two_places_of_a_state_stays_one(tmp_path):
    def visit(state, page):
        if page == "login":
            state["current"] = {"pages": [], "kinds": set()}
            state["all"].append((page, state["current"], state["current"]["kinds"]))
        state["current"]["pages"].append(page)
        state["current"]["kinds"].add(page)
        return state, [(len(each["pages"]), len(kinds)) for _, each, kinds in state["all"]]

    pages, scan = ["login", "a", "a", "login", "b"], Scan(visit, {"all": []})
    outputs = run_over([[page] for page in pages], scan, tmp_path)
    assert outputs == list(scan(pages))
    assert outputs[-1] == [(3, 2), (2, 2)]


def test_a_step_with_state_is_refused_in_other_processes():
    class Remembering(RunProcessor):
        def traits(self):
            return Traits(stateful=True)

        def bind(self, run):
            return run.state().setdefault

    with ProcessPoolExecutor(1) as pool:
        for op in Remembering(), abs | Remembering():
            with pytest.raises(ValueError, match="keeps a state.*Remove executor="):
                Pipe(op, executor=pool)


@pytest.mark.parametrize(
    ("key", "names", "literals"),
    [
        (lambda r: (r["k"].lower()[1:3], -1, None, ""), ["lower"], ["k", 1, 3, -1, ""]),
        (lambda r: tuple(r[c].x for c in ["a", "b"]), ["tuple", "x"], ["a", "b"]),
        (lambda r: f"{r['a']}-{r.b}-", ["b"], ["a", "-", "-"]),
        (lambda r: all(x > 0 for x in r["k"]), ["all"], [0, "k"]),
        (lambda r: round(r["k"], ndigits=2), ["round"], ["k", 2, "ndigits"]),
    ],
)
def test_a_lambda_has_one_form_in_every_python(key, names, literals):
    assert claims._form(key, code=True) == [names, list(map(repr, literals)), []]
