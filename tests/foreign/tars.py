"""Tars as webdataset's own writer makes them. Sample n has label n and 12 + n numbered frames."""

import io
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import webdataset

from tests.helpers import invoke, numbers
from tests.scenes import write_numbered

COUNT = 7


@cache
def video(frames, suffix="mp4"):
    options = {"codec": "libvpx-vp9", "options": {"g": "5"}} if suffix == "webm" else {}
    with tempfile.TemporaryDirectory() as folder:
        return write_numbered(Path(folder, f"a.{suffix}"), frames, **options).read_bytes()


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def camera(n):
    return np.arange((12 + n) * 3, dtype=np.float32).reshape(-1, 3) + 100 * n


def sample(n):
    suffix = "webm" if n % 3 == 2 else "mp4"
    return {
        "__key__": f"{n:04d}",
        suffix: video(12 + n, suffix),
        "txt": f"clip {n}",
        "json": {"score": n / 2},
        "cls": n,
        "npy": np.full(4, n, np.int16),
        "camera.npy": camera(n),
    }


def write_tars(folder, samples=None, first=0):
    """They are named as wdsvid's own shards are, which is the harder case."""
    folder.mkdir(exist_ok=True)
    pattern = f"{folder}/shard-%06d.tar"
    with webdataset.ShardWriter(pattern, 3, start_shard=first, verbose=0) as writer:
        for one in samples or map(sample, range(COUNT)):
            writer.write(one)
    return folder


def index(*arguments):
    result = invoke("index", *arguments, "--workers", 1)
    assert result.exit_code == 0, result.output
    return result


def assert_is_whole(dataset, labels=range(COUNT)):
    assert [one["label"] for one in dataset] == list(labels)
    for one in dataset:
        n = one["label"]
        assert (one["caption"], one["meta"]["score"]) == (f"clip {n}", n / 2)
        assert numbers(one["video"][[11 + n, 3, 7]]) == [11 + n, 3, 7]
        assert len(one["video"]) == 12 + n
        assert np.array_equal(one["fields"]["camera"], camera(n))
        assert np.asarray(one["fields"]["npy"]).tobytes() == np.full(4, n, np.int16).tobytes()


def snapshot(folder, pattern="*"):
    files = (path for path in sorted(folder.rglob(pattern)) if path.is_file())
    return {str(one.relative_to(folder)): one.read_bytes() for one in files}


def replace_in(path, old, new):
    content = path.read_bytes()
    assert content.count(old) == 1
    assert len(old) == len(new)
    path.write_bytes(content.replace(old, new))
