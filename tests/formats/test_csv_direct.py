"""Blocks that Arrow converts itself give no number that the text does not spell in decimal."""

from unittest.mock import patch

import pytest

from etlrelay import CsvReader
from tests.helpers import read_bytes


@pytest.mark.parametrize("text", ["0xF4240", "0XF4240", "0xfffff", "0x5F5E100"])
@pytest.mark.parametrize("types", [None, {"n": int}])
def test_hexadecimal_that_is_as_long_as_its_decimal_is_no_number(text, types):
    assert len(text) == len(str(int(text, 16)))  # so counting a block's bytes cannot find it
    data = "id,n\n" + "1,7\n" * 2000 + f"2,{text}\n" + "3,7\n" * 2000
    with (
        patch.multiple("etlrelay.formats.csv.reader", BLOCK_BYTES=1000, SAMPLE_ROWS=10),
        pytest.raises(ValueError, match=f"line 2002: column 'n'.*{text}"),
    ):
        read_bytes(data, CsvReader(types=types))
