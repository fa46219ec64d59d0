"""What users add to a sample, and the stages that they write."""

import numpy as np
import pytest
import torch

import wdsvid
from tests.helpers import antialiased, channels_last, numbers, packed, psnr, run, sequential
from tests.manual import ROOT, blocks
from tests.scenes import numbered_jpegs, pack_one, write_flow, write_images, write_numbered
from wdsvid import stages
from wdsvid.stages import functional

MOVES = [  # Of the box 8, 12, 24, 36 in a picture of 80 by 48.
    (stages.RandomFlip(1.0), [56, 12, 72, 36]),
    (stages.Resize(24, 40), [4, 6, 12, 18]),
]


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    masks = np.zeros((8, 48, 80), np.uint8)
    masks[:, 12:36, 8:24] = 1
    boxes = np.tile([8.0, 12, 24, 36], (8, 1))
    track = {"id": 1, "part": "face", "boxes": boxes, "masks": masks}
    folder = tmp_path_factory.mktemp("following")
    record = {"video": write_numbered(folder / "a.mp4", 8), "tracks": [track]}
    return packed([record], folder / "shards", workers=1)[0]


def box_mask(box, shape):
    mask = torch.zeros(shape, dtype=torch.uint8)
    mask[..., box[1] : box[3], box[0] : box[2]] = 1
    return mask


@pytest.mark.parametrize(
    "stage", [stages.RandomFlip(1), stages.Resize(24, 40), stages.SampleClip(3)]
)
def test_a_second_video_follows_only_if_it_has_the_same_frames(sample, stage):
    more = {"control": sample["video"], "other": sample["video"][:2]}
    result = run(sample | more, [stage, stages.Decode(), stages.CenterCrop(20, 30)])
    assert result["control"].equal(result["video"])
    assert np.array_equal(channels_last(result["other"]), sample["video"].frames([0, 1]))


@pytest.mark.parametrize(("stage", "box"), MOVES)
def test_renamed_and_nested_keys_follow(sample, stage, box):
    select = stages.Select(pixels="video", matte="masks", targets={"where": "boxes"})
    result = run(sample, [stages.PickTrack("face"), stages.Decode(), select, stage])
    assert result["matte"].equal(box_mask(box, (8, *result["pixels"].shape[2:])))
    assert result["targets"]["where"].tolist() == [box] * 8


@pytest.mark.parametrize("is_decoded", [False, True])
@pytest.mark.parametrize(("stage", "box"), MOVES)
def test_own_boxes_masks_and_keypoints_of_several_objects_follow(sample, stage, box, is_decoded):
    own = {
        "boxes": torch.tensor([8.0, 12, 24, 36]).repeat(8, 4, 1),
        "masks": box_mask([8, 12, 24, 36], (8, 2, 48, 80)),
        "keypoints": np.tile([16.0, 12, 2], (8, 3, 5, 1)),
    }
    reverse = [lambda one: functional.select_frames(one, [5, 1])]
    start = stages.Decode()(sample) if is_decoded else sample
    result = run(start | own, [stage, *reverse, *[stages.Decode()] * (not is_decoded)])
    assert result["boxes"].tolist() == [[box] * 4] * 2
    assert result["masks"].equal(box_mask(box, (2, 2, *result["video"].shape[2:])))
    assert result["keypoints"].tolist() == [[[[(box[0] + box[2]) / 2, box[1], 2]] * 5] * 3] * 2


def test_masks_of_ids_are_never_blended(sample):
    ids = torch.from_numpy(np.random.default_rng(0).choice([0, 3, 9], (8, 48, 80)))
    result = stages.Resize(31, 50)(stages.Decode()(sample) | {"masks": ids})
    assert result["masks"].unique().tolist() == [0, 3, 9]


@pytest.mark.parametrize(
    ("own", "words"),
    [
        ({"boxes": torch.zeros(8, 5)}, r"'boxes' cannot follow the clip: it is \(8, 5\)"),
        ({"boxes": [[1, 2, 3, 4]] * 8}, "'boxes' cannot follow the clip: it is a list"),
        ({"keypoints": torch.zeros(8, 4, 7)}, "keypoints are"),
    ],
)
def test_what_cannot_follow_is_refused_by_name(sample, own, words):
    with pytest.raises(wdsvid.UsageError, match=words):
        stages.RandomFlip(1)(stages.Decode()(sample) | own)


