"""Measurement a pipeline on a user's own shards, and saying what would help."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wdsvid.loading.loader import Loader
from wdsvid.packing.executors import usable_cores
from wdsvid.shards.dataset import Dataset, subset_of, table_of
from wdsvid.stages import Resize
from wdsvid.stages.base import Transform

_NOTABLE_SHARE = 0.1
_SHORT_GOP = 48


@dataclass(frozen=True)
class Measurement:
    samples: int
    workers: int
    left_out: int
    first_batch_seconds: float
    samples_per_second: float
    megabytes_per_sample: float
    milliseconds_per_sample: dict[str, float]
    advice: list[str]


def bench(
    dataset: Dataset, pipeline: Sequence[Transform], workers: int, batch_size: int, seconds: float
) -> Measurement:
    loader = Loader(
        dataset, pipeline, batch_size, num_workers=workers, epoch_size=10**9 * batch_size
    )
    times, turns = [time.perf_counter()], max(workers, 1)
    for _ in loader:
        times.append(time.perf_counter())
        # Workers deliver in bursts, so only whole rounds are timed, after the first.
        if (
            len(times) > 2 * turns
            and len(times) % turns == 1 % turns
            and times[-1] - times[turns] >= seconds
        ):
            break
    stats = loader.stats()
    spent = {"waiting for storage": stats["stalled_seconds"], **stats["stage_seconds"]}
    each = {name: 1000 * total / stats["samples"] for name, total in spent.items()}
    return Measurement(
        samples=stats["samples"],
        workers=workers,
        left_out=loader.left_out,
        first_batch_seconds=times[1] - times[0],
        samples_per_second=batch_size * (len(times) - 1 - turns) / (times[-1] - times[turns]),
        megabytes_per_sample=stats["read_bytes"] / stats["samples"] / 1e6,
        milliseconds_per_sample=each,
        advice=_advice(dataset, pipeline, workers, each),
    )


def _advice(
    dataset: Dataset, pipeline: Sequence[Transform], workers: int, each: dict[str, float]
) -> list[str]:
    def is_notable(name: str) -> bool:
        return each.get(name, 0) > _NOTABLE_SHARE * sum(each.values())

    table = table_of(subset_of(dataset), ("width", "height", "keyframe_interval"))
    width, height, interval = (float(np.median(column)) for column in table.values())
    advice, causes, option = [], [], ""
    if interval > _SHORT_GOP:
        causes.append(f"keyframes are about {interval:.0f} frames apart")
    for stage in pipeline:
        if isinstance(stage, Resize) and min(width, height):
            side = np.max(stage.short_side or 0)
            scale = max(
                side / min(width, height), (stage.width or 0) / width, (stage.height or 0) / height
            )
            if 0 < scale < 0.8:
                causes.append(f"{width:.0f}x{height:.0f} frames are decoded only to be scaled down")
                option = f" --short-side {np.ceil(scale * min(width, height)):.0f}"
    if causes and is_notable("Decode"):
        advice.append(
            f"Decoding is dear, as {' and '.join(causes)}. Pack with --transcode{option}."
        )
    if is_notable("waiting for storage"):
        advice.append(
            "Workers wait for storage. Raise the loader's prefetch, or give the "
            "dataset a cache_dir."
        )
    if is_notable("Normalize"):
        advice.append(
            "Floats are made on the CPU. Give the preset a device, so that the GPU does it."
        )
    if workers < usable_cores():
        advice.append(f"This machine has {usable_cores()} cores. Try more workers.")
    return advice or ["The time is in decoding what the clips need. Only more cores would help."]
