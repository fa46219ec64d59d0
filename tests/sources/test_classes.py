import shutil

import pytest

from tests.helpers import packed
from tests.scenes import numbered_jpegs, write_images, write_numbered

TREE = "train/cat", "train/dog", "train/eel", "val/cat", "val/eel"


def grow(root, folders, suffix=""):
    video = write_numbered(root.parent / "v.bin.mp4", 2)
    for folder in folders:
        (place := root / folder.replace("/", f"{suffix}/", 1)).mkdir(parents=True)
        shutil.copy(video, place / "a.mp4")
    return root


def labels(sources, out, **options):
    return [(one["label"], *one["meta"].values()) for one in packed(sources, out, **options)]


@pytest.mark.parametrize("suffix", ["", "_256"])
def test_a_split_is_numbered_like_those_beside_it(tmp_path, suffix):
    root = grow(tmp_path / "in", [*TREE, "other/ant"], suffix)
    (root / f"train{suffix}/annotations").mkdir()
    (root / f"train{suffix}/annotations/all.csv").touch()
    assert labels(root / f"val{suffix}", tmp_path / "out") == [(0, "cat"), (2, "eel")]


def test_splits_together(tmp_path):
    root = grow(tmp_path / "in", [*TREE, "test"])
    expected = [(0, "train", "cat"), (1, "train", "dog"), (2, "train", "eel")]
    expected += [(0, "val", "cat"), (2, "val", "eel")]
    assert labels(root, tmp_path / "a") == [(None, "test"), *expected]
    both = packed([root / "train", root / "val"], tmp_path / "b")
    assert [(one["label"], one["meta"]["split"], one["meta"]["class"]) for one in both] == expected
    assert set(labels(root, tmp_path / "c", layout="folder")) == {(None,)}


def test_a_split_of_one_class_among_frame_folders(tmp_path):
    for folder in ("train/cat", "train/eel", "val/eel"):
        write_images(tmp_path / folder / "clip", numbered_jpegs(2))
    assert labels(tmp_path / "val", tmp_path / "out") == [(1, "eel")]


def test_a_train_may_be_a_class(tmp_path):
    root = grow(tmp_path / "in", ["bus", "car", "train"])
    assert labels(root, tmp_path / "out") == [(0, "bus"), (1, "car"), (2, "train")]


def test_an_empty_class_keeps_its_number(tmp_path):
    root = grow(tmp_path / "in", ["cat", "eel"])
    (root / "dog").mkdir()
    (root / "a_out").mkdir()
    assert labels(root, root / "a_out") == [(0, "cat"), (2, "eel")]


def test_a_test_set_in_one_folder_is_no_class(tmp_path):
    root = grow(tmp_path / "in", ["train/cat", "train/dog", "train/eel", "test/all"])
    assert [one[0] for one in labels(root / "train", tmp_path / "a")] == [0, 1, 2]
    assert [one[0] for one in labels(root, tmp_path / "b")] == [None, 0, 1, 2]
    assert labels(root / "test", tmp_path / "c") == [(None,)]


def test_splits_whose_videos_lie_deeper(tmp_path):
    root = grow(tmp_path / "in", [f"{one}/x" for one in TREE])
    assert labels(root / "val", tmp_path / "out", layout="classes") == [(0, "cat"), (2, "eel")]


def test_the_other_splits_can_be_appended(tmp_path):
    root = grow(tmp_path / "in", ["train/cat", "train/dog", "val/dog"])
    write_numbered(root / "val/dog/a.mp4", 3)
    labels(root / "train", tmp_path / "out")
    assert [one[0] for one in labels(root, tmp_path / "out", append=True)] == [0, 1, 1]
