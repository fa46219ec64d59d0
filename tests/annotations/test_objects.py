"""Categories, keypoints and annotated frames, through everything that packs or copies tracks."""

import json

import numpy as np
import pytest
import torch

import wdsvid
from tests.helpers import extent, invoke, numbers, packed, run
from tests.sources.building import Pack, clip, write
from wdsvid import stages
from wdsvid.annotations.coverage import category_of, coverage_text, people_in

FRAMES = 12
ANNOTATED = [0, 2, 4, 6, 8, 10]
MARKED = [2, 4, 8]  # It was looked for in the others, and was not there.
POINTS = np.full((FRAMES, 3, 3), np.nan)
MASKS = np.zeros((FRAMES, 48, 80), bool)
for n in MARKED:
    POINTS[n] = [10 + n, 20, 0.5], [30 + n, 22, 1], [20, 30 + n, 2]
    MASKS[n, 8:20, 2 * n : 2 * n + 16] = True
POINTS[4, 1] = np.nan


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def dog(**changes):
    marks = {"masks": MASKS, "keypoints": POINTS, "annotated_frames": range(0, FRAMES, 2)}
    return {"id": 4, "part": "body", "category": "dog", "flip_pairs": [(0, 1)]} | marks | changes


def record(*tracks, source="a.mp4", **more):
    return {"video": clip(FRAMES), "source": source, "tracks": list(tracks), **more}


def check_dog(sample, scale=1):
    """The painted numbers say which of the original frames each one is."""
    shown = np.array(numbers(sample["video"].frames()))
    part = sample["tracks"][4]["body"]
    assert sample["tracks"][4].category == part.category == "dog"
    assert (part.has_keypoints, part.keypoint_count, part.flip_pairs) == (True, 3, ((0, 1),))
    np.testing.assert_allclose(part.keypoints(), POINTS[shown] * (scale, scale, 1))
    assert part.annotated_frames.tolist() == np.flatnonzero(np.isin(shown, ANNOTATED)).tolist()
    assert part.valid_frames.tolist() == np.flatnonzero(np.isin(shown, MARKED)).tolist()
    boxes = [extent(MASKS[n]) * scale for n in shown[part.valid_frames]]
    np.testing.assert_allclose(part.boxes(part.valid_frames), boxes)


@pytest.mark.parametrize(
    ("span", "options", "scale"),
    [
        ({}, {}, 1),
        ({"start_frame": 3, "end_frame": 9}, {}, 1),
        ({}, {"fps": 12.5, "transcode": True}, 1),
        ({}, {"fps": 50, "transcode": True, "short_side": 24}, 0.5),
    ],
)
def test_they_follow_the_video(span, options, scale):
    check_dog(Pack([record(dog(), **span)], **options).samples[0], scale)


def test_they_survive_packing_again_extracting_and_layers(tmp_path):
    packed([record(dog())], "first", workers=1)
    assert (
        invoke("verify", "first").exit_code
        == invoke("extract", "first", "-o", "files").exit_code
        == 0
    )
    check_dog(Pack("first/shard-000000.tar").samples[0])
    check_dog(Pack("files").samples[0])
    json.loads((tmp_path / "files/a.json").read_text(), parse_constant=pytest.fail)
    packed([record()], "bare", workers=1)
    wdsvid.add_layer("bare", "dogs", [{"source": "a.mp4", "tracks": [dog()]}], quiet=True)
    check_dog(wdsvid.Dataset("bare", "objects('dog') == 1", layers="dogs")[0])


@pytest.mark.parametrize(
    "change",
    [
        {"category": "cat"},
        {"keypoints": POINTS + 1},
        {"flip_pairs": []},
        {"annotated_frames": None},
    ],
)
def test_appending_notices_a_change(change):
    packed([record(dog())], "out", workers=1)
    assert not wdsvid.pack([record(dog())], "out", append=True, workers=1, quiet=True).refused
    records = [record(dog(**change)), record(source="b")]
    summary = wdsvid.pack(records, "out", append=True, workers=1, quiet=True)
    assert "set of tracks" in summary.refused[0].cause


