import json
import shutil

import pytest

import wdsvid
from tests.scenes import write_numbered
from wdsvid.storage.locations import parse_size


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if "report" not in path.name}


def test_the_bytes_do_not_depend_on_workers_place_or_time(hard, hard_shards, tmp_path):
    shutil.copytree(hard[0], tmp_path / "moved", copy_function=shutil.copy)
    summary = wdsvid.pack(tmp_path / "moved", tmp_path / "out", workers=1, shard_size="200kB")
    assert contents(tmp_path / "out") == contents(hard_shards)
    assert (summary.packed, len(summary.refused), summary.unannotated) == (43, 5, 43)
    assert "2 videos could not be copied into MP4 and became lossless H.264" in str(summary)


def test_shards_are_near_the_target_size(numbered):
    sizes = [path.stat().st_size for path in sorted(numbered.glob("*.tar"))]
    assert len(sizes) > 3
    assert all(25_000 < size < 60_000 for size in sizes[:-1])


def test_a_shard_whose_inputs_are_all_refused_is_not_written(tmp_path):
    write_numbered(tmp_path / "in/b.mp4", 2)
    (tmp_path / "in/a.mp4").touch()
    wdsvid.pack(tmp_path / "in", tmp_path / "out", shard_size=1)
    manifest = json.loads((tmp_path / "out/wdsvid.json").read_text())
    assert [shard["url"] for shard in manifest["shardlist"]] == ["shard-000001.tar"]
    assert set(contents(tmp_path / "out")) == {
        "shard-000001.tar",
        "shard-000001.wdsidx",
        "wdsvid.json",
        "README.md",
    }


def test_sizes():
    assert [parse_size(size, "size") for size in ("1GB", "1.5 mb", "2KiB", "3k", 77)] == [
        10**9,
        1_500_000,
        2048,
        3000,
        77,
    ]
    for size in ("big", "0", "-1GB", "1,5GB"):
        with pytest.raises(wdsvid.UsageError, match="1GB"):
            parse_size(size, "size")
