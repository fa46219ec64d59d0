"""Samples per second as a training loop receives them, against two other loaders."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch

from tools import benchmark_loaders as loaders
from tools.benchmark_inputs import Source, prepare_sources, transcoded
from tools.benchmark_loaders import CLIPS, Maker
from tools.benchmark_peers import GENERATION, reference
from tools.measuring import Report, psnr, take_turns

SECONDS_A_TURN, WARMING_SAMPLES, LONG_EPOCH = 4, 8, 2000
LOWEST_PSNR, LOWEST_OTHER_PSNR, LOWEST_MASK_AGREEMENT = 40, 28, 0.99


def rate_of(
    make: Maker, step: Callable[[], None] = lambda: None, untimed: int = WARMING_SAMPLES
) -> Callable[[int], float]:
    """Samples a second in the middle of a long epoch.

    Workers have their memory by then, and work ahead as much at the end as at the start.
    """

    def rate(_: int) -> float:
        started = 0.0
        for timed, _batch in enumerate(make(LONG_EPOCH), 1 - untimed):
            step()
            if not timed:
                started = time.perf_counter()
            elif timed > 0 and not timed % CLIPS:
                seconds = time.perf_counter() - started
                if seconds >= SECONDS_A_TURN:
                    return timed / seconds
        raise RuntimeError("the epoch ended before its turn did")

    return rate


def first_clip(make: Maker) -> dict:
    """wdsvid plans ahead on threads, so its workers may take their two clips in either order."""
    return next(b for b in make(CLIPS) if "frame_indices" not in b or not b["frame_indices"][0, 0])


def qualities(source: Source, tuned: Source, makers: dict[str, Maker]) -> dict[str, str]:
    """Check that all give the same picture, masks and face."""
    clip, remarks = GENERATION.spread_over(source, CLIPS)[0], {}
    truths = [
        reference(replace(one, video=source.video), GENERATION, clip) for one in (source, tuned)
    ]
    firsts = {name: first_clip(make) for name, make in makers.items()}
    usual = firsts["research loader"]
    for name, batch in firsts.items():
        video, truth = batch["video"][0], truths["transcoded" in name]
        decibels = psnr((video + 1) * 127.5 if video.is_floating_point() else video, truth)
        agreement = float((batch["masks"] == usual["masks"]).float().mean())
        face = psnr(batch["faces"], usual["faces"])
        lowest = LOWEST_PSNR if name in ("wdsvid uint8", "wdsvid float32") else LOWEST_OTHER_PSNR
        remarks[name] = (
            f"{min(decibels, 99):.1f} dB, face {min(face, 99):.1f} dB, masks {agreement:.2%}"
        )
        if decibels < lowest or agreement < LOWEST_MASK_AGREEMENT or not batch["masks"].any():
            raise RuntimeError(f"{source.name}: {name} gives another sample ({remarks[name]})")
    return remarks


def best_expert(source: Source) -> tuple[str, Maker]:
    ways = loaders.experts(source)
    heats = take_turns({name: rate_of(make, untimed=2) for name, make in ways.items()}, range(2))
    return max(ways.items(), key=lambda item: sum(heats[item[0]]))


def run(data: Path, work: Path, rounds: int, report: Report) -> None:
    torch.set_num_threads(1)
    for source in prepare_sources(data, work):
        tuned, mpeg2 = transcoded(source), transcoded(source, codec="mpeg2")
        (way, expert), (tuned_way, tuned_expert) = best_expert(source), best_expert(tuned)
        makers = {
            "research loader": loaders.research(source),
            "wdsvid float32": loaders.ours(source, torch.float32),
            "wdsvid float32, transcoded": loaders.ours(tuned, torch.float32),
            "wdsvid float32, transcoded to MPEG-2": loaders.ours(mpeg2, torch.float32),
            "expert": expert,
            "expert, transcoded": tuned_expert,
            "wdsvid uint8": loaders.ours(source, torch.uint8),
            "wdsvid uint8, transcoded": loaders.ours(tuned, torch.uint8),
            "wdsvid uint8, transcoded to MPEG-2": loaders.ours(mpeg2, torch.uint8),
        }
        remarks = qualities(source, tuned, makers)
        remarks["expert"] += f"; {way}"
        remarks["expert, transcoded"] += f"; {tuned_way}"
        makers["needed packets"] = loaders.bare_decoding(source)
        makers["needed packets, transcoded"] = loaders.bare_decoding(tuned)
        makers["needed packets, transcoded to MPEG-2"] = loaders.bare_decoding(mpeg2)
        rates = take_turns({name: rate_of(make) for name, make in makers.items()}, range(rounds))
        report.section(f"{source.name}, whole loaders", "samples a second", rates, remarks)
        report.ratio("wdsvid float32", "research loader")
        report.ratio("wdsvid float32, transcoded", "research loader")
        lowest = {"ConsisID": 16, "1080p": 25}.get(source.name, 0)
        report.ratio("wdsvid float32, transcoded to MPEG-2", "research loader", lowest)
        report.ratio("wdsvid float32, transcoded to MPEG-2", "wdsvid float32, transcoded")
        report.ratio("wdsvid uint8, transcoded to MPEG-2", "wdsvid uint8, transcoded", 1.3)
        report.ratio("wdsvid uint8", "expert", 2.5)
        report.ratio("wdsvid uint8, transcoded", "expert", 6)
        report.ratio("wdsvid uint8, transcoded to MPEG-2", "expert")
        report.ratio("needed packets", "research loader")
        report.ratio("needed packets, transcoded to MPEG-2", "research loader")
        report.ratio("needed packets, transcoded", "research loader")
        report.ratio("needed packets", "expert")
        report.ratio("expert, transcoded", "expert")
        report.ratio("wdsvid uint8, transcoded", "expert, transcoded")
