"""A loader draws only what works, and leaves out just the videos in which nothing does."""

import shutil
from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wdsvid
from tests.data.make_release_1 import FOLDER
from tests.helpers import packed, run
from tests.scenes import write_numbered
from wdsvid import stages

FRAMES, SIZE = 16, (32, 16)
NO_PIXELS = stages.Decode(rgb=False, masks=False)


def parts(person, valid, boxed, names=("face", "head")):
    boxes = dict.fromkeys(boxed, (2, 2, 9, 9))
    return [{"id": person, "part": name, "valid_frames": valid, "boxes": boxes} for name in names]


@pytest.fixture(scope="module")
def crowd(tmp_path_factory):
    """Each video's people, as their valid and their boxed frames; and the dataset."""
    folder, random = tmp_path_factory.mktemp("crowd"), np.random.default_rng(0)
    video = write_numbered(folder / "v.mp4", FRAMES, SIZE)

    def some(share):
        return np.flatnonzero(random.random(FRAMES) < share).tolist() or [3]

    truth = [
        [(some(random.uniform(0.1, 1)), some(0.1)) for _ in range(1 + number % 2)]
        for number in range(14)
    ]
    truth.append([(list(range(FRAMES)),) * 2])
    records = [
        {
            "video": video,
            "source": f"{number}.mp4",
            "label": number,
            "tracks": [one for id, its in enumerate(people) for one in parts(id, *its)],
        }
        for number, people in enumerate(truth)
    ]
    return truth, packed(records, folder / "shards")


def workable_clips(valid, boxed, count, stride, gap, skip, start, short, references):
    """As the manual describes the stages."""
    segments = [[valid[0]]]
    for frame in valid[1:]:
        segments[-1].append(frame) if frame - segments[-1][-1] <= gap else segments.append([frame])
    if not (kept := max(segments, key=len)[skip:]):
        return []
    frames, span = range(kept[0], kept[-1] + 1), (count - 1) * stride + 1
    clips = [list(frames[n : n + span : stride]) for n in range(len(frames) - span + 1)]
    if not clips and short == "hold":
        clips = [[min(frames[0] + n * stride, frames[-1]) for n in range(count)]]
    clips = clips[:1] if start == "first" else clips
    usable = set(valid) & set(boxed)
    wanted = {"none": bool, "outside": lambda _: usable, "inside": usable.intersection}[references]
    return [clip for clip in clips if wanted(clip)]


@settings(max_examples=40)
@given(
    st.integers(1, 4),
    st.integers(1, 3),
    st.integers(0, 3),
    st.integers(0, 2),
    st.sampled_from(["random", "first"]),
    st.sampled_from(["drop", "hold"]),
    st.sampled_from(["none", "outside", "inside", "inside"]),
    st.booleans(),
)
def test_exactly_the_workable_draws(
    crowd, count, stride, gap, skip, start, short, references, by_time
):
    truth, dataset = crowd
    rate = {"fps": 25 / stride} if by_time else {"stride": stride}
    pipeline = [
        stages.PickTrack(),
        stages.SampleClip(
            count, **rate, max_gap=gap, skip_frames=(skip, 0), start=start, short=short
        ),
        *[stages.PickReferences(1, outside_clip=references == "outside")] * (references != "none"),
        NO_PIXELS,
    ]
    choices = count, stride, gap, skip, start, short, references
    expected = {
        label: [
            (id, clip) for id, its in enumerate(people) for clip in workable_clips(*its, *choices)
        ]
        for label, people in enumerate(truth)
    }
    if not any(expected.values()):
        with pytest.raises(wdsvid.Error, match="0 usable samples"):
            wdsvid.Loader(dataset, pipeline)
        return
    loader = wdsvid.Loader(dataset, pipeline, prefetch=0)
    drawn = [
        (int(one["label"]), (int(one["person_id"]), one["frame_indices"][0].tolist()))
        for _ in range(2)
        for one in loader
    ]
    assert {label for label, _ in drawn} == {label for label, its in expected.items() if its}
    assert all(draw in expected[label] for label, draw in drawn)


