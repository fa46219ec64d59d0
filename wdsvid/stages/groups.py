"""Sampling for action recognition: one frame from each of several groups."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from wdsvid.errors import Error, UsageError, check_choice, check_integer
from wdsvid.samples.batches import CLIPS
from wdsvid.samples.randomness import rng
from wdsvid.shards.format.sample import Sample
from wdsvid.stages.base import Stage
from wdsvid.stages.clips import AFTER_SAMPLING
from wdsvid.stages.numbering import Numbering
from wdsvid.stages.people import SKIP_REMEDY
from wdsvid.view.video import Video, parts_of

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class SampleGroups(Stage):
    """Narrow `video` to `clips` clips of `num_groups` groups, as TSN and its successors do.

    Each index leaves room for `consecutive` frames. The length of the first of `modalities`
    counts: flow has its own, and rgbdiff has one frame fewer than the video.
    """

    num_groups: int
    _: KW_ONLY
    frames_per_group: int = 1
    clips: int = 1
    method: Literal["uniform", "dense", "whole"] = "uniform"
    offsets: Literal["stratified", "random", "fixed"] = "stratified"
    consecutive: int = 1
    modalities: Sequence[str] = ("rgb",)
    min_frames: int = 1

    _phase = "lazy"

    def __post_init__(self) -> None:
        for name in ("num_groups", "frames_per_group", "clips", "consecutive"):
            check_integer(name, getattr(self, name))
        check_integer("min_frames", self.min_frames, 0)
        check_choice("method", self.method, ("uniform", "dense", "whole"))
        check_choice("offsets", self.offsets, ("stratified", "random", "fixed"))
        modalities = (self.modalities,) if isinstance(self.modalities, str) else self.modalities
        object.__setattr__(self, "modalities", tuple(modalities))
        for one in self.modalities or [""]:
            check_choice("modality", one, ("rgb", "rgbdiff", "flow", "sound"))

    @property
    def condition(self) -> str:
        shortest = 1
        if self.method == "whole" and self.num_groups > 1:
            span = (self.num_groups - 1) * self.frames_per_group + self.consecutive
            shortest = span + (self.modalities[0] == "rgbdiff")
        fact = "flow_frames" if self.modalities[0] == "flow" else "listed_frames"
        is_long_enough = f"{fact} >= {max(shortest, self.min_frames)}"
        return f"{is_long_enough} and has_rgb" if "rgb" in self.modalities else is_long_enough

    def _precedes(self) -> Mapping[str, str]:
        return AFTER_SAMPLING

    def _keys_after(self, keys: set[str]) -> set[str]:
        return keys | {CLIPS}

    def _apply(self, sample: Sample) -> None:
        video: Video = sample["video"]
        media = parts_of(video)[0]
        numbering = Numbering.of(media)
        if len(video) != numbering.stored:  # A view counts its own frames.
            numbering = Numbering(len(video), len(video))
        length = numbering.listed
        if self.modalities[0] == "flow":
            length = min(length, len(media.flow[0].frames)) if media.flow else 0
        if length < max(self.min_frames, 1):
            raise Error(f"it has only {length} frames of {self.modalities[0]}. {SKIP_REMEDY}")
        length -= self.modalities[0] == "rgbdiff"
        starts = max(1, length - self.consecutive + 1)
        clips = self._clips(starts, rng(sample, "SampleGroups"))
        if not len(clips):
            raise Error(f"its {length} frames do not fill one clip. {SKIP_REMEDY}")
        sample["video"] = video[numbering.to_stored(np.concatenate(clips))]
        sample[CLIPS] = len(clips)

    def _clips(self, starts: int, generator: np.random.Generator) -> Sequence[Indices]:
        if self.method == "whole":
            indices = np.arange(0, starts, self.frames_per_group)
            whole = len(indices) - len(indices) % self.num_groups
            return list(indices[:whole].reshape(-1, self.num_groups))
        if self.method == "dense":
            return [self._dense(starts, clip, generator) for clip in range(self.clips)]
        if self.offsets == "fixed":
            return [self._uniform_fixed(starts, clip) for clip in range(self.clips)]
        return [self._uniform_random(starts, generator) for _ in range(self.clips)]

    def _dense(self, starts: int, clip: int, generator: np.random.Generator) -> Indices:
        slack = max(0, starts - self.num_groups * self.frames_per_group)
        share = slack // self.clips
        if self.offsets == "fixed":
            first = clip * slack // max(1, self.clips - 1)
        elif self.offsets == "stratified" and share:
            first = clip * share + int(generator.integers(share))
        else:
            first = int(generator.integers(max(1, slack)))
        return (first + np.arange(self.num_groups) * self.frames_per_group) % starts

    def _uniform_random(self, starts: int, generator: np.random.Generator) -> Indices:
        size, count = starts // self.num_groups, self.num_groups * self.frames_per_group
        if size < self.frames_per_group:
            return np.sort(generator.choice(starts, count, replace=starts < count))
        offsets = np.sort(generator.choice(size, self.frames_per_group, replace=False))
        return (np.arange(self.num_groups)[:, None] * size + offsets).ravel()

    def _uniform_fixed(self, starts: int, clip: int) -> Indices:
        if starts <= self.num_groups:  # This legacy generator's stream is frozen.
            return np.sort(np.random.RandomState(clip).choice(starts, self.num_groups))
        size = starts / self.num_groups
        offset = max(clip - (self.clips - 1) // 2, -size / 2)
        offset = size / 2 - 0.0001 if offset >= size / 2 else offset
        return (size / 2 + offset + size * np.arange(self.num_groups)).astype(np.int64)


@dataclass(frozen=True)
class SampleWindow(Stage):
    """Narrow `video` to at most `num_frames` consecutive frames, or to a `pair` of those.

    It adds `anchor_indices`, the window's first frame or the pair's two. A pair, drawn from
    Beta(2, 1) and Beta(1, 2), also gets `pair_times`: its places in the window, from 0 to 1.
    """

    num_frames: int | None = None
    _: KW_ONLY
    pair: bool = False

    _phase = "lazy"

    def __post_init__(self) -> None:
        if self.num_frames is not None:
            check_integer("num_frames", self.num_frames)
        if self.pair and self.num_frames == 1:
            raise UsageError("a pair needs a window of at least 2 frames. Raise num_frames.")

    @property
    def condition(self) -> str | None:
        return "frames >= 2" if self.pair else None

    def _precedes(self) -> Mapping[str, str]:
        return AFTER_SAMPLING

    def _keys_after(self, keys: set[str]) -> set[str]:
        return keys | {"anchor_indices", *["pair_times"] * self.pair}

    def _apply(self, sample: Sample) -> None:
        video, generator = sample["video"], rng(sample, "SampleWindow")
        count = min(self.num_frames or len(video), len(video))
        if count <= self.pair:
            raise Error(f"it has too few frames ({count}). {SKIP_REMEDY}")
        start = int(generator.integers(len(video) - count + 1))
        window = video[start : start + count]
        if self.pair:
            draws = generator.beta(2, 1), generator.beta(1, 2)
            positions = sorted(min(count - 1, int(draw * count)) for draw in draws)
            window = window[positions]
            sample["pair_times"] = (np.array(positions) / (count - 1)).astype(np.float32)
        sample["video"] = window
        sample["anchor_indices"] = window.frame_indices[: 1 + self.pair]
