"""What is public stays public: docs/api.md is the record."""

import inspect
import re

import pytest

import etlrelay
import etlrelay.core
import etlrelay.graph
import etlrelay.testing
from tests.helpers import ROOT, run_python

NEED_AN_EXTRA = ["IcebergSink", "IcebergSource", "SqlSink", "SqlSource", "load_pipeline"]
ROLES = {"read", "process", "stream", "write", "then", "open"}
# A Batch has these only to raise an error.
ROW_IDIOMS = {"get", "items", "keys", "values", "pop", "update", "setdefault", "copy"}


class Bare(str):
    __repr__ = str.__str__


def signature(function):
    parameters = [
        each.replace(
            annotation=each.empty,
            default=Bare("Exception") if each.default is Exception else each.default,
        )
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]
    return str(inspect.Signature(parameters))


def entries(name, value):
    if not inspect.isclass(value):
        yield name + signature(value)
        return
    is_role = name.startswith("Base") or getattr(value, "_is_protocol", False)
    ours = [base for base in value.__mro__ if base.__module__.startswith("etlrelay")]
    built_by_users = not is_role and name not in ("GraphPipeline", "TestRunResult")
    has_init = built_by_users and any("__init__" in vars(base) for base in ours)
    yield name + (signature(value.__init__) if has_init else "")
    members = {key: each for base in reversed(ours) for key, each in vars(base).items()}
    for key, member in members.items():
        hidden = (
            key.startswith(("_", "model_")) or key in ROW_IDIOMS or (key in ROLES and not is_role)
        )
        if isinstance(member, property) and not hidden:
            yield f"{name}.{key}"
        elif not hidden and callable(getattr(value, key)):
            yield f"{name}.{key}{signature(getattr(value, key))}"


def public_api():
    found = [(name, getattr(etlrelay, name)) for name in [*etlrelay.__all__, *NEED_AN_EXTRA]]
    for module in (etlrelay.graph, etlrelay.testing):
        found += [(name, getattr(module, name)) for name in module.__all__]
    return {entry for name, value in found for entry in entries(name, value)}


def test_the_reference_lists_exactly_the_public_names_and_signatures():
    listed = re.findall(r"^\| `([^`]+)` \|", (ROOT / "docs/api.md").read_text("utf-8"), re.M)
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
        ("pyiceberg", "from etlrelay import IcebergSink", "iceberg"),
        ("yaml", "from etlrelay import load_pipeline", "clickhouse"),
        ("chdb", "list(ClickHouseSource('SELECT 1'))", "clickhouse"),
        ("tqdm", "Progress()", "progress"),
    ],
)
def test_a_missing_extra_is_named(module, use, extra):
    code = f"import sys; sys.modules[{module!r}] = None; from etlrelay import *; {use}"
    assert f"pip install '.[{extra}]'" in run_python(code).stderr