@pytest.mark.parametrize(
    "choosing",
    [
        [stages.SampleClip(2), stages.PickTrack()],
        [stages.PickTrack(), stages.SampleClip(2, within="anywhere")],
        [stages.PickTrack(), stages.SampleWindow(2)],
        [stages.PickTrack(), stages.SampleGroups(2)],
        [stages.PickTrack(), lambda sample: {**sample, "video": sample["video"][:2]}],
        [stages.PickTrack()],
    ],
)
def test_other_ways_to_choose_frames_never_raise_either(crowd, choosing):
    truth, dataset = crowd
    loader = wdsvid.Loader(dataset, [*choosing, stages.PickReferences(1), NO_PIXELS], prefetch=0)
    usable = [[set(valid) & set(boxed) for valid, boxed in people] for people in truth]
    assert len(loader) == sum(map(any, usable)) < len(truth)
    for one in (one for _ in range(3) for one in loader):
        assert int(one["reference_indices"]) in usable[one["label"]][one["person_id"]]


def test_only_people_who_have_the_part_to_decode_are_drawn(tmp_path):
    video, whole = write_numbered(tmp_path / "v.mp4", 4, SIZE), ([0, 1, 2, 3],) * 2
    both = parts(1, *whole) + parts(2, *whole, names=("face", "head", "hand"))
    records = [{"video": video, "source": f"{n}", "tracks": both[:n]} for n in (2, 5)]
    pipeline = [stages.PickTrack(), stages.Decode(part="hand", rgb=False)]
    loader = wdsvid.Loader(packed(records, tmp_path / "shards"), pipeline, epoch_size=8)
    assert (loader.left_out, {int(one["person_id"]) for one in loader}) == (1, {2})


def test_the_identity_preset_finds_the_few_boxes_and_keeps_the_masks_in_view(tmp_path):
    masks = np.zeros((60, 16, 96), bool)
    for frame in range(60):
        masks[frame, 4:12, frame : frame + 8] = True
    boxes = {frame: (frame, 4, frame + 8, 12) for frame in (50, 51)}
    tracks = [{"id": 1, "part": name, "boxes": boxes, "masks": masks} for name in ("face", "head")]
    record = {"video": write_numbered(tmp_path / "v.mp4", 60, (96, 16)), "tracks": tracks}
    sample = packed([record], tmp_path / "shards")[0]
    pipeline = wdsvid.presets.identity(is_train_face=True, height=16, width=16, max_num_frames=9)
    for seed in range(6):
        result = run(sample, pipeline, seed)
        assert int(result["selected_frame_index"][0]) in {50, 51} & set(
            result["frame_indices"].tolist()
        )
        assert result["dense_masks_tensor"].sum((1, 2)).tolist() == [64] * 9


def test_a_last_frame_that_is_held_does_not_pass_for_room(tmp_path):
    """Each has ten frames in 2 s, but those of the first come within 0.36 s."""
    for name, step in (("held", 40), ("steady", 200)):
        with av.open(str(tmp_path / f"{name}.mp4"), "w") as file:
            stream = file.add_stream("mpeg4", 25)
            context = stream.codec_context
            context.width, context.height, context.time_base = 32, 16, Fraction(1, 1000)
            for number in range(10):
                frame = av.VideoFrame(32, 16, "yuv420p")
                frame.pts, frame.time_base = number * step, Fraction(1, 1000)
                (packet,) = stream.encode(frame)
                packet.duration = step if number < 9 else 2000 - 9 * step
                file.mux(packet)
    dataset = packed(tmp_path, tmp_path / "shards")
    assert dataset.table()["fps"].tolist() == [5, 5]
    loader = wdsvid.Loader(dataset, [stages.SampleClip(6, fps=5), NO_PIXELS])
    assert [one["source"] for one in loader] == [["steady.mp4"]]


def test_the_index_answers_without_the_tars(crowd, tmp_path):
    pipeline = [stages.PickTrack(), stages.SampleClip(3), stages.PickReferences(1), NO_PIXELS]
    expected = wdsvid.Loader(crowd[1], pipeline).left_out
    source = crowd[1]._subset.catalog.shards[0].location.rpartition("/")[0]
    shutil.copytree(source, tmp_path / "bare", ignore=shutil.ignore_patterns("*.tar"))
    assert wdsvid.Loader(tmp_path / "bare", pipeline).left_out == expected > 0


def test_without_that_index_the_samples_answer():
    pipeline = [stages.PickTrack(), stages.SampleClip(30), stages.PickReferences(1), NO_PIXELS]
    assert sorted(one["caption"][0] for one in wdsvid.Loader(FOLDER, pipeline)) == ["one", "two"]
