import numpy as np
import pytest
import torch
from PIL import Image

import wdsvid
from tests.helpers import (
    antialiased,
    channels_last,
    numbers,
    packed,
    psnr,
    run,
    sequential,
    vectors,
)
from tests.scenes import (
    flow_jpegs,
    numbered_jpegs,
    write_flow,
    write_images,
    write_lmdb,
    write_numbered,
    write_video,
    write_wav,
)
from wdsvid import stages
from wdsvid.presets import recognition

MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
PLAIN = {"is_train": False, "size": 48, "disable_scaleup": True, "dtype": torch.uint8}


@pytest.fixture(scope="module")
def long_video(tmp_path_factory):
    return wdsvid.Video(write_numbered(tmp_path_factory.mktemp("long") / "v.mp4", 1000, (16, 16)))


@pytest.fixture(scope="module")
def joined(tmp_path_factory):
    """Three roots, whose lists are in different orders. b has no sound, and c has an empty file."""
    root = tmp_path_factory.mktemp("joined")
    for name, count in (("a", 100), ("b", 40), ("c", 30)):
        write_images(root / "rgb/run" / name, numbered_jpegs(count))
        write_flow(root / "flow/run" / name, count - 1, (160, 96))
    sound = np.zeros(4 * 48000)
    sound[2 * 48000 :][:480] = 20000 * np.sin(np.arange(480) * 2 * np.pi * 3000 / 48000)
    write_wav(root / "sound/run/a.wav", sound, 48000)
    write_wav(root / "sound/run/c.wav", [], 48000)
    (root / "rgb/train.txt").write_text("run/a 1 100 4\nrun/b 1 40 5\nrun/c 1 30 6\n")
    (root / "flow/train.txt").write_text("run/c 1 29 6\nrun/a 1 99 4\nrun/b 1 39 5\n")
    options = {"flow": root / "flow/train.txt", "audio": root / "sound", "source_fps": 25}
    return packed(root / "rgb/train.txt", root / "out", **options)


def sampled(video, seed=0, **options):
    sample = run({"video": video}, [stages.SampleGroups(**options)], seed)
    return sample["video"].frame_indices.reshape(stages.functional.shape_of(sample).clips, -1)


@pytest.mark.parametrize(
    ("group", "method"),
    [
        ("eval_dense", "dense"),
        ("eval_uniform", "uniform"),
        ("eval_uniform_short", "uniform"),
        ("whole_video", "whole"),
    ],
)
def test_evaluation_vectors(long_video, group, method):
    np.random.seed(1)
    for case in vectors(group):
        options = {
            key: case[key]
            for key in ("num_groups", "frames_per_group", "consecutive")
            if key in case
        }
        clips = sampled(
            long_video[: case["length"]],
            clips=case.get("num_clips", 1),
            method=method,
            offsets="fixed",
            **options,
        )
        assert clips.tolist() == case["clips"], case
    assert np.random.random() == np.random.RandomState(1).random()  # The global one is untouched.


def test_whole_video_includes_the_last_start(long_video):
    assert sampled(long_video[:16], num_groups=8, method="whole").ravel().tolist() == list(
        range(16)
    )


def test_dense_training_clips_come_from_their_own_shares(long_video):
    options = {"num_groups": 4, "frames_per_group": 2, "clips": 3, "method": "dense"}
    draws = np.array([sampled(long_video[:21], seed, **options) for seed in range(80)])
    assert (np.diff(draws) == 2).all()
    assert [set(draws[:, k, 0]) for k in range(3)] == [
        set(range(4 * k, 4 * k + 4)) for k in range(3)
    ]
    free = np.array(
        [sampled(long_video[:21], seed, offsets="random", **options) for seed in range(120)]
    )
    assert set(free[:, 0, 0]) == set(range(13))
    assert sampled(long_video[:5], **options).tolist() == [[0, 2, 4, 1]] * 3


