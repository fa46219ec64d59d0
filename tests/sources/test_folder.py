import json
import os

import numpy as np
import pytest

import wdsvid
from tests.scenes import pack_one, refusal, write_numbered


def packed(source, out, **options):
    wdsvid.pack(source, out, strict=True, quiet=True, **options)
    return wdsvid.Dataset(out)


def test_everything_in_the_json_is_kept(tmp_path):
    boxes = [
        {"frame": 299, "box": [-3.5, 0.1, 20.000000001, 1e4], "confidence": 0.3},
        {"frame": 2, "box": [1, 2, 3, 4]},
        {"frame": 299, "box": [5, 6, 7, 8], "confidence": 0.9},
    ]
    tracks = [
        {
            "id": 7,
            "part": "hand",
            "boxes": boxes,
            "valid_frames": [2, 3, 4, 290],
            "control_frame": 0,
        },
        {"id": 0, "part": "face", "boxes": boxes[:2]},
        {"id": None, "part": "face", "boxes": boxes[1:2]},
    ]
    meta = {"nested": {"1": [None, 2.5, "é"]}, "url": ""}
    sample = pack_one(tmp_path, tracks, 300, caption="两个人\n<b>", label=[3, 1], **meta)
    assert list(sample) == [
        "__key__",
        "source",
        "span",
        "video",
        "tracks",
        "caption",
        "label",
        "meta",
        "fields",
    ]
    assert (sample["caption"], sample["label"], sample["meta"]) == ("两个人\n<b>", [3, 1], meta)
    assert sorted(sample["tracks"]) == [0, 7]
    hand = sample["tracks"][7]["hand"]
    assert hand.detections()["box"].tolist() == [boxes[i]["box"] for i in (1, 0, 2)]
    np.testing.assert_array_equal(
        hand.boxes([299, 5, 2]), [[5, 6, 7, 8], [np.nan] * 4, [1, 2, 3, 4]]
    )
    np.testing.assert_array_equal(hand.confidences([299, 2]), [0.9, np.nan])
    assert (hand.valid_frames.tolist(), hand.control_frame) == ([2, 3, 4, 290], 0)
    assert sample["tracks"][0]["face"].valid_frames.tolist() == [2, 299]
    assert sample["tracks"].unassigned["face"].detections()["frame"].tolist() == [2]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_captions_in_text_files(tmp_path, encoding):
    for name in ("a", "b"):
        write_numbered(tmp_path / f"in/{name}.MP4", 2)
        (tmp_path / f"in/{name}.TXT").write_bytes("Café\r\nau lait\r\n".encode(encoding))
    (tmp_path / "in/b.json").write_bytes('{"caption": "Thé"}'.encode(encoding))
    a, b = packed(tmp_path / "in", tmp_path / "out")
    assert (a["caption"], b["caption"], b["meta"]) == (
        "Café\nau lait",
        "Thé",
        {"txt": "Café\nau lait"},
    )


def test_awkward_names_get_distinct_keys(tmp_path):
    names = [
        "a.b.mp4",
        "a_b.mp4",
        "a.b.mkv",
        "x/a.b.mp4",
        "-é 视频.mp4",
        "__x.mp4",
        "n" * 200 + ".mp4",
    ]
    names.append(os.fsdecode(b"\xff.mp4"))
    for number, name in enumerate(names):
        write_numbered(tmp_path / "v" / f"v{name[-4:]}", number + 1)
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "v" / f"v{name[-4:]}").rename(tmp_path / "in" / name)
    (tmp_path / "in/._a_b.mp4").write_bytes(b"resource fork")
    (tmp_path / "in/x/loop").symlink_to(tmp_path / "in")
    dataset = packed(tmp_path / "in", tmp_path / "out")
    assert [len(dataset[name]["video"]) for name in names] == list(range(1, len(dataset) + 1))
    for key in dataset.keys():  # noqa: SIM118
        assert key.isascii() and "." not in key and key[0].isalnum()
        assert len(f"{key}.frames.mp") <= 100


def test_several_sources_are_named_from_their_common_folder(tmp_path):
    paths = [write_numbered(tmp_path / folder / "v.mp4", 2) for folder in "ab"]
    dataset = packed([tmp_path / "a", paths[1]], tmp_path / "out")
    assert [sample["source"] for sample in dataset] == ["a/v.mp4", "b/v.mp4"]


def one_track(**fields):
    return json.dumps({"tracks": [{"id": 1, "part": "face", **fields}]})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "not valid JSON"),
        ("[]", "not a JSON object"),
        ('{"caption": 5}', "caption is 5"),
        ('{"label": 1.5}', "label is 1.5"),
        ('{"label": 1, "label": 2}', "two values"),
        ('{"tracks": [{"part": "face"}]}', "has no 'id'"),
        (json.dumps({"tracks": [{"id": 1, "part": "face"}] * 2}), "repeats the face of id 1"),
        (one_track(box=[]), "unknown key 'box'"),
        (
            one_track(boxes=[{"frame": 5, "box": [0, 0, 1, 1]}]),
            "a box in frame 5, which is out of range",
        ),
        (
            one_track(boxes=[{"frame": 0, "box": [0, 0, "wide", 1]}]),
            'x2 of tracks[0].boxes[0].box is "wide"',
        ),
        (
            one_track(boxes=[{"frame": 0, "box": [0, float("nan"), 1, 1]}]),
            "NaN, which is not a number",
        ),
        (one_track(boxes=[{"frame": 0, "box": [0, None, 1, 1]}]), "null, which is not a number"),
        (one_track(boxes=[{"frame": 0, "box": [0, 0, 1]}]), "four numbers"),
        (one_track(boxes=[{"frame": 0, "box": [30, 30, 10, 10]}]), "top left corner"),
        (one_track(valid_frames=[-1]), "valid frame -1, which is out of range"),
        (one_track(control_frame=5), "control frame 5, which is out of range"),
        (one_track(masks={"9": "m.png"}), "a mask for frame 9, which is out of range"),
        (one_track(masks={"1": "m.png", "01": "n.png"}), "m.png and n.png are both"),
        (one_track(masks={"1": "m.png"}, valid_frames=[2]), "missing for valid frame 2"),
    ],
)
def test_bad_annotations_are_refused(tmp_path, text, cause):
    write_numbered(tmp_path / "in/v.mp4", 5)
    (tmp_path / "in/v.json").write_text(text)
    message = refusal(tmp_path / "in", tmp_path / "out")
    assert cause in message
    assert "v.json" in message
