"""What tone mapping adds to a clip of phone footage, on one core."""

import os
from pathlib import Path

import torch

import wdsvid
from tools.benchmark_peers import GENERATION
from tools.measuring import Report, cpu_milliseconds, take_turns
from wdsvid import stages


def run(data: Path, work: Path, rounds: int, report: Report) -> None:
    video = wdsvid.Video(data / "awkward/hlg.mp4")
    resize = stages.Resize(GENERATION.height, GENERATION.width)
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    torch.set_num_threads(1)
    decoders = {"tone-mapped": stages.Decode(), "tone_map=False": stages.Decode(tone_map=False)}
    contenders = {
        name: cpu_milliseconds(
            lambda frames, decode=decode: decode(resize({"video": video[frames]}))
        )
        for name, decode in decoders.items()
    }
    times = take_turns(contenders, [list(range(len(video)))] * 4 * rounds)
    title = f"1080p HLG, {len(video)} frames to {GENERATION.width}x{GENERATION.height}"
    report.section(title, "CPU ms a clip", times)
    report.ratio("tone-mapped", "tone_map=False")