def test_keypoints_alone_are_an_object_to_follow():
    points = {"1": [[10, 20], None, [30, 40]], "2": None}
    tracks = [{"id": 1, "part": "hand", "keypoints": points}]
    write({"in/a.mp4": None, "in/a.json": json.dumps({"tracks": tracks})})
    (sample,) = Pack("in").samples
    part = sample["tracks"][1]["hand"]
    expected = np.full((3, 3, 3), np.nan)
    expected[[0, 2]] = [10, 20, 1], [np.nan] * 3, [30, 40, 1]
    np.testing.assert_array_equal(part.keypoints([1, 2, 1]), expected)
    assert (part.category, part.annotated_frames.tolist()) == (None, [0, 1, 2, 3])
    boxes = run(sample, [stages.PickTrack("hand"), stages.Decode()])["boxes"]
    assert boxes[1].tolist() == [10, 20, 30, 40]


def test_an_empty_list_of_boxes_stays_empty():
    track = {"id": 1, "part": "body", "masks": MASKS, "boxes": []}
    part = Pack([record(track)]).samples[0]["tracks"][1]["body"]
    assert (part.has_masks, part.has_boxes, part.has_keypoints) == (True, False, False)
    assert part.keypoints([0]).shape == (1, 0, 3)


def test_the_index_knows_them():
    car = {"id": 5, "part": "body", "category": 2, "masks": MASKS}
    unseen = dog(masks=None, keypoints=None)
    records = [record(dog(), car), record(car, source="b"), record(unseen, source="c")]
    dataset = packed(records, "out", workers=1)
    for condition, sources in {
        "objects('dog')": ["a.mp4"],
        "objects('dog', '2') == 1": ["b"],
        "objects() == 0": ["c"],
    }.items():
        assert [one["source"] for one in wdsvid.Dataset("out", condition)] == sources
    first, second = people_in(coverage_text(dataset["a.mp4"]["tracks"]))
    assert (category_of(first), first["body"].has_keypoints) == ("dog", True)
    assert first["body"].annotated == [[n, n + 1] for n in ANNOTATED]
    assert second["body"].annotated is None


@pytest.mark.parametrize(
    ("tracks", "message"),
    [
        ([dog(keypoints=POINTS[1:])], "an array of 11 frames"),
        ([dog(keypoints={12: POINTS[2]})], "keypoints in frame 12, which is out of range"),
        ([dog(keypoints={2: POINTS[2], 4: POINTS[2, :2]})], "3 points in frame 2, and 2 in"),
        ([dog(keypoints={2: [1, 2, 3]})], "not a list of points"),
        ([dog(keypoints={2: [[np.inf, 2]]})], "not a list of points"),
        ([dog(flip_pairs=[[0, 3]])], "pairs of keypoints from 0 to 2"),
        ([dog(flip_pairs=[[0, 1], [1, 2]])], "each named once"),
        ([dog(annotated_frames=[2, 4])], "marked in frame 8"),
        ([dog(annotated_frames=[12])], "annotated frame 12"),
        ([dog(), dog(part="head", category="cat")], "the category 'cat'"),
    ],
)
def test_what_is_wrong_is_refused(tracks, message):
    (cause,) = Pack([record(*tracks), record(source="b")]).refused
    assert cause.startswith("a.mp4: ")
    assert message in cause


@pytest.mark.parametrize("chance", [0, 1])
def test_a_detectors_keypoints_are_mapped_back(chance):
    def detect(batch):
        """It finds the left and the right end of the picture, as it sees it."""
        points = torch.tensor([[4.0, 6.0], [30.0, 12.0]]).expand(3, 2, 2)
        track = {"id": 1, "part": "bar", "category": "bar", "flip_pairs": [[0, 1]]}
        return {"tracks": [[track | {"keypoints": points}]]}

    packed([record()], "out", workers=1)
    frames = stages.SampleClip(3, stride=4, start="first")
    pipeline = [frames, stages.Resize(24, 40), stages.RandomFlip(chance), stages.Decode()]
    wdsvid.compute_layer("out", "found", detect, pipeline, quiet=True, num_workers=0)
    part = wdsvid.Dataset("out", "objects('bar')", layers="found")[0]["tracks"][1]["bar"]
    assert part.annotated_frames.tolist() == part.valid_frames.tolist() == [0, 4, 8]
    expected = [[20, 24, 1], [72, 12, 1]] if chance else [[8, 12, 1], [60, 24, 1]]
    np.testing.assert_allclose(part.keypoints([0, 4, 8]), [expected] * 3, atol=1e-4)
