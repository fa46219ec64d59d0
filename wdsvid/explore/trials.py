"""Trying the ways of decoding less on a copy of a few videos, to learn what each would gain."""

import tempfile
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from wdsvid.computing.run import compute_layer
from wdsvid.errors import Error
from wdsvid.loading.loader import Loader
from wdsvid.loading.order.selection import select
from wdsvid.loading.order.shuffles import ORDER_VERSION
from wdsvid.loading.runtime.pipeline import Pipeline
from wdsvid.packing.run import pack
from wdsvid.shards.dataset import Dataset, subset_of, table_of, with_subset
from wdsvid.shards.format.sample import Sample
from wdsvid.stages import Load
from wdsvid.stages.base import Transform
from wdsvid.stages.tensors import each_tensor

REPEATS = 4  # Also the batch size of every trial.
_CODECS: tuple[Literal["h264", "mpeg2"], ...] = "h264", "mpeg2"
_MOST_VIDEOS, _MOST_PIXELS = 3, 10**9  # That is 16 seconds of 1080p, which is re-encoded twice.
_PIXELS_A_LATENT = 48  # As in Wan's and CogVideoX's VAEs.
_LAYER = "bench"
_QUIETLY: dict[str, Any] = {"workers": 1, "quiet": True}


@dataclass(frozen=True)
class Trial:
    gain: float  # How many times as fast a worker makes a sample.
    size: float | None = None  # Of the shards, over their present size.


def trials(
    dataset: Dataset, pipeline: Sequence[Transform], short_side: int | None, seconds: float
) -> dict[str, Trial]:
    """By "repeats", "h264", "mpeg2" and "latents". What these videos do not allow is left out."""
    divided = Pipeline.of(pipeline)  # What follows these costs the same, and gigabytes as floats.
    pipeline = [*divided.planning, *divided.decoding]
    few = _few_videos(dataset, pipeline)
    loaders: dict[str, Iterator[Any]] = {}
    sizes: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as scratch:
        plain = Path(scratch, "plain")
        try:
            size = pack(few, plain, **_QUIETLY).size_bytes
            loaders |= {"now": _batches(plain, pipeline)}
        except Error:  # No video is short enough, or the pipeline needs more than a copy has.
            return {}
        loaders["repeats"] = _batches(plain, pipeline, REPEATS)
        for codec in _CODECS:
            with suppress(Error):
                out = Path(scratch, codec)
                made = pack(
                    plain, out, transcode=True, short_side=short_side, codec=codec, **_QUIETLY
                )
                loaders[codec], sizes[codec] = _batches(out, pipeline), made.size_bytes / size
        with suppress(Error):
            compute_layer(plain, _LAYER, _stand_in_encoder, pipeline, quiet=True)
            loaders["latents"] = _batches(Dataset(plain, layers=_LAYER), [Load(_LAYER)])
        spent = _seconds_in_turns(loaders, seconds)
    now = spent.pop("now")
    return {name: Trial(now / its, sizes.get(name)) for name, its in spent.items()}


def _few_videos(dataset: Dataset, pipeline: Sequence[Transform]) -> Dataset:
    (subset,), _ = select(subset_of(dataset), [Pipeline.of(pipeline).stages], (), ORDER_VERSION)
    frames, width, height = table_of(subset, ("frames", "width", "height")).values()
    pixels = frames * width * height
    fitting = np.flatnonzero(pixels <= _MOST_PIXELS)
    drawn = np.random.default_rng(0).choice(fitting, min(len(fitting), _MOST_VIDEOS), False)
    is_left_out = np.ones(len(pixels), bool)
    is_left_out[drawn[np.cumsum(pixels[drawn]) <= _MOST_PIXELS]] = False
    return with_subset(dataset, subset).without(is_left_out)


def _batches(
    data: Path | Dataset, pipeline: Sequence[Transform], repeats: int = 1
) -> Iterator[Any]:
    """Two are taken now, as they cost more than the others: their memory is new."""
    loader = Loader(data, pipeline, REPEATS, repeats=repeats, epoch_size=10**9, prefetch=0)
    deque(islice(batches := iter(loader), 2), maxlen=0)
    return batches


def _stand_in_encoder(batch: Sample) -> dict[str, torch.Tensor]:
    counts: list[int] = []
    each_tensor(lambda tensor: counts.append(tensor.numel()), batch)
    return {_LAYER: torch.randn(1, max(counts, default=0) // _PIXELS_A_LATENT + 1).bfloat16()}


def _seconds_in_turns(loaders: dict[str, Iterator[Any]], seconds: float) -> dict[str, float]:
    """For equally many batches, in turns, so that a busy machine slows all alike."""
    spent = dict.fromkeys(loaders, 0.0)
    while not all(spent.values()) or sum(spent.values()) < seconds:
        for name, batches in loaders.items():
            began = time.process_time()
            next(batches)
            spent[name] += time.process_time() - began
    return spent