def test_uniform_training_gives_every_clip(long_video):
    options = {"num_groups": 4, "frames_per_group": 2, "clips": 3}
    draws = np.array([sampled(long_video[:23], seed, **options) for seed in range(40)])
    offsets = draws.reshape(40, 3, 4, 2) - 5 * np.arange(4)[:, None]
    assert (offsets == offsets[:, :, :1]).all() and (np.diff(offsets) > 0).all()
    assert set(offsets.ravel()) == set(range(5))
    assert (draws[:, 0] != draws[:, 1]).any()
    short = sampled(long_video[:5], **options)
    assert short.shape == (3, 8) and (np.diff(short) >= 0).all() and short.max() < 5


def test_every_storage_gives_the_same_frames(tmp_path):
    images = numbered_jpegs(100)
    write_numbered(tmp_path / "file/v.mp4", 100)
    write_images(tmp_path / "jpeg/v", images)
    write_lmdb(tmp_path / "lmdb/train.lmdb", {"v": [100, *images, 3]})
    results = []
    for kind, source in (("file", "train.txt"), ("jpeg", "train.txt"), ("lmdb", "train.lmdb")):
        (tmp_path / kind / "train.txt").write_text("v 1 50 3\nv 51 100 3\n")
        dataset = packed(tmp_path / kind / source, tmp_path / f"{kind}-out")
        assert [numbers(one["video"].frames()) for one in dataset] == [
            [*range(50)],
            [*range(50, 100)],
        ]
        for options in ({"num_clips": 2}, {"whole_video": True, "frames_per_group": 3}):
            pipeline = recognition(num_groups=8, is_train=False, **options)
            sample = run(dataset[1], [pipeline[0], stages.Decode()])
            shown = numbers(channels_last(sample["video"].flatten(0, 1)))
            assert shown == (sample["frame_indices"].ravel() + 50).tolist()
            results.append(shown)
        diff = run(dataset[1], recognition(num_groups=2, modality="rgbdiff", **PLAIN))["inputs"][
            "rgbdiff"
        ]
        assert diff.shape == (30, 48, 48) and abs(int(diff[:, -4:].median()) - 127) <= 1
    assert results[0] == [50 + int(3.125 + k + 6.25 * j) for k in range(2) for j in range(8)]
    assert results == results[:2] * 3
    assert results[1] == list(range(50, 98, 3))


def test_a_list_that_counts_differently_is_spread_over_the_video(tmp_path):
    write_numbered(tmp_path / "v.mp4", 50)
    (tmp_path / "list.txt").write_text("v.mp4 1 20 0")
    stage = stages.SampleGroups(20, method="whole")
    (sample,) = packed(tmp_path / "list.txt", tmp_path / "spread")
    assert numbers(run(sample, [stage])["video"].frames()) == [
        round(i * 50 / 20) for i in range(20)
    ]
    (sample,) = packed(tmp_path / "list.txt", tmp_path / "exact", exact_ranges=True)
    assert numbers(sample["video"].frames()) == list(range(20))


def test_modalities_share_one_draw_and_are_paired_by_key(joined):
    options = {
        "num_groups": 3,
        "num_clips": 2,
        "modality": ["rgb", "rgbdiff", "flow", "sound"],
        **PLAIN,
    }
    for batch in wdsvid.Loader(joined, recognition(**options), 3, shuffle=False, num_workers=1):
        assert {name: tuple(value.shape) for name, value in batch["inputs"].items()} == {
            "rgb": (3, 18, 48, 48),
            "rgbdiff": (3, 90, 48, 48),
            "flow": (3, 60, 48, 48),
            "sound": (3, 2, 256, 256),
        }
        assert batch["label"].tolist() == [4, 5, 6]
        assert batch["has_audio"].tolist() == [True, False, False]
        assert not batch["inputs"]["sound"][1:].any()
        flow = batch["inputs"]["flow"].view(3, 6, 5, 2, 48, 48)
        expected = batch["frame_indices"][:, :, None] + torch.arange(5)
        assert flow[..., 0, 9, 3].tolist() == expected.tolist()
        assert flow[..., 1, 9, 3].tolist() == (250 - expected).tolist()
        for sample, indices, rgb in zip(
            joined, batch["frame_indices"], batch["inputs"]["rgb"], strict=True
        ):
            frames = sample["video"].frames(indices.tolist())[:, :, 16:64]
            np.testing.assert_array_equal(channels_last(rgb.view(6, 3, 48, 48)), frames)


