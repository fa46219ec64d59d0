from types import SimpleNamespace

import numpy as np
import pytest
import torch

import wdsvid
from tests.helpers import numbers, run, vectors
from tests.scenes import write_numbered
from wdsvid.presets import frame_pairs
from wdsvid.stages import groups


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return wdsvid.Video(write_numbered(tmp_path_factory.mktemp("pairs") / "v.mp4", 250))


def force(monkeypatch, start, u, v):
    generator = SimpleNamespace(
        integers=lambda _: start, beta=lambda *ab: {(2, 1): u, (1, 2): v}[ab]
    )
    monkeypatch.setattr(groups, "rng", lambda *_: generator)


def test_vectors(video, monkeypatch):
    for case in vectors("frame_pair"):
        force(monkeypatch, case["start"], case["u"], case["v"])
        sample = run({"video": video}, frame_pairs(num_frames=case["num_frames"], bi_frame=True))
        assert sample["frame_idx"].tolist() == numbers(sample["frames"]) == case["frame_idx"]
        assert sample["real_t"].dtype == torch.float32
        np.testing.assert_allclose(sample["real_t"], case["real_t"], atol=1e-6)


@pytest.mark.parametrize("num_frames", [None, 16])
def test_a_draw_of_one_on_a_short_video_is_capped(video, monkeypatch, num_frames):
    force(monkeypatch, 0, 1.0, 0.0)
    sample = run({"video": video[:5]}, frame_pairs(num_frames=num_frames, bi_frame=True))
    assert (numbers(sample["frames"]), sample["real_t"].tolist()) == ([0, 4], [0, 1])


def test_every_start_is_drawn_and_exact(video):
    samples = [run({"video": video[:8]}, frame_pairs(num_frames=5), seed) for seed in range(40)]
    assert {int(sample["frame_idx"]) for sample in samples} == {0, 1, 2, 3}
    for sample in samples:
        assert numbers(sample["frames"]) == [int(sample["frame_idx"]) + n for n in range(5)]


def test_pairs_follow_the_two_distributions(video):
    stage = frame_pairs(bi_frame=True)[0]
    times = np.array([run({"video": video}, [stage], seed)["pair_times"] for seed in range(1500)])
    np.testing.assert_allclose(times.mean(axis=0), [0.3, 0.7], atol=0.02)  # Two uniforms give 1/3.


@pytest.mark.parametrize("name", ["no_frame_count.mkv", "audio_early.mp4", "late_start.ts"])
@pytest.mark.parametrize("decode_lossy", [False, True])
def test_awkward_files_through_the_loader(hard, hard_shards, name, decode_lossy):
    dataset = wdsvid.Dataset(hard_shards, f"source == {name!r}")
    pipeline = frame_pairs(num_frames=6, decode_lossy=decode_lossy)
    for batch in wdsvid.Loader(dataset, pipeline, epoch_size=5):
        assert set(batch) == {"__key__", "frames", "frame_idx", "frame_indices"}
        assert (batch["frames"].shape, batch["frames"].dtype) == ((1, 6, 96, 160, 3), torch.uint8)
        assert numbers(batch["frames"][0]) == hard[1][name]["numbers"][batch["frame_idx"] :][:6]


def test_the_first_frames_and_a_given_pair(video):
    assert numbers(video.frames([3, 200])) == [3, 200]
    assert numbers(video[:4].frames()) == [0, 1, 2, 3]


def test_floats_and_a_window_of_one(video):
    frames = run({"video": video[:2]}, frame_pairs(dtype=torch.float32))["frames"]
    np.testing.assert_allclose(frames, video[:2].frames() / 127.5 - 1, atol=1e-6)
    with pytest.raises(wdsvid.UsageError, match="at least 2"):
        frame_pairs(num_frames=1, bi_frame=True)
