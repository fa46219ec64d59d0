import json
import shutil
import tarfile

import pytest

from tests.helpers import files_in, invoke
from wdsvid.packing import verify


@pytest.fixture
def copy(numbered, tmp_path):
    return shutil.copytree(numbered, tmp_path / "shards")


def flip(path, position):
    data = bytearray(path.read_bytes())
    data[position] ^= 1
    path.write_bytes(data)


def members(shard):
    with tarfile.open(shard) as tar:
        return tar.getmembers()


def problems(folder, *flags):
    result = invoke("verify", folder, "--json", *flags)
    found = json.loads(result.stdout)["problems"]
    assert result.exit_code == bool(found)
    assert all(one["shard"] in one["cause"] and (one["key"] or "") in one["cause"] for one in found)
    return [(one["shard"][-5], one["key"] and one["key"][:2]) for one in found]


def test_sound_datasets_pass(hard_shards, people):
    assert problems(hard_shards, "--deep") == problems(people / "shards", "--deep") == []


@pytest.mark.parametrize("member", range(5, 10))
def test_damage_in_any_member_is_named(copy, member):
    second = members(copy / "shard-000000.tar")[member]
    flip(copy / "shard-000000.tar", second.offset_data + second.size - 2)
    assert problems(copy) == [("0", None), ("0", "01")]
    result = invoke("index", copy)
    assert (result.exit_code, "sample 01-" in result.stderr) == (1, True)


def test_every_damaged_shard_is_named(copy):
    flip(copy / "shard-000000.tar", 20)  # A header.
    (copy / "shard-000001.tar").unlink()
    flip(copy / "shard-000002.wdsidx", -3)
    last = members(copy / "shard-000003.tar")[-5]
    (copy / "shard-000003.tar").write_bytes((copy / "shard-000003.tar").read_bytes()[: last.offset])
    assert problems(copy) == [
        ("0", None),
        ("1", None),
        ("2", None),
        ("3", None),
        ("3", last.name[:2]),
    ]
    (copy / "shard-000000.tar").unlink()
    assert "truncated" in invoke("index", copy).stderr


def test_deep_decodes(numbered, monkeypatch):
    def undecodable(stream, indices):
        if len(indices) == 12:
            raise verify.Error("frame 3 does not decode")
        return ()

    monkeypatch.setattr(verify, "decode_frames", undecodable)
    assert (problems(numbered), problems(numbered, "--deep")) == ([], [("0", "02")])


def test_index_rebuilds_everything_from_the_tars(numbered, copy):
    for path in copy.iterdir():
        if path.suffix != ".tar" and "report" not in path.name:
            path.unlink()
    assert invoke("verify", copy).exit_code == 1
    assert "Indexed 23 samples" in invoke("index", copy).stdout
    assert files_in(copy) == files_in(numbered)
