"""A dataset's summary, from its indexes alone."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rich.filesize import decimal

from wdsvid.errors import counted
from wdsvid.packing.layers.inspecting import LayerFacts, layers_of
from wdsvid.shards.dataset import Dataset, indexed_facts, subset_of, table_of
from wdsvid.shards.format.facts import FIELD_KINDS
from wdsvid.shards.format.index import Index
from wdsvid.shards.patterns import pattern_of
from wdsvid.shards.subset import Mask

_LONG_GOP = 100
_MOST_BARS = 8
_SECONDS = (0, 1, 2, 5, 10, 30, 60, 300, 1800)


@dataclass(frozen=True)
class Overview:
    samples: int
    videos: int  # The rows of one count once, here and in `frames` and `seconds`.
    shards: int
    pattern: str | None  # That names every shard, for webdataset.
    size_bytes: int
    frames: int
    seconds: float
    with_audio: int
    with_caption: int
    stills: int
    fields: dict[str, dict[str, int]]  # By name and then kind, how many samples have each.
    layers: list[LayerFacts]
    distributions: dict[str, dict[str, int]]
    warnings: list[str]

    @property
    def headline(self) -> str:
        units = [("hours", 3600), ("minutes", 60), ("seconds", 1)]
        unit, seconds = next((one for one in units if self.seconds >= 2 * one[1]), units[-1])
        rows = f", the rows of {counted(self.videos, 'video')}," * (self.videos < self.samples)
        return (
            f"{counted(self.samples, 'sample')}{rows} in {counted(self.shards, 'shard')} "
            f"({decimal(self.size_bytes)}): {self.frames:,} frames, "
            f"{self.seconds / seconds:,.1f} {unit}; "
            f"{self.with_audio:,} with sound, {self.with_caption:,} with a caption"
            + f", {counted(self.stills, 'still image')}"
            * bool(self.stills)
        )


def overview_of(dataset: Dataset, clip_frames: int = 49) -> Overview:
    subset = subset_of(dataset)
    table = table_of(subset, ("label", "people", FIELD_KINDS, "is_image", *indexed_facts(subset)))
    labels = (
        one for label in table["label"] for one in (label if isinstance(label, list) else [label])
    )
    sizes, counts = np.unique(table["width"] << 32 | table["height"], return_counts=True)
    resolutions = (f"{one >> 32}×{one % 2**32}" for one in sizes.tolist())
    is_first = np.concatenate([_firsts(*one) for one in subset.masked_indexes()])
    return Overview(
        samples=len(subset),
        videos=int(is_first.sum()),
        shards=len(subset.counts),
        pattern=pattern_of([(one.foreign or one).location for one in subset.catalog.shards]),
        size_bytes=sum(
            tar.size
            for one in subset.catalog.shards
            for tar in (*one.tars.values(), one.foreign)
            if tar
        ),
        frames=int(table["frames"][is_first].sum()),
        seconds=float(table["duration"][is_first].sum()),
        with_audio=int(table["has_audio"].sum()),
        with_caption=int(table["has_caption"].sum()),
        stills=int(table["is_image"].sum()),
        fields=_fields(table[FIELD_KINDS]),
        layers=list(layers_of(subset.catalog)),
        distributions={
            "duration": _durations(table["duration"]),
            "resolution": _commonest(zip(resolutions, counts.tolist(), strict=True)),
            "fps": _tallied(table["fps"].round(2)),
            "labels": _commonest(
                Counter("none" if one is None else str(one) for one in labels).items()
            ),
            "people": _tallied(table["people"]),
        },
        warnings=_warnings(table, clip_frames),
    )


def _firsts(index: Index, present: Mask) -> Mask:
    """Of the samples that are present, those that are the first of their video to be."""
    starts = (np.arange(index.count) - index.column("row"))[present]
    return np.asarray(np.diff(starts, prepend=-1), bool)


def _fields(texts: list[str]) -> dict[str, dict[str, int]]:
    fields: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for text, count in Counter(texts).items():
        for name, kind in json.loads(text).items():
            fields[name][kind] += count
    return {name: dict(fields[name]) for name in sorted(fields)}


def _durations(seconds: NDArray[Any]) -> dict[str, int]:
    names = [f"{a} to {b} s" for a, b in pairwise(_SECONDS)] + [f"from {_SECONDS[-1]} s"]
    counts = np.histogram(seconds, [*_SECONDS, np.inf])[0].tolist()
    return {name: count for name, count in zip(names, counts, strict=True) if count}


def _tallied(values: NDArray[Any]) -> dict[str, int]:
    distinct, counts = np.unique(values, return_counts=True)
    return _commonest(zip((f"{one:g}" for one in distinct.tolist()), counts.tolist(), strict=True))


def _commonest(counts: Iterable[tuple[str, int]]) -> dict[str, int]:
    ordered = sorted(counts, key=lambda pair: -pair[1])
    if len(ordered) <= _MOST_BARS:
        return dict(ordered)
    rest = ordered[_MOST_BARS - 1 :]
    return {**dict(ordered[: _MOST_BARS - 1]), f"{len(rest)} others": sum(n for _, n in rest)}


def _warnings(table: dict[str, Any], clip_frames: int) -> list[str]:
    is_unlabelled = np.array([label is None for label in table["label"]], bool)
    is_bare = is_unlabelled & ~table["has_caption"] & (table["people"] == 0)
    unknown = np.zeros(len(is_bare), int)  # The first release's indexes have no facts of coding.
    troubles = [
        (
            (table["frames"] < clip_frames) & ~table["is_image"],
            f"Too short for a clip of {clip_frames} frames",
            "Stages leave these out, or repeat frames.",
        ),
        (
            table["keyframe_interval"] > _LONG_GOP,
            f"Keyframes over {_LONG_GOP} frames apart",
            "Each clip is decoded from its keyframe on; `wdsvid pack --transcode` shortens that.",
        ),
        (is_bare, "No caption, label or people", "Check that the annotations were found."),
        (
            table["patched_frames"] > 0,
            "Patched frames",
            'where="patched_frames == 0" leaves these out.',
        ),
        (table.get("is_hdr", unknown), "HDR", "Reading tone-maps these to SDR."),
        (table.get("bit_depth", unknown) > 8, "Over 8 bits a sample", "Reading gives 8."),
        (
            table.get("is_interlaced", unknown),
            "Interlaced",
            "These are read combed; `wdsvid pack --transcode` deinterlaces them.",
        ),
        (
            table.get("had_alpha", unknown),
            "Transparency (alpha) was dropped",
            'where="not had_alpha" leaves these out.',
        ),
    ]
    return [
        f"{trouble}: {counted(int(hit.sum()), 'sample')}. {advice}"
        for hit, trouble, advice in troubles
        if hit.any()
    ]
