import json
from math import inf, nan

import pyarrow as pa
import pytest

from etlrelay import Cast, FileSink, JsonlWriter, JsonWriter

WRITERS = {"a.jsonl": JsonlWriter, "a.json": JsonWriter}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize(
    ("values", "word"),
    [
        (pa.array([nan]), "NaN"),
        (pa.array([inf], pa.float32()).dictionary_encode(), "Infinity"),
        (pa.array([{"k": [-inf]}]), "-Infinity"),
        (pa.array([[("k", nan)]], pa.map_(pa.string(), pa.float16())), "NaN"),
        (pa.array(['{"k": NaN}'], pa.json_()), "NaN"),
    ],
)
def test_what_json_has_no_number_for_is_refused_until_it_is_allowed(tmp_path, name, values, word):
    table, path = pa.table({"v": values}), tmp_path / name
    with pytest.raises(ValueError, match=rf"'v' holds {word}.*{WRITERS[name].__name__}\(allow_nan"):
        FileSink(path).write([table])
    assert not path.exists()
    FileSink(path, WRITERS[name](allow_nan=True)).write([table])
    json.loads(path.read_text(), parse_constant=(found := []).append)
    assert found == [word]


def test_nan_as_text_or_under_a_null_is_no_fault(tmp_path):
    hidden = pa.StructArray.from_arrays([[nan]], ["k"], mask=pa.array([True]))
    table = pa.table({"s": ["NaN"], "j": pa.array(['"NaN"'], pa.json_()), "o": hidden})
    FileSink(path := tmp_path / "a.jsonl").write([table])
    assert path.read_text() == '{"s":"NaN","j":"NaN","o":null}\n'


def test_a_json_column_cannot_add_keys_to_its_row(tmp_path):
    table = pa.table({"v": pa.array(['1,"admin":true'], pa.json_())})
    sink = FileSink(path := tmp_path / "a.jsonl")
    with pytest.raises(ValueError, match=r"not valid JSON.*Cast\(\{'v': str\}\)"):
        sink.write([table])
    (Cast({"v": str}) | sink).write([table])
    assert json.loads(path.read_text()) == {"v": '1,"admin":true'}
