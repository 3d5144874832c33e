"""Tests that only the longer searches run."""

import os

import pytest

long_only = pytest.mark.skipif(
    not os.environ.get("ETLRELAY_TEST_LONG"), reason="it kills many processes"
)
