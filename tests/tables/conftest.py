import pytest

from editrules.tables.options import TableOptions
from editrules.tables.read import read_table


@pytest.fixture
def read_text(tmp_path):
    """Read text or bytes as a data file."""

    def read_content(content, name="data.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, TableOptions(**options))

    return read_content
