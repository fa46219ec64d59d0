"""Appending passes over an input only if the dataset has it as it is now."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import wdsvid
from tests.helpers import packed
from tests.scenes import numbered_jpegs, write_images, write_lmdb, write_numbered, write_wav
from wdsvid.sources.record import Record


def annotate(folder, caption="a cat", label=1, score=5, left=2, row=3, level=7):
    mask = np.zeros((48, 80), np.uint8)
    mask[row] = 255
    Image.fromarray(mask).save(folder / "a.png")
    box = {"frame": 0, "box": [left, 2, 9, 9]}
    track = {"id": 1, "part": "face", "boxes": [box], "masks": {"0": "a.png"}}
    fields = {"caption": caption, "label": label, "score": score, "tracks": [track]}
    (folder / "a.json").write_text(json.dumps(fields))
    write_wav(folder / "a.wav", [level] * 800, 8000)


@pytest.fixture(params=[True, False], ids=["today's", "without digests"])
def has_digests(request, monkeypatch):
    """The first release wrote none."""
    if not request.param:
        monkeypatch.setattr(Record, "input_digests", lambda *_: {})
    return request.param


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"caption": "a dog"}, "caption"),
        ({"label": 2}, "label"),
        ({"score": 6}, "meta"),
        ({"left": 3}, "set of tracks"),
        ({"row": 4}, "set of tracks"),
        ({"level": 8}, "sound"),
    ],
)
def test_a_corrected_input_is_refused_with_the_remedy(tmp_path, change, named):
    annotate(folder := write_numbered(tmp_path / "in/a.mp4", 2).parent)
    packed(folder, tmp_path / "out")
    annotate(folder, **change)
    write_numbered(folder / "b.mp4", 3)
    summary = wdsvid.pack(folder, tmp_path / "out", append=True, quiet=True)
    assert (summary.packed, summary.already_packed) == (1, 0)
    (refusal,) = summary.refused
    assert f"a.mp4: it is already packed, with another {named}," in refusal.cause
    assert "--overwrite" in refusal.cause
    assert ("wdsvid layer add" in refusal.cause) == (named != "sound")


def test_a_copy_and_a_repack_are_known_again(tmp_path, has_digests, monkeypatch):
    annotate(folder := write_numbered(tmp_path / "in/a.mp4", 2).parent)
    packed(folder, tmp_path / "out")
    packed(tmp_path / "out", tmp_path / "again", transcode=True)
    monkeypatch.undo()
    shutil.copytree(folder, tmp_path / "copy/below", copy_function=shutil.copy)
    for source, out in (("copy", "out"), ("copy", "again"), ("again", "out")):
        summary = wdsvid.pack(tmp_path / source, tmp_path / out, append=True, quiet=True)
        assert (summary.already_packed, summary.refused) == (1, [])
    annotate(folder, caption="a dog")
    with pytest.raises(wdsvid.Error, match="nothing was packed"):
        wdsvid.pack(folder, tmp_path / "out", append=True, quiet=True)


def test_frame_folders_that_begin_alike_are_told_apart(tmp_path, has_digests, monkeypatch):
    images = numbered_jpegs(9)
    write_images(tmp_path / "monday/take1/cam0", images[:4])
    write_images(tmp_path / "tuesday/take2/cam0", [*images[:2], images[8], images[3]])
    packed(tmp_path / "monday", tmp_path / "out")
    monkeypatch.undo()
    assert len(packed(tmp_path / "tuesday", tmp_path / "out", append=True)) == 2
    both = [tmp_path / "monday", tmp_path / "tuesday"]
    assert wdsvid.pack(both, tmp_path / "out", append=True, quiet=True).already_packed == 2


def test_a_database_record_that_changed_near_its_end(tmp_path):
    images = numbered_jpegs(2, (640, 480)) * 8
    for name, label in (("a", 1), ("b", 2)):
        write_lmdb(tmp_path / f"{name}.lmdb", {"v": [16, *images, label]})
    packed(tmp_path / "a.lmdb", tmp_path / "out")
    with pytest.raises(wdsvid.Error, match="nothing was packed"):
        wdsvid.pack(tmp_path / "b.lmdb", tmp_path / "out", append=True, quiet=True)
