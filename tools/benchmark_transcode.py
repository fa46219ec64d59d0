"""Speed, size and quality for several settings of `--transcode`."""

from dataclasses import replace
from pathlib import Path

import torch

from tools.benchmark_decode import ours, timed
from tools.benchmark_inputs import prepare_sources, transcoded
from tools.benchmark_peers import GENERATION, reference
from tools.measuring import Report, psnr

SETTINGS = [(18, 24), (14, 24), (22, 24), (18, 12), (18, 48)]


def run(data: Path, work: Path, rounds: int, report: Report) -> None:
    torch.set_num_threads(1)
    for source in prepare_sources(data, work):
        clips = GENERATION.spread_over(source, 7)
        tuned = {
            f"crf {crf}, gop {gop}": transcoded(source, crf=crf, gop=gop) for crf, gop in SETTINGS
        }
        variants = {"untouched": source, **tuned, "MPEG-2": transcoded(source, codec="mpeg2")}
        readers = {name: ours(one, GENERATION) for name, one in variants.items()}
        # Sides are rounded to even, so each is compared with the original at its own size.
        truths = {
            name: reference(replace(one, video=source.video), GENERATION, clips[1])
            for name, one in variants.items()
        }
        remarks = {
            name: f"{one.video.stat().st_size / 1e6:.2f} MB, "
            f"{min(psnr(readers[name](clips[1]), truths[name]), 99):.1f} dB"
            for name, one in variants.items()
        }
        report.section(
            f"{source.name}, transcoded", "CPU ms a clip", timed(readers, clips * rounds), remarks
        )
