"""Python values as JSON text, exactly."""

import base64
import json
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from datetime import date, time
from decimal import Decimal
from typing import Any

from etlrelay.tables.values.batch import Batch

quote = json.JSONEncoder(ensure_ascii=False).encode


def dumps(value: Any, unknown: Callable[[Any], str] = str) -> str:
    """`value` as JSON, with decimals as numbers and other objects as the text of `unknown`.

    With `repr`, which is for what must never fail, NaN and the infinities are text too.

    >>> print(dumps({"price": Decimal("0.10"), "on": [date(2024, 1, 2)]}))
    {"price":0.10,"on":["2024-01-02"]}
    """
    if isinstance(value, Batch):
        value = value.rows()
    elif is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, Mapping):
        pairs = (f"{dumps(str(key))}:{dumps(each, unknown)}" for key, each in value.items())
        return "{" + ",".join(pairs) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(dumps(each, unknown) for each in value) + "]"
    if unknown is repr and isinstance(value, float | Decimal) and not Decimal(value).is_finite():
        return quote(str(Decimal(value)))
    if isinstance(value, Decimal):
        return str(value)
    if isinstance(value, date | time):
        value = value.isoformat()
    elif isinstance(value, bytes):
        value = base64.b64encode(value).decode()
    elif not isinstance(value, str | int | float | None):
        value = unknown(value)
    # A lone surrogate is not UTF-8, and its Python escape is also its JSON escape.
    return quote(value).encode(errors="backslashreplace").decode()
