"""Several objects at once, annotated frames, and keypoints."""

import itertools

import numpy as np
import pytest
import torch

import wdsvid
from tests.helpers import channels_last, extent, numbers, packed, run
from tests.scenes import write_numbered
from wdsvid import presets
from wdsvid.stages import (
    Apply,
    Decode,
    PickObjects,
    PickTrack,
    RandomFlip,
    Resize,
    SampleClip,
    Select,
    functional,
)
from wdsvid.stages.steering import steered

FRAMES, WIDTH, HEIGHT = 40, 80, 48
LOOKED_AT = range(0, FRAMES, 4)
CAST = {3: ("car", 0, 40), 5: ("dog", 0, 12), 8: ("car", 20, 40)}  # And when each is there.
POINTS = np.array([(10.0, 8, 2), (30, 9, 1), (20, 20, 2), (0, 0, 0)])


def box_of(number, frame):
    return 6 * number + frame // 4, 4 * number, 6 * number + 12 + frame // 4, 4 * number + 9


def mask_of(number, frame):
    mask, (x1, y1, x2, y2) = np.zeros((HEIGHT, WIDTH), np.uint8), box_of(number, frame)
    mask[y1:y2, x1:x2] = CAST[number][1] <= frame < CAST[number][2]
    return mask


def entry(number, looked_at=LOOKED_AT):
    masks = {frame: mask_of(number, frame) for frame in looked_at}
    given = {"category": CAST[number][0], "masks": masks, "annotated_frames": list(looked_at)}
    return {"id": number, "part": "object", **given}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return pack_objects(tmp_path_factory.mktemp("objects"))


def pack_objects(folder):
    video = write_numbered(folder / "a.mp4", FRAMES)
    boxed = {"id": 1, "part": "face", "boxes": np.tile([8.0, 6, 32, 22], (FRAMES, 1))}
    points = dict.fromkeys(range(1, FRAMES), POINTS)
    tracks = {
        "three": [*map(entry, CAST)],
        "late": [entry(8)],
        "dog": [entry(5)],
        "few": [entry(3, [0, 17, 30])],
        "uneven": [entry(3), entry(8, range(0, FRAMES, 8))],
        "pose": [{**boxed, "keypoints": points, "flip_pairs": [[0, 1]]}],
        "plain": [boxed],
        "empty": [],
    }
    records = [{"video": video, "source": name, "tracks": its} for name, its in tracks.items()]
    return packed(records, folder / "shards", workers=1)


def test_the_stride_counts_annotated_frames_and_every_mark_is_on_its_frame(dataset):
    pipeline = [SampleClip(3, stride=2, within="annotated"), PickObjects(4), Decode()]
    starts = set()
    for seed in range(30):
        sample = run(dataset["three"], pipeline, seed)
        frames, ids = sample["frame_indices"].tolist(), sample["object_ids"].tolist()
        starts.add(frames[0])
        assert frames == numbers(channels_last(sample["video"])) == [*range(frames[0], 99, 8)][:3]
        present = [n for n in CAST if any(mask_of(n, frame).any() for frame in frames)]
        assert sorted(ids) == [-1] * (4 - len(present)) + present
        assert sample["categories"] == [CAST[n][0] if n >= 0 else "" for n in ids]
        assert sample["annotated"].tolist() == [True] * 3
        for (row, frame), (place, n) in itertools.product(enumerate(frames), enumerate(ids)):
            mask = mask_of(n, frame) if n >= 0 else np.zeros((HEIGHT, WIDTH))
            assert np.array_equal(sample["masks"][row, place], mask)
            assert sample["visible"][row, place] == mask.any()
            box = box_of(n, frame) if mask.any() else (0, 0, 0, 0)
            assert sample["boxes"][row, place].tolist() == list(box)
    assert starts == set(range(0, 21, 4))


