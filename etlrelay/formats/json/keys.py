"""Noticing objects whose keys are data, such as ids, before each key becomes a field."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from etlrelay.tables.values.types import is_list

MOST_RARE_KEYS = 1000
_RARE = 500  # a key is rare if fewer than one in this many objects have it
_NULL = pa.null()


class Keys(NamedTuple):
    new: int  # distinct new keys, at all depths
    uses: int  # how often those appear
    objects: int  # the outermost objects that have any key
    widest: int  # the most distinct keys at one place, old and new


def has_ever_new_keys(new: int, uses: int, objects: int) -> bool:
    """True if a field for each new key would be hundreds of times as large as its values."""
    return new > MOST_RARE_KEYS and uses * _RARE < new * objects


def count_keys(values: Sequence[Any], known: pa.DataType) -> Keys:
    """The keys in `values`, which have had the type `known` so far."""
    new = uses = outermost = widest = 0
    places = [(values, known)]
    while places:
        values, known = places.pop()
        kinds = set(map(type, values))
        if list in kinds:
            elements = [each for value in values if type(value) is list for each in value]
            places.append((elements, known.value_type if is_list(known) else _NULL))
        if dict not in kinds:
            continue
        objects = [value for value in values if type(value) is dict and value]
        children = values_by_key(objects)
        fields = {f.name: f.type for f in known} if pa.types.is_struct(known) else {}
        added = children.keys() - fields.keys()
        new, uses = new + len(added), uses + sum(len(children[key]) for key in added)
        outermost, widest = outermost or len(objects), max(widest, len(fields) + len(added))
        places += [(each, fields.get(key, _NULL)) for key, each in children.items()]
    return Keys(new, uses, outermost, widest)


def values_by_key(objects: Sequence[dict[str, Any]]) -> dict[str, list[Any]]:
    """Unlike columns, these have no place for an object that lacks the key."""
    values = defaultdict(list)
    for each in objects:
        for key, value in each.items():
            values[key].append(value)
    return values
