"""MOT, COCO-video, YouTube-VIS, DAVIS, YouTube-VOS and SA-V."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco
from pycocotools.coco import COCO

import wdsvid
from tests.helpers import extent, numbers
from tests.make_hard_videos import paint
from tests.scenes import write_numbered
from tests.sources.building import Pack, clip, photo, write

pytestmark = [
    pytest.mark.usefixtures("here"),
    pytest.mark.filterwarnings("ignore:__array__ implementation"),  # In pycocotools.
]


def jpeg(number, size):
    Image.fromarray(paint(number, size, (40, 200, 70))).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def png(values, palette=True):
    image = Image.fromarray(values.astype(np.uint8))
    if palette:
        image.putpalette([level for n in range(256) for level in (n, n * 7 % 256, n * 31 % 256)])
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def square(left, top=8):
    pixels = np.zeros((48, 80), np.uint8)
    pixels[top : top + 9, left : left + 13] = 1
    return pixels


def rle(pixels):
    encoded = coco.encode(np.asfortranarray(pixels))
    return encoded | {"counts": encoded["counts"].decode()}


def frames(folder, listed=range(4)):
    return {f"{folder}/{n:05d}.jpg": photo(n) for n in listed}


def objects(sample):
    return {number: track["object"] for number, track in sample["tracks"].items()}


def categories(sample):
    return {number: track.category for number, track in sample["tracks"].items()}


# Real files.


def test_real_mot_boxes_are_the_files(data):
    shutil.copytree(data / "annotations/mot", "in", copy_function=shutil.copyfile)
    write({f"in/TUD-Campus/img1/{n:06d}.jpg": jpeg(n, (640, 480)) for n in range(1, 72)})
    pack = Pack("in")
    rows, found = np.loadtxt("in/TUD-Campus/gt/gt.txt", delimiter=","), objects(pack.samples[0])
    assert (pack.each("source"), pack.frames) == (["TUD-Campus"], [list(range(1, 72))])
    assert sum(len(one.detections()) for one in found.values()) == len(rows) == 359
    for frame, number, x, y, width, height in rows[:, :6]:
        assert found[number].boxes([int(frame) - 1]).tolist() == [[x, y, x + width, y + height]]


@pytest.mark.parametrize("name", ["masks", "boxes"])
def test_real_coco_video_is_as_pycocotools_reads_it(data, name):
    file = data / f"annotations/coco_video/{name}.json"
    truth = COCO(file)
    sizes = {one["id"]: (one["width"], one["height"]) for one in truth.imgs.values()}
    write({f"in/{one['file_name']}": jpeg(n, sizes[n]) for n, one in truth.imgs.items()})
    pack = Pack(file, root="in")
    found, shown = objects(pack.samples[0]), pack.frames[0]
    kept = [one for one in truth.anns.values() if not one["iscrowd"]]
    assert found.keys() == {one["instance_id"] for one in kept}
    assert sum(len(one.valid_frames) for one in found.values()) == len(kept)
    for mark in kept:
        part, frame = found[mark["instance_id"]], [shown.index(mark["image_id"])]
        x, y, width, height = mark["bbox"]
        assert part.boxes(frame).tolist() == [[x, y, x + width, y + height]]
        assert part.category == truth.cats[mark["category_id"]]["name"]
        if name == "masks":
            assert np.array_equal(part.masks(frame)[0], truth.annToMask(mark))


@pytest.mark.slow
def test_real_sav_masks_are_as_pycocotools_decodes_them(data):
    write_numbered(Path("in/sav_000001.mp4"), 483, (480, 848), options={"preset": "ultrafast"})
    file = shutil.copy(data / "annotations/sav/sav_000001_manual.json", "in")
    (sample,), masklets = Pack("in").samples, json.loads(Path(file).read_text())["masklet"]
    assert list(sample["tracks"]) == [0, 1, 2, 3, 4]
    for number, part in objects(sample).items():
        assert part.annotated_frames.tolist() == list(range(0, 483, 4))
        for i, masks in enumerate(masklets):
            expected = coco.decode(masks[number])
            assert np.array_equal(part.masks([4 * i])[0], expected)
            assert (4 * i in part.valid_frames) == expected.any()
    assert numbers(sample["video"].frames([4, 480])) == [4, 480 % 256]


# MOT.

GT = """1,1,10,5,20,30,1,1,0.5
2,1,11,5,20,30,0,1,1
3,1,12.5,5,20,30,1,1,1
2,2,40,5,10,10,1,3,1
1,3,0,0,50,40,0,9,1
"""
INI = "[Sequence]\nframeRate=14\nseqLength=4\nimWidth=80\nimHeight=48\n"


def mot(folder="in/MOT17-02", gt=GT, ini=INI):
    files = {f"{folder}/gt/gt.txt": gt, f"{folder}/seqinfo.ini": ini}
    return files | frames(f"{folder}/img1", range(1, 5))


@pytest.mark.parametrize(
    ("source", "gt"),
    [
        ("in", GT),
        ("in/MOT17-02", "frame id x y w h flag class seen\r\n" + GT.replace(",", " ")),
        ("in/MOT17-02/gt/gt.txt", GT.replace(",", ";").replace(".", ",").encode("utf-16")),
    ],
    ids=["above", "spaces", "spreadsheet"],
)
def test_mot(source, gt):
    write(mot(gt=gt))
    pack = Pack(source)
    (sample,) = pack.samples
    assert (sample["source"], sample["video"].fps, pack.frames) == ("MOT17-02", 14, [[1, 2, 3, 4]])
    assert categories(sample) == {1: "pedestrian", 2: "car"}
    walker = objects(sample)[1]
    assert walker.boxes([0, 2]).tolist() == [[10, 5, 30, 35], [12.5, 5, 32.5, 35]]
    assert walker.confidences([0, 2]).tolist() == [0.5, 1]
    assert (walker.valid_frames.tolist(), walker.annotated_frames.tolist()) == ([0, 2], [0, 2, 3])
    assert "ignored" in pack.said
    assert "Not used" not in pack.said


def test_mot_with_a_video_its_own_classes_or_no_truth():
    write({"in/a/gt/gt.txt": GT, "in/a/v.mp4": None, "in/a/gt/labels.txt": "cow\nhen\n"})
    write({"in/b/seqinfo.ini": INI} | frames("in/b/img1"))
    assert [*map(categories, Pack("in").samples)] == [{1: "cow", 2: "3"}, {}]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (mot("in/b", gt="5,1,1,1,2,2"), "gt.txt: the object 1 has a box in frame 4"),
        (mot("in/b", gt="0,1,1,1,2,2"), "line 1: the frame is 0, which is not counted from 1"),
        (mot("in/b", gt=GT + "4,1,1,1,-2,2,1,1,1"), "line 6: the box is"),
        (mot("in/b", gt=GT + "4,1,1,1,2,2,1,2,1"), "id 1 is 2 here, and was 1"),
        (mot("in/b", gt=GT + "4,1,1,000,1,2,2,1,1,1"), "line 6 has 10 columns"),
        (mot("in/b", gt="nothing here"), "no line has a frame"),
        (mot("in/b", ini=INI.replace("=4\n", "=5\n")), "for 5 frames, but the video has 4"),
        (mot("in/b", ini=INI.replace("80", "160")), "for 160x48 pixels"),
        (mot("in/b") | frames("in/b/img1", [7]), "image number 5 is missing"),
    ],
)
def test_mot_that_contradicts_its_video(files, message):
    write(mot() | files)
    pack = Pack("in")
    assert [one.source for one in pack.summary.refused] == ["b"]
    assert message in pack.refused[0]


def test_a_stray_sequence_hides_no_videos():
    write(mot() | {"in/other/a.mp4": None})
    assert Pack("in").each("source") == ["other/a.mp4"]
    assert Pack("in", layout="mot").each("source") == ["MOT17-02"]


# COCO-video and YouTube-VIS.

POLYGON = [[10.2, 5, 60, 8.7, 30, 40], [70, 2, 78, 2, 78, 9]]
KINDS = [{"id": 1, "name": "ape", "keypoints": ["nose", "left_eye", "right_eye"]}]


def coco_video(**changes):
    images = [
        {"id": 10 * v + n, "video_id": v, "frame_id": n, "file_name": f"{name}/{n:05d}.jpg"}
        for v, name in enumerate("ab")
        for n in (2, 0, 3, 1)
    ]
    first = {"instance_id": 7, "category_id": 1}
    marks = [
        first | {"id": 1, "image_id": 0, "segmentation": POLYGON},
        first | {"id": 2, "image_id": 1, "segmentation": rle(square(0)), "ignore": True},
        first | {"id": 3, "image_id": 3, "segmentation": rle(square(3))},
        first | {"id": 4, "image_id": 2, "keypoints": [5, 6, 2, 0, 0, 0, 7, 8, 1]},
        first | {"id": 5, "image_id": 11, "segmentation": rle(square(9))} | changes,
        first | {"id": 6, "image_id": 12, "bbox": [1, 2, 3, 4]},
        {"id": 7, "image_id": 2, "category_id": 1, "iscrowd": 1, "bbox": [0, 0, 80, 48]},
    ]
    videos = [{"id": 0, "name": "a", "fps": 5}, {"id": 1, "name": "b"}]
    content = {"annotations": marks, "images": images, "videos": videos, "categories": KINDS}
    files = {"in/annotations/train.json": json.dumps(content)} | frames("in/val/a", [0])
    return files | frames("in/train/a") | frames("in/train/b")


@pytest.mark.parametrize("source", ["in", "in/annotations/train.json"])
def test_coco_video(source):
    write(coco_video())
    pack = Pack(source)
    assert (pack.each("source"), pack.frames) == (["a", "b"], [[0, 1, 2, 3]] * 2)
    assert (categories(pack.samples[0]), pack.samples[0]["video"].fps) == ({7: "ape"}, 5)
    ape = objects(pack.samples[0])[7]
    assert objects(pack.samples[1])[7].boxes([1, 2]).tolist() == [[9, 8, 22, 17], [1, 2, 4, 6]]
    assert objects(pack.samples[1])[7].annotated_frames.tolist() == [0, 1, 3]  # 2 has only a box.
    drawn = coco.decode(coco.frPyObjects(POLYGON, 48, 80)).any(axis=2)
    assert np.array_equal(ape.masks(), [drawn, 0 * drawn, 0 * drawn, square(3)])
    assert (ape.annotated_frames.tolist(), ape.flip_pairs) == ([0, 2, 3], ((1, 2),))
    np.testing.assert_array_equal(ape.keypoints([2])[0], [[5, 6, 2], [np.nan] * 3, [7, 8, 1]])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"segmentation": rle(square(1)[:40])}, "it is 80x40 but the upright video is 80x48"),
        ({"segmentation": {"size": [48, 80], "counts": [5, 3]}}, "do not add up"),
        ({"segmentation": {"size": [48, 80], "counts": "53"}}, "do not add up"),
        ({"segmentation": {"size": [48, 80], "counts": "5é"}}, "neither COCO's RLE nor polygons"),
        ({"segmentation": [[0, 0, 1e9, 0, 5, 5]]}, "far outside"),
        ({"category_id": 2}, "the categories 1 and 2"),
        ({"image_id": 12}, "twice in one frame"),
        ({"instance_id": None}, "the instance_id of annotation 5"),
    ],
)
def test_coco_video_that_is_wrong(changes, message):
    write(coco_video(**changes))
    pack = Pack("in")
    assert [one.source for one in pack.summary.refused] == ["b"]
    assert "train.json" in pack.refused[0]
    assert message in pack.refused[0]


def test_coco_asks_where_it_cannot_know():
    files = coco_video()
    write(files | {"in/annotations/other.json": files["in/annotations/train.json"]})
    with pytest.raises(wdsvid.Error, match="Give the JSON that you mean"):
        Pack("in")
    with pytest.raises(wdsvid.Error, match="Choose with --root"):
        Pack("in/annotations/other.json")
    Path("in/train/b/00002.jpg").unlink()
    assert "00002.jpg is missing" in Pack("in/annotations/other.json", root="in/train").refused[0]


def test_youtube_vis():
    steps = range(0, 20, 5)
    videos = [
        {"id": n, "width": 80, "height": 48, "length": 4, "file_names": [*frames(name, steps)]}
        for n, name in enumerate("ab")
    ]
    runs = {"size": [48, 80], "counts": [48, 96, 48 * 77]}
    track = {"id": 9, "video_id": 0, "category_id": 1, "iscrowd": 0}
    track |= {"segmentations": [None, runs, None, rle(square(3))]}
    track |= {"bboxes": [None, [1, 0, 2, 48], None, [3, 8, 13, 9]]}
    others = [{"id": 10, "iscrowd": 1}, {"id": 11, "video_id": 1, "bboxes": []}, {"video_id": 5}]
    marks = [track, *(track | one for one in others)]
    write(
        {"in/train.json": json.dumps({"videos": videos, "categories": KINDS, "annotations": marks})}
    )
    write(frames("in/train/JPEGImages/a", steps) | frames("in/train/JPEGImages/b", steps))
    pack = Pack("in/train.json", source_fps=30)
    (sample,) = pack.samples
    assert (pack.frames, sample["video"].fps, categories(sample)) == ([[*steps]], 6, {9: "ape"})
    ape = objects(sample)[9]
    assert (ape.valid_frames.tolist(), ape.annotated_frames.tolist()) == ([1, 3], [0, 1, 2, 3])
    assert np.array_equal([*map(extent, ape.masks([1, 3]))], ape.boxes([1, 3]))
    assert "video b: annotation 11 has 0 bboxes for 4 file_names" in pack.said
    assert "for lack of its video or image: 1 entry" in pack.said


# DAVIS and YouTube-VOS.


def labels(n):
    return square(n) + 3 * square(40, 20) * (n > 1) + 255 * square(60, 30)


def davis(name="bear", first=0):
    masks = {f"in/Annotations/480p/{name}/{n + first:05d}.png": png(labels(n)) for n in range(4)}
    return frames(f"in/JPEGImages/480p/{name}") | masks


@pytest.mark.parametrize("first", [0, 1])
def test_davis(first):
    write(davis(first=first) | {"in/ImageSets/2017/val.txt": "bear\n"})
    write({"in/JPEGImages/480p/bear.txt": "A bear."})
    pack = Pack("in")
    (sample,) = pack.samples
    assert (sample["meta"], sample["caption"]) == ({"split": "val"}, "A bear.")
    assert list(sample["tracks"]) == [1, 3]
    for number, part in objects(sample).items():
        assert np.array_equal(part.masks(), [labels(n) == number for n in pack.frames[0]])
        assert part.boxes([3]).tolist() == [extent(labels(3) == number).tolist()]
        assert part.annotated_frames.tolist() == [0, 1, 2, 3]
    assert "Not used" not in pack.said


def test_davis_2016_is_white_on_black():
    write(frames("in/JPEGImages/a") | {"in/Annotations/a/00001.png": png(255 * square(1), False)})
    assert np.array_equal(objects(Pack("in").samples[0])[1].masks([1])[0], square(1))


@pytest.mark.parametrize(
    ("listed", "places"), [(range(0, 20, 5), [0, 1, 2]), (range(12), [0, 5, 10])]
)
def test_youtube_vos(listed, places):
    entry = {"1": {"category": "cow", "frames": ["00000"]}}
    entry["3"] = {"category": "hen", "frames": ["00005", "00010", "00015"]}  # The last is withheld.
    write({"in/train/meta.json": json.dumps({"videos": {"a": {"objects": entry}}})})
    write({f"in/train/Annotations/a/{n:05d}.png": png(labels(n)) for n in (0, 5, 10)})
    write(frames("in/train/JPEGImages/a", listed))
    pack = Pack("in")
    assert (categories(pack.samples[0]), pack.frames) == ({1: "cow", 3: "hen"}, [[*listed]])
    cow, hen = objects(pack.samples[0]).values()
    assert np.array_equal(cow.masks(places), [square(0), square(5), square(10)])
    assert (cow.annotated_frames.tolist(), hen.annotated_frames.tolist()) == (places, places[1:])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            davis("b") | {"in/Annotations/480p/b/00009.png": png(square(0))},
            "no frame has its number",
        ),
        (davis("b") | {"in/Annotations/480p/b/00002.png": png(square(0)[:9])}, "it is 80x9"),
        (davis("b") | {"in/Annotations/480p/b/00002.png": photo(1, "PNG")}, "it has colours"),
        (
            davis("b") | {"in/Annotations/480p/b/00002.png": b"\x89PNG"},
            "00002.png: it is not a PNG",
        ),
        ({"in/Annotations/480p/b/00000.png": png(square(0))}, "have no frames"),
        (
            frames("in/JPEGImages/480p/b") | {"in/Annotations/480p/b/0.png": png(square(0)[:20])},
            "for 80x20 pixels",
        ),
    ],
)
def test_masks_that_contradict_their_frames(files, message):
    write(davis() | files)
    pack = Pack("in")
    assert [one.source for one in pack.summary.refused] == ["JPEGImages/480p/b"]
    assert message in pack.refused[0]


# SA-V.


def masklets(*each, count=9):
    masks = [[None if one is None else rle(one) for one in its] for its in each]
    return json.dumps({"video_frame_count": float(count), "masklet": masks})


def sav(name="in/sav_1"):
    manual = masklets([square(0), square(4)], [0 * square(0), None], [square(8), square(9)])
    auto = masklets([square(20)], [square(24)], [square(28)])
    return {f"{name}.mp4": clip(9), f"{name}_manual.json": manual, f"{name}_auto.json": auto}


@pytest.mark.parametrize("source", ["in", "in/sav_1.mp4", "frames"])
def test_sav_training(source):
    write(sav() | sav("frames/sav_1") | frames("frames/sav_1", range(9)))
    Path("frames/sav_1.mp4").unlink()
    (sample,) = Pack(source).samples
    assert categories(sample) == {0: "manual", 1: "manual", 2: "auto"}
    first, second, third = objects(sample).values()
    assert (first.valid_frames.tolist(), first.annotated_frames.tolist()) == ([0, 8], [0, 4, 8])
    assert second.annotated_frames.tolist() == [0, 8]
    assert np.array_equal([first.masks([8])[0], second.masks([8])[0]], [square(8), square(9)])
    assert third.boxes([4]).tolist() == [[24, 8, 37, 17]]


def test_sav_that_contradicts_its_video():
    write(sav() | sav("in/sav_2") | {"in/sav_2.mp4": clip(10), "in/sav_3_auto.json": masklets()})
    pack = Pack("in")
    assert pack.each("source") == ["sav_1.mp4"]
    assert "sav_2_manual.json: it is for 9 frames, but the video has 10" in pack.said
    assert "sav_3_auto.json: its video is missing" in pack.said


def sav_validation():
    masks = {
        f"in/Annotations_6fps/sav_1/{k:03d}/{n:05d}.png": png(255 * square(n + k) * (n != 4), False)
        for k in (0, 2)
        for n in range(2 * k, 9, 4)
    }
    return masks | frames("in/JPEGImages_24fps/sav_1", range(9))


def test_sav_validation():
    write(sav_validation())
    pack = Pack("in")
    first, second = objects(pack.samples[0]).values()
    assert (list(pack.samples[0]["tracks"]), pack.samples[0]["video"].fps) == ([0, 2], 24)
    assert (first.annotated_frames.tolist(), second.annotated_frames.tolist()) == (
        [0, 4, 8],
        [4, 8],
    )
    assert np.array_equal(second.masks([4, 8]), [0 * square(0), square(10)])
    assert "Not used" not in pack.said


@pytest.mark.parametrize("files", [mot, coco_video, davis, sav, sav_validation])
def test_from_a_url_and_appended_from_elsewhere(files):
    write(files())
    pack = Pack(f"zip://in::{shutil.make_archive('all', 'zip', '.', 'in')}")
    assert not pack.refused
    assert all(pack.each("tracks"))
    summary = wdsvid.pack("in", "out", append=True, workers=1, quiet=True)
    assert (summary.already_packed, summary.refused) == (len(pack.samples), [])
