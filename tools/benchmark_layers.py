"""Streaming cached latents, computing a layer, and how adding scores grows with a dataset."""

import csv
import shutil
from collections import deque
from collections.abc import Callable, Iterable
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch.utils.data import DataLoader

import wdsvid
from tests.http_server import serving
from tools.measuring import Report, seconds_of, take_turns
from wdsvid import stages
from wdsvid.media.write.encode import write_mp4

LATENTS, BATCH, WORKERS, DELAY = 256, 4, 2, 0.05
SHAPES = {"1 MB": (16, 8, 64, 64), "5 MB": (16, 25, 60, 104)}


def copies(video: Path, count: int, out: Path, rows: int = 1, **options: object) -> Path:
    if not (out / "wdsvid.json").exists():
        names = (f"{n // rows:06d}.mp4" for n in range(count))
        records = ({"video": video, "source": one, "label": n} for n, one in enumerate(names))
        wdsvid.pack(records, out, strict=True, quiet=True, **options)
    return out


class Files(torch.utils.data.Dataset):
    def __init__(self, folder: Path, length: int) -> None:
        self.paths = list(islice(cycle(sorted(folder.iterdir())), length))

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, number: int) -> dict:
        return safetensors.torch.load_file(self.paths[number])


def rate(batches: Iterable, samples: int) -> Callable[[int], float]:
    """Over a whole epoch, with the workers' start. One number of each page is looked at."""
    looked_at = lambda: (one["latents"].view(-1)[::2048].sum() for one in batches)  # noqa: E731
    return lambda _: samples / seconds_of(lambda: deque(looked_at(), maxlen=0))


def streaming(tiny: Path, work: Path, name: str, rounds: int, report: Report) -> None:
    shards, files = copies(tiny, LATENTS, work / f"latents {name}"), work / f"files {name}"
    files.mkdir(exist_ok=True)

    def encode(batch: dict) -> dict:
        latents = torch.randn(SHAPES[name]).bfloat16()
        safetensors.torch.save_file({"latents": latents}, files / batch["__key__"][0])
        return {"latents": latents[None]}

    wdsvid.compute_layer(shards, "z", encode, [stages.SampleClip(2), stages.Decode()], quiet=True)

    def ours(location: object, samples: int, workers: int) -> Callable[[int], float]:
        dataset = wdsvid.Dataset(location, layers="z")
        options = {"epoch_size": samples, "persistent_workers": False}  # As the peer's.
        loader = wdsvid.Loader(
            dataset, [stages.Load("latents")], BATCH, num_workers=workers, **options
        )
        return rate(loader, samples)

    samples = 8 * LATENTS
    theirs = DataLoader(Files(files, samples), BATCH, shuffle=True, num_workers=WORKERS)
    contenders = {"wdsvid": ours(shards, samples, WORKERS), "DataLoader": rate(theirs, samples)}
    report.section(f"Latents of {name}", "samples a second", take_turns(contenders, range(rounds)))
    report.ratio("wdsvid", "DataLoader", 1)
    with serving(shards) as slow, serving(shards) as prompt:
        slow.delay = DELAY
        places = {"no delay": prompt.url, "50 ms a request": slow.url}
        contenders = {one: ours(url, samples // 2, WORKERS) for one, url in places.items()}
        rates = take_turns(contenders, range(rounds))
    report.section(f"Latents of {name} over HTTP", "samples a second", rates)
    report.ratio("50 ms a request", "no delay", 0.85)


def computing(data: Path, work: Path, rounds: int, report: Report) -> None:
    count = 48
    shards = copies(data / "footage/bunny_720p_h264.mp4", count, work / "to compute")
    pipeline = [stages.SampleClip(49), stages.Resize(480, 720), stages.Decode()]
    options = {"batch_size": 2, "num_workers": WORKERS}

    def encode(batch: dict) -> dict:
        return {"latents": batch["video"][:, ::4, :, ::8, ::8].bfloat16()}

    def load(_: int) -> float:
        loader = wdsvid.Loader(shards, pipeline, shuffle=False, persistent_workers=False, **options)
        return count / seconds_of(lambda: deque(loader, maxlen=0))

    def compute(_: int) -> float:
        shutil.rmtree(shards / "layers", ignore_errors=True)
        arguments = shards, "z", encode, pipeline
        return count / seconds_of(lambda: wdsvid.compute_layer(*arguments, quiet=True, **options))

    rates = take_turns({"compute_layer": compute, "Loader": load}, range(rounds))
    report.section("49 frames of 720p, to 720x480", "samples a second", rates)
    report.ratio("compute_layer", "Loader", 0.85)


def scores(tiny: Path, work: Path, rounds: int, report: Report) -> None:
    adding, opening = {}, {}
    for count in (10_000, 100_000):
        shards, table = work / f"{count} samples", work / f"{count}.csv"
        copies(tiny, count, shards, 50, shard_size="8MB")  # As rows, which are quick to pack.
        with table.open("w", newline="") as file:
            keys = wdsvid.Dataset(shards).keys()
            rows = ((key, n * 7919 % 1000 / 100) for n, key in enumerate(keys))
            csv.writer(file).writerows([("key", "score"), *rows])

        def add(_: int, shards: Path = shards, table: Path = table, count: int = count) -> float:
            shutil.rmtree(shards / "layers", ignore_errors=True)
            return (
                1e6
                * seconds_of(lambda: wdsvid.add_layer(shards, "s", table, on="key", quiet=True))
                / count
            )

        def open_(_: int, shards: Path = shards, count: int = count) -> float:
            opened = lambda: wdsvid.Dataset(shards, "meta.score > 5", layers="s")  # noqa: E731
            return 1e6 * seconds_of(opened) / count

        adding[f"{count:,}"], opening[f"{count:,}"] = add, open_
    for title, contenders in (("Adding scores", adding), ("Opening with a condition", opening)):
        report.section(
            title, "microseconds a sample", take_turns(contenders, range(min(rounds, 3)))
        )
        report.ratio("100,000", "10,000", highest=1.25)


def tiny_video(work: Path) -> Path:
    work.mkdir(parents=True, exist_ok=True)
    write_mp4(path := work / "tiny.mp4", np.zeros((2, 48, 80, 3), np.uint8), (80, 48), 25, None)
    return path


def run(data: Path, work: Path, rounds: int, report: Report) -> None:
    tiny = tiny_video(work)
    for name in SHAPES:
        streaming(tiny, work, name, rounds, report)
    computing(data, work, rounds, report)
    scores(tiny, work, rounds, report)
