"""Holding an expression to a plain Python function."""

import pickle

import pyarrow as pa
import pytest

from etlrelay import Derive

FAILS = object()


def column_of(expression, **columns):
    derive = pickle.loads(pickle.dumps(Derive(out=expression)))
    return derive.process(pa.table(columns)).column("out")


def computed(expression, **columns):
    return column_of(expression, **columns).to_pylist()


def _outcome(function, value):
    try:
        return None if value is None else function(value)
    except (ValueError, ArithmeticError):
        return FAILS


def assert_agrees(expression, function, values, kind, *, same=lambda value: value):
    """On the column `a`: alone or in company, encoded or not, with one type throughout."""
    column = pa.array(values, kind)
    expected = [_outcome(function, value) for value in column.to_pylist()]
    for index in (i for i, outcome in enumerate(expected) if outcome is FAILS):
        with pytest.raises(ValueError, match="failed"):
            column_of(expression, a=column[: index + 1])
    column = column.filter(pa.array([each is not FAILS for each in expected], pa.bool_()))
    expected = [each if each is None else same(each) for each in expected if each is not FAILS]
    forms = [column, pa.chunked_array([column[:1], column[1:]])]
    forms += [] if pa.types.is_nested(kind) else [column.dictionary_encode()]
    results = [column_of(expression, a=form) for form in forms]
    alone = [column_of(expression, a=column[i : i + 1]) for i in range(len(column) + 1)]
    for result in [*results, pa.chunked_array([c for r in alone for c in r.chunks], alone[0].type)]:
        assert [each if each is None else same(each) for each in result.to_pylist()] == expected
        assert result.type == results[0].type
    assert computed(expression, a=[None, None]) == [None, None]
