"""Whatever the chain of stages, every field shows the same frames in the same place."""

from fractions import Fraction
from functools import partial

import av
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import wdsvid
from tests.helpers import extent, packed
from tests.scenes import write_video
from wdsvid import stages
from wdsvid.stages import functional

pytestmark = pytest.mark.filterwarnings("ignore:.*centre crop")

FRAMES, WIDTH, HEIGHT = 12, 160, 120
MARKS = np.array([(20 + 8 * n, 14 + 4 * n, 64 + 8 * n, 66 + 4 * n) for n in range(FRAMES)])
FAR, NEAR = 1001, 40003  # Depths, to which the frame's number is added.
CAMERA = np.arange(FRAMES * 6, dtype=np.float32).reshape(FRAMES, 2, 3)
OTHERS = np.array([(100 - 5 * n, 70, 150 - 5 * n, 110) for n in range(FRAMES)])
# Within each mark: on the left, on the right, and below. In a mirror the first two change places.
POINTS = MARKS[:, None, :2] + np.array([(8.0, 10), (36, 10), (20, 44)])
KINDS = {"plain": (0, 1), "turned": (90, 1), "anamorphic": (0, Fraction(3, 2))}


def write_scene(folder, rotation, aspect, has_objects=False):
    def prepare(_, stream):
        stream.set_display_rotation(rotation)
        stream.codec_context.sample_aspect_ratio = Fraction(aspect)

    masks, others = np.zeros((2, FRAMES, HEIGHT, WIDTH), np.uint8)
    for mask, (x1, y1, x2, y2) in zip([*masks, *others], [*MARKS, *OTHERS], strict=True):
        mask[y1:y2, x1:x2] = 1
    others[::3] = 0
    tracks = [{"id": 1, "part": "face", "boxes": MARKS.astype(float), "masks": masks}]
    if has_objects:
        tracks[0] |= {"keypoints": POINTS, "flip_pairs": [[0, 1]]}
        tracks += [{"id": 2, "part": "object", "category": "ghost", "masks": others}]
    frames = [np.dstack([np.rot90(mask, -rotation // 90) * 255] * 3) for mask in masks]
    write_video(folder / "a.mp4", frames, options={"qp": "0"}, prepare=prepare)
    with av.open(str(folder / "depth.mkv"), "w") as container:
        stream = container.add_stream("ffv1", 25)
        stream.width, stream.height, stream.pix_fmt = WIDTH // 2, HEIGHT // 2, "gray16le"
        for n, mask in enumerate(masks[:, ::2, ::2]):
            depth = (np.where(mask, NEAR, FAR) + n).astype(np.uint16)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(depth, "gray16le")))
        container.mux(stream.encode(None))
    return {
        "video": folder / "a.mp4",
        "tracks": tracks,
        "fields": {
            "depth": {"video": folder / "depth.mkv", "interpolation": "nearest"},
            "smooth": {"video": folder / "depth.mkv"},
            "camera": {"array": CAMERA, "per": "frame"},
        },
    }


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    return pack_scenes(tmp_path_factory, has_objects=False)


@pytest.fixture(scope="module")
def casts(tmp_path_factory):
    return pack_scenes(tmp_path_factory, has_objects=True)


def pack_scenes(tmp_path_factory, has_objects):
    folders = {name: tmp_path_factory.mktemp(name) for name in KINDS}
    return {
        name: packed([write_scene(folder, *KINDS[name], has_objects)], folder / "shards", workers=1)
        for name, folder in folders.items()
    }


def turned(sample, degrees, step, zoom):
    """About the centre, and a little further in each frame."""
    _, frames, height, width, _ = functional.shape_of(sample)
    angles = np.radians(degrees + step * np.arange(frames))
    cos, sin = zoom * np.cos(angles), zoom * np.sin(angles)
    turns, centre = np.array([[cos, -sin], [sin, cos]]).transpose(2, 0, 1), (width / 2, height / 2)
    matrices = np.dstack([turns, centre - turns @ centre])
    return functional.warp(sample, matrices, height, width)


def panned(sample, step):
    _, frames, height, width, _ = functional.shape_of(sample)
    shifts = step * np.arange(frames)[:, None] * [1, -1, 1, -1]
    return functional.crop(sample, np.add(shifts, [-5, 3, width - 9, height]))


def geometry_stages(shape, has_track):
    sides = st.integers(80, 200)
    window = [st.integers((3 * side + 3) // 4, side) for side in (shape.height, shape.width)]
    crops = stages.CenterCrop, stages.RandomCrop, stages.SubjectCrop
    templates = st.sampled_from([None, [(0.4, 0.4), (0.6, 0.45), (0.47, 0.66)]])
    return st.one_of(
        *[st.builds(stages.TrackCrop, sides, margin=st.just(0.6), align=templates)] * has_track,
        st.builds(stages.Resize, sides, sides, fit=st.sampled_from(["letterbox", "stretch"])),
        st.builds(stages.Resize, sides, sides, crop=st.sampled_from([None, "random", "subject"])),
        st.builds(stages.Resize, max_pixels=st.integers(8000, 30000), multiple_of=st.just(14)),
        st.builds(stages.RandomResizedCrop, sides, st.just((0.5, 1))),
        st.builds(stages.MultiScaleCrop, sides),
        st.one_of([st.builds(crop, *window) for crop in crops]),
        st.builds(stages.RandomFlip, st.just(0.8)),
        st.builds(partial, st.just(panned), step=st.integers(-2, 2)),
        st.builds(
            partial,
            st.just(turned),
            degrees=st.sampled_from([0, 0, 20, 90, -135]),
            step=st.sampled_from([0, 0, 3]),
            zoom=st.sampled_from([0.7, 1, 1.3]),
        ),
    )


def sampling_stages(shape, is_decoded):
    positions = st.lists(st.integers(0, shape.frames - 1), min_size=1, max_size=5)
    own = st.builds(
        partial,
        st.just(functional.select_frames),
        positions=positions | st.just(slice(None, None, -1)),
    )
    if is_decoded or shape.clips or shape.frames < FRAMES:
        return own
    return own | st.sampled_from(
        [
            stages.SampleClip(4, stride=2),
            stages.SampleClip(3, clips=2, overlap=False),
            stages.SampleFrames(5),
            stages.SampleGroups(3, clips=2),
            stages.SampleWindow(4),
        ]
    )


def coarseness(sample):
    """How many source pixels one pixel spans, at the most."""
    transform = sample.get("transform")
    matrices = sample["video"].view.geometry.matrices if transform is None else transform.numpy()
    return 1 / np.linalg.svd(matrices[..., :2, :2], compute_uv=False).min()


def shrunk(flags, by):
    pooled = torch.nn.functional.max_pool2d(torch.tensor(~flags[None]).float(), 2 * by + 1, 1, by)
    return pooled[0].numpy() == 0


def assert_points_follow(n, transform, points, is_picture, reach):
    order = [1, 0, 2] if np.linalg.det(transform) < 0 else [0, 1, 2]
    expected = POINTS[n, order] @ transform[:2, :2].T + transform[:2, 2]
    assert np.abs(points[:, :2] - expected).max() < 0.01
    sure, size = shrunk(is_picture, reach), is_picture.shape[::-1]
    for (x, y), flag in zip(np.floor(expected).astype(int), points[:, 2], strict=True):
        if not (-1 <= x <= size[0] and -1 <= y <= size[1]):
            assert flag == 0
        elif reach <= x < size[0] - reach and reach <= y < size[1] - reach and sure[y, x]:
            assert flag == 1


def assert_person_aligned(sample, margin, is_turned):
    assert_aligned(sample, margin, is_turned)
    keys = "frame_indices", "transform", "keypoints", "depth", "masks", "visible"
    rows = (sample[key].flatten(0, sample["frame_indices"].ndim - 1).numpy() for key in keys)
    for n, transform, points, depth, mask, visible in zip(*rows, strict=True):
        assert visible == mask.any()
        reach = margin * np.linalg.svd(transform[:2, :2], compute_uv=False).max()
        assert_points_follow(n, transform, points, depth[0] > 0, int(reach) + 1)


def assert_objects_aligned(sample, margin, is_turned):
    """The second object is painted nowhere, so `transform`, which the first proves, places it."""
    ids, first = sample["object_ids"].tolist(), sample["frame_indices"].ndim
    assert set(ids) - {2} == {1, -1}
    keys = "masks", "boxes", "keypoints", "visible"
    each = {one: {key: sample[key].select(first, ids.index(one)) for key in keys} for one in ids}
    assert_person_aligned(sample | each[1], margin, is_turned)
    assert not any(values.any() for values in each[-1].values())
    if 2 in ids:
        assert not each[2]["keypoints"].any()
        keys = "frame_indices", "transform", "depth", "masks", "visible"
        rows = ((sample | each[2])[key].flatten(0, first - 1).numpy() for key in keys)
        for n, transform, depth, mask, visible in zip(*rows, strict=True):
            within = depth_within(OTHERS[n], transform, mask.shape) - 1e3 * (n % 3 == 0)
            reach = margin * np.linalg.svd(transform[:2, :2], compute_uv=False).max()
            assert mask[(within > margin) & shrunk(depth[0] > 0, int(reach) + 1)].all()
            assert not mask[within < -margin].any()
            assert visible == mask.any()


def depth_within(box, transform, shape):
    y, x = np.indices(shape) + 0.5
    x, y, _ = np.tensordot(np.linalg.inv(transform), [x, y, np.ones_like(x)], 1)
    x1, y1, x2, y2 = box
    return np.min([x - x1, y - y1, x2 - x, y2 - y], axis=0)


def assert_aligned(sample, margin, is_turned):
    """`margin` is how far from its place, in source pixels, an edge may lie."""
    first = sample["frame_indices"].ndim - 1
    keys = "frame_indices", "video", "depth", "smooth", "masks", "boxes", "transform", "camera"
    rows = (sample[key].flatten(0, first).numpy() for key in (*keys, "times"))
    for n, video, depth, smooth, mask, box, transform, camera, time in zip(*rows, strict=True):
        assert camera.tolist() == CAMERA[n].tolist()
        assert time == pytest.approx(n / 25)
        assert depth.dtype == np.uint16
        assert set(np.unique(depth)) <= {0, FAR + n, NEAR + n}

        within = depth_within(MARKS[n], transform, mask.shape)
        reach = margin * np.linalg.svd(transform[:2, :2], compute_uv=False).max()
        is_picture = shrunk(depth[0] > 0, int(reach) + 1)
        marks = video[1] > 127, depth[0] == NEAR + n, smooth[0] > (FAR + NEAR) / 2, mask == 1
        for marked in marks:
            assert marked[(within > margin) & is_picture].all()
            assert not marked[within < -margin].any()

        if (seen := extent((within > 0) & (depth[0] > 0))) is not None:
            beyond = (seen - box) * [-1, -1, 1, 1]
            is_sliver = min(seen[2:] - seen[:2]) <= 2 * reach
            # A box that turns becomes the box around it.
            assert is_sliver or (beyond if is_turned else np.abs(beyond)).max() <= reach + 0.5


@settings(max_examples=120)
@given(st.sampled_from(list(KINDS)), st.integers(0, 2**32), st.data())
def test_every_field_follows_any_chain_alone_and_in_a_loader(casts, kind, seed, data):
    has_track = data.draw(st.booleans())
    pipeline = [
        stages.Parse(seed),
        stages.PickTrack("face") if has_track else stages.PickObjects(3),
    ]
    sample = pipeline[1](pipeline[0](casts[kind][0]))
    steps = data.draw(st.lists(st.sampled_from(["sample", "move", "move"]), min_size=1, max_size=5))
    steps.insert(data.draw(st.integers(0, len(steps))), "decode")
    steps.insert(data.draw(st.integers(0, steps.index("decode"))), "load")
    coarsest, roundings, is_turned = 1, 1, False
    for step in steps:
        shape, is_decoded = functional.shape_of(sample), "transform" in sample
        choices = {
            "load": st.just(stages.Load("depth", "smooth", "camera")),
            "decode": st.just(stages.Decode(times=True, transform=True)),
            "sample": sampling_stages(shape, is_decoded),
            "move": geometry_stages(shape, has_track and not is_decoded),
        }
        pipeline.append(stage := data.draw(choices[step]))
        sample = stage(sample)
        options = getattr(stage, "keywords", {})
        is_turned |= "zoom" in options and bool(options["degrees"] or options["step"])
        is_turned |= getattr(stage, "align", None) is not None
        is_warp = "zoom" in options or isinstance(stage, stages.TrackCrop)
        roundings += step == "move" and (is_decoded or is_turned or is_warp)
        coarsest = max(coarsest, coarseness(sample))
    check = assert_person_aligned if has_track else assert_objects_aligned
    check(sample, coarsest * roundings, is_turned)

    (batch,) = wdsvid.Loader(casts[kind], pipeline)
    for key, value in sample.items():
        if torch.is_tensor(value):
            assert np.array_equal(batch[key][0].numpy(), value.numpy()), key
