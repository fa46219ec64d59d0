"""Fields that were packed beside a video, as a pipeline gets them."""

import shutil
from fractions import Fraction

import av
import numpy as np
import pytest
import torch
from PIL import Image

import wdsvid
from tests import scenes
from tests.helpers import channels_last, numbers, packed, psnr, run
from wdsvid import stages
from wdsvid.media.read import decode

FRAMES = 30  # At 25 a second.
CAMERA = np.arange(FRAMES * 4, dtype=np.float64).reshape(FRAMES, 4)
WHISPER = np.repeat(np.arange(60, dtype=np.float16)[:, None], 3000, 1)  # 50 rows a second.
TEXT = torch.linspace(-3, 3, 35).reshape(5, 7).bfloat16()
PHOTO = np.random.default_rng(0).integers(0, 256, (48, 80, 3), np.uint8)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("load")
    scenes.write_numbered(folder / "a.mp4", FRAMES)
    scenes.write_numbered(folder / "plain.mp4", FRAMES - 1)
    scenes.write_numbered(folder / "control.mp4", FRAMES, (160, 96))
    Image.fromarray(PHOTO).save(folder / "photo.png")
    return folder


@pytest.fixture(scope="module")
def dataset(inputs):
    fields = {
        "control": {"video": inputs / "control.mp4"},
        "reference": {"image": inputs / "photo.png"},
        "first": {"image": inputs / "photo.png", "aligned": True},
        "camera": {"array": CAMERA, "per": "frame"},
        "whisper": {"array": WHISPER, "rate": 50},
        "text": {"array": TEXT},
    }
    records = [{"video": inputs / "a.mp4", "fields": fields}, {"video": inputs / "plain.mp4"}]
    return packed(records, inputs / "shards", workers=1)


@pytest.mark.parametrize("workers", [0, 1])
def test_each_kind_belongs_to_the_painted_frames(dataset, workers):
    pipeline = [
        stages.Load("control", "reference", "camera", "whisper", "text"),
        stages.SampleClip(4, stride=3, clips=2),
        stages.Decode(),
    ]
    loader = wdsvid.Loader(dataset, pipeline, num_workers=workers)
    (batch,) = loader
    assert loader.left_out == 1
    painted = np.reshape(numbers(channels_last(batch["video"][0].flatten(0, 1))), (2, 4))
    assert batch["control"].shape == batch["video"].shape
    assert numbers(channels_last(batch["control"][0].flatten(0, 1))) == painted.ravel().tolist()
    torch.testing.assert_close(batch["camera"][0], torch.from_numpy(CAMERA[painted]))
    torch.testing.assert_close(batch["whisper"][0], torch.from_numpy(WHISPER[2 * painted]))
    torch.testing.assert_close(batch["text"][0], TEXT, rtol=0, atol=0)
    assert np.array_equal(channels_last(batch["reference"][0]), PHOTO)
    assert "fields" not in batch


def test_repeats_share_the_decode_of_each_field(dataset, monkeypatch):
    opened, open_decoder = [], decode.open_decoder
    monkeypatch.setattr(decode, "open_decoder", lambda *a: opened.append(1) or open_decoder(*a))
    load = stages.Load("control", "reference", "first", "camera", "whisper", "text")
    pipeline = [load, stages.SampleClip(20), stages.RandomResizedCrop(32), stages.Decode()]
    (batch,) = wdsvid.Loader(dataset, pipeline, 4, repeats=4)
    assert len(opened) == 4  # For the video, and for each field of pixels.
    for row, alone in enumerate(wdsvid.Loader(dataset, pipeline, 1, repeats=4)):
        for name in ("video", *load.names):
            assert torch.equal(batch[name][row], alone[name][0]), name