def test_an_attached_tensor_moves_like_its_model(sample):
    decoded = stages.Decode()(sample)
    decoded = functional.attach(decoded, "edges", decoded["video"][:, :1].clone(), like="video")
    decoded = functional.attach(decoded, "score", torch.arange(8) / 2, like="frame_indices")
    result = functional.select_frames(run(decoded, [stage for stage, _ in MOVES]), [6, 2])
    assert result["edges"].equal(result["video"][:, :1])
    assert result["score"].tolist() == [3, 1]


def test_a_batch_out_of_its_loader_moves_or_says_why_not(numbered):
    pipeline = [stages.SampleClip(3), stages.AddRgbDiff(1), stages.Decode()]
    batch = next(iter(wdsvid.Loader(numbered, pipeline, 2)))
    flipped = stages.RandomFlip(1)(batch)
    assert all(flipped[key].equal(batch[key].flip(-1)) for key in ("video", "rgbdiff"))
    with pytest.raises(wdsvid.UsageError, match=r"'depth' seems to belong.* in the pipeline"):
        stages.RandomFlip(1)(batch | {"depth": batch["video"][:, :, :1]})


def test_a_field_that_a_function_renames_is_not_left_behind(numbered):
    def renamed(sample):
        return {"video": sample["video"], "motion": sample["rgbdiff"]}

    pipeline = [stages.AddRgbDiff(1), stages.Decode(), renamed, stages.RandomFlip(1)]
    with pytest.raises(wdsvid.UsageError, match=r"'motion' seems to belong.*with Select"):
        next(iter(wdsvid.Loader(numbered, pipeline)))


def test_a_view_of_other_frames_never_follows_whatever_is_drawn(sample):
    more = {"first": sample["video"][[0]], "whole": sample["video"].detached()}
    pipeline = [stages.SampleClip(1), stages.RandomCrop(32, 32), stages.Decode()]
    results = [run(sample | more, pipeline, seed) for seed in range(30)]
    assert any(one["frame_indices"].tolist() == [0] for one in results)
    shapes = {(one["first"].shape, one["whole"].shape) for one in results}
    assert shapes == {((1, 3, 48, 80), (8, 3, 48, 80))}


@pytest.mark.parametrize("middle", [[], [stages.ToDevice("cpu")]])
def test_stacked_frames_are_cropped_alike_alone_and_in_a_loader(numbered, middle):
    first = [stages.SampleClip(4, clips=2, start="spread"), stages.Decode(), *middle]
    pipeline = [*first, stages.StackFrames(channels_first=True), stages.CenterCrop(40, 40)]
    whole = run(wdsvid.Dataset(numbered)[0], first)["video"].flatten(0, 1).transpose(0, 1)
    batch = next(iter(wdsvid.Loader(numbered, pipeline, 2, shuffle=False)))
    assert batch["video"][0].equal(whole[..., 4:44, 20:60])
    assert run(wdsvid.Dataset(numbered)[0], pipeline)["video"].equal(batch["video"][0])


@pytest.mark.parametrize("order", [1, -1])
def test_subject_crop_takes_each_clip_by_itself_and_the_whole_head(tmp_path, order):
    def part(name, box):
        rows = [
            {"frame": n, "box": np.add(box, [200 * (n >= 20), 0] * 2).tolist()} for n in range(40)
        ]
        return {"id": 1, "part": name, "boxes": rows}

    parts = [part("face", [40, 15, 50, 30]), part("head", [40, 5, 80, 40])]
    clips = stages.SampleClip(8, clips=2, start="spread")
    steps = [stages.SubjectCrop(48, 64), stages.Decode()][::order]
    result = run(pack_one(tmp_path, parts, 40, (320, 48)), [stages.PickTrack(), clips, *steps])
    assert result["boxes"].tolist() == [[[12, 15, 22, 30]] * 8] * 2


