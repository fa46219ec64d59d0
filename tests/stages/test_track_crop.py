"""Crops that follow a painted face while it moves, grows and turns."""

from fractions import Fraction

import cv2
import numpy as np
import pytest
import torch

import wdsvid
from tests.helpers import antialiased, channels_last, packed, psnr, run, sequential
from tests.scenes import write_video, write_wav
from wdsvid import presets
from wdsvid.stages import Decode, PickTrack, RandomFlip, Resize, SampleClip, TrackCrop, functional

FRAMES, WIDTH, HEIGHT = 40, 480, 320
TEMPLATE = np.array([(0.3, 0.35), (0.7, 0.35), (0.5, 0.72)])
GAP = range(17, 21)
_TIME = np.arange(FRAMES)[:, None]
SIDES = 70 * 1.03**_TIME
CENTRES = 110 + 5 * _TIME + 1j * (160 + 12 * np.sin(_TIME / 9))
_PLACES = CENTRES + SIDES * np.exp(1j * (2.5 + 0.03 * _TIME)) * ((TEMPLATE - 0.5) @ (1, 1j))
POINTS = np.stack([_PLACES.real, _PLACES.imag], axis=-1)  # It turns past upside down.
BOXES = np.hstack([CENTRES.real, CENTRES.imag] * 2) + SIDES * np.array([-1, -0.8, 1, 0.8]) / 2


def picture(frame):
    """A red, a green and a blue spot."""
    y, x = np.indices((HEIGHT, WIDTH)) + 0.5
    spots = [np.hypot(x - a, y - b) / (0.05 * SIDES[frame, 0]) for a, b in POINTS[frame]]
    return (255 * np.exp(-(np.dstack(spots) ** 2))).astype(np.uint8)


def spots(video):
    """The centre of each colour in (T, 3, H, W) frames, as (T, 3, 2)."""
    weights = (video.double() - 100).clamp(0).numpy()
    y, x = np.indices(video.shape[-2:]) + 0.5
    return np.stack([(weights * one).sum((2, 3)) / weights.sum((2, 3)) for one in (x, y)], axis=-1)


