"""What the loader adds to bare decoding, and how it scales with workers, samples and length."""

import resource
import time
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import Path

import psutil
import torch

import wdsvid
from tools import benchmark_loaders as loaders
from tools.benchmark_inputs import Source, prepare_sources, transcoded
from tools.benchmark_peers import GENERATION, needed_packets
from tools.benchmark_pipelines import rate_of
from tools.benchmark_remote import long_video
from tools.measuring import Report, take_turns
from wdsvid import stages

STEP_SECONDS = 0.1


def cpu_seconds() -> float:
    """Of this process and its ended workers."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def overhead(source: Source, rounds: int, report: Report) -> None:
    clips = GENERATION.spread_over(source, loaders.CLIPS) * 2
    bare, make = needed_packets(source), loaders.ours(source, torch.uint8, num_workers=1)

    def cost(work: Callable[[], Iterable]) -> Callable:
        def measure(_: int) -> float:
            started = cpu_seconds()
            deque(work(), maxlen=0)
            return 1000 * (cpu_seconds() - started) / len(clips)

        return measure

    contenders = {
        "loader": cost(lambda: make(len(clips))),
        "needed packets": cost(lambda: map(bare, clips)),
    }
    report.section(
        f"{source.name}, overhead",
        "CPU ms a sample in all processes",
        take_turns(contenders, range(rounds)),
    )
    report.ratio("loader", "needed packets", highest=1.35)


def busy(batches: Iterable) -> None:
    """A step that is bound by Python, as when it launches many small kernels."""
    for _ in batches:
        until = time.thread_time() + STEP_SECONDS
        while time.thread_time() < until:
            sum(range(2000))


def kinds(source: Source, rounds: int, report: Report) -> None:
    def make(**options: object) -> loaders.Maker:
        return loaders.ours(source, torch.uint8, **options)

    contenders = {
        "1 process": rate_of(make(num_workers=1)),
        "2 processes": rate_of(make()),
        "2 threads": rate_of(make(worker_kind="thread")),
        "2 processes, busy loop": rate_of(make(), busy),
        "2 threads, busy loop": rate_of(make(worker_kind="thread"), busy),
    }
    report.section(
        f"{source.shards.name}, workers", "samples a second", take_turns(contenders, range(rounds))
    )
    report.ratio("2 processes", "1 process", 1.75)
    report.ratio("2 threads", "2 processes")
    report.ratio("2 threads, busy loop", "2 processes, busy loop")


def note_memory(sample: dict) -> dict:
    return {**sample, "megabytes": psutil.Process().memory_info().rss / 1e6}


def growth(data: Path, work: Path, rounds: int, report: Report) -> None:
    short, long = long_video(data, work, 1), long_video(data, work, 10)
    pipeline = [stages.PickTrack(), stages.SampleClip(49), stages.Decode(), note_memory]
    megabytes: dict[str, list[float]] = {}

    def contender(name: str, shards: list[Path]) -> Callable:
        dataset = wdsvid.Dataset(shards)

        def measure(seed: int) -> float:
            started, loader = (
                cpu_seconds(),
                wdsvid.Loader(dataset, pipeline, epoch_size=60, seed=seed, num_workers=1),
            )
            megabytes.setdefault(name, []).append(
                max(float(batch["megabytes"]) for batch in loader)
            )
            return 1000 * (cpu_seconds() - started) / 60

        return measure

    datasets = {
        "100 videos of 1 minute": [short] * 100,
        "1,000 videos": [short] * 1000,
        "10 minutes": [long] * 100,
    }
    times = take_turns(
        {name: contender(name, shards) for name, shards in datasets.items()}, range(rounds)
    )
    for title, unit, figures in (
        ("Growth, time", "CPU ms a sample", times),
        ("Growth, memory", "MB in a worker", megabytes),
    ):
        report.section(title, unit, figures)
        report.ratio("1,000 videos", "100 videos of 1 minute", highest=1.1)
        report.ratio("10 minutes", "100 videos of 1 minute", highest=1.1)


def run(data: Path, work: Path, rounds: int, report: Report) -> None:
    sources = prepare_sources(data, work)
    for source in sources[1:]:
        overhead(source, rounds, report)
    for source in (sources[1], transcoded(sources[1])):
        kinds(source, rounds, report)
    growth(data, work, rounds, report)
