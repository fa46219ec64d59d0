"""Seeded pipelines and loaders, and how release_1 and release_1.json were made from them.

The JSON is what the first release gave. Neither it nor the dataset is ever made again.
"""

import json
import sys
import tempfile
from itertools import islice
from pathlib import Path

import numpy as np

import wdsvid
from tests.helpers import run
from tests.scenes import write_numbered
from wdsvid import Bucket, Loader, presets
from wdsvid.stages import (
    Decode,
    DropCaption,
    MultiScaleCrop,
    PickReferences,
    PickTrack,
    RandomCrop,
    RandomFlip,
    Resize,
    SampleClip,
    SampleGroups,
    SampleWindow,
)

FOLDER = Path(__file__).with_name("release_1")
RECORD = Path(__file__).with_name("release_1.json")
SIZE = 48, 32
SEEDS = range(6)


def own_stage(sample):
    sample = dict(sample)
    sample["label"] = [int(wdsvid.rng(sample, "mine").integers(1000)) for _ in range(2)]
    return sample


ONE = [PickTrack(), SampleClip(1)]
SMALL = {"height": 16, "width": 16, "max_num_frames": 4}
PIPELINES = {
    "PickTrack": ONE,
    "PickTrack after the clip": [SampleClip(3), PickTrack()],
    "SampleClip": [SampleClip(4, stride=3)],
    "SampleClip twice": [SampleClip(30), SampleClip(3)],
    "SampleClip by time": [SampleClip(4, fps=10)],
    "SampleClip, several": [SampleClip(2, clips=3)],
    "SampleClip, skipping": [PickTrack(), SampleClip(3, stride=2, skip_frames=(2, 3))],
    "SampleClip, a fraction": [PickTrack(), SampleClip(3, keep_fraction=(0.2, 0.7))],
    "SampleClip, narrowed": [PickTrack(), SampleClip(5, stride=30, short="narrow")],
    "SampleGroups": [SampleGroups(3, frames_per_group=2, clips=2)],
    "SampleGroups, crowded": [SampleGroups(16, frames_per_group=4)],
    "SampleGroups, dense": [SampleGroups(3, method="dense", clips=2)],
    "SampleGroups, anywhere": [SampleGroups(3, method="dense", offsets="random")],
    "SampleWindow": [SampleWindow(3)],
    "SampleWindow, a pair": [SampleWindow(20, pair=True)],
    "PickReferences": [PickTrack(), SampleClip(9, stride=2), PickReferences()],
    "PickReferences outside": [*ONE, PickReferences(3, outside_clip=True)],
    "Resize, a random side": [*ONE, Resize(short_side=(16, 64))],
    "Resize, a random crop": [*ONE, Resize(32, 40, crop="random")],
    "RandomCrop": [*ONE, RandomCrop(28, 40)],
    "RandomCrop after Decode": [*ONE, Decode(), RandomCrop(28, 40)],
    "MultiScaleCrop": [*ONE, MultiScaleCrop(16)],
    "RandomFlip": [*ONE, RandomFlip()],
    "RandomFlip twice": [*ONE, RandomFlip(), Decode(), RandomFlip()],
    "DropCaption": [SampleClip(1), DropCaption(0.5)],
    "a stage of one's own": [SampleClip(1), own_stage],
    "identity": presets.identity(
        **SMALL, is_train_face=True, is_reserve_face=True, text_drop_ratio=0.5, crop="center"
    ),
    "recognition": presets.recognition(num_groups=3, size=16, scale_range=(16, 32)),
    "frame_pairs": presets.frame_pairs(num_frames=9, bi_frame=True),
}
DRAWN = ("frame_indices", "person_id", "boxes", "reference_indices", "pair_times", "caption")
DRAWN += ("label", "selected_frame_index", "instance_prompt", "real_t")


def draws(pipeline):
    """Boxes show what was drawn of the geometry."""
    is_decoded = any(isinstance(stage, Decode) for stage in pipeline)
    sample, results = wdsvid.Dataset(FOLDER)["two.mp4"], []
    for seed in SEEDS:
        result = run(sample, pipeline if is_decoded else [*pipeline, Decode()], seed)
        drawn = {name: np.asarray(result[name]) for name in DRAWN if name in result}
        results.append(
            {"keys": sorted(name for name in result if not name.startswith("__"))}
            | {
                name: (one.astype(float).round(3) if one.dtype.kind == "f" else one).tolist()
                for name, one in drawn.items()
            }
        )
    return results


CLIP = [SampleClip(2), Decode(rgb=False)]
STRIDED = [SampleClip(8, stride=4, short="narrow"), Decode(rgb=False)]
FACES = [PickTrack(), SampleClip(4, short="repeat"), PickReferences(1), Decode(rgb=False)]


