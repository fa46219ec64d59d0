"""Resume a loader anywhere in 70 million samples, and time its first batch.

One real shard of 1,000 tiny videos is linked 70,000 times, so every index that the loader opens and
every sample that it reads is real. They are all in the operating system's cache.
"""

import json
import tempfile
import time
from pathlib import Path

import numpy as np
from torch.utils.data import DataLoader

import wdsvid
from tools.measuring import Report, note_memory
from wdsvid import stages
from wdsvid.media.write.encode import write_mp4

SHARDS, SAMPLES_A_SHARD, BATCH = 70_000, 1000, 64


def write_dataset(work: Path, shards: int) -> Path:
    for frames in (5, 9, 17, 33):
        write_mp4(work / f"{frames}.bin", np.zeros((frames, 16, 16, 3), np.uint8), (16, 16), 25)
    (work / "videos").mkdir()
    for number in range(SAMPLES_A_SHARD):
        (work / f"videos/{number}.mp4").symlink_to(work / f"{(5, 9, 17, 33)[number % 4]}.bin")
    wdsvid.pack(work / "videos", work / "one", strict=True, quiet=True)
    manifest = json.loads((work / "one/wdsvid.json").read_text())
    (entry,) = manifest["shardlist"]
    manifest["shardlist"] = [{**entry, "url": f"shard-{n:06d}.tar"} for n in range(shards)]
    (work / "all").mkdir()
    (work / "all/wdsvid.json").write_text(json.dumps(manifest))
    for number in range(shards):
        for suffix in ("tar", "wdsidx"):
            (work / f"all/shard-{number:06d}.{suffix}").symlink_to(
                work / f"one/shard-000000.{suffix}"
            )
    return work / "all"


def measure(
    name: str, folder: Path, pipeline: object, **options: object
) -> tuple[float, float, float]:
    """Return the seconds to build the loader, the slowest first batch, and a worker's memory."""
    started = time.perf_counter()
    loader = wdsvid.Loader(folder, pipeline, num_workers=2, rank=0, world_size=8, **options)
    built, firsts, megabytes = time.perf_counter() - started, [], 0.0
    for step in np.linspace(0, len(loader) - 1, 7).astype(int).tolist():
        loader.load_state_dict({**loader.state_dict(), "epoch": 3, "step": step})
        started, batches = time.perf_counter(), iter(loader)
        batch = next(batches)
        firsts.append(time.perf_counter() - started)
        later = [one for _, one in zip(range(60), batches, strict=False)]
        megabytes = max(megabytes, *(float(one["megabytes"].max()) for one in [batch, *later]))
        batches.close()
    print(
        f"{name}: {len(loader):,} steps; built in {built:.2f} s; first batch in at most "
        f"{max(firsts):.2f} s at 7 positions; a worker resident in at most {megabytes:.0f} MB",
        flush=True,
    )
    return built, max(firsts), megabytes


def run(data: Path, work: Path, rounds: int, report: Report) -> None:
    plain = [stages.Decode(), note_memory]
    buckets = [
        wdsvid.Bucket(height=16, width=16, frames=n, global_batch_size=BATCH) for n in (9, 17, 33)
    ]
    # Most of a worker is torch, and far more so in a CUDA build.
    (empty,) = DataLoader([{}], batch_size=None, num_workers=1, collate_fn=note_memory)
    with tempfile.TemporaryDirectory() as scratch:
        folder = write_dataset(Path(scratch), SHARDS)
        built, first, megabytes = measure("\nNo condition", folder, plain, batch_size=BATCH // 8)
        report.value("seconds to build and give a first batch", built + first, highest=2)
        report.value("MB in a DataLoader worker that does nothing", empty["megabytes"])
        report.value("MB more in a worker", megabytes - empty["megabytes"], highest=300)
        measure("A condition", folder, [stages.SampleClip(9), *plain], batch_size=BATCH // 8)
        measure(
            "Three buckets",
            folder,
            lambda b: [stages.SampleClip(b.frames), *plain],
            buckets=buckets,
        )
