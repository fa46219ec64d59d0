"""Against torchvision and qwen-vl-utils, which `make test-newest` installs."""

import itertools

import av
import numpy as np
import pytest
import torch

import wdsvid
from tests.helpers import channels_last, numbers, run
from tests.scenes import write_numbered
from tests.stages.test_alignment import assert_aligned, scenes  # noqa: F401
from wdsvid import stages
from wdsvid.stages import functional

v2 = pytest.importorskip("torchvision.transforms.v2")
qwen = pytest.importorskip("qwen_vl_utils.vision_process")


def check_like_qwen(path):
    with av.open(str(path)) as container:
        fps = float(container.streams.video[0].average_rate)
        aspect = container.streams.video[0].sample_aspect_ratio or 1  # qwen ignores it.
        sizes = [(one.height, round(one.width * aspect)) for one in container.decode(video=0)]
    sample = {"video": wdsvid.Video(path)}
    for rate, fewest, most in itertools.product((0.5, 2, 7.3, 60), (4, 5), (16, 63, 768)):
        limits = {"fps": rate, "min_frames": fewest, "max_frames": most}
        count = qwen.smart_nframes(limits, len(sizes), fps)
        chosen = run(sample, [stages.SampleFrames(**limits, multiple_of=2)])["video"]
        expected = torch.linspace(0, len(sizes) - 1, count).round().tolist()
        assert chosen.frame_indices.tolist() == expected, limits
    for step, (least, most) in itertools.product(
        (28, 32), ((0, 20_000), (0, 200_000), (100_352, 602_112), (3136, 12_845_056))
    ):
        resize = stages.Resize(max_pixels=most, min_pixels=least, multiple_of=step)
        video = run(sample, [stages.SampleFrames(2), resize, stages.Decode()])["video"]
        assert video.shape[2:] == qwen.smart_resize(*sizes[0], step, least, most)


@pytest.mark.parametrize(
    ("count", "size"), [(2, (80, 48)), (3, (642, 50)), (37, (98, 406)), (251, (320, 182))]
)
def test_frame_counts_and_sizes_are_those_of_qwen(tmp_path, count, size):
    path = write_numbered(tmp_path / "a.mp4", count, size)
    check_like_qwen(path)
    sample = run({"video": wdsvid.Video(path)}, [stages.SampleFrames(fps=2), stages.Decode()])
    assert numbers(channels_last(sample["video"])) == sample["frame_indices"].tolist()


@pytest.mark.parametrize(
    "name", ["footage/bunny_720p_h264.mp4", "footage/talk_1080p_hevc.mp4", "recognition/test.mp4"]
)
def test_real_footage_is_sampled_and_sized_as_by_qwen(data, name):
    check_like_qwen(data / name)


@pytest.mark.parametrize("size", [(120, 160), (20, 300)])
def test_random_resized_crops_are_distributed_as_torchvisions(size):
    """Each pixel holds its own place, so the result's corners tell the box."""
    places = torch.from_numpy(np.indices(size)[[0, 1, 1]]).float()[None]
    torch.manual_seed(0)
    crops = (
        lambda seed: run({"video": places}, [stages.RandomResizedCrop(32)], seed)["video"],
        lambda _: v2.RandomResizedCrop(32)(places),
    )
    ours, theirs = (
        np.array([crop(seed)[0, :2, [0, -1], [0, -1]].ravel().tolist() for seed in range(1500)])
        for crop in crops
    )
    shares = np.linspace(0.1, 0.9, 9)
    differences = np.quantile(ours, shares, axis=0) - np.quantile(theirs, shares, axis=0)
    assert (np.abs(differences) <= 1 + 0.04 * np.repeat(size, 2)).all()


DECODED = [
    stages.PickTrack("face"),
    stages.Load("depth", "smooth", "camera"),
    stages.SampleClip(3, stride=4),
    stages.Decode(times=True, transform=True),
]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "transform",
    [
        v2.RandomHorizontalFlip(1),
        v2.RandomVerticalFlip(1),
        v2.RandomResizedCrop(100, (0.5, 1)),
        v2.RandomRotation((20, 40)),
        v2.Compose([v2.ColorJitter(0.1), v2.Pad(7), v2.RandomCrop(110)]),
    ],
    ids=lambda one: type(one).__name__,
)
def test_a_v2_transform_moves_every_field(scenes, transform, seed):  # noqa: F811
    before = run(scenes["plain"][0], DECODED, seed)
    before["keypoints"] = before["boxes"].reshape(3, 2, 2).mean(1, keepdim=True)
    after = stages.Apply(transform)(before)
    assert not after["transform"].equal(before["transform"])
    assert_aligned(after, 2, isinstance(transform, v2.RandomRotation))
    centres = torch.cat([before["keypoints"][:, 0], torch.ones(3, 1)], 1)
    expected = (after["transform"] @ centres[..., None])[:, :2, 0]
    torch.testing.assert_close(after["keypoints"][:, 0], expected, atol=1.5, rtol=0)
    assert functional.flip(after)["masks"].equal(after["masks"].flip(-1))


def test_colour_transforms_leave_depth_alone_and_follow_the_seed(scenes):  # noqa: F811
    before, jitter = run(scenes["plain"][0], DECODED), stages.Apply(v2.ColorJitter((0.3, 0.9)))
    first, again, other = (run(before, [jitter], seed) for seed in (1, 1, 2))
    assert first["video"].equal(again["video"])
    assert not first["video"].equal(other["video"])
    for key in ("depth", "smooth", "masks", "boxes", "transform"):
        assert np.array_equal(first[key], before[key])


def test_a_transform_that_no_matrix_describes_is_refused_by_name(scenes):  # noqa: F811
    with pytest.raises(wdsvid.UsageError, match=r"'transform' cannot follow.*not affine"):
        run(scenes["plain"][0], [*DECODED, stages.Apply(v2.RandomPerspective(0.9, 1))])


def test_a_sequence_of_v2_is_v2_and_what_would_misalign_is_refused(scenes):  # noqa: F811
    before = run(scenes["plain"][0], DECODED)
    assert_aligned(stages.Apply(torch.nn.Sequential(v2.RandomVerticalFlip(1)))(before), 2, False)
    v1 = pytest.importorskip("torchvision.transforms")
    for transform, words in [
        (v1.Compose([v1.RandomHorizontalFlip(1)]), "cannot follow"),
        (v2.RandAugment(), "does not take video, .* together"),
        (v2.ConvertBoundingBoxFormat("XYWH"), "changes their format"),
    ]:
        with pytest.raises(wdsvid.UsageError, match=words):
            stages.Apply(transform)(before)