def test_objects_of_the_first_frame_come_first_and_a_category_narrows(dataset):
    def drawn(*arguments, **options):
        pipeline = [PickObjects(*arguments, **options), Decode(rgb=False)]
        samples = (run(dataset["three"], pipeline, seed) for seed in range(12))
        return {tuple(sample["object_ids"].tolist()) for sample in samples}

    assert drawn(1) == {(3,), (5,)}
    assert drawn(3) == {(3, 5, 8), (5, 3, 8)}
    assert drawn(3, "car") == {(3, 8, -1)}
    assert drawn(2, ["car", "cat"], in_first_frame=True) == {(3, -1)}


def test_a_frame_is_annotated_if_it_is_for_every_object(dataset):
    sample = run(dataset["uneven"], [PickObjects(2), Decode(rgb=False)])
    assert sample["annotated"].nonzero().ravel().tolist() == [0, 8, 16, 24, 32]
    clip = run(dataset["uneven"], [SampleClip(5, within="annotated")])
    assert clip["video"].frame_indices.tolist() == [0, 8, 16, 24, 32]


@pytest.mark.parametrize("place", [1, 2])
def test_an_object_that_is_cropped_away_is_not_visible(dataset, place):
    pipeline = [PickObjects(2), Decode()]
    pipeline.insert(place, lambda sample: functional.crop(sample, (0, 0, 29, 48)))
    sample = run(dataset["three"], [*pipeline, Select("object_ids", seen="visible")])
    seen = dict(zip(sample["object_ids"].tolist(), sample["seen"].T, strict=True))
    assert seen[3].nonzero().ravel().tolist() == list(LOOKED_AT)
    assert not seen[5].any()


@pytest.mark.parametrize("flips", [(1, 0), (0, 1), (1, 1)])
@pytest.mark.parametrize("pick", [PickTrack("face"), PickObjects(2)])
def test_a_flip_swaps_left_and_right_and_leaves_missing_points(dataset, pick, flips):
    before, after = map(RandomFlip, flips)
    pipeline = [pick, before, Decode(), Select("video", pose="keypoints"), after]
    pose = run(dataset["pose"], pipeline)["pose"]
    assert pose.shape == (FRAMES, *[2] * isinstance(pick, PickObjects), 4, 3)
    pose = pose.reshape(FRAMES, -1, 4, 3)
    mirrored = [[50, 9, 1], [70, 8, 2], [60, 20, 2], [0, 0, 0]]
    assert pose[1, 0].tolist() == (mirrored if sum(flips) == 1 else POINTS.tolist())
    assert not pose[0].any()
    assert not pose[:, 1:].any()


def test_torchvision_flips_swap_too(dataset):
    v2 = pytest.importorskip("torchvision.transforms.v2")
    transform = v2.Compose([v2.RandomHorizontalFlip(1), v2.CenterCrop((48, 50))])
    sample = run(dataset["pose"], [PickObjects(1), Decode(), Apply(transform)])
    expected = [[35, 9, 1], [55, 8, 0], [45, 20, 2], [0, 0, 0]]
    np.testing.assert_allclose(sample["keypoints"][1, 0], expected, atol=0.01)
    sample = run(dataset["three"], [PickObjects(1, "dog"), Decode(), Apply(v2.CenterCrop(4))])
    assert sample["visible"].nonzero()[:, 0].tolist() == [0, 4, 8]
    sample = run(dataset["late"], [PickObjects(1), Decode(), Apply(v2.CenterCrop(4))])
    assert not sample["visible"].any()


def test_a_plain_person_keeps_the_old_keys_also_in_a_batch_with_keypoints(dataset):
    pipeline = [PickTrack("face"), SampleClip(2), Decode()]
    plain, pose = (run(dataset[name], pipeline) for name in ("plain", "pose"))
    assert pose.keys() - plain.keys() == {
        *("keypoints", "object_ids", "categories", "visible", "annotated")
    }
    assert pose["visible"].shape == pose["annotated"].shape == (2,)
    (batch,) = wdsvid.Loader(dataset, pipeline, 2)
    assert batch["keypoints"][batch["source"].index("plain")] is None
    assert batch["keypoints"][batch["source"].index("pose")].shape == (2, 4, 3)


