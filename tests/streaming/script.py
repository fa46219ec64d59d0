"""A webdataset script that begins with a stream, for torchrun: `script.py SHARDS PEOPLE OUT`."""

import json
import sys
from pathlib import Path

import torch
import webdataset

import wdsvid
from tests.helpers import channels_last, numbers
from tests.manual import ROOT, blocks
from wdsvid import stages

PIPELINE = stages.Compose([stages.SampleClip(3), stages.Decode()])


def epochs(shards, seed=0, tell=False, steps=None, **options):
    samples = wdsvid.Dataset(shards).stream(seed=seed)
    samples = samples.shuffle(100).map(PIPELINE)
    loader = webdataset.WebLoader(samples.batched(2), batch_size=None, num_workers=2, **options)
    loader = loader.with_epoch(steps) if steps else loader
    for epoch in range(2):
        if tell:
            samples.set_epoch(epoch)
        yield [
            [label, numbers(channels_last(video))]
            for batch in loader
            for label, video in zip(batch["label"].tolist(), batch["video"], strict=True)
        ]


def stock_recipe(shards):
    page = ROOT / "docs/how-to/use-with-webdataset.md"
    (code,) = [one for one in blocks(page, "python") if "empty_check" in one]
    code = code.replace("shards/", f"{shards}/").replace("num_workers=8", "num_workers=2")
    seen = []
    names = {"wdsvid": wdsvid, "stages": stages, "webdataset": webdataset, "print": seen.extend}
    exec(code, names)
    return seen


if __name__ == "__main__":
    shards, people, out = sys.argv[1:]
    runs = {"with no group": [*epochs(shards)]}
    torch.distributed.init_process_group("gloo")
    runs |= {
        "untold": [*epochs(shards)],
        "untold, persistent": [*epochs(shards, persistent_workers=True)],
        "another seed": [*epochs(shards, seed=1)],
        "told": [*epochs(shards, tell=True)],
        "told, persistent": [*epochs(shards, tell=True, persistent_workers=True)],
        "with_epoch": [*epochs(shards, steps=9, persistent_workers=True)],
        "stock": stock_recipe(people),
    }
    Path(out, f"{torch.distributed.get_rank()}.json").write_text(json.dumps(runs))
    torch.distributed.destroy_process_group()
