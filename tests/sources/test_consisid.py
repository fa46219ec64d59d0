import json
import shutil

import numpy as np
import pytest
from PIL import Image

import wdsvid
from tests.scenes import Person, Scene, refusal, write_consisid

LINE = "{0}/videos,{0}/captions/captions.json,{0}"


@pytest.fixture
def root(tmp_path):
    write_consisid(tmp_path / "data/set", {"v": Scene(9, [Person(1), Person(2)])})
    return tmp_path / "data"


def sources(source, out):
    wdsvid.pack(source, out, strict=True, quiet=True)
    dataset = wdsvid.Dataset(out)
    assert all(sample["tracks"] and sample["caption"] for sample in dataset)
    return [sample["source"] for sample in dataset]


@pytest.mark.parametrize("given", ["list.txt", ".", "set"])
def test_the_list_its_folder_or_a_dataset_give_the_same_sample(root, tmp_path, given):
    (root / "list.txt").write_text(LINE.format("set"))
    assert sources(root / given, tmp_path / "out") == ["set/videos/v.mp4"]


@pytest.mark.parametrize(
    "text",
    [
        LINE.format("assets/old_name/set"),
        LINE.format("/mnt/gone/data/set"),
        LINE.format("./data/set"),
        LINE.format("../data/set"),
        LINE.format("C:/old/set").replace("/", "\\"),
        "# video_dir,captions.json,annotation_base\r\n\r\n"
        + LINE.format("set").replace(",", " , ")
        + "\r\n",
        "\ufeff" + LINE.format("set").replace(",", ";"),
    ],
)
def test_paths_are_found_after_a_move(root, tmp_path, text):
    (root / "list.txt").write_bytes(text.encode())
    assert sources(root, tmp_path / "out") == ["set/videos/v.mp4"]


def test_a_list_inside_its_dataset(root, tmp_path):
    (root / "set/list.txt").write_text(LINE.format("old/set"))
    assert sources(root / "set/list.txt", tmp_path / "out") == ["videos/v.mp4"]


def test_a_base_of_dot_is_the_lists_own_folder(root, tmp_path):
    write_consisid(root, {"outer": Scene(9, [Person(1)])})
    (root / "set/list.txt").write_text("videos,captions/captions.json,.")
    assert sources(root / "set/list.txt", tmp_path / "out") == ["videos/v.mp4"]


def test_videos_outside_any_dataset_are_mentioned(root, tmp_path):
    shutil.copy(root / "set/videos/v.mp4", root / "stray.mp4")
    assert "stray.mp4. --layout folder packs" in str(wdsvid.pack(root, tmp_path / "out"))


def test_a_lost_dataset_is_not_mistaken_for_another(root, tmp_path):
    shutil.copytree(root / "set", root / "other")
    (root / "list.txt").write_text(
        "\n".join(LINE.format(f"old/{n}") for n in ("set", "lost", "other"))
    )
    summary = wdsvid.pack(root, tmp_path / "out", quiet=True)
    assert summary.packed == 2
    (refused,) = summary.refused
    assert "list.txt, line 2: old/lost/videos is not in" in refused.cause


def test_missing_and_unlisted_videos_are_reported(root, tmp_path):
    shutil.copy(root / "set/videos/v.mp4", root / "set/videos/unlisted.mp4")
    entries = [
        {"path": "v.mp4", "cap": ["first", "second"], "fps": 25},
        {"path": "gone.mp4"},
        {},
        {"path": "v.mp4", "cap": ["first", "second"], "fps": 25},
    ]
    (root / "set/captions/captions.json").write_text(json.dumps(entries))
    summary = wdsvid.pack(root / "set", tmp_path / "out", quiet=True)
    assert sorted(one.source for one in summary.refused) == [
        "captions.json, entry 2",
        "set/videos/gone.mp4",
        "set/videos/v.mp4",
    ]
    assert "unlisted.mp4" in str(summary)
    (sample,) = wdsvid.Dataset(tmp_path / "out")
    assert (sample["caption"], sample["meta"]) == ("first", {"fps": 25, "cap": ["first", "second"]})


def edit(path, change):
    value = json.loads(path.read_text())
    change(value)
    path.write_text(json.dumps(value))


def test_duplicate_and_unassigned_detections_are_kept(root, tmp_path):
    box = {"x1": 1, "y1": 2, "x2": 3, "y2": 4}
    more = [{"box": box, "confidence": 0.99, "new_track_id": 2}, {"box": box, "confidence": 0.1}]
    edit(root / "set/refine_bbox_jsons/v.json", lambda boxes: boxes["4"]["face"].extend(more))
    wdsvid.pack(root / "set", tmp_path / "out", quiet=True)
    tracks = wdsvid.Dataset(tmp_path / "out")[0]["tracks"]
    assert len(tracks[2]["face"].detections()) == 10
    assert tracks[2]["face"].boxes([4]).tolist() == [[1, 2, 3, 4]]
    assert tracks.unassigned["face"].confidences([4]).tolist() == [0.1]
    assert [part.object_id for track in tracks.values() for part in track.values()] == [1, 2, 4, 5]


TRACKS = "track_masks_data/v"


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        (
            f"{TRACKS}/tracking_mask_results/4/annotated_frame_00003.png",
            None,
            "missing for valid frame 3",
        ),
        (f"{TRACKS}/corresponding_data.json", None, "corresponding_data.json: the file is missing"),
        (
            f"{TRACKS}/corresponding_data.json",
            lambda v: v.pop("2"),
            "no object for the face of person 2",
        ),
        (
            f"{TRACKS}/valid_frame.json",
            lambda v: v["1"]["head"].append(9),
            "valid_frame.json: the head of person 1",
        ),
        (f"{TRACKS}/control_sam2_frame.json", lambda v: v["1"].update(face=40), "control frame 40"),
        ("refine_bbox_jsons/v.json", lambda v: v.update({"9": v["0"]}), "a box in frame 9"),
        (
            "refine_bbox_jsons/v.json",
            lambda v: v["2"]["head"][0]["box"].pop("y2"),
            "y2 of a head box in frame 2",
        ),
    ],
)
def test_annotations_that_do_not_fit_are_refused(root, tmp_path, name, change, cause):
    if change:
        edit(root / "set" / name, change)
    else:
        (root / "set" / name).unlink()
    assert cause in refusal(root / "set", tmp_path / "out")


def test_the_real_annotations_are_kept_exactly(data, real_shards):
    (sample,) = wdsvid.Dataset(real_shards)
    folder = next(data.glob("consisid/*/track_masks_data/*"))
    boxes = json.loads(next(data.glob("consisid/*/refine_bbox_jsons/*")).read_text())
    objects, valid, controls = (
        json.loads((folder / f"{name}.json").read_text())["1"]
        for name in ("corresponding_data", "valid_frame", "control_sam2_frame")
    )
    assert list(sample["tracks"][1]) == ["face", "head", "person"]
    for name, part in sample["tracks"][1].items():
        given = [boxes[str(frame)][name][0] for frame in range(244)]
        assert part.boxes().tolist() == [list(one["box"].values()) for one in given]
        assert part.confidences().tolist() == [one["confidence"] for one in given]
        assert (part.valid_frames.tolist(), part.control_frame) == (valid[name], controls[name])
        files = sorted((folder / "tracking_mask_results" / str(objects[name])).iterdir())
        for mask, file in zip(part.masks(), files, strict=True):
            assert np.array_equal(mask, np.asarray(Image.open(file)) > 0)
