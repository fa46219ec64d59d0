"""Where the time of one float32 sample goes, in one process."""

import cProfile
import pstats
from collections import deque
from itertools import islice
from pathlib import Path

import torch

from tools import benchmark_loaders as loaders
from tools.benchmark_inputs import Source, prepare_sources, transcoded
from tools.measuring import Report

PARTS = {  # The end of each function's file name, and its own name.
    "the codec": ("~", "<method 'decode' of 'av.codec.context.CodecContext' objects>"),
    "scaling and RGB, with the face": ("render.py", "draw"),
    "masks": ("mask_drawing.py", "draw_masks"),
    "float32": ("tensors.py", "_normalized"),
}


def profile(source: Source, rounds: int) -> dict[str, list[float]]:
    make = loaders.ours(source, torch.float32, num_workers=0, prefetch=0)
    batches = iter(make((rounds + 1) * loaders.CLIPS))
    deque(islice(batches, loaders.CLIPS), maxlen=0)
    figures: dict[str, list[float]] = {name: [] for name in (*PARTS, "the rest", "all")}
    for _ in range(rounds):
        with cProfile.Profile() as profiler:
            deque(islice(batches, loaders.CLIPS), maxlen=0)
        stats, seconds = pstats.Stats(profiler), {}
        for name, (file, function) in PARTS.items():
            (seconds[name],) = (
                cumulative
                for (path, _, called), (_, _, _, cumulative, _) in stats.stats.items()
                if path.endswith(file) and called == function
            )
        seconds |= {"the rest": stats.total_tt - sum(seconds.values()), "all": stats.total_tt}
        for name, value in seconds.items():
            figures[name].append(1000 * value / loaders.CLIPS)
    return figures


def run(data: Path, work: Path, rounds: int, report: Report) -> None:
    for source in prepare_sources(data, work):
        mpeg2 = transcoded(source, codec="mpeg2")
        for kind, one in {
            "untouched": source,
            "H.264": transcoded(source),
            "MPEG-2": mpeg2,
        }.items():
            report.section(f"{source.name}, {kind}, profile", "ms a sample", profile(one, rounds))
