import pytest

from etlrelay.testing.processes import launched
from tests.connectors.conftest import mysql, postgres, sqlite, url  # noqa: F401


@pytest.fixture(scope="module")
def launchers():
    """Shared, since they take seconds to load their libraries."""
    with launched() as launchers:
        yield launchers