def test_a_window_has_the_rows_around_each_frame_and_repeats_the_edges(dataset):
    pipeline = [stages.Load("whisper", window=(4, 6)), stages.SampleFrames(3), stages.Decode()]
    sample = run(dataset[0], pipeline)
    assert sample["frame_indices"].tolist() == [0, 14, 29]
    assert sample["whisper"][..., 0].tolist() == [
        [0, 0, 0, 0, 0, 1, 2, 3, 4, 5],
        [*range(24, 34)],
        [54, 55, 56, 57, 58, 59, 59, 59, 59, 59],
    ]
    with pytest.raises(wdsvid.UsageError, match="'text' is no array with a time axis"):
        stages.Load("text", window=(1, 1))(dataset[0])


@pytest.mark.parametrize("order", [1, -1])
def test_only_an_aligned_image_follows_crops_and_flips(dataset, order):
    moves = [stages.CenterCrop(40, 60), stages.RandomFlip(1)]
    steps = [*moves, stages.Decode()] if order > 0 else [stages.Decode(), *moves]
    sample = run(dataset[0], [stages.Load("reference", "first"), *steps])
    assert np.array_equal(channels_last(sample["reference"]), PHOTO)
    assert psnr(channels_last(sample["first"]), PHOTO[4:44, 10:70][:, ::-1]) > 50


def test_a_lacking_field_is_none_if_optional_and_else_named(dataset):
    pipeline = [stages.Load("camera", optional=True), stages.SampleClip(2), stages.Decode()]
    (batch,) = wdsvid.Loader(dataset, [*pipeline, stages.RandomFlip(1)], 2, shuffle=False)
    present, absent = batch["camera"]
    assert present.tolist() == CAMERA[batch["frame_indices"][0]].tolist()
    assert absent is None
    with pytest.raises(wdsvid.Error, match=r"sample a-\w+: it has no field 'depth', only .*camera"):
        stages.Load("depth")(dataset[0])


def stats_of(dataset, *pipeline):
    loader = wdsvid.Loader(dataset, pipeline)
    batches = list(loader)
    return batches, (loader.stats()["reads"], loader.stats()["read_bytes"])


def test_a_field_that_is_not_loaded_costs_no_read(inputs, dataset, tmp_path):
    bare = packed([{"video": inputs / "a.mp4"}, {"video": inputs / "plain.mp4"}], tmp_path / "bare")
    pipeline = stages.SampleClip(4), stages.Decode()
    shutil.copytree(inputs / "shards", tmp_path / "copy")
    for tar in (tmp_path / "copy/fields").glob("*.tar"):
        tar.unlink()
    (reads, size), (bare_reads, bare_size) = (
        stats_of(one, *pipeline)[1] for one in (tmp_path / "copy", bare)
    )
    assert reads == bare_reads
    assert size <= bare_size + 512  # The sample's record names its fields.


def test_arrays_alone_need_no_decode_and_read_only_their_rows(dataset):
    (batch,), (_, read) = stats_of(dataset, stages.Load("whisper"), stages.SampleClip(2))
    assert "video" not in batch
    assert batch["whisper"][0, :, 0].tolist() == (2 * batch["frame_indices"][0]).tolist()
    assert 2 * WHISPER[0].nbytes < read < WHISPER.nbytes / 2