def shard(number):
    return FOLDER / f"shard-{number:06d}.tar"


def in_buckets(shapes, **options):
    buckets = [Bucket(height=h, width=w, frames=n, global_batch_size=2) for h, w, n in shapes]
    return Loader(
        FOLDER, lambda one: [SampleClip(one.frames), Decode(rgb=False)], buckets=buckets, **options
    )


def many_shards(**options):
    """Enough for several windows."""
    return Loader([wdsvid.Dataset([FOLDER] * 12_000)], CLIP, 4, seed=5, prefetch=0, **options)


LOADERS = {
    "plain": lambda **more: Loader(FOLDER, CLIP, 3, seed=1, **more),
    "a rank": lambda **more: Loader(FOLDER, CLIP, 2, rank=1, world_size=2, **more),
    "a condition": lambda **more: Loader(wdsvid.Dataset(FOLDER, "frames > 20"), CLIP, 2, **more),
    "two locations": lambda **more: Loader([shard(1), shard(0)], CLIP, 2, **more),
    "weights": lambda **more: Loader(
        [shard(0), shard(1)], CLIP, 2, weights=[3, 1], epoch_size=9, **more
    ),
    "replacement": lambda **more: Loader(FOLDER, CLIP, 3, replacement=True, **more),
    "evaluation": lambda **more: Loader(
        FOLDER, CLIP, 2, shuffle=False, drop_last=False, rank=1, world_size=2, **more
    ),
    "buckets": lambda **more: in_buckets([(16, 24, 4), (16, 24, 30)], **more),
    # The defaults that have been corrected since.
    "unshuffled": lambda **more: Loader(FOLDER, [SampleClip(12), *CLIP], 4, shuffle=False, **more),
    "many shards": many_shards,
    "narrowed": lambda pipeline=STRIDED, **more: Loader(FOLDER, pipeline, 2, **more),
    "split": lambda **more: Loader(wdsvid.Dataset(FOLDER).split(0.4, **more)[0], CLIP, 2),
    "faces": lambda **more: Loader(FOLDER, FACES, 1, seed=3, on_error="skip", **more),
    "stills": lambda **more: in_buckets([(32, 48, 1), (16, 24, 30)], **more),
}


def steps(batches):
    """At most six, each with its samples and their frames."""
    return [
        [
            f"{key} {frames}"
            for key, frames in zip(one["__key__"], one["frame_indices"].tolist(), strict=True)
        ]
        for one in islice(batches, 6)
    ]


def history(loader):
    loader.set_epoch(2)
    batches = iter(loader)
    first = steps([next(batches)])
    record = {"first": first, "state": loader.state_dict(), "rest": steps(batches)}
    loader.set_epoch(3)
    return record | {"next epoch": steps(loader)}


def person(number, frames, valid, boxed=None):
    masks = np.zeros((frames, *SIZE[::-1]), bool)
    masks[list(valid), 10:20, 8 + 12 * number : 14 + 12 * number] = True
    box = 8.5 + 12 * number, 10, 14 + 12 * number, 20.25
    boxes = dict.fromkeys(valid if boxed is None else boxed, box)
    confidences = {frame: 0.88 + frame % 9 / 100 for frame in boxes}
    fields = {"boxes": boxes, "confidences": confidences, "masks": masks, "control_frame": valid[1]}
    return [{"id": number, "part": part, **fields} for part in ("face", "head")]


def main():
    folder = Path(tempfile.mkdtemp())
    tracks = {
        "two": person(1, 60, [*range(3, 9), *range(20, 55)]) + person(2, 60, range(60)),
        "one": person(1, 40, range(5, 40)),
        "unboxed": person(1, 40, [*range(5), *range(20, 40)], boxed=[2]),
        "another": person(2, 24, range(24)),
    }
    lengths = {"two": 60, "one": 40, "unboxed": 40, "another": 24, "a": 9, "b": 14, "c": 33}
    records = [
        {
            "video": write_numbered(folder / f"{name}.mp4", frames, SIZE, options={"crf": "35"}),
            "caption": name,
            "label": frames,
            "tracks": tracks.get(name, []),
        }
        for name, frames in lengths.items()
    ]
    write_numbered(folder / "long.mp4", 60, SIZE, options={"crf": "35", "g": "15"})
    records += [
        {"video": "long.mp4", "start_frame": n, "end_frame": n + 15} for n in (0, 15, 30, 45)
    ]
    wdsvid.pack(records, FOLDER, root=folder, strict=True, shard_size="30kB")
    for name in ("wdsvid-report.json", "README.md"):
        (FOLDER / name).unlink()
    entries = [(f"draws: {name}", draws(one)) for name, one in PIPELINES.items()]
    entries += [(f"loader: {name}", history(make())) for name, make in LOADERS.items()]
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in entries)
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    sys.exit(main())
