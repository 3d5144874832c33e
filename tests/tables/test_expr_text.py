import re
import sys
from operator import itemgetter, methodcaller

import pyarrow as pa
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from etlrelay import col
from tests.tables.computing import assert_agrees, computed

a = col("a")
letters = st.sampled_from([*"aab AB1-+'.\n\t\x00\x1c\x85\xa0\u200bßéΣςǆİ٣😀"])
texts = st.text(letters, max_size=7)
short = st.text(letters, max_size=2)
kinds = st.sampled_from([pa.string(), pa.large_string()])
counts = st.integers(-2, 3)
ARGUMENTS = {
    **dict.fromkeys(["strip", "lstrip", "rstrip"], (st.none() | short,)),
    **dict.fromkeys(["lower", "upper", "title"], ()),
    **dict.fromkeys(["startswith", "endswith"], (short | st.lists(short, max_size=2).map(tuple),)),
    **dict.fromkeys(["removeprefix", "removesuffix"], (short,)),
    "replace": (short, short, counts),
    "split": (st.none() | short.filter(bool), counts),
    "zfill": (st.integers(-1, 9),),
}


def columns(values):
    return st.lists(st.none() | values, max_size=4)


@pytest.mark.parametrize("name", ARGUMENTS)
@settings(max_examples=40)
@given(columns(texts), kinds, st.data())
def test_text_methods_agree_with_python(name, values, kind, data):
    call = methodcaller(name, *map(data.draw, ARGUMENTS[name]))
    assert_agrees(call(a), call, values, kind)


@pytest.mark.parametrize("name", ["strip", "lstrip", "rstrip", "split", "upper", "lower", "title"])
def test_every_letter_and_space_is_pythons(name):
    characters = map(chr, [*range(0x3100), 0xFB01, 0xFEFF, 0x10400, sys.maxunicode])
    values = [f"{c}a{c}{c}B{c}" for c in characters] + ["", " ", "straße ΟΔΟΣ"]
    assert computed(getattr(a, name)(), a=values) == [getattr(v, name)() for v in values]


@given(columns(texts), short, kinds)
def test_len_and_contains_of_text(values, part, kind):
    assert_agrees(a.len(), len, values, kind)
    assert_agrees(a.contains(part), lambda value: part in value, values, kind)


ends = st.none() | st.integers(-8, 8) | st.sampled_from([10**30, -(10**30)])
slices = st.builds(slice, ends, ends, st.sampled_from([None, None, 1, 2, -1, -3]))
lists = st.lists(st.none() | st.integers(0, 3), max_size=4)
sequences = st.tuples(columns(texts), kinds) | st.tuples(
    columns(lists), st.sampled_from([pa.list_(pa.int8()), pa.large_list(pa.int64())])
)


@given(sequences, slices, st.integers(-5, 5))
def test_slices_and_indexes_agree_with_python(column, part, index):
    assert_agrees(a[part], itemgetter(part), *column)
    assert_agrees(a[index], lambda v: v[index] if -len(v) <= index < len(v) else None, *column)


def test_every_short_slice_of_text():
    values, bounds = ["", "é", "aé", "aé😀b"], [None, *range(-5, 6)]
    for part in (slice(start, stop) for start in bounds for stop in bounds):
        assert computed(a[part], a=values) == [value[part] for value in values], part


@given(columns(lists))
def test_len_and_contains_of_lists(values):
    assert_agrees(a.len(), len, values, pa.list_(pa.int8()))
    assert_agrees(a.contains(2), lambda value: 2 in value, values, pa.list_(pa.int8()))


def test_keys_of_objects_and_maps():
    users = [{"id": 1, "tags": ["x", "y"]}, None, {"id": None, "tags": []}]
    assert computed(a["id"], a=users) == [1, None, None]
    assert computed(a["tags"][-1].upper(), a=users) == ["Y", None, None]
    counts = pa.array([[("x", 1)], [], None], pa.map_(pa.string(), pa.int8()))
    assert computed(a["x"], a=counts) == [1, None, None]
    assert computed(a["id"], a=[{}]) == computed(a["id"], a=[None]) == [None]
    with pytest.raises(KeyError, match="no key 'tgas'. Did you mean 'tags'"):
        computed(a["tgas"], a=users)


atoms = st.sampled_from(
    [
        *"aab1 .^$",
        r"\d",
        r"\w",
        r"\s",
        r"\W",
        r"\b",
        r"\B",
        r"\.",
        r"\Z",
        "[ab]",
        "[^a]",
        r"[\d-]",
        "[]a]",
        "[[:alpha:]]",
        "(?=a)",
        "(?<!b)",
        "é",
        "{",
        "a{,2}",
        "",
    ]
)
repeats = st.sampled_from(["*", "+", "?", "*?", "??", "{2}", "{1,2}", "{0,}", "++"])
patterns = st.recursive(
    atoms,
    lambda inner: (
        st.builds("{}{}".format, inner, inner | repeats)
        | st.builds("{}|{}".format, inner, inner)
        | st.builds("({}){}".format, inner, st.just("") | repeats)
    ),
    max_leaves=6,
)
subjects = st.text("aabA1 .", max_size=6) | texts


@pytest.mark.filterwarnings("ignore:Possible nested set")
@settings(max_examples=200)
@given(patterns, st.sampled_from(["", "", "(?i)", "(?m)"]), st.lists(subjects, max_size=6))
@example(r"(\d+)$", "", ["a1\n", "٣", "12"])
@example("(a)|b", "", ["b", "a"])
@example("a*", "", ["baac"])
@example(r"\b", "", ["a b"])
@example("(a|)+", "", ["aab"])
@example("^a", "", ["aaa"])
def test_regular_expressions_agree_with_re(pattern, flags, values):
    try:
        compiled = re.compile(pattern := flags + pattern)
    except re.error:
        assume(False)
    found = [compiled.search(value) for value in values]
    column = pa.array([*values, None], pa.string())
    assert computed(a.matches(pattern), a=column) == [*map(bool, found), None]
    for group in range(compiled.groups + 1):
        expected = [match and match[group] for match in found]
        assert computed(a.extract(pattern, group), a=column) == [*expected, None]
    for replacement in ["<é>", r"\g<0>\n", *([r"[\1]"] if compiled.groups else [])]:
        expected = [compiled.sub(replacement, value) for value in values]
        assert computed(a.sub(pattern, replacement), a=column) == [*expected, None]


def test_named_groups_and_compiled_patterns():
    values = ["Ab-12", "x"]
    assert_agrees(
        a.extract(r"(\w+)-(?P<n>\d+)", "n"), {"Ab-12": "12"}.get, values, pa.large_string()
    )
    assert computed(a.matches(re.compile("ab", re.I)), a=values) == [True, False]


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: a.startswith(["x", "y"]), "tuple"),
        (lambda: a.replace(col("b"), ""), "lambda a, b"),
        (lambda: a.split(""), r"write split\(\)"),
        (lambda: a.matches("("), "re.escape"),
        (lambda: a.extract(r"\d+"), "group=0"),
        (lambda: a.sub("x", r"\1"), "invalid group"),
        (lambda: a[1.5], "an index"),
        (lambda: a[::0], "zero"),
        (lambda: "x" in a, r"\.contains\('x'\)"),
        (lambda: list(a), "not iterable"),
        (lambda: a == col("b").strip, "Call it"),
        (lambda: computed(a.zfill(5), a=[1]), r"\.cast\(str\)"),
        (lambda: computed(a[:2], a=[1]), r"\.cast\(str\)"),
    ],
)
def test_mistakes_say_what_to_write(mistake, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        mistake()
