"""`Dataset.stream` in a DataLoader against `Loader`, on the identity workload."""

import resource
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import torch
from torch.utils.data import DataLoader

import wdsvid
from tools.measuring import Report, seconds_of, take_turns

SAMPLES, WORKERS = 24, 2


def cpu_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(one.ru_utime + one.ru_stime for one in usages)


def look_at(batches: Iterable[dict]) -> None:
    """One number of each page."""
    assert sum(bool(one["instance_video"].view(-1)[::1024].sum()) for one in batches) == SAMPLES


def rate(loader: Iterable, epochs: object, costs: list[float]) -> Callable[[int], float]:
    """Over a whole epoch, with the workers' start. Both sides draw the same clips."""

    def measure(epoch: int) -> float:
        epochs.set_epoch(epoch)
        before = cpu_seconds()
        seconds = seconds_of(partial(look_at, loader))
        costs.append(1000 * (cpu_seconds() - before) / SAMPLES)
        return SAMPLES / seconds

    return measure


def run(data: Path, work: Path, rounds: int, report: Report) -> None:
    if not ((shards := work / "consisid-shards") / "wdsvid.json").exists():
        wdsvid.pack(data / "consisid", shards, strict=True, quiet=True)
    dataset = wdsvid.Dataset([shards] * SAMPLES)[:SAMPLES]
    for dtype in (torch.float32, torch.uint8):
        pipeline = wdsvid.presets.identity(width=720, is_train_face=True, dtype=dtype)
        loader = wdsvid.Loader(dataset, pipeline, num_workers=WORKERS, persistent_workers=False)
        samples = dataset.stream(pipeline=pipeline).map(pipeline)
        theirs = DataLoader(samples, 1, num_workers=WORKERS, collate_fn=wdsvid.collate)
        costs = {"stream": [], "Loader": []}
        contenders = {
            "stream": rate(theirs, samples, costs["stream"]),
            "Loader": rate(loader, loader, costs["Loader"]),
        }
        title = f"Streaming the identity preset as {str(dtype).removeprefix('torch.')}"
        report.section(title, "samples a second", take_turns(contenders, range(rounds)))
        report.ratio("stream", "Loader", 0.8)
        report.section(f"{title}, in all processes", "CPU milliseconds a sample", costs)
        report.ratio("Loader", "stream")
