import shutil

import pytest

from tests.helpers import files_in


@pytest.fixture
def shards(numbered, tmp_path):
    """A copy of `numbered`, whose own files no test may change."""
    copy = shutil.copytree(numbered, tmp_path / "shards")
    yield copy
    for name, content in files_in(numbered).items():
        path = copy / name
        is_appended = (tmp_path / "more").exists() and name.startswith("wdsvid")
        assert is_appended or not path.exists() or path.read_bytes() == content
