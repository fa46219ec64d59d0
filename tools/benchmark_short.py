"""Short clips, where the loader's own work weighs most, and `repeats`."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import torch

import wdsvid
from tools.benchmark_inputs import Source, prepare_sources, talking_heads, transcoded
from tools.benchmark_peers import needed_packets, open_torchcodec
from tools.measuring import Report, cpu_milliseconds, psnr, take_turns
from wdsvid import stages

VIDEOS, BATCH, BATCHES_A_TURN, LOWEST_PSNR = 200, 8, 8, 40


def batches_of(source: Source, pipeline: list, size: int, **options: int) -> Iterator[dict]:
    """Without workers, so that all the loader's work is this process's CPU time."""
    return iter(
        wdsvid.Loader([source.shards] * VIDEOS, pipeline, size, epoch_size=10**6, **options)
    )


def turn_of(batches: Iterator[dict], count: int, size: int) -> Callable[[int], float]:
    timed = cpu_milliseconds(lambda _: deque(islice(batches, count), maxlen=0))
    return lambda turn: timed(turn) / (count * size)


def short_clips(source: Source, frames: int, stride: int, rounds: int, report: Report) -> None:
    pipeline = [stages.SampleClip(frames, stride=stride), stages.Decode()]
    drawn = batches_of(source, pipeline, BATCH)  # The same draws, for the others.
    first, data = next(drawn), source.video.read_bytes()
    turns = range(4 * rounds)
    clips = [
        [clip for one in islice(drawn, BATCHES_A_TURN) for clip in one["frame_indices"].tolist()]
        for _ in turns
    ]

    def with_torchcodec(indices: list[int]) -> torch.Tensor:
        return open_torchcodec(data, []).get_frames_at(indices).data

    def on_each(read: Callable[[list[int]], object]) -> Callable[[int], float]:
        timed = cpu_milliseconds(lambda turn: deque(map(read, clips[turn]), maxlen=0))
        return lambda turn: timed(turn) / len(clips[turn])

    if psnr(first["video"][0], with_torchcodec(first["frame_indices"][0].tolist())) < LOWEST_PSNR:
        raise RuntimeError(f"{source.name}: torchcodec gives another clip")
    next(batches := batches_of(source, pipeline, BATCH))
    contenders = {
        "wdsvid": turn_of(batches, BATCHES_A_TURN, BATCH),
        "torchcodec": on_each(with_torchcodec),
        "needed packets": on_each(needed_packets(source)),
    }
    title = f"{source.name}, {frames} frames at stride {stride}"
    report.section(title, "CPU ms a clip", take_turns(contenders, turns))
    has_target = (frames, source.name) == (5, "H.264")
    report.ratio("torchcodec", "wdsvid", 1.6 * has_target)
    report.ratio("wdsvid", "needed packets", highest=2.2 if has_target else torch.inf)


def repeats(source: Source, stride: int, rounds: int, report: Report) -> None:
    pipeline = [stages.SampleClip(16, stride=stride), stages.Resize(224, 224), stages.Decode()]
    contenders = {
        f"repeats={count}": turn_of(batches_of(source, pipeline, 4, repeats=count), 3, 4)
        for count in (1, 4)
    }
    title = f"{source.name}, 16 frames at stride {stride}, in batches of 4"
    report.section(title, "CPU ms a clip", take_turns(contenders, range(rounds)))
    report.ratio("repeats=1", "repeats=4", 2)


def run(data: Path, work: Path, rounds: int, report: Report) -> None:
    head, consisid = talking_heads(data, work)[0], prepare_sources(data, work)[0]
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    torch.set_num_threads(1)
    for frames, stride in ((5, 1), (1, 1), (16, 4)):
        short_clips(replace(transcoded(head), name="H.264"), frames, stride, rounds, report)
    for stride in (1, 4):
        repeats(consisid, stride, rounds, report)
