"""What the loader adds to bare decoding, and how it scales with workers, samples and length."""

import time
from collections import deque
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from statistics import fmean

import psutil
import torch

import wdsvid
from tools import benchmark_loaders as loaders
from tools.benchmark_inputs import Source, prepare_sources, transcoded
from tools.benchmark_peers import GENERATION, needed_packets
from tools.benchmark_pipelines import LONG_EPOCH, WARMING_SAMPLES, rate_of
from tools.benchmark_remote import long_video
from tools.measuring import Report, cpu_milliseconds, note_memory, take_turns
from wdsvid import stages

STEP_SECONDS = 0.1


def cpu_seconds() -> float:
    """Of this process and its workers, living or ended."""
    me = psutil.Process()
    return sum(sum(one.cpu_times()[:4]) for one in (me, *me.children()))


def overhead(source: Source, rounds: int, report: Report) -> None:
    clips = GENERATION.spread_over(source, loaders.CLIPS)
    bare = cpu_milliseconds(needed_packets(source))
    # The epoch outlasts the trials, so that its worker is alive at each reading.
    batches = iter(loaders.ours(source, torch.uint8, num_workers=1)(LONG_EPOCH))

    def settled() -> float:
        """The worker sleeps once it is ahead, and then each batch taken is one batch made."""
        before, now = -1.0, cpu_seconds()
        while now - before > 0.02:
            time.sleep(0.15)
            before, now = now, cpu_seconds()
        return now

    def loader(_: int) -> float:
        started = settled()
        deque(islice(batches, len(clips)), maxlen=0)
        return 1000 * (settled() - started) / len(clips)

    deque(islice(batches, WARMING_SAMPLES), maxlen=0)
    settled()
    contenders = {"loader": loader, "needed packets": lambda _: fmean(map(bare, clips))}
    times = take_turns(contenders, range(2 * rounds))
    batches.close()
    report.section(f"{source.name}, overhead", "CPU ms a sample in all processes", times)
    report.ratio("loader", "needed packets", highest=1.15)


def busy() -> None:
    """A step that is bound by Python, as when it launches many small kernels."""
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


def growth(data: Path, work: Path, rounds: int, report: Report) -> None:
    short, long = long_video(data, work, 1), long_video(data, work, 10)
    pipeline = [stages.PickTrack(), stages.SampleClip(49), stages.Decode(), note_memory]
    megabytes: dict[str, list[float]] = {}

    def contender(name: str, shards: list[Path]) -> Callable:
        dataset = wdsvid.Dataset(shards)

        def measure(seed: int) -> float:
            started = cpu_seconds()
            loader = wdsvid.Loader(dataset, pipeline, epoch_size=60, seed=seed, num_workers=1)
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
    growth(data, work, rounds, report)  # First, while there is little for workers to inherit.
    sources = prepare_sources(data, work)
    for source in sources:
        overhead(source, rounds, report)
    for source in (sources[1], transcoded(sources[1])):
        kinds(source, rounds, report)
