"""Recognition lists, frame folders, LMDB and class folders."""

import json
import pickle
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import wdsvid
from tests.helpers import numbers, packed
from tests.make_hard_videos import paint
from tests.scenes import (
    legacy_arrow,
    numbered_jpegs,
    refusal,
    write_flow,
    write_images,
    write_lmdb,
    write_numbered,
)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("lists")
    write_numbered(root / "a b/clip 1.MP4", 6)
    write_images(root / "a b/take 2", numbered_jpegs(8), "img_{:05d}.jpg")
    return root


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("a b/clip 1.MP4 1 6 3\na b/take 2 1 8 40", [3, 40]),
        ("a b/clip 1;1;6;3\r\n\r\na b/take 2;1;8;40;;\r\n", [3, 40]),
        (
            'Title\nName,First,Last,Class\na b\\clip 1.mp4 , 1 , 6 , 3\n"a b/take 2","1",8.0,40',
            [3, 40],
        ),
        ("a b/clip 1\t1\t6\t3\t9\na b/take 2\t1\t8\t40", [[3, 9], [40]]),
        ("a b/clip 1 1 6\na b/take 2 1 8", [None, None]),
        ("a b/clip 1 3\na b/take 2 40", [3, 40]),
        ("a b/clip 1 6 3\na b/take 2 8 4", [3, 4]),
        ("a b/clip 1\na b/take 2", [None, None]),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_forms_of_a_list(root, tmp_path, text, labels, encoding):
    (tmp_path / "list.txt").write_bytes(text.encode(encoding))
    dataset = packed(tmp_path / "list.txt", tmp_path / "out", root=root)
    assert [(one["source"], len(one["video"]), one["label"]) for one in dataset] == [
        ("a b/clip 1.MP4", 6, labels[0]),
        ("a b/take 2", 8, labels[1]),
    ]


def test_another_separator_and_text_labels(root, tmp_path):
    (tmp_path / "list.txt").write_text("a b/clip 1.MP4::long jump")
    assert (
        packed(tmp_path / "list.txt", tmp_path / "out", root=root, separator="::")[0]["label"]
        == "long jump"
    )


def test_an_ambiguous_list_names_the_option(root, tmp_path):
    (tmp_path / "list.txt").write_text("a b/clip 1 2 5")
    with pytest.raises(wdsvid.Error, match=r"line 1: 2 and 5 could be.*--list-form"):
        packed(tmp_path / "list.txt", tmp_path / "out", root=root)
    (sample,) = packed(tmp_path / "list.txt", tmp_path / "range", root=root, list_form="range")
    assert numbers(sample["video"].frames()) == [1, 2, 3, 4]
    assert packed(tmp_path / "list.txt", tmp_path / "labels", root=root, list_form="labels")[0][
        "label"
    ] == [2, 5]
    (tmp_path / "list.txt").write_text("a b/take 2 8 127")  # The folder settles it.
    assert packed(tmp_path / "list.txt", tmp_path / "count", root=root)[0]["label"] == 127


def test_bad_lines_are_refused_by_themselves(root, tmp_path):
    lines = [
        "gone 1 5 0",
        "a b/clip 1 1 6 0",
        "a b/take 2 5 2 0",
        "a b/take 2 9 12 0",
        "a b/take 2 2 3 0",
    ]
    (tmp_path / "list.txt").write_text("\n".join(lines))
    summary = wdsvid.pack(tmp_path / "list.txt", tmp_path / "out", root=root)
    assert (summary.found, summary.packed) == (5, 2)
    for refused, cause in zip(
        summary.refused,
        ["line 1: gone is not in", "line 3: frames 5 to 2", "number 9"],
        strict=True,
    ):
        assert cause in refused.cause


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            lambda folder: (folder / "00003.jpg").unlink(),
            "image number 3 of its rgb frames is missing",
        ),
        (
            lambda folder: (folder / "00003.jpg").write_bytes(numbered_jpegs(1)[0][:-40]),
            "00003.jpg: the image is truncated",
        ),
        (lambda folder: (folder / "00002.jpg").write_text("<html>"), "00002.jpg: it is not a JPEG"),
        (lambda folder: write_images(folder, numbered_jpegs(2), "thumb{}.jpg"), "--image-tmpl"),
        (lambda folder: write_images(folder, numbered_jpegs(2), "x_{}.jpg"), "x flow without y"),
    ],
)
def test_bad_frame_folders(tmp_path, change, cause):
    write_images(tmp_path / "v", numbered_jpegs(5))
    change(tmp_path / "v")
    assert cause in refusal(tmp_path / "v", tmp_path / "out")


def test_frames_are_in_numeric_order_and_copied(tmp_path):
    images = numbered_jpegs(12)
    write_images(tmp_path / "v", images, "frame{}.JPEG", first=0)
    write_images(tmp_path / "v", images[:2], "thumb{}.jpg")
    (sample,) = packed(
        tmp_path / "v", tmp_path / "out", image_tmpl="frame%d.jpeg", source_fps="30000/1001"
    )
    assert numbers(sample["video"].frames()) == list(range(12))
    assert sample["video"].fps == pytest.approx(30000 / 1001)
    assert b"".join(images) in (tmp_path / "out/shard-000000.tar").read_bytes()


def test_png_frames_are_kept_exactly(tmp_path):
    frames = [paint(n, (81, 47), (1, 2, 3)) for n in range(3)]
    (tmp_path / "v").mkdir()
    for n, frame in enumerate(frames):
        Image.fromarray(frame).save(tmp_path / f"v/{n}.png")
    (sample,) = packed(tmp_path / "v", tmp_path / "out", image_tmpl="{}.png")
    np.testing.assert_array_equal(sample["video"].frames(), frames)


