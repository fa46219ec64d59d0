"""How long a training loop waits, when the workers can keep up with its steps."""

import time
from collections.abc import Callable
from pathlib import Path
from statistics import fmean, median

import wdsvid
from tools.benchmark_inputs import prepare_sources, transcoded
from tools.benchmark_peers import GENERATION as CLIP
from tools.measuring import Report, take_turns
from wdsvid import stages

STEP_SECONDS, STEPS, EPOCHS = 0.25, 8, 3
MOST_AT_START, MOST_WITHIN = 8, 1.6  # Per cent of a step.


def waits_of(loader: wdsvid.Loader) -> tuple[float, float]:
    """Per cent of a step, from the second epoch on. The step sleeps, as if a GPU did the work."""
    starts, others, asked = [], [], 0.0
    for epoch in range(EPOCHS):
        loader.set_epoch(epoch)
        for step, _batch in enumerate(loader):
            if epoch:
                (others if step else starts).append(time.perf_counter() - asked)
            time.sleep(STEP_SECONDS)
            asked = time.perf_counter()
    return 100 * fmean(starts) / STEP_SECONDS, 100 * fmean(others) / STEP_SECONDS


def run(data: Path, work: Path, rounds: int, report: Report) -> None:
    shards = transcoded(prepare_sources(data, work)[0]).shards
    pipeline = [
        stages.PickTrack(),
        stages.SampleClip(CLIP.frames, stride=CLIP.stride),
        stages.Resize(CLIP.height, CLIP.width),
        stages.Decode(part="person"),
    ]

    def contender(later: list, **options: bool) -> Callable:
        return lambda seed: waits_of(
            wdsvid.Loader(
                shards, pipeline + later, num_workers=2, epoch_size=STEPS, seed=seed, **options
            )
        )

    contenders = {
        "uint8": contender([]),
        "float32": contender([stages.Normalize(0.5, 0.5)]),
        "uint8, not persistent": contender([], persistent_workers=False),
    }
    pairs = take_turns(contenders, range(rounds))
    parts = {"at an epoch's start": MOST_AT_START, "within an epoch": MOST_WITHIN}
    for number, (when, highest) in enumerate(parts.items()):
        waits = {name: [one[number] for one in its] for name, its in pairs.items()}
        report.section(f"Waiting {when}", "per cent of a step", waits)
        for name in ("uint8", "float32"):
            report.value(f"{name} {when}", median(waits[name]), highest=highest)
