import textwrap

import pytest


@pytest.fixture
def write(tmp_path):
    """Writes a pipeline file, and beside it the given queries."""

    def write(text, /, **queries):
        defined = (f'{{{{define "{name}"}}}}{sql}{{{{end}}}}' for name, sql in queries.items())
        (tmp_path / "queries.sql").write_text("\n".join(defined))
        (tmp_path / "pipeline.yaml").write_text(textwrap.dedent(text))
        return tmp_path / "pipeline.yaml"

    return write