def test_flow_that_ends_early_is_left_out_unless_it_leads(tmp_path):
    write_images(tmp_path / "v", numbered_jpegs(20))
    write_flow(tmp_path / "v", 8)
    dataset = packed(tmp_path / "v", tmp_path / "out")
    with pytest.raises(wdsvid.Error, match="flow_frames"):
        wdsvid.Loader(dataset, wdsvid.presets.recognition(modality=["rgb", "flow"]))
    (batch,) = wdsvid.Loader(
        dataset, wdsvid.presets.recognition(num_groups=4, modality=["flow", "rgb"], test_mode=True)
    )
    assert batch["frame_indices"].tolist() == [[0, 1, 2, 3]]


def test_values_that_pyarrow_11_wrote(tmp_path):
    real = json.loads((Path(__file__).parents[1] / "data/legacy_arrow.json").read_text())
    values = {"count": 2, "keys": [b"a", b"bc"], "record": [2, b"first", b"second", 7]}
    for name, value in values.items():
        theirs, ours = (
            pa.ipc.open_stream(data[16:]).read_all()
            for data in (bytes.fromhex(real[name]), legacy_arrow(value))
        )
        assert theirs.equals(ours)
    path = write_lmdb(tmp_path / "real.lmdb", {"v": bytes.fromhex(real["record"])})
    assert "record v: image 1: it is not a JPEG" in refusal(path, tmp_path / "out")


def test_a_corrupt_record_is_reported_and_a_sibling_list_filters(tmp_path):
    images = numbered_jpegs(3)
    records = {
        "a": [3, *images, 7],
        "bad": legacy_arrow([3, *images, 1])[:900],
        "pickled": pickle.dumps([1]),
        "short": [4, *images, 1],
        "z": [2, *images[:2], 9],
    }
    path = write_lmdb(tmp_path / "train.lmdb", records)
    summary = wdsvid.pack(path, tmp_path / "all")
    assert [one.source for one in summary.refused] == ["bad", "pickled", "short"]
    assert [(one["source"], one["label"]) for one in wdsvid.Dataset(tmp_path / "all")] == [
        ("a", 7),
        ("z", 9),
    ]
    (tmp_path / "train.txt").write_text("class/z 1 2 9")
    assert [one["source"] for one in packed(path, tmp_path / "listed")] == ["z"]
    path.write_bytes(path.read_bytes()[:9000])
    with pytest.raises(wdsvid.Error, match=r"train\.lmdb"):
        wdsvid.pack(path, tmp_path / "cut")


def test_one_folder_for_each_class(tmp_path):
    for name in ("walk/1.mp4", "run/1.mp4", "run/2.avi"):
        write_numbered(tmp_path / "in" / name, 2)
    dataset = packed(tmp_path / "in", tmp_path / "out")
    assert [(one["label"], one["meta"]["class"]) for one in dataset] == [
        (0, "run"),
        (0, "run"),
        (1, "walk"),
    ]
    assert packed(tmp_path / "in", tmp_path / "plain", layout="folder")[0]["label"] is None
    write_numbered(tmp_path / "in/jump/1.mp4", 2)
    with pytest.raises(wdsvid.Error, match="label 0 is run in the dataset"):
        wdsvid.pack(tmp_path / "in", tmp_path / "out", append=True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "a b/clip 1.MP4,a man turns 40\na b/take 2,2 dogs",
            [(6, "a man turns 40"), (8, "2 dogs")],
        ),
        ("a b/clip 1 2 4 long jump", [(3, "long jump")]),
    ],
)
def test_text_labels_with_numbers_about_them(root, tmp_path, text, expected):
    (tmp_path / "list.txt").write_text(text)
    dataset = packed(tmp_path / "list.txt", tmp_path / "out", root=root)
    assert [(len(one["video"]), one["label"]) for one in dataset] == expected


def test_missing_files_at_the_top_are_not_titles(root, tmp_path):
    (tmp_path / "list.txt").write_text("The test split\nv_gone\na b/clip 1")
    summary = wdsvid.pack(tmp_path / "list.txt", tmp_path / "out", root=root)
    assert [one.source for one in summary.refused] == ["list.txt, line 2"]
    assert "line 1 was taken for a title" in str(summary)


def test_lines_of_one_or_two_numbers_are_not_guessed_at(root, tmp_path):
    (tmp_path / "list.txt").write_text("a b/clip 1 7 3\na b/take 2 9 2\nother 5")
    with pytest.raises(wdsvid.Error, match="--list-form"):
        wdsvid.pack(tmp_path / "list.txt", tmp_path / "out", root=root)


def test_a_span_of_a_frame_folder_is_like_one_of_a_video(root, tmp_path):
    track = {"id": 1, "part": "face", "boxes": [[n, 0, 9, 9] for n in range(8)]}
    spans = [{"start_frame": 2, "end_frame": 4}, {"start": 0.2, "end": 9}]
    records = [{"video": root / "a b/take 2", "tracks": [track], **span} for span in spans]
    for sample, expected in zip(
        packed(records, tmp_path, source_fps=25), ([2, 3], [5, 6, 7]), strict=True
    ):
        assert (
            numbers(sample["video"].frames())
            == sample["tracks"][1]["face"].boxes()[:, 0].tolist()
            == expected
        )
