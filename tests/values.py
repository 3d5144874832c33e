"""Tables of every type, for each destination's test that values read back or are refused."""

import os
from datetime import UTC
from functools import cache

import pyarrow as pa
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

ODD = ["", " ", " a", "a ", "a", "A", "a.b", ".", "\0", "a\0b", "abc\0", "1", "1.5", "2024-01-02"]
ODD += ["a b", "a,b", "a;b", '"', "\n", "\r", "\t", "\xa0", "\x0b", "\ufeff", "sep=;", "NA", "é"]
ODD += ["column_1", "a_2", "\\", "null", "true", "list", "element", "x_view", "a:b", "#", "\x1a"]
ODD += ["007", "1,5", "31.12.2024", "n/a", "'", "%s", "a/b", "a=b", "\\N", "{}", "\r\n", "😀"]
ODD += ["=1+1", "-5 kg", "#DIV/0!", "_x0041_", "_x0041_x0042_", "<r>a</r>", "&amp;", "\uffff"]

texts = st.sampled_from(ODD) | st.text(max_size=3)
plain_names = st.sampled_from(["a", "b", "c", "d"])

FLAT = {
    pa.null(): st.none(),
    pa.bool_(): st.booleans(),
    pa.int8(): st.integers(-128, 127),
    pa.int64(): st.integers(-(2**63), 2**63 - 1),
    pa.uint64(): st.integers(0, 2**64 - 1),
    pa.float64(): st.floats(),
    pa.float32(): st.floats(width=32),
    pa.float16(): st.floats(width=16),
    pa.decimal128(10, 2): st.decimals("-99999999", "99999999", places=2),
    pa.decimal128(20, 17): st.decimals("-1", "1", places=17),
    pa.decimal256(50, 0): st.integers(-(10**49), 10**49),
    pa.string(): texts,
    pa.large_string(): texts,
    pa.binary(): st.binary(max_size=4),
    pa.binary(2): st.binary(min_size=2, max_size=2),
    pa.date32(): st.dates(),
    pa.date64(): st.dates(),
    pa.time32("s"): st.integers(0, 86_399),
    pa.time64("us"): st.times(),
    pa.time64("ns"): st.integers(0, 86_400 * 10**9 - 1),
    pa.timestamp("s"): st.integers(-(10**10), 10**11),
    pa.timestamp("ms"): st.integers(-(10**13), 10**14),
    pa.timestamp("us"): st.datetimes(),
    pa.timestamp("ns"): st.integers(-(2**62), 2**62),
    pa.timestamp("us", "UTC"): st.datetimes(timezones=st.just(UTC)),
    pa.timestamp("ms", "Europe/Berlin"): st.integers(0, 2 * 10**12),
    pa.duration("ms"): st.integers(-(10**12), 10**12),
    pa.duration("ns"): st.integers(-(2**62), 2**62),
    pa.struct([]): st.just({}),
}
LABELS = pa.dictionary(pa.int32(), pa.string())


def _nested(inner):
    return st.one_of(
        inner.map(pa.list_),
        inner.map(pa.large_list),
        inner.map(lambda kind: pa.list_(kind, 2)),
        inner.filter(pa.null().__ne__).map(lambda kind: pa.map_(pa.string(), kind)),
        st.dictionaries(texts, inner, min_size=1, max_size=2).map(pa.struct),
    )


flat_types = st.sampled_from([*FLAT, LABELS])
all_types = flat_types | st.just(pa.string()) | st.recursive(flat_types, _nested, max_leaves=3)


@cache
def values(kind):
    """Python values that `pa.array` takes for `kind`. About a third are null."""
    if kind in FLAT or kind == LABELS:
        some = FLAT.get(kind, texts)
    elif pa.types.is_map(kind):
        some = st.lists(st.tuples(texts, values(kind.item_type)), max_size=2)
    elif pa.types.is_struct(kind):
        some = st.fixed_dictionaries({field.name: values(field.type) for field in kind})
    else:
        size = getattr(kind, "list_size", None)
        some = st.lists(values(kind.value_type), min_size=size or 0, max_size=2)
    return st.integers(0, 2).flatmap(lambda pick: st.none() if pick == 1 else some)


@st.composite
def tables(draw, types=all_types, names=texts, min_rows=0, max_rows=3):
    """Tables of one to three columns."""
    size = draw(st.integers(min_rows, max_rows))
    return pa.table(
        {
            name: pa.array(draw(st.lists(values(kind), min_size=size, max_size=size)), kind)
            for name, kind in draw(st.dictionaries(names, types, min_size=1, max_size=3)).items()
        }
    )


def searching(examples):
    """Settings for a seeded search, which ETLRELAY_TEST_LONG makes ten times as long."""
    return settings(
        max_examples=examples * (10 if os.environ.get("ETLRELAY_TEST_LONG") else 1),
        deadline=None,
        derandomize=True,
        database=None,
        suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
    )
