from tests.connectors.conftest import postgres  # noqa: F401
