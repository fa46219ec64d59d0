import json
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import wdsvid
from tests.helpers import antialiased, extent, run, vectors
from tests.scenes import pack_one, write_video
from wdsvid import stages

pytestmark = pytest.mark.filterwarnings("ignore:.*centre crop")

FRAMES = 8
KINDS = {
    "plain": {},
    "turned": {"rotation": 90},
    "mirrored_odd": {"mirrored": True, "size": (161, 121), "pix_fmt": "yuv444p"},
    "anamorphic": {"aspect": Fraction(3, 2)},
}


def painted_box(frame):
    return 9 + 13 * frame, 15 + 5 * frame, 54 + 13 * frame, 68 + 5 * frame


def write_boxed(path, rotation=0, mirrored=False, size=(160, 120), aspect=1, pix_fmt="yuv420p"):
    def prepare(_, stream):
        stream.set_display_rotation(rotation, hflip=mirrored)
        stream.codec_context.sample_aspect_ratio = Fraction(aspect)

    frames, masks = [], {}
    for frame in range(FRAMES):
        x1, y1, x2, y2 = painted_box(frame)
        mask = np.zeros(size[::-1], np.uint8)
        mask[y1:y2, x1:x2] = 255
        masks[frame] = f"{path.stem}_{frame}.png"
        Image.fromarray(mask).save(path.parent / masks[frame])
        stored = np.rot90(mask[:, ::-1] if mirrored else mask, -rotation // 90)
        frames.append(np.dstack([stored] * 3))
    write_video(path, frames, pix_fmt=pix_fmt, options={"qp": "0"}, prepare=prepare)
    boxes = [{"frame": frame, "box": painted_box(frame)} for frame in range(FRAMES)]
    track = {"id": 1, "part": "face", "boxes": boxes, "masks": masks}
    path.with_suffix(".json").write_text(json.dumps({"tracks": [track]}))


@pytest.fixture(scope="module")
def boxed(tmp_path_factory):
    """A white box that crosses a black frame, with its mask and coordinates, stored four ways."""
    folder = tmp_path_factory.mktemp("boxed")
    for name, options in KINDS.items():
        write_boxed(folder / f"{name}.mp4", **options)
    wdsvid.pack(folder, folder / "shards", strict=True, quiet=True)
    dataset = wdsvid.Dataset(folder / "shards")
    return {name: run(dataset[f"{name}.mp4"], [stages.PickTrack("face")]) for name in KINDS}


def draw_stage(data, width, height):
    sides = st.integers(48, 400)
    window = st.integers((height + 1) // 2, height), st.integers((width + 1) // 2, width)
    return data.draw(
        st.one_of(
            st.builds(stages.Resize, sides, sides, fit=st.sampled_from(["letterbox", "stretch"])),
            st.builds(
                stages.Resize, sides, sides, crop=st.sampled_from(["center", "random", "subject"])
            ),
            st.builds(stages.Resize, short_side=st.integers(48, 160)),
            *(
                st.builds(crop, *window)
                for crop in (stages.CenterCrop, stages.RandomCrop, stages.SubjectCrop)
            ),
            st.builds(stages.RandomFlip),
        )
    )


def size_of(video):
    return (video.width, video.height) if isinstance(video, wdsvid.Video) else video.shape[:1:-1]


def assert_aligned(sample, blur=1):
    """`blur` is how many output pixels one pixel of the coarsest step covers."""
    for pixels, mask, box in zip(
        sample["video"], sample["masks"], sample["boxes"].numpy(), strict=True
    ):
        painted = extent(pixels[1] > 127)
        if min(box[2] - box[0], box[3] - box[1]) > 2 * blur:
            assert np.abs(painted - box).max() <= 1
            assert np.abs(extent(mask) - painted).max() <= 1
            assert np.abs(extent(mask) - box).max() <= 1
        else:  # At most a sliver is in view.
            for found in (painted, extent(mask)):
                assert found is None or min(found[2:] - found[:2]) <= 2 * blur + 1


@settings(max_examples=500)
@given(st.sampled_from(list(KINDS)), st.integers(0, 2**32), st.integers(1, 5), st.data())
def test_box_mask_and_pixels_coincide_after_any_chain(boxed, kind, seed, length, data):
    sample = {**boxed[kind], "__seed__": seed}
    sample_at = data.draw(st.integers(0, length))
    for position in range(length):
        if position == sample_at:
            sample = stages.SampleClip(3, stride=2)(sample)
        sample = draw_stage(data, *size_of(sample["video"]))(sample)
    geometry = sample["video"].view.geometry
    scale = max(abs(geometry.x.scale), abs(geometry.y.scale))
    assert_aligned(stages.Decode()(sample), max(1, scale))


@settings(max_examples=200)
@given(st.sampled_from(list(KINDS)), st.integers(0, 2**32), st.data())
def test_a_stage_does_the_same_after_decode_as_before(boxed, kind, seed, data):
    stage = draw_stage(data, *size_of(boxed[kind]["video"]))
    before = run(boxed[kind], [stage, stages.Decode()], seed)
    after = run(boxed[kind], [stages.Decode(), stage], seed)
    assert before["video"].shape == after["video"].shape
    visible = (before["boxes"].any(1) & after["boxes"].any(1)).numpy()
    np.testing.assert_allclose(before["boxes"][visible], after["boxes"][visible], atol=1)
    assert_aligned(after, blur=3)


@settings(max_examples=150)
@given(st.sampled_from(list(KINDS)), st.integers(0, 2**32), st.integers(0, 2), st.data())
def test_chains_that_continue_after_decode_stay_aligned(boxed, kind, seed, lazy_length, data):
    sample = {**boxed[kind], "__seed__": seed}
    for _ in range(lazy_length):
        sample = draw_stage(data, *size_of(sample["video"]))(sample)
    sample = stages.Decode()(sample)
    # Each resize of a decoded mask rounds it again, and enlarging magnifies earlier rounding.
    smaller = stages.Resize(*(side * 2 // 3 for side in sample["video"].shape[2:]), fit="stretch")
    sample = smaller(sample)
    for _ in range(3):
        stage = draw_stage(data, *size_of(sample["video"]))
        sample = sample if isinstance(stage, stages.Resize) else stage(sample)
    assert_aligned(sample, blur=8)


@pytest.mark.parametrize("group", ["cover_crop", "letterbox"])
def test_resize_matches_the_original_loader(tmp_path, group):
    """The painted lines land within a pixel of where the original's geometry puts them."""
    videos = {}
    for case in vectors(group):
        (width, height), (target_width, target_height) = case["source"], case["target"]
        x1, y1, x2, y2 = width * 7 // 16, height * 7 // 16, width * 9 // 16, height * 9 // 16
        if (width, height) not in videos:
            pixels = np.full((height, width, 3), 60, np.uint8)
            pixels[y1:y2, x1:x2] = 255
            pix_fmt = "yuv444p" if width % 2 or height % 2 else "yuv420p"
            path = write_video(
                tmp_path / "v.mp4",
                [pixels],
                pix_fmt=pix_fmt,
                options={"qp": "0", "preset": "ultrafast"},
            )
            videos[width, height] = wdsvid.Video(path.read_bytes())
        fit, sign = ("cover", -1) if group == "cover_crop" else ("letterbox", 1)
        resize = stages.Resize(target_height, target_width, fit=fit)
        frame = run({"video": videos[width, height]}, [resize, stages.Decode()])["video"][0, 1]

        corner = sign * np.array([case["left"], case["top"]] * 2)
        limits = [target_width, target_height] * 2
        box = np.array([x1, y1, x2, y2]) * (case["resized"] * 2) / (case["source"] * 2) + corner
        assert frame.shape == (target_height, target_width)
        assert np.abs(extent(frame > 157) - np.clip(box, 0, limits)).max() <= 1, case
        picture = np.clip(np.array([0, 0, *case["resized"]]) + corner, 0, limits)
        np.testing.assert_array_equal(extent(frame), picture, str(case))


@pytest.mark.parametrize("size", [(31, 17), (80, 20), (133, 77), (400, 300)])
def test_masks_are_scaled_with_antialiasing_and_rounded(tmp_path, size):
    mask = np.zeros((48, 80), bool)
    mask[5:, 20:] = np.random.default_rng(0).random((43, 60)) < 0.5
    Image.fromarray(mask).save(tmp_path / "m.png")
    sample = pack_one(tmp_path, [{"id": 1, "part": "face", "masks": {0: "../m.png"}}], frames=1)
    resize = stages.Resize(size[1], size[0], fit="stretch")
    drawn = run(sample, [stages.PickTrack(()), resize, stages.Decode()])["masks"][0].numpy()
    levels = antialiased(mask[None, :, :, None], *size)[0, :, :, 0]
    clear = np.abs(levels - 0.5) > 0.01
    np.testing.assert_array_equal(drawn[clear], levels[clear] > 0.5)


def test_subject_crop_pans_only_when_it_must(boxed):
    panned = run(boxed["plain"], [stages.SubjectCrop(60, 50), stages.Decode()])
    assert panned["masks"].sum((1, 2)).tolist() == [45 * 53] * FRAMES
    still = run(boxed["plain"], [stages.SubjectCrop(100, 140), stages.Decode()])
    assert torch.diff(still["boxes"], dim=0).unique(dim=0).tolist() == [[13, 5, 13, 5]]


def test_random_crops_and_flips_reach_every_outcome(boxed):
    pipeline = [stages.RandomCrop(119, 158), stages.RandomFlip(), stages.Decode()]
    corners = {
        tuple(run(boxed["plain"], pipeline, seed)["boxes"][0, :2].tolist()) for seed in range(120)
    }
    assert corners == {(x, y) for x in (7, 8, 9, 104, 105, 106) for y in (14, 15)}


def test_a_crop_larger_than_the_frame_says_what_to_do(boxed):
    with pytest.raises(wdsvid.Error, match=r"sample plain-\w+: .*200x100 from .*160x120.*Resize"):
        stages.CenterCrop(100, 200)(boxed["plain"])


@pytest.mark.parametrize("is_decoded", [False, True])
def test_a_cover_crop_stays_in_the_centre_unless_that_loses_the_person(tmp_path, is_decoded):
    for left, moved in ((34, 18), (2, 2)):
        boxes = [{"frame": n, "box": [left, 9, left + 10, 19]} for n in range(3)]
        sample = pack_one(tmp_path / str(left), [{"id": 1, "part": "face", "boxes": boxes}], 3)
        steps = [stages.Resize(48, 48), stages.Decode()][:: -1 if is_decoded else 1]
        result = run(sample, [stages.PickTrack("face"), *steps])
        assert result["boxes"].tolist() == [[moved, 9, moved + 10, 19]] * 3
