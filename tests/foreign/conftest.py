import shutil

import pytest

from tests.foreign.tars import index, write_tars


@pytest.fixture(scope="package")
def _originals(tmp_path_factory):
    root = tmp_path_factory.mktemp("foreign")
    shutil.copytree(write_tars(root / "tars"), root / "indexed")
    index(root / "indexed")
    return root


@pytest.fixture
def tars(_originals, tmp_path):
    return shutil.copytree(_originals / "tars", tmp_path / "tars")


@pytest.fixture
def indexed(_originals, tmp_path):
    """The same tars, with the same times, indexed in place."""
    return shutil.copytree(_originals / "indexed", tmp_path / "indexed")
