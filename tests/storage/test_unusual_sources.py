"""Servers and archives that are right, but unlike most."""

import gzip
import shutil

import pytest

from tests.helpers import numbers, packed
from tests.http_server import serving
from tests.scenes import write_numbered

CAPTION = "a long caption " * 20 + "ends"


@pytest.fixture
def folder(tmp_path):
    write_numbered(tmp_path / "in/v/a.mp4", 4)
    (tmp_path / "in/v/a.txt").write_text(CAPTION)
    (tmp_path / "in/m.csv").write_text(f"path,caption\nv/a.mp4,{CAPTION}\n")
    return tmp_path / "in"


def assert_whole(dataset):
    (sample,) = dataset
    assert (sample["caption"], numbers(sample["video"].frames())) == (CAPTION, [0, 1, 2, 3])


@pytest.mark.filterwarnings("ignore:.*ignores Range")
@pytest.mark.parametrize("honours_range", [True, False])
def test_files_that_are_served_compressed(folder, tmp_path, honours_range):
    for path in folder / "m.csv", folder / "v/a.mp4":
        path.write_bytes(gzip.compress(path.read_bytes()))
    with serving(folder) as server:
        server.encoding, server.honours_range = "gzip", honours_range
        assert_whole(packed(f"{server.url}/m.csv", tmp_path / "out"))


def test_ranges_of_an_unknown_total(folder, tmp_path):
    with serving(folder) as server:
        server.states_total = False
        assert_whole(packed(f"{server.url}/m.csv", tmp_path / "out"))


@pytest.mark.parametrize(
    "url", ["zip://v::{}", "zip://v/a.mp4::file://{}", "zip://m.csv::{}", "zip://::{}"]
)
def test_sources_in_an_archive(folder, tmp_path, url):
    archive = shutil.make_archive(tmp_path / "all", "zip", folder)
    assert_whole(packed(url.format(archive), tmp_path / "out"))
