"""Measuring a pipeline on a user's own shards, and saying what would help."""

import time
from collections.abc import Container, Sequence
from dataclasses import dataclass

import numpy as np

from wdsvid.explore.trials import REPEATS, Trial, trials
from wdsvid.loading.loader import Loader
from wdsvid.packing.executors import usable_cores
from wdsvid.shards.dataset import Dataset, subset_of, table_of
from wdsvid.stages import Resize
from wdsvid.stages.base import Transform

_NOTABLE_SHARE = 0.1
_NOTABLE_GAIN = 1.2


@dataclass(frozen=True)
class Measurement:
    samples: int
    workers: int
    left_out: int
    first_batch_seconds: float
    samples_per_second: float
    megabytes_per_sample: float
    milliseconds_per_sample: dict[str, float]
    trials: dict[str, Trial]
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
    notable = {name for name, its in each.items() if its > _NOTABLE_SHARE * sum(each.values())}
    short_side = _smaller_side(dataset, pipeline)
    tried = trials(dataset, pipeline, short_side, seconds) if "Decode" in notable else {}
    return Measurement(
        samples=stats["samples"],
        workers=workers,
        left_out=loader.left_out,
        first_batch_seconds=times[1] - times[0],
        samples_per_second=batch_size * (len(times) - 1 - turns) / (times[-1] - times[turns]),
        megabytes_per_sample=stats["read_bytes"] / stats["samples"] / 1e6,
        milliseconds_per_sample=each,
        trials=tried,
        advice=advice_on(notable, tried, short_side, workers),
    )


def _smaller_side(dataset: Dataset, pipeline: Sequence[Transform]) -> int | None:
    """The short side that the pipeline needs of a typical video, if it has much more."""
    table = table_of(subset_of(dataset), ("width", "height"))
    width, height = (float(np.median(column)) for column in table.values())
    resize = next((stage for stage in pipeline if isinstance(stage, Resize)), None)
    if not (resize and (side := min(width, height))):
        return None
    wanted = np.max(resize.short_side or 0), resize.width or 0, resize.height or 0
    scale = np.divide(wanted, (side, width, height)).max()
    return int(np.ceil(scale * side)) if 0 < scale < 0.8 else None


def _ways_to_decode_less(tried: dict[str, Trial], short_side: int | None) -> list[str]:
    flags = "--transcode" + f" --short-side {short_side}" * bool(short_side)
    ways = {
        "h264": f"Pack with {flags}",
        "mpeg2": f"Pack with {flags} --codec mpeg2",
        "repeats": f"If a batch may hold {REPEATS} clips of one video, give the Loader "
        f"repeats={REPEATS}",
        "latents": "If your model trains on a frozen VAE's latents, cache them with compute_layer",
    }
    lines = []
    for name, way in ways.items():
        rival = max(1, tried["h264"].gain) if name == "mpeg2" and "h264" in tried else 1
        if (trial := tried.get(name)) and trial.gain >= _NOTABLE_GAIN * rival:
            gain = f"{trial.gain:.{1 if trial.gain < 10 else 0}f}"
            room = f", in {trial.size:.1f} times the room" if trial.size else ""
            lines.append(f"{way}: in a trial, workers were {gain} times as fast{room}.")
    return lines


def advice_on(
    notable: Container[str], tried: dict[str, Trial], short_side: int | None, workers: int
) -> list[str]:
    """`notable` names the stages that take much of the time."""
    advice = _ways_to_decode_less(tried, short_side)
    if "Decode" in notable and not tried:
        advice.append(
            "--transcode and repeats could not be tried: the videos are too long, or the pipeline "
            "loads a layer. Pack a short video, and run this on that."
        )
    if "waiting for storage" in notable:
        advice.append(
            "Workers wait for storage. Raise the loader's prefetch, or give the "
            "dataset a cache_dir."
        )
    if "Normalize" in notable:
        advice.append(
            'Floats are made on the CPU. If you train on a GPU, give the preset device="cuda".'
        )
    if workers < usable_cores():
        advice.append(f"This machine has {usable_cores()} cores. Try more workers.")
    return advice or ["The time is in decoding what the clips need. Only more cores would help."]