@pytest.mark.parametrize("after_decode", [False, True])
def test_flipping_inverts_x_flow(joined, after_decode):
    sample = {**joined[0], "video": joined[0]["video"][[7, 98]]}
    steps = [stages.RandomFlip(1), stages.Decode()][:: -1 if after_decode else 1]
    flow = run(sample, [stages.AddFlow(3), *steps])["flow"]
    assert flow[:, :, 0, 0, -1].tolist() == [[248, 247, 246], [157] * 3]  # The last one is 98.
    assert (flow[:, :, 0, 0, 0] == 55).all()
    assert flow[0, :, 1, 0, 0].tolist() == [243, 242, 241]


def test_rgbdiff_vectors(tmp_path):
    for number, case in enumerate(vectors("rgbdiff")):
        frames = np.array([case["current"], case["next"]], np.uint8)
        video = wdsvid.Video(write_video(tmp_path / f"{number}.mkv", frames, "ffv1", "bgr0"))
        diff = run({"video": video[:1]}, [stages.AddRgbDiff(2), stages.Decode()])["rgbdiff"]
        assert channels_last(diff[0]).tolist() == [case["diff"]] * 2


def test_rgbdiff_is_as_if_taken_before_resizing(data):
    video = wdsvid.Video(data / "recognition/test.mp4")
    frames = sequential(data / "recognition/test.mp4")[100:106].astype(int)
    pipeline = [stages.AddRgbDiff(), stages.Resize(224, 224, fit="stretch"), stages.Decode()]
    diff = channels_last(run({"video": video[[100]]}, pipeline)["rgbdiff"][0])
    assert psnr(diff, antialiased((np.diff(frames, axis=0) + 255) // 2, 224, 224)) > 40


def test_sound_window_vectors(tmp_path):
    """A track's samples count up, and the frame rate puts frame 1 at the centre."""
    for number, case in enumerate(vectors("sound_window")):
        rate, centre = case["resampling_rate"], case["centre_seconds"]
        track = np.arange(case["total_samples"]) % 32749
        write_wav(tmp_path / f"{number}/v.wav", track, rate)
        (tmp_path / f"{number}/list.txt").write_text("v.wav 1 1000 0")
        fps = next(fps for fps in (30, 25, 29.97) if abs(centre * fps - round(centre * fps)) < 1e-6)
        (sample,) = packed(
            tmp_path / f"{number}/list.txt", tmp_path / f"out{number}", source_fps=fps
        )
        middle = round(centre * fps)
        sample["video"] = sample["video"][[0, middle, middle + 1, 999]]
        window = run(
            sample, [stages.AddAudioWindow(case["audio_length"], rate), stages.Decode(rgb=False)]
        )["audio"]
        expected = np.concatenate([track[a:b] for a, b in case["pieces"]])
        np.testing.assert_array_equal(window[0] * 32768, expected, case)


def test_log_spectrogram_vectors():
    for case in vectors("log_spectrogram"):
        t = np.arange(case["samples"]) / case["resampling_rate"]
        x = 0.5 * np.sin(2 * np.pi * 440 * t) + 0.25 * np.sin(2 * np.pi * (1000 * t + 2000 * t**2))
        sample = {"audio": torch.tensor(x[None]).float(), "sample_rate": case["resampling_rate"]}
        (levels,) = stages.LogSpectrogram()(sample)["spectrogram"].numpy()
        assert list(levels.shape) == case["shape"]
        summary = levels.min(), levels.max(), levels.mean(), levels.std()
        np.testing.assert_allclose(
            summary, [case[k] for k in ("min", "max", "mean", "std")], atol=0.01
        )
        assert levels[:, case["columns"]].argmax(axis=0).tolist() == case["loudest_row"]
        for row, values in case["rows"].items():
            np.testing.assert_allclose(levels[int(row), case["columns"]], values, atol=0.01)


def test_sound_is_resampled_and_centred_on_the_frame(joined):
    sample = {**joined[0], "video": joined[0]["video"][[50]]}  # At 2 s, where a 3 kHz beep starts.
    (levels,) = run(sample, recognition(num_groups=1, modality="sound"))["inputs"]["sound"]
    assert divmod(int(levels.argmax()), 256) == (round(3000 / 24000 * 511), 129)
    silent = run(joined[1], recognition(num_groups=1, modality="sound", audio_length=1.0))
    assert silent["inputs"]["sound"].shape == (1, 256, 200)


def test_a_range_hears_the_sound_around_it(tmp_path):
    track = np.arange(72000) % 32749
    write_wav(tmp_path / "sound/v.wav", track, 24000)
    write_numbered(tmp_path / "v.mp4", 75)
    (tmp_path / "list.txt").write_text("v.mp4 26 27 0")
    (sample,) = packed(
        tmp_path / "list.txt", tmp_path / "out", audio=tmp_path / "sound", list_form="range"
    )
    window = run(sample, [stages.AddAudioWindow(), stages.Decode()])["audio"]
    np.testing.assert_array_equal(window[0] * 32768, track[24000 - 15360 : 24000 + 15360])


def test_flow_alone(tmp_path):
    write_lmdb(tmp_path / "flow.lmdb", {"v": [12, *flow_jpegs(12), 1]}, subdir=True)
    dataset = packed(tmp_path / "flow.lmdb", tmp_path / "out")
    (batch,) = wdsvid.Loader(
        dataset, recognition(num_groups=2, modality="flow", **PLAIN | {"dtype": torch.float32})
    )
    assert batch["frame_indices"].tolist() == [[2, 6]]
    expected = (np.array([2, 248, 3, 247]) / 255 - 0.5) / 0.226
    np.testing.assert_allclose(batch["inputs"]["flow"][0, :4, 0, 0], expected, atol=1e-5)
    with pytest.raises(wdsvid.Error, match="no pictures"):
        dataset[0]["video"][0]


@pytest.fixture(scope="module")
def ramp(tmp_path_factory):
    """Red is a pixel's column, and green its row."""
    rows, columns = np.mgrid[:192, :256]
    frame = np.stack([columns, rows, 0 * rows], axis=-1).astype(np.uint8)
    path = write_video(tmp_path_factory.mktemp("ramp") / "v.mkv", [frame], "ffv1", "bgr0")
    return {"video": wdsvid.Video(path), "label": 0}


def window_of(sample):
    """The left, top, width and height that were cut, and whether they were mirrored."""
    red, green, _ = sample["inputs"]["rgb"].double().numpy()
    positions = np.arange(len(red))[4:-4] + 0.5
    (across, left), (down, top) = (
        np.polyfit(positions, line[4:-4] + 0.5, 1) for line in (red[9], green[:, 9])
    )
    return (
        min(left, left + across * len(red)),
        top,
        abs(across) * len(red),
        down * len(red),
        across < 0,
    )


def test_the_three_geometries(ramp):
    options = {"num_groups": 1, "size": 128, "dtype": torch.uint8}
    scale = 192 / 146
    evaluation = window_of(run(ramp, recognition(is_train=False, **options)))
    np.testing.assert_allclose(
        evaluation, [33 * scale, 9 * scale, 128 * scale, 128 * scale, 0], atol=1.2
    )

    v1 = np.array(
        [window_of(run(ramp, recognition(version="v1", **options), seed)) for seed in range(250)]
    )
    sides = (192, 168, 144, 128)  # The last is 126, which is near enough to the size.
    places = [(x, y) for x in range(5) for y in range(5) if x % 2 == y % 2]
    allowed = np.array(
        [
            (x * ((256 - w) // 4), y * ((192 - h) // 4), w, h)
            for i, w in enumerate(sides)
            for h in sides[max(0, i - 1) : i + 2]
            for x, y in places
        ]
    )
    errors = np.abs(v1[:, None, :4] - allowed).max(axis=2)
    assert errors.min(axis=1).max() < 1.2
    assert len({tuple(allowed[i, 2:]) for i in errors.argmin(axis=1)}) == 10
    assert 0.35 < v1[:, 4].mean() < 0.65

    v2 = np.array(
        [
            window_of(run(ramp, recognition(scale_range=[140, 160], **options), seed))
            for seed in range(60)
        ]
    )
    short_sides = 192 * 128 / v2[:, 3]
    assert 139 < short_sides.min() < 143 and 157 < short_sides.max() < 161.5
    assert v2[:, 0].std() > 10


def test_normalisation_and_layouts(joined):
    options = {"num_groups": 2, "modality": ["rgb", "rgbdiff", "flow"], **PLAIN}
    raw = run(joined[0], recognition(**options))["inputs"]
    options |= {"dtype": torch.float32, "threed_data": True, "device": "cpu"}
    batch = next(iter(wdsvid.Loader(joined, recognition(**options), 2, shuffle=False)))["inputs"]
    assert [tuple(one.shape) for one in batch.values()] == [
        (2, 3, 2, 48, 48),
        (2, 3, 10, 48, 48),
        (2, 20, 48, 48),
    ]
    for name in ("rgb", "rgbdiff"):
        expected = (channels_last(raw[name].view(-1, 3, 48, 48)) / 255 - MEAN) / STD
        np.testing.assert_allclose(batch[name][0].permute(1, 2, 3, 0), expected, atol=1e-5)


def test_labels_and_filtering(tmp_path):
    for name, count in (("a", 9), ("b", 4), ("c", 9)):
        write_numbered(tmp_path / f"set/{name}.mp4", count)
    (tmp_path / "list.txt").write_text("set/a;1;9;0;3\nset/b;1;4;1\nset/c;1;9;2\n")
    dataset = packed(tmp_path / "list.txt", tmp_path / "out")

    def labels(dataset, **options):
        loader = wdsvid.Loader(
            dataset,
            recognition(num_groups=2, **PLAIN, **options),
            shuffle=False,
            drop_unusable=True,
        )
        return [batch["label"][0] for batch in loader]

    hot = torch.stack(labels(dataset, num_classes=4, filter_video=5))
    assert (hot.dtype, hot.tolist()) == (torch.float32, [[1, 0, 0, 1], [0, 0, 1, 0]])
    assert labels(dataset.without([0]), test_mode=True, filter_video=5) == ["b.mp4", "c.mp4"]
    with pytest.raises(wdsvid.UsageError, match="num_classes"):
        labels(dataset)
    with pytest.raises(wdsvid.Error, match="label 3 is not among 3"):
        labels(dataset, num_classes=3)


def test_real_frames_flow_video_and_sound(data, tmp_path):
    root = data / "recognition"
    (tmp_path / "list.txt").write_text("imgs 1 5 0\ntest.mp4 1 300 1\n")
    frames, video = packed(tmp_path / "list.txt", tmp_path / "out", root=root, audio=root)
    truth = np.stack([Image.open(root / f"imgs/img_{n:05d}.jpg") for n in range(1, 6)])
    assert np.abs(frames["video"].frames() - truth.astype(int)).max() <= 4
    flow = run({**frames, "video": frames["video"][:1]}, [stages.AddFlow(), stages.Decode()])[
        "flow"
    ][0]
    truth = np.stack(
        [
            [Image.open(root / f"imgs/{axis}_{n:05d}.jpg").convert("L") for axis in "xy"]
            for n in range(1, 6)
        ]
    )
    assert np.abs(flow.numpy() - truth.astype(int)).max() <= 2

    inputs = run(frames, recognition(num_groups=2, modality=["flow", "rgb"]))["inputs"]
    assert (inputs["flow"].shape, inputs["rgb"].shape) == ((20, 224, 224), (6, 224, 224))
    sample = run(
        video,
        recognition(num_groups=8, is_train=False, modality=["rgb", "sound"], dtype=torch.uint8),
    )
    frames = sequential(root / "test.mp4")[sample["frame_indices"]]
    expected = antialiased(frames, 455, 256)[:, 16:240, 116:340]  # Its pixels are not square.
    assert psnr(channels_last(sample["inputs"]["rgb"].view(8, 3, 224, 224)), expected) > 40
    assert sample["inputs"]["sound"].shape == (1, 256, 256) and sample["inputs"]["sound"].std() > 1