@pytest.mark.parametrize("order", [1, -1])
def test_flow_turns_with_the_picture(tmp_path, order):
    write_images(tmp_path / "rgb/a", numbered_jpegs(4))
    write_flow(tmp_path / "flow/a", 3)
    dataset = packed(tmp_path / "rgb", tmp_path / "out", flow=tmp_path / "flow", source_fps=25)
    sample = run(dataset[0], [stages.AddFlow(1)])
    x, y = stages.Decode()(sample)["flow"][:, 0].unbind(1)
    quarter = [[0, -1, 48], [1, 0, 0]]  # Clockwise: what went right now goes down.
    steps = [lambda one: functional.warp(one, quarter, 80, 48), stages.Decode()][::order]
    turned = run(sample, steps)["flow"][:, 0]
    assert turned.equal(torch.stack([255 - y, x], 1).rot90(-1, (2, 3)))


def test_a_warp_that_shrinks_is_antialiased(data):
    path = data / "footage/bunny_720p_h264.mp4"
    video = wdsvid.Video(path)[:1]
    quarter = [[0, -0.25, 180], [0.25, 0, 0]]
    result = functional.warp({"video": video}, quarter, 320, 180)["video"].frames()
    assert psnr(result, np.rot90(antialiased(sequential(path)[:1], 320, 180), -1, (1, 2))) > 40


@pytest.mark.parametrize(
    ("move", "words"),
    [
        (lambda one: functional.crop(one, (5, 5, 5, 9)), "one size above 0"),
        (lambda one: functional.crop(one, np.ones((3, 4))), r"box is \(3, 4\); give .*\(8, 4\)"),
        (lambda one: functional.crop(one, (0, 0, np.nan, 9)), "must be finite"),
        (lambda one: functional.warp(one, np.zeros((2, 3)), 9, 9), "invertible"),
        (lambda one: functional.warp(one, np.ones((3, 3)) + np.eye(3), 9, 9), "affine"),
        (lambda one: functional.resize(one, 0, 9), "height"),
    ],
)
def test_wrong_arguments_are_explained(sample, move, words):
    with pytest.raises(wdsvid.UsageError, match=words):
        move(sample)


def test_a_function_does_not_switch_off_the_checks_on_order(numbered):
    def own(sample):
        return sample

    with pytest.raises(wdsvid.UsageError, match="SampleClip must come before Decode"):
        wdsvid.Loader(numbered, [own, stages.Decode(), own, stages.SampleClip(2)])
    with pytest.raises(wdsvid.UsageError, match="Decode must come before Normalize"):
        wdsvid.Loader(numbered, [own, stages.Normalize(), stages.Decode()])


@pytest.fixture(scope="module")
def examples():
    names = {"wdsvid": wdsvid, "stages": stages}
    for code in blocks(ROOT / "docs/development.md", "python"):
        exec(code, names)
    return names


@pytest.mark.parametrize("order", [1, -1])
def test_the_manuals_stages_move_every_field(sample, examples, order):
    own = [examples["reverse"], examples["Shear"](0.5)]
    steps = [*own, stages.Decode()] if order > 0 else [stages.Decode(), *own]
    plain, result = stages.Decode()(sample), run(sample, [stages.PickTrack("face"), *steps])
    assert result["frame_indices"].tolist() == [*range(8)][::-1]
    assert result["boxes"].tolist() == [[14, 12, 42, 36]] * 8
    assert result["masks"][0, 20].nonzero().ravel().tolist() == [*range(18, 34)]
    assert psnr(result["video"][..., 20, 11:], plain["video"].flip(0)[..., 20, 1:-10]) > 25


def test_the_manuals_kind_of_field_follows_before_and_after_decode(sample, examples):
    gaze = examples["Gaze"](np.arange(8)[:, None] * [0.6, 0.8])
    steps = [lambda one: functional.select_frames(one, [5, 2]), stages.RandomFlip(1)]
    for pipeline in ([*steps, stages.Decode()], [stages.Decode(), *steps]):
        result = run(sample | {"gaze": gaze}, pipeline)
        assert numbers(channels_last(result["video"].flip(-1))) == [5, 2]
        np.testing.assert_allclose(result["gaze"], [[-3, 4], [-1.2, 1.6]])


def test_objects_of_the_first_frame_are_drawn_after_the_clip(numbered):
    pipeline = [stages.PickObjects(1, in_first_frame=True), stages.SampleClip(2)]
    with pytest.raises(wdsvid.UsageError, match="SampleClip must come before PickObjects"):
        wdsvid.Loader(numbered, pipeline)
