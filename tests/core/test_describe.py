"""No secret is in a label, a note, a diagram or a reject's description."""

from functools import partial

import pytest

from etlrelay import (
    Batch,
    Cast,
    Check,
    Collect,
    Derive,
    Lookup,
    Pipe,
    Query,
    Rejects,
    Where,
    col,
    rows,
    source,
    stage,
)
from etlrelay.core.describe import describe, masked

SECRET = "s3cr3t-value"


def get(item, *args, **kwargs):
    raise OSError("refused")


def all_that_is_said(pipeline):
    with pytest.raises(Exception) as caught:  # noqa: PT011
        pipeline.run()
    return f"{pipeline!r} {caught.value} {caught.value.__notes__}"


@pytest.mark.parametrize(
    "function",
    [
        partial(get, headers={"Authorization": f"Bearer {SECRET}"}),
        partial(get, headers=[("X-Custom", SECRET)]),
        partial(get, SECRET),
        partial(get, key=SECRET.encode()),
        partial(get, url=f"https://host/v1?k={SECRET}"),
    ],
)
def test_no_bound_argument_is_shown(function):
    said = all_that_is_said(source([1]) | Pipe(function) | Collect())
    assert "partial(get, " in said
    assert SECRET not in said
    (source([1]) | Pipe(function, rejects=Rejects(bad := Collect())) | Collect()).run()
    assert SECRET not in str(bad.items[0])


@pytest.mark.parametrize(
    "step",
    [
        rows(lambda row: {"y": 1 / row["n"]}),
        Pipe(rows(lambda row: {"y": 1 / row["n"]}), concurrency=2),
        Derive(y=1 / col("n")),
        Derive(y=lambda n, password: 1 / n),
        Where(lambda n: 1 / n),
        Check(positive=col("n") > 0),
        Check(long=col("password").len() > 99),
        Check(known=col("password") != SECRET),
        Cast({"password": int}),
        rows(lambda row: {"password": [row["password"], 1]}),
        Derive(y=col("password").to_date()),
        Derive(y=col("password").cast(int)),
        Lookup(Batch.from_rows([{"password": SECRET}] * 2), on="password"),
        Query("SELECT missing, ? FROM input", [SECRET]),
    ],
    ids=lambda step: type(step).__name__,
)
def test_a_failure_shows_no_unused_column_and_no_secret_one(step):
    batch = Batch.from_rows([{"n": 0, "password": SECRET, "diagnosis": SECRET}])
    assert SECRET not in all_that_is_said(source([batch]) | step | Collect())


@pytest.mark.parametrize(
    "text",
    [
        f"https://me:{SECRET}@host/a",
        f"https://host/a?sig={SECRET}&n=1",
        f"404 for url: /a?appid={SECRET}",
        f"host=db password={SECRET} user=me",
        f"{{'api_key': '{SECRET}'}}",
        f"Authorization: Bearer {SECRET}",
    ],
)
def test_text_is_masked_wherever_it_stands(text):
    for shown in (masked(text), describe(text), describe({"a": [text]}), describe(OSError(text))):
        assert SECRET not in shown


def test_a_diagram_shows_no_argument_and_no_item():
    pipeline = (
        source([SECRET]) | stage(get, SECRET, key=SECRET) | partial(get, k=SECRET) | Collect()
    )
    assert "get" in pipeline.to_mermaid()
    assert SECRET not in pipeline.to_mermaid()


def test_a_reject_does_not_keep_the_key_in_its_errors_url():
    def fetch(item):
        raise OSError(f"401 for https://host/a?key={SECRET}")

    list(source([1]) | Pipe(fetch, rejects=Rejects(bad := Collect())))
    assert bad.items[0]["error"] == "OSError: 401 for https://host/a?key=..."


def test_ordinary_names_and_values_are_shown():
    row = {"author": "Ann", "tokens": 5, "passengers": 2, "url": "https://host/a"}
    assert describe(row) == repr(row)