def test_photos_and_videos_train_in_buckets_together(tmp_path):
    for n in range(4):
        scenes.write_numbered(tmp_path / f"set/clip{n}.mp4", 6 + n)
        (tmp_path / f"set/clip{n}.txt").write_text(f"clip {n}")
    for n, picture in enumerate(scenes.numbered_jpegs(6)):
        (tmp_path / f"set/image{n}.jpg").write_bytes(picture)
        (tmp_path / f"set/image{n}.txt").write_text(f"photo {n}")
    wdsvid.pack(tmp_path / "set", tmp_path / "shards", quiet=True)
    buckets = [
        wdsvid.Bucket(height=48, width=80, frames=1, global_batch_size=3, where="is_image"),
        wdsvid.Bucket(height=24, width=40, frames=5, global_batch_size=2),
    ]

    def pipeline(bucket):
        clip, size = stages.SampleClip(bucket.frames), stages.Resize(bucket.height, bucket.width)
        return [clip, size, stages.Decode(), stages.Normalize()]

    model, seen = torch.nn.Conv2d(3, 1, 3), {}
    optimizer, before = torch.optim.SGD(model.parameters(), 0.1), model.weight.clone()
    for batch in wdsvid.Loader(tmp_path / "shards", pipeline, buckets=buckets, num_workers=1):
        model(batch["video"].flatten(0, 1)).square().mean().backward()
        optimizer.step()
        seen |= dict.fromkeys(batch["caption"], tuple(batch["video"].shape))
        if batch["video"].shape[1] == 1:
            painted = numbers(channels_last((batch["video"][:, 0] * 255).byte()))
            assert batch["caption"] == [f"photo {n}" for n in painted]
    assert not model.weight.equal(before)
    assert seen == {f"photo {n}": (3, 1, 3, 48, 80) for n in range(6)} | {
        f"clip {n}": (2, 5, 3, 24, 40) for n in range(4)
    }
    only_stills = wdsvid.Loader(tmp_path / "shards", pipeline, buckets=buckets[:1])
    assert (len(only_stills), only_stills.left_out) == (2, 4)


def test_without_decode_a_users_function_gets_tensors_and_can_move_them(dataset):
    def turned_round(sample):
        reverse = stages.functional.select_frames(sample, slice(None, None, -1))
        return stages.functional.flip(reverse)

    first = [stages.Load("camera", "control"), stages.SampleClip(3)]
    (batch,) = wdsvid.Loader(dataset, [*first, turned_round, stages.DropCaption(1)])
    painted = numbers(channels_last(batch["control"][0].flip(-1)))
    assert painted == sorted(painted, reverse=True)
    assert batch["camera"][0].tolist() == CAMERA[painted].tolist()


def write_grey(path, level, pix_fmt):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("ffv1", 25)
        stream.width, stream.height, stream.pix_fmt = 80, 48, pix_fmt
        pixels = np.full((48, 80), level, np.uint8 if pix_fmt == "gray" else np.uint16)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, pix_fmt)))
        container.mux(stream.encode(None))
    return path


def test_white_is_one_at_any_bit_depth(tmp_path):
    whites = {"gray": 255, "gray10le": 1023, "gray16le": 65535}
    records = [
        {
            "video": scenes.write_numbered(tmp_path / f"{name}.mp4", 1),
            "fields": {"depth": {"video": write_grey(tmp_path / f"{name}.mkv", level, name)}},
        }
        for name, level in whites.items()
    ]
    dataset, pipeline = packed(records, tmp_path / "out", workers=1), [stages.Load("depth")]
    (batch,) = wdsvid.Loader(dataset, pipeline, 3, shuffle=False)
    assert [one.numpy().max() for one in batch["depth"]] == [*whites.values()]
    (batch,) = wdsvid.Loader(dataset, [*pipeline, stages.Normalize(keys="depth")], 3)
    assert batch["depth"].unique().tolist() == [1]


@pytest.mark.parametrize(
    ("rate", "time_base", "times"),
    [
        (29.97, Fraction(1, 30000), np.arange(40) * 1001),
        (23.976, Fraction(1, 24000), np.arange(40) * 1001),
        (30, Fraction(1, 16000), np.rint(np.arange(40) * 1000 / 30).astype(int) * 16),
    ],
)
def test_rows_at_the_frame_rate_are_each_their_frames_own(tmp_path, rate, time_base, times):
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        stream = container.add_stream("libx264", round(rate), time_base=time_base)
        stream.width, stream.height = 32, 32
        for time in times.tolist():
            frame = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8), "rgb24")
            frame.pts, frame.time_base = time, time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    record = {"video": tmp_path / "a.mp4", "fields": {"n": {"array": np.arange(40), "rate": rate}}}
    (batch,) = wdsvid.Loader(packed([record], tmp_path / "out", workers=1), [stages.Load("n")])
    assert batch["n"].tolist() == [[*range(40)]]
