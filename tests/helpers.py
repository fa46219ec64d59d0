"""Independent sources of truth, and small conveniences."""

import gc
import hashlib
import json
import multiprocessing
import socket
import tarfile
from pathlib import Path

import av
import numpy as np
import torch
from av.video.reformatter import VideoReformatter
from click.testing import CliRunner

import wdsvid
from tests.make_hard_videos import read_number
from wdsvid.cli import main

_VECTORS = json.loads((Path(__file__).parent / "vectors.json").read_text())


def vectors(group):
    return _VECTORS[group]["cases"]


def sequential(path):
    """Every frame of a plain start-to-end decode, as stored, at the size of the first."""
    reformatter, frames = VideoReformatter(), []
    with av.open(str(path)) as container:
        cover = av.stream.Disposition.attached_pic
        stream = next(s for s in container.streams.video if not s.disposition & cover)
        stream.thread_count = 1
        for frame in container.decode(stream):
            size = frames[0].shape[1::-1] if frames else (frame.width, frame.height)
            frames.append(reformatter.reformat(frame, *size, "rgb24", threads=1).to_ndarray())
    return np.stack(frames)


def sequential_sound(path, rate, layout="mono"):
    """A plain start-to-end decode of the sound, as (channels, samples)."""
    resampler = av.AudioResampler("fltp", layout, rate, options={"rematrix_maxval": "1"}, threads=1)
    with av.open(str(path)) as container:
        frames = [*container.decode(audio=0), None]
    pieces = [piece.to_ndarray() for frame in frames for piece in resampler.resample(frame)]
    return np.concatenate(pieces, axis=1)


def onset(samples):
    loudness = np.abs(np.asarray(samples)).max(axis=0)
    return int(np.argmax(loudness > loudness.max() / 2))


def numbers(frames):
    return [read_number(frame) for frame in np.asarray(frames)]


def packed(sources, out, **options):
    wdsvid.pack(sources, out, **{"strict": True, "quiet": True} | options)
    return wdsvid.Dataset(out)


def stored_files(shards, folder):
    """Extract the tars, and return each key's MP4."""
    for shard in shards.glob("*.tar"):
        with tarfile.open(shard) as tar:
            tar.extractall(folder, filter="data")
    return {path.stem: path for path in folder.glob("*.mp4")}


def invoke(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def run(sample, pipeline, seed=0):
    sample = {**sample, "__seed__": seed}
    for stage in pipeline:
        sample = stage(sample)
    return sample


def channels_last(frames):
    return frames.movedim(-3, -1).numpy()


def antialiased(frames, width, height):
    pixels = torch.from_numpy(np.ascontiguousarray(frames)).movedim(-1, 1).float()
    scaled = torch.nn.functional.interpolate(
        pixels, (height, width), mode="bilinear", antialias=True
    )
    return channels_last(scaled)


def psnr(a, b):
    error = np.mean((np.asarray(a, np.float64) - np.asarray(b, np.float64)) ** 2)
    return 10 * np.log10(255**2 / max(error, 1e-12))


def extent(pixels):
    """The (x1, y1, x2, y2) around whatever is true, or None."""
    rows, columns = np.nonzero(np.asarray(pixels))
    if not len(rows):
        return None
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])


def contents(batches):
    """Each sample's key, frame numbers and a digest of its pixels, in order."""
    return [
        (key, frames.tolist(), hashlib.sha256(video.numpy().tobytes()).hexdigest()[:12])
        for batch in batches
        for key, frames, video in zip(
            batch["__key__"], batch["frame_indices"], batch["video"], strict=True
        )
    ]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def read_before_in_and_after_a_fork(dataset):
    """The child collects its garbage, which must not include its parent's connections."""

    def read():
        gc.collect()
        return dataset[0]["video"][0].tobytes()

    before = read()
    child = multiprocessing.get_context("fork").Process(target=lambda: (read(), read()))
    child.start()
    child.join()
    assert child.exitcode == 0
    assert read() == before
