import dataclasses

import numpy as np
import pytest

import wdsvid
from tests.helpers import run, vectors
from tests.scenes import pack_one, write_numbered
from wdsvid import stages


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return wdsvid.Video(write_numbered(tmp_path_factory.mktemp("long") / "v.mp4", 300))


def clip(video, stage, seed=0):
    return run({"video": video}, [stage], seed)["video"].frame_indices.tolist()


def tracked(folder, face, head, frames):
    box = [{"frame": 0, "box": [1, 1, 9, 9]}]
    tracks = [
        {"id": 1, "part": "face", "valid_frames": face, "boxes": box},
        {"id": 1, "part": "head", "valid_frames": head, "boxes": box},
    ]
    return run(pack_one(folder, tracks, frames), [stages.PickTrack(())])


def clips_by_start(sample, case):
    """Every clip that the preset's sampling stage draws, by its first frame."""
    options = {key: value for key, value in case.items() if key.startswith(("skip", "sample_"))}
    pipeline = wdsvid.presets.identity(
        max_num_frames=case["n"], is_train_face="track" in sample, **options
    )
    stage = next(stage for stage in pipeline if isinstance(stage, stages.SampleClip))
    stage = dataclasses.replace(stage, min_frames=1)
    draws = 8 * (case["start_range"][1] - case["start_range"][0] + 2)
    clips = [run(sample, [stage], seed)["video"].frame_indices.tolist() for seed in range(draws)]
    return {indices[0]: indices for indices in clips}


def assert_matches(clips, case):
    assert [min(clips), max(clips)] == case["start_range"]
    assert clips[case["start"]] == case["indices"]


@pytest.mark.parametrize("case", vectors("plain_clip"))
def test_plain_clip(video, case):
    assert_matches(clips_by_start({"video": video[: case["video_length"]]}, case), case)


@pytest.mark.parametrize("case", vectors("face_clip"))
def test_face_clip(tmp_path, case):
    valid = list(range(case["first"], case["last"] + 1))
    assert_matches(clips_by_start(tracked(tmp_path, valid, valid, case["last"] + 9), case), case)


@pytest.mark.parametrize("case", vectors("short_clip_repetition"))
def test_short_clip_repetition(video, case):
    assert (
        clip(video[case["frames"]], stages.SampleClip(case["n"], short="repeat")) == case["indices"]
    )


@pytest.mark.parametrize("case", [case for case in vectors("valid_segments") if case["chosen"]])
def test_valid_segments(tmp_path, case):
    sample = tracked(tmp_path, case["face"], case["head"], max(case["face"] + case["head"]) + 3)
    stage = stages.SampleClip(400, short="repeat", max_gap=case["tolerance"])
    covered = np.unique(run(sample, [stage])["video"].frame_indices).tolist()
    assert covered == list(range(case["chosen"][0], case["chosen"][-1] + 1))


def test_anywhere_ignores_valid_frames(tmp_path):
    sample = tracked(tmp_path, [8, 9], [8, 9], 20)
    stage = stages.SampleClip(4, within="anywhere", start="first")
    assert run(sample, [stage])["video"].frame_indices.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("spacing", [{"stride": 2}, {"fps": 12.5}])
def test_policies_for_short_videos(video, spacing):
    def sampled(length, short):
        return clip(video[:length], stages.SampleClip(5, short=short, **spacing))

    assert sampled(7, "narrow") == [0, 1, 3, 4, 6]
    assert sampled(3, "repeat") == [0, 0, 1, 1, 2]
    assert sampled(5, "loop") == [0, 2, 4, 1, 3]
    assert sampled(6, "hold") == [0, 2, 4, 5, 5]
    assert sampled(9, "drop") == [0, 2, 4, 6, 8]
    for length, short in ((4, "narrow"), (8, "drop")):
        with pytest.raises(wdsvid.Error, match=f"{length}"):
            sampled(length, short)


@pytest.mark.parametrize("spacing", [{"stride": 2}, {"fps": 12.5}])
def test_the_condition_admits_exactly_the_videos_that_fit(numbered, spacing):
    stage = stages.SampleClip(8, short="drop", skip_frames=(2, 1), **spacing)
    loader = wdsvid.Loader(numbered, [stage], shuffle=False, drop_unusable=True)
    assert [int(batch["label"]) for batch in loader] == list(range(8, 23))


def test_fps_follows_the_clock_of_a_variable_rate_video(hard):
    times = np.array(hard[1]["vfr.mp4"]["times"])
    video = wdsvid.Video(hard[0] / "vfr.mp4")
    for seed in range(20):
        shown = times[clip(video, stages.SampleClip(10, fps=5), seed)]
        assert np.abs(shown - shown[0] - np.arange(10) / 5).max() < np.diff(times).max()


def test_fps_takes_the_nearest_frames(video):
    assert clip(video, stages.SampleClip(6, fps=8, start="first")) == [0, 3, 6, 9, 12, 16]
    assert clip(video, stages.SampleClip(3, fps=25, start="center")) == [148, 149, 150]


def test_a_fraction_that_fits_exactly_is_enough(video):
    stage = stages.SampleClip(10, keep_fraction=(0.9, 1), short="drop")
    assert clip(video[:100], stage) == list(range(90, 100))


@pytest.mark.parametrize("pace", [{"stride": 3}, {"fps": 9}])
@pytest.mark.parametrize("start", ["random", "spread"])
def test_clips_without_overlap_share_no_stretch_of_time(video, pace, start):
    stage = stages.SampleClip(4, clips=3, overlap=False, start=start, **pace)
    draws = np.array([clip(video[:36], stage, seed) for seed in range(200)]).reshape(-1, 3, 4)
    firsts, lasts = np.sort(draws[..., 0]), np.sort(draws[..., -1])
    assert (firsts[:, 1:] > lasts[:, :-1]).all()
    assert (draws.min(), draws.max()) == (0, 35)
    assert len(set(draws[..., 0].argmin(axis=1))) == (3 if start == "random" else 1)


def test_a_loader_leaves_out_videos_with_no_room_for_clips_apart(numbered):
    pipeline = [stages.SampleClip(4, stride=3, clips=2, overlap=False), stages.Decode()]
    assert sorted(int(one["label"]) + 10 for one in wdsvid.Loader(numbered, pipeline)) == [
        *range(20, 33)
    ]


@pytest.mark.parametrize(
    ("length", "options", "frames"),
    [
        (300, {"num_frames": 4}, [0, 100, 199, 299]),
        (2, {"num_frames": 4}, [0, 0, 1, 1]),
        (51, {"fps": 1.5}, [0, 25, 50]),
        (51, {"fps": 1.5, "multiple_of": 2}, [0, 50]),
        (10, {"fps": 1, "min_frames": 4}, [0, 3, 6, 9]),
        (300, {"fps": 9, "max_frames": 2}, [0, 299]),
        (1, {"fps": 2, "min_frames": 4, "multiple_of": 2}, [0, 0]),
    ],
)
def test_frames_are_spread_over_the_whole_video(video, length, options, frames):
    assert clip(video[:length], stages.SampleFrames(**options)) == frames
