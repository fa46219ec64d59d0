"""Choosing a clip's frames."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from math import ceil, floor
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from wdsvid.errors import Error, UsageError, check_choice, check_integer, check_pair
from wdsvid.media.video import Video
from wdsvid.shards.sample import Sample
from wdsvid.stages.base import Stage
from wdsvid.stages.batches import CLIPS
from wdsvid.stages.clips import AFTER_SAMPLING
from wdsvid.stages.people import SKIP_REMEDY, followed_parts, valid_in_any
from wdsvid.stages.randomness import rng

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class SampleClip(Stage):
    """Narrow `video` to `num_frames` frames, `stride` apart or at `fps` frames a second.

    After `PickTrack` the clip lies in the person's longest valid segment, unless `within` is
    "anywhere". `short` says what happens when there is no room for the whole clip. With `clips`,
    that many are drawn, decoded in one pass and stacked.
    """

    num_frames: int
    _: KW_ONLY
    stride: int | None = None
    fps: float | None = None
    start: Literal["random", "first", "center", "spread"] = "random"
    clips: int | None = None
    short: Literal["narrow", "repeat", "loop", "hold", "drop"] = "narrow"
    within: Literal["valid", "anywhere"] | None = None
    max_gap: int = 6
    skip_frames: tuple[int, int] = (0, 0)
    keep_fraction: tuple[float, float] = (0.0, 1.0)
    min_frames: int = 1

    _phase = "lazy"

    def __post_init__(self) -> None:
        check_integer("num_frames", self.num_frames)
        check_integer("max_gap", self.max_gap, 0)
        check_integer("min_frames", self.min_frames, 0)
        check_choice("start", self.start, ("random", "first", "center", "spread"))
        if self.clips is not None:
            check_integer("clips", self.clips)
            if self.clips > 1 and self.start in ("first", "center"):
                raise UsageError('several clips need start="random" or "spread", to differ.')
        check_choice("short", self.short, ("narrow", "repeat", "loop", "hold", "drop"))
        if self.within is not None:
            check_choice("within", self.within, ("valid", "anywhere"))
        if self.stride is not None:
            check_integer("stride", self.stride)
        if self.fps is not None and (self.stride is not None or not 0 < self.fps < np.inf):
            raise UsageError("give SampleClip either a stride or an fps above 0, not both.")
        check_pair("skip_frames", self.skip_frames)
        check_pair("keep_fraction", self.keep_fraction)
        for count in self.skip_frames:
            check_integer("each of skip_frames", count, 0)
        if not 0 <= self.keep_fraction[0] < self.keep_fraction[1] <= 1:
            raise UsageError(
                f"the fractions {self.keep_fraction} leave no frames; give a start and a later "
                "end, from 0 to 1."
            )
        if any(self.skip_frames) and tuple(self.keep_fraction) != (0, 1):
            raise UsageError("give SampleClip either skip_frames or keep_fraction, not both.")

    @property
    def condition(self) -> str:
        text = f"frames >= {self._shortest_video}"
        if self.short == "drop" and self.fps:
            kept = self.keep_fraction[1] - self.keep_fraction[0]
            frames = f"frames * {kept}" if kept < 1 else f"frames - {sum(self.skip_frames)}"
            text += f" and ({frames} - {1 + (kept < 1)}) / fps >= {self._seconds - 1e-6:.6f}"
        return text

    @property
    def _seconds(self) -> float:
        return (self.num_frames - 1) / (self.fps or 1)

    @property
    def _span(self) -> int:
        return (self.num_frames - 1) * (self.stride or 1) + 1

    @property
    def _shortest_video(self) -> int:
        room = {"narrow": self.num_frames, "drop": 1 if self.fps else self._span}.get(self.short, 1)
        kept = self.keep_fraction[1] - self.keep_fraction[0]
        return max(self.min_frames, ceil(room / kept - 1e-9) + sum(self.skip_frames))

    def _needs(self, decoded: bool) -> Mapping[str, str]:
        return {"track": "PickTrack"} if self.within == "valid" else {}

    def _precedes(self) -> Mapping[str, str]:
        return AFTER_SAMPLING

    def _keys_after(self, keys: set[str]) -> set[str]:
        return keys | {CLIPS} if self.clips else keys

    def _apply(self, sample: Sample) -> None:
        video: Video = sample["video"]
        if len(video) < self._shortest_video:
            raise Error(
                f"the clip needs a video of {self._shortest_video} frames, but it has "
                f"{len(video)}. {SKIP_REMEDY}"
            )
        entries = np.arange(len(video))
        if "track" in sample and self.within != "anywhere":
            valid = np.isin(video.frame_indices, valid_in_any(followed_parts(sample)))
            entries = longest_segment(entries[valid], self.max_gap)
        entries = self._trimmed(entries)
        stretch = video[int(entries[0]) : int(entries[-1]) + 1]
        generator = rng(sample, "SampleClip")
        choose = self._by_time if self.fps else self._by_stride
        clips = [choose(stretch, clip, generator) for clip in range(self.clips or 1)]
        sample["video"] = stretch[np.concatenate(clips)]
        if self.clips:
            sample[CLIPS] = self.clips

    def _trimmed(self, entries: Indices) -> Indices:
        count = len(entries)
        low = floor(count * self.keep_fraction[0]) + self.skip_frames[0]
        high = floor(count * self.keep_fraction[1]) - self.skip_frames[1]
        if low >= high:
            raise Error(
                f"skipping leaves none of the {count} frames that the clip could come from. "
                'Skip fewer frames, or use on_error="skip" in the Loader.'
            )
        return entries[low:high]

    def _first(self, latest: int, clip: int, generator: np.random.Generator) -> int:
        if self.start == "random":
            return int(generator.integers(latest + 1))
        if self.start == "first":
            return 0
        gaps = (self.clips or 1) - 1
        return clip * latest // gaps if gaps else latest // 2

    def _by_stride(self, stretch: Video, clip: int, generator: np.random.Generator) -> Indices:
        steps = np.arange(self.num_frames) * (self.stride or 1)
        if len(stretch) >= self._span:
            return self._first(len(stretch) - self._span, clip, generator) + steps
        if self.short == "loop":
            return steps % len(stretch)
        if self.short == "hold":
            return np.minimum(steps, len(stretch) - 1)
        return self._squeezed(len(stretch))

    def _by_time(self, stretch: Video, clip: int, generator: np.random.Generator) -> Indices:
        times = stretch.times
        gaps = np.diff(times)
        if (gaps < 0).any():
            raise UsageError("SampleClip(fps=...) needs frames that are in order. Put it earlier.")
        period = float(np.median(gaps)) if gaps.any() else 1 / stretch.fps
        slack = 0.499 * period  # The nearest frame, but one that is shown for long is kept.
        wanted = np.arange(self.num_frames) / (self.fps or 1)
        starts = int(np.searchsorted(times, times[-1] - self._seconds + slack, "right"))
        if starts:
            wanted += times[self._first(starts - 1, clip, generator)]
        elif self.short == "loop":
            wanted = (wanted + slack) % (times[-1] + period) - slack
        elif self.short != "hold":
            return self._squeezed(len(stretch))
        return np.maximum(np.searchsorted(times, wanted + slack, "right") - 1, 0)

    def _squeezed(self, available: int) -> Indices:
        """Spread the clip over all there is."""
        count = self.num_frames
        if self.short == "drop":
            raise Error(
                f"the clip does not fit in the {available} frames that it could come from. "
                'Choose another policy than short="drop".'
            )
        if available > count:
            return np.arange(count) * (available - 1) // max(1, count - 1)
        frames = np.arange(available)
        return np.repeat(frames, count // available + (frames < count % available))


def longest_segment(frames: Indices, max_gap: int) -> Indices:
    """Split where neighbours differ by more than `max_gap`; take the earliest of the fullest."""
    return max(np.split(frames, np.flatnonzero(np.diff(frames) > max_gap) + 1), key=len)