@pytest.fixture(scope="module")
def faces(tmp_path_factory):
    def squeezed(_, stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    folder, frames = tmp_path_factory.mktemp("faces"), [*map(picture, range(FRAMES))]
    video = write_video(folder / "a.mp4", frames)
    halves = [cv2.resize(one, (WIDTH // 2, HEIGHT), interpolation=cv2.INTER_AREA) for one in frames]
    narrow = write_video(folder / "b.mp4", halves, prepare=squeezed)
    ramp = write_wav(folder / "a.wav", np.arange(FRAMES * 640), 16000)
    gappy = POINTS.copy()
    gappy[GAP], gappy[5, 2], gappy[30, :2] = np.nan, np.nan, np.nan
    noise = np.random.default_rng(0).normal(0, 2, (FRAMES, 1, 2))
    marks = {
        "clean": {"keypoints": POINTS, "boxes": BOXES, "flip_pairs": [[0, 1]]},
        "unpaired": {"keypoints": POINTS},
        "gappy": {"keypoints": gappy},
        "noisy": {"keypoints": POINTS + noise},
        "narrow": {"keypoints": POINTS / (2, 1)},
        "boxed": {"boxes": {n: BOXES[n].tolist() for n in (10, 30)}},
    }
    records = [
        {"video": narrow if name == "narrow" else video, "audio": ramp, "source": name}
        | {"tracks": [{"id": 1, "part": "face", **its}]}
        for name, its in marks.items()
    ]
    return packed(records, folder / "shards", workers=1)


def cropped(sample, *middle):
    return run(sample, [PickTrack("face"), *middle, Decode(transform=True, masks=False)])


@pytest.mark.parametrize(
    ("name", "size"), [("clean", 256), ("clean", 40), ("gappy", 128), ("narrow", 128)]
)
def test_painted_landmarks_stay_on_the_template_and_map_back(faces, name, size):
    sample = cropped(faces[name], TrackCrop(size, align=TEMPLATE))
    found = spots(sample["video"])
    assert np.linalg.norm(found - TEMPLATE * size, axis=-1).max() < 1.5
    given = sample["keypoints"].numpy()
    assert np.linalg.norm(given[..., :2] - found, axis=-1)[given[..., 2] > 0].max() < 1.5
    back = np.linalg.inv(sample["transform"].numpy())
    source = found @ back[:, :2, :2].swapaxes(1, 2) + back[:, None, :2, 2]
    assert np.abs(source - POINTS / (1 + (name == "narrow"), 1)).max() < 1


def test_a_frame_has_one_crop_in_any_clip_and_smoothing_steadies_it(faces):
    whole = cropped(faces["gappy"], crop := TrackCrop(128, align=TEMPLATE))["transform"]
    for frames in ([18, 19], [39, 0, 7], [[1, 2], [30, 31]]):
        clip = cropped(faces["gappy"], lambda s, n=frames: functional.select_frames(s, n), crop)
        np.testing.assert_allclose(clip["transform"], whole[torch.tensor(frames)], atol=0.01)

    def shaking(smooth):
        video = cropped(faces["noisy"], TrackCrop(64, align=TEMPLATE, smooth=smooth))["video"]
        return np.abs(np.diff(spots(video), axis=0)).mean()

    assert shaking(5) < 0.4 * shaking(1)


@pytest.mark.parametrize("name", ["clean", "unpaired"])
def test_a_flip_before_the_crop_is_kept(faces, name):
    crop, flip = TrackCrop(96, align=TEMPLATE), RandomFlip(1)
    for middle in ([flip, Resize(160, 240), crop], [crop, flip]):
        sample = cropped(faces[name], SampleClip(4, stride=9), *middle)
        assert np.abs(spots(sample["video"]) - 96 * TEMPLATE[[1, 0, 2]]).max() < 1.5
        labelled = TEMPLATE if name == "clean" else TEMPLATE[[1, 0, 2]]
        assert np.abs(sample["keypoints"][..., :2].numpy() - 96 * labelled).max() < 1.5


def test_a_box_keeps_its_place_and_size_and_gaps_are_bridged(faces):
    sample = cropped(faces["clean"], TrackCrop((100, 140), margin=0.25, smooth=1))
    expected = np.array([70, 50] * 2) + np.array([-1, -0.8, 1, 0.8]) * 100 / 1.5 / 1.6
    np.testing.assert_allclose(sample["boxes"][:20], np.tile(expected, (20, 1)), atol=0.01)
    matrices = cropped(faces["boxed"], TrackCrop(100, margin=0))["transform"].numpy()
    centres = (np.linalg.inv(matrices) @ (50, 50, 1))[:, 0]
    np.testing.assert_allclose(centres, CENTRES.real[:, 0].clip(160, 260), atol=0.01)
    np.testing.assert_allclose(100 / matrices[10:31, 0, 0], SIDES[10:31, 0], rtol=1e-4)


def test_frames_far_apart_get_the_crops_that_the_whole_video_has(tmp_path):
    marked = [*range(300, 330), 700, *range(1200, 1290, 3)]
    shifts = np.random.default_rng(0).uniform(0, 6, (len(marked), 4))
    boxes = dict(zip(marked, np.add(shifts, (0, 0, 9, 9)).tolist(), strict=True))
    video = write_video(tmp_path / "a.mp4", [np.zeros((16, 16, 3), np.uint8)] * 1700)
    records = [{"video": video, "tracks": [{"id": 1, "part": "face", "boxes": boxes}]}]
    sample = PickTrack("face")(packed(records, tmp_path / "shards", workers=1)[0])
    whole = TrackCrop(8)(sample)["video"].view.geometry.matrices
    for frames in ([1699, 0], [310, 1250], [5, 329, 699, 1000, 1287, 1600]):
        clip = TrackCrop(8)(functional.select_frames(sample, frames))
        np.testing.assert_allclose(clip["video"].view.geometry.matrices, whole[frames], atol=1e-9)


@pytest.mark.parametrize("shrinking", [1.3, 2, 4])
def test_a_warp_that_shrinks_is_antialiased_like_a_resize(tmp_path, shrinking):
    rng, side = np.random.default_rng(0), round(260 / shrinking)
    texture = cv2.GaussianBlur(rng.uniform(0, 255, (260, 260)), (0, 0), 0.8).astype(np.uint8)
    path = write_video(tmp_path / "a.mp4", [np.dstack([texture] * 3)], options={"qp": "0"})
    quarter_turn = [[0, side / 260, 0], [-side / 260, 0, side]]
    sample = functional.warp({"video": wdsvid.Video(path)}, quarter_turn, side, side)
    pixels = channels_last(Decode()(sample)["video"])
    assert psnr(pixels, np.rot90(antialiased(sequential(path), side, side), axes=(1, 2))) > 40
    assert np.array_equal(pixels, sample["video"].frames())


def test_the_preset_gives_aligned_faces_their_sound_and_a_reference_apart(faces):
    options = {"num_frames": 6, "sample_rate": 16000, "concatenate": True}
    pipeline = presets.audio_visual(face_size=96, align=TEMPLATE, reference=True, **options)
    loader = wdsvid.Loader(faces, pipeline, 2, epoch_size=8)
    for batch in loader:
        for row in range(2):
            own, other = (batch[key][row] for key in ("frame_indices", "reference_frame_indices"))
            assert abs(own[0] - other[0]) >= 6
            assert own.diff().tolist() == other.diff().tolist() == [1] * 5
            heard = batch["audio"][row, 0] * 32768
            np.testing.assert_allclose(heard, 640 * int(own[0]) + np.arange(6 * 640), atol=0.5)
        for key in ("frames", "reference_frames"):
            found = spots(batch[key].flatten(0, 1).movedim(-1, 1))
            assert np.abs(found - 96 * TEMPLATE).max() < 3  # Some landmarks are noisy.
    plain = run(faces["clean"], presets.audio_visual(reference=True, **options))
    truth = faces["clean"]["video"].frames(plain["reference_frame_indices"].numpy())
    assert np.array_equal(plain["reference_frames"], truth)


def test_what_cannot_be_aligned_is_left_out_or_named(faces):
    pipeline = [PickTrack("face"), SampleClip(1), TrackCrop(16, align=TEMPLATE), Decode()]
    sources = {batch["source"][0] for batch in wdsvid.Loader(faces, pipeline)}
    assert sources == {"clean", "unpaired", "gappy", "noisy", "narrow"}
    with pytest.raises(wdsvid.Error, match=r"sample boxed.*person 1 has no keypoints"):
        run(faces["boxed"], pipeline)
    with pytest.raises(wdsvid.Error, match="has 3 keypoints, but align has 2"):
        cropped(faces["clean"], TrackCrop(16, align=TEMPLATE[:2]))
    with pytest.raises(wdsvid.UsageError, match="not in pixels"):
        TrackCrop(256, align=256 * TEMPLATE)
    with pytest.raises(wdsvid.UsageError, match="PickTrack must come before TrackCrop"):
        wdsvid.Loader(faces, pipeline[1:])