def test_a_batch_that_has_come_out_is_not_flipped_without_its_pairs(dataset):
    batch = next(iter(wdsvid.Loader(dataset, [PickObjects(1, part="face"), Decode()])))
    with pytest.raises(wdsvid.UsageError, match="Put this stage in the pipeline"):
        functional.flip(batch)


CHOICES = [
    [SampleClip(4, within="annotated")],
    [SampleClip(3, fps=2, within="annotated"), PickObjects(1, "car")],
    [PickObjects(1, masks=True), SampleClip(3, clips=2, overlap=False, within="annotated")],
    [PickObjects(1, in_first_frame=True)],
    [PickTrack("object"), SampleClip(6, within="annotated")],
    [SampleClip(2, within="annotated", start="center"), PickObjects(1, in_first_frame=True)],
    [SampleClip(30), PickObjects(2, in_first_frame=True)],
    *(presets.segmentation(num_frames=count, resolution=16)[:2] for count in (3, 5, 6)),
]


@pytest.mark.parametrize("pipeline", CHOICES)
def test_a_loader_takes_just_the_samples_in_which_some_draw_works(dataset, pipeline):
    def works(sample, pipeline, seed):
        try:
            return bool(run(sample, pipeline, seed))
        except wdsvid.Error:
            return False

    usable = [one for one in dataset if any(works(one, pipeline, seed) for seed in range(25))]
    assert 0 < len(usable) < len(dataset)
    loader = wdsvid.Loader(dataset, [*pipeline, Decode(rgb=False)])
    assert sorted(batch["source"][0] for batch in loader) == sorted(one["source"] for one in usable)
    assert all(works(one, steered(pipeline), seed) for one in usable for seed in range(6))


def test_segmentation_gives_masks_of_objects_that_the_first_frame_shows(dataset):
    options = {"num_frames": 4, "resolution": 160, "flip_probability": 1, "category": "car"}
    loader = wdsvid.Loader(dataset, presets.segmentation(**options), 3, epoch_size=9)
    for batch in loader:
        assert (batch["video"].shape, batch["video"].dtype) == ((3, 4, 3, 160, 160), torch.float32)
        assert batch["masks"].shape == (3, 4, 3, 160, 160)
        assert batch["visible"][:, 0].equal(batch["object_ids"] >= 0)
        assert batch["visible"][:, 0, 0].all()
        assert batch["annotated"].all()
        for row, place in (batch["object_ids"] >= 0).nonzero().tolist():
            number, frame = batch["object_ids"][row, place], batch["frame_indices"][row, 0]
            x1, y1, x2, y2 = box_of(int(number), int(frame))
            expected = 160 - 2 * x2, y1 * 10 / 3, 160 - 2 * x1, y2 * 10 / 3
            np.testing.assert_allclose(extent(batch["masks"][row, 0, place]), expected, atol=1)


def test_a_default_crop_keeps_the_objects_in_view_on_both_sides_of_decode(dataset):
    pick, resize = PickObjects(1), Resize(48, 24)
    for pipeline in ([pick, resize, Decode()], [pick, Decode(), resize]):
        assert run(dataset["late"], pipeline)["masks"][20].sum() == 12 * 9


def test_mistakes_are_named(dataset):
    with pytest.raises(wdsvid.UsageError, match="Use one of them"):
        wdsvid.Loader(dataset, [PickObjects(1), PickTrack(), Decode()])
    with pytest.raises(wdsvid.UsageError, match="give a name, or a list of names"):
        PickObjects(1, 3)
    with pytest.raises(wdsvid.Error, match=r"sample three.*no cat with masks"):
        PickObjects(1, "cat", masks=True)(dataset["three"])
    with pytest.raises(wdsvid.Error, match="no annotated frames"):
        SampleClip(1, within="annotated")(dataset["empty"])
