"""A worker's memory over 2,000 clips, with masks and face crops, and with sound."""

from pathlib import Path

import numpy as np
import torch

import wdsvid
from tools.benchmark_inputs import prepare_sources, talking_heads, transcoded
from tools.measuring import Report, note_memory

CLIPS = 2000


def run(data: Path, work: Path, rounds: int, report: Report) -> None:
    identity = wdsvid.presets.identity(
        width=720, is_train_face=True, crop="subject", dtype=torch.uint8
    )
    for name, source, pipeline in (
        ("identity", transcoded(prepare_sources(data, work)[0]), identity),
        ("audio_visual", talking_heads(data, work)[0], wdsvid.presets.audio_visual()),
    ):
        loader = wdsvid.Loader(
            source.shards, [*pipeline, note_memory], epoch_size=CLIPS, num_workers=1
        )
        readings = [(float(batch["megabytes"]), int(batch["files"])) for batch in loader]
        tenths = np.array([np.median(part, axis=0) for part in np.array_split(readings, 10)])
        print(f"\n{name}, each tenth's median of resident MB:", *tenths[:, 0].round(1))
        print("and of open files:", *tenths[:, 1].astype(int))
        # In the first tenth, the recycled buffers are still being made.
        report.value(f"{name}, last tenth / second", tenths[-1, 0] / tenths[1, 0], highest=1.03)
