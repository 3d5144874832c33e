import html
import json
import math
import re
import sys
import uuid
from decimal import Decimal
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from etlrelay import (
    Batch,
    Cast,
    Check,
    Collect,
    Derive,
    Drop,
    Explode,
    Flatten,
    Rename,
    Select,
    Where,
    col,
    row_count,
)
from etlrelay.core.kinds import cannot_take

a = col("a")


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: Derive(x=str.strip), "col('name').strip()"),
        (lambda: Derive(x=len), "col('name').len()"),
        (lambda: Derive(x=int), "col('name').cast(int)"),
        (lambda: Derive(x=float), "col('name').cast(float)"),
        (lambda: Derive(x=Decimal), "lambda name: Decimal(name)"),
        (lambda: Derive(x=np.hypot), "lambda name: hypot(name)"),
        (lambda: Derive(x=pc.utf8_upper), ".apply(pyarrow.compute.utf8_upper)"),
        (lambda: Derive(x=a.strip), "col('a').strip()"),
        (lambda: Derive(x=pa.int8()), "Cast({'x': ...})"),
        (lambda: Derive(x=Select("a")), "plain function"),
        (lambda: Derive(a + 1), "Derive(total="),
        (lambda: Derive({"x": 1}), "Derive(**columns)"),
        (lambda: Derive(x=a - a.mean()), "GroupBy(*keys, name=col('a').mean())"),
        (lambda: Where(row_count() > 1), "GroupBy"),
        (lambda: Where(str.isupper), "lambda name: str.isupper(name)"),
        (lambda: Where("a > 1"), "col('name') > 0"),
        (lambda: Where(a is None), "is_null()"),
        (lambda: Where(a + 1), "Compare it"),
        (lambda: Where(a > 1, a < 3), "&"),
        (lambda: Where(a=1), "col('a') == 1"),
        (lambda: Where(a > 1, rejects=Collect()), "Rejects(sink)"),
        (lambda: Check(a > 1), "Check(positive="),
        (lambda: Check(), "Check(positive="),
        (lambda: Check(few=a.count() < 9), "GroupBy"),
        (lambda: Select(["a", "b"]), "Select('a', 'b')"),
        (lambda: Select(a), "bare name"),
        (lambda: Select(x=a), "Derive"),
        (lambda: Drop({"a"}), "Drop('a')"),
        (lambda: Drop(0), "quotes"),
        (lambda: Cast({"a": "int"}), "int without quotes"),
        (lambda: Cast({a.columns: int}), "column names"),
        (lambda: Cast("a", int), "Cast({'n': int})"),
        (lambda: Cast(a=int), "Cast({'n': int})"),
        (lambda: Cast(int), "Cast({'n': int})"),
        (lambda: Rename("a"), "Rename({'old': 'new'})"),
        (lambda: Rename("a", "b"), "Rename({'old': 'new'})"),
        (lambda: Rename(lambda old, new: new), "Rename(str.lower)"),
        (lambda: Flatten(["a"]), "Flatten('a')"),
        (lambda: Flatten(separator=None), "text"),
        (lambda: Explode("a", "b"), "chain two"),
        (lambda: Explode(["a", "b"]), "chain two"),
        (lambda: Derive(x=a, rejects=Collect()), "Rejects(sink)"),
    ],
)
def test_a_wrong_argument_is_refused_at_once_with_what_to_write(mistake, advice):
    with pytest.raises((TypeError, ValueError), match=re.escape(advice)):
        mistake()


def test_built_ins_that_take_no_value_still_make_columns():
    assert Derive(tags=list)(Batch.from_rows([{"a": 1}])).rows() == [{"a": 1, "tags": []}]


def test_rename_takes_a_function_of_the_name():
    batch = Batch.from_rows([{" A": 1, "a": 2}])
    assert Rename(str.strip)(batch).rows() == [{"A": 1, "a": 2}]
    with pytest.raises(ValueError, match="two columns are named 'a'"):
        Rename(lambda name: name.strip().lower())(batch)
    with pytest.raises(TypeError, match="gave None for the column ' A'"):
        Rename({"a": "b"}.get)(batch)


@pytest.mark.parametrize(
    "function", [abs, math.sqrt, json.loads, partial(round, ndigits=1), {}.get, html.escape]
)
def test_a_built_in_is_refused_whatever_its_parameters_are_called(function):
    with pytest.raises(TypeError, match="does not say which column"):
        Derive(y=function)


def test_a_built_in_without_parameters_is_called_for_each_row():
    derived = Derive(id=uuid.uuid4)(Batch.from_rows([{"x": 1}, {"x": 1}]))
    assert len({row["id"] for row in derived.rows()}) == 2


def test_annotations_are_left_unread():
    """From Python 3.14, one may use a name that is only imported for typing, with no quotes."""
    unknown = "Unknown" if sys.version_info >= (3, 14) else "'Unknown'"
    exec(f"def double(a: {unknown}, by=2): return a * by", defined := {})
    batch = Batch.from_rows([{"a": 1}])
    assert Derive(a=defined["double"])(batch).rows() == [{"a": 2}]
    assert cannot_take(defined["double"], 1) is None
