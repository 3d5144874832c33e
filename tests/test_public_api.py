"""What is public stays public: docs/api.md is the record."""

import inspect
import re
from itertools import takewhile

import pytest

import etlrelay
import etlrelay.core
import etlrelay.ext
import etlrelay.graph
import etlrelay.testing
from tests.helpers import ROOT, run_python

NEED_AN_EXTRA = [
    "ExcelReader",
    "ExcelWriter",
    "DeltaSink",
    "DeltaSource",
    "HttpSource",
    "IcebergSink",
    "IcebergSource",
    "SqlSink",
    "SqlSource",
    "load_pipeline",
]
NOT_BUILT_BY_USERS = {"Expr", "GraphPipeline", "Reading", "Run", "Staged", "TestRunResult"}
# A Batch has these only to raise an error.
ROW_IDIOMS = {"get", "items", "keys", "values", "pop", "update", "setdefault", "copy"}


class Bare(str):
    __repr__ = str.__str__


def as_written(default):
    if isinstance(default, etlrelay.ext.Wanted):
        return Bare("Wanted()")
    return Bare(default.__name__) if default in (Exception, tuple) else default


def signature(function):
    parameters = [
        each.replace(annotation=each.empty, default=as_written(each.default))
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]
    return str(inspect.Signature(parameters))


def members_of(kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("etlrelay")]
    return {key: each for base in reversed(ours) for key, each in vars(base).items()}


def entries(name, value, public):
    """A member is listed under the first public class that has it."""
    if not inspect.isclass(value):
        yield name + (signature(value) if inspect.isfunction(value) else "")
        return
    members = members_of(value)
    if name == "Run":  # the rest of the class is for the layers that run threads and segments
        members = dict(takewhile(lambda member: member[0] != "__enter__", members.items()))
    is_protocol = getattr(value, "_is_protocol", False)
    has_init = "__init__" in members and not is_protocol and name not in NOT_BUILT_BY_USERS
    yield name + (signature(value.__init__) if has_init else "")
    inherited = {key for base in value.__mro__[1:] if base in public for key in members_of(base)}
    for key, member in members.items():
        if key.startswith(("_", "model_")) or key in inherited:
            continue
        if isinstance(member, property):
            yield f"{name}.{key}"
        elif callable(getattr(value, key)) and not (name == "Batch" and key in ROW_IDIOMS):
            yield f"{name}.{key}{signature(getattr(value, key))}"


def public_api():
    found = [(name, getattr(etlrelay, name)) for name in [*etlrelay.__all__, *NEED_AN_EXTRA]]
    for module in (etlrelay.ext, etlrelay.graph, etlrelay.testing):
        found += [(name, getattr(module, name)) for name in module.__all__]
    public = [value for _, value in found]
    return [entry for name, value in found for entry in entries(name, value, public)]


def test_the_reference_lists_exactly_the_public_names_and_signatures():
    first_cells = re.findall(r"^\| (`.+?`) \|", (ROOT / "docs/api.md").read_text("utf-8"), re.M)
    listed = [entry for cell in first_cells for entry in re.findall(r"`([^`]+)`", cell)]
    assert sorted(public_api()) == sorted(listed)
    assert set(etlrelay.core.__all__) <= set(etlrelay.__all__) <= set(dir(etlrelay))


def test_importing_is_light():
    code = """
        import sys, threading, logging, etlrelay
        list(etlrelay.source([1]) | etlrelay.Pipe(str) | etlrelay.Take(1))
        heavy = {"pyarrow", "pydantic", "asyncio"} & set(sys.modules)
        print(heavy, threading.active_count(), logging.root.handlers)
    """
    assert run_python(code).stdout == "set() 1 []\n"


@pytest.mark.parametrize(
    ("module", "use", "extra"),
    [
        ("hypothesis", "import etlrelay.testing", "testing"),
        ("pydantic", "import etlrelay.graph", "graph"),
        ("sqlalchemy", "from etlrelay import SqlSink", "sql"),
        ("deltalake", "from etlrelay import DeltaSink", "delta"),
        ("httpx", "from etlrelay import HttpSource", "http"),
        ("pyiceberg", "from etlrelay import IcebergSink", "iceberg"),
        ("yaml", "from etlrelay import load_pipeline", "clickhouse"),
        ("chdb", "list(ClickHouseSource('SELECT 1'))", "clickhouse"),
        ("duckdb", "list(source([]) | Query('SELECT 1'))", "duckdb"),
        ("python_calamine", "FileSink('a.xlsx')", "excel"),
        ("tqdm", "Progress()", "progress"),
    ],
)
def test_a_missing_extra_is_named(module, use, extra):
    code = f"import sys; sys.modules[{module!r}] = None; from etlrelay import *; {use}"
    assert f"pip install '.[{extra}]'" in run_python(code).stderr
