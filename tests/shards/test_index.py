"""What an index says of its samples, and that it belongs to their bytes."""

import shutil

import av
import numpy as np
import pytest

import wdsvid
from tests.data.make_release_1 import FOLDER
from tests.helpers import files_in, invoke, numbers, packed
from tests.http_server import serving
from tests.scenes import write_numbered
from wdsvid.shards.format import index

SHARD = "shard-000000.tar"


def pack_versions(folder, old, new):
    video = write_numbered(folder / "a.mp4", 30, options={"g": "1"})
    for name, fields in (("old", old), ("new", new)):
        packed([{"video": video, **fields}], folder / name)


def face(left):
    return {"tracks": [{"id": 1, "part": "face", "boxes": {0: (left, 1, 9, 9)}}]}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"label": 1}, {"label": 2}),
        ({"caption": "cat"}, {"caption": "dog"}),
        (face(1), face(2)),
        ({"start_frame": 10, "end_frame": 12}, {"start_frame": 20, "end_frame": 22}),
    ],
)
def test_an_old_tar_beside_a_new_index_is_named(tmp_path, old, new):
    pack_versions(tmp_path, old, new)
    shutil.copy(tmp_path / "old" / SHARD, tmp_path / "new")
    with pytest.raises(wdsvid.Error, match=SHARD):
        wdsvid.Dataset(tmp_path / "new")[0]
    before = files_in(tmp_path / "new")
    assert "not the shard that wdsvid.json lists" in invoke("index", tmp_path / "new").stderr
    assert files_in(tmp_path / "new") == before


@pytest.mark.parametrize("has_read", [False, True])
def test_an_overwrite_under_an_open_dataset(tmp_path, has_read):
    pack_versions(tmp_path, {"label": 1}, {"label": 2})
    dataset = wdsvid.Dataset(tmp_path / "old")
    assert not has_read or dataset[0]["label"] == 1
    packed(tmp_path / "new", tmp_path / "old", overwrite=True)
    with pytest.raises(wdsvid.Error, match=f"{SHARD}.*open it again"):
        dataset[0]


def test_an_index_without_digests_still_notices_another_label(tmp_path):
    folder = shutil.copytree(FOLDER, tmp_path / "shards")
    stale = wdsvid.Dataset(folder)
    catalog = stale._subset.catalog
    catalog.index(0).column("label")[0] = "61"  # As if it were the index of a later pack.
    with pytest.raises(wdsvid.Error, match=f"{SHARD}.*not the sample that its index describes"):
        stale[0]


def test_the_cache_keeps_nothing_of_a_stale_shard(tmp_path):
    pack_versions(tmp_path, {"label": 1}, {"label": 2})
    served = shutil.copytree(tmp_path / "new", tmp_path / "served")
    with serving(served) as server:

        def first():
            return wdsvid.Dataset(server.url, cache_dir=tmp_path / "cache")[0]

        data = bytearray((served / SHARD).read_bytes())
        data[data.index(b"mdat") + 20] ^= 1
        for wrong in ((tmp_path / "old" / SHARD).read_bytes(), data):
            (served / SHARD).write_bytes(wrong)
            with pytest.raises(wdsvid.Error, match=SHARD):
                first()["video"].frames()
        shutil.copy(tmp_path / "new" / SHARD, served)
        assert (first()["label"], numbers(first()["video"].frames())) == (2, list(range(30)))


def test_a_sample_is_found_without_reading_its_whole_index(tmp_path, monkeypatch):
    monkeypatch.setattr(index, "FIRST_READ_OF_INDEX", 1024)
    video = write_numbered(tmp_path / "a.mp4", 1, (32, 16))
    records = [{"video": video, "source": f"{n}.mp4", "label": n} for n in range(260)]
    assert [one["label"] for one in packed(records, tmp_path / "out")] == list(range(260))
    with serving(tmp_path / "out") as server:
        assert wdsvid.Dataset(server.url)[258]["label"] == 258
    assert server.sent(".wdsidx") < (tmp_path / "out/shard-000000.wdsidx").stat().st_size / 8


@pytest.fixture(scope="module")
def described(tmp_path_factory):
    folder = tmp_path_factory.mktemp("described")
    metas = [
        {"score": 7.5, "split": "train", "ok": True, "class": "cat", "story": "x" * 129},
        {"score": "10", "split": "val", "ok": "False"},
        {"score": 2, "split": "val"},
        {"score": None},
    ]
    video = write_numbered(folder / "a.mp4", 1)
    records = [{"video": video, "source": f"{n}", "label": n, **one} for n, one in enumerate(metas)]
    packed(records, folder / "out", shard_size="16kB")
    return folder / "out"


@pytest.mark.parametrize(
    ("where", "labels"),
    [
        ("meta.score > 5", [0, 1]),
        ("meta.score == 10", [1]),
        ("meta.score in (2, 10)", [1, 2]),
        ("meta.split == 'val' and meta.score < 5", [2]),
        ("'ai' in meta.split", [0]),
        ("meta.ok", [0]),
        ("not meta.ok", [1, 2, 3]),
        ("meta['class'] in ('cat', 'dog')", [0]),
    ],
)
def test_conditions_on_meta(described, where, labels):
    assert wdsvid.Dataset(described, where).table()["label"] == labels


@pytest.mark.parametrize(
    ("where", "message"),
    [("not meta.scroe", "no sample has 'scroe'"), ("'x' in meta.story", "over 128 characters")],
)
def test_conditions_that_meta_cannot_answer(described, where, message):
    with pytest.raises(wdsvid.UsageError, match=message):
        wdsvid.Dataset(described, where)


def test_how_pictures_are_coded(tmp_path):
    def as_hlg(container, stream):
        stream.codec_context.color_trc = 18

    write_numbered(tmp_path / "a.mp4", 3)
    write_numbered(tmp_path / "b.mp4", 3, pix_fmt="yuv420p10le", prepare=as_hlg)
    write_numbered(tmp_path / "c.mp4", 3, (80, 64), options={"x264-params": "tff=1"})
    with av.open(str(tmp_path / "c.mp4")) as file:
        assert next(file.decode()).interlaced_frame
    table = packed(tmp_path, tmp_path / "out").table()
    facts = np.stack([table[name] for name in ("is_hdr", "bit_depth", "is_interlaced")], axis=1)
    assert facts.tolist() == [[0, 8, 0], [1, 10, 0], [0, 8, 1]]
