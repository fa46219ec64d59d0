"""Choosing a clip's frames."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from math import ceil, floor
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from wdsvid.annotations.coverage import Runs, frame_count, longest_segment, nth_frame
from wdsvid.annotations.tracks import consecutive_runs
from wdsvid.errors import SKIP_REMEDY, Error, UsageError, check_choice, check_integer, check_pair
from wdsvid.samples.moving import selected
from wdsvid.samples.objects import annotated_frames
from wdsvid.samples.people import followed_parts, valid_in_any
from wdsvid.samples.randomness import rng
from wdsvid.shards.format.sample import Sample
from wdsvid.stages.base import AFTER_SAMPLING, IN_CLIPS, BuiltIn, Keys
from wdsvid.view.video import Video

Indices = NDArray[np.int64]
Times = NDArray[np.float64]

_STARTS_AT_ONCE = 4096


@dataclass(frozen=True)
class SampleClip(BuiltIn):
    """Narrow `video` to a clip of frames at a stride or at a frame rate.

    It comes before `Decode`. After `PickTrack`, the clip comes from the person's segment with the
    most valid frames, the earliest on a tie, and runs through that segment's gaps. Skipping then
    counts the segment's valid frames. A `Loader` draws only people whose segment has room.

    This is what each policy of `short` gives for five frames at stride 2:

    | `short`  | From 7 frames         | From 3 frames                                |
    |----------|-----------------------|----------------------------------------------|
    | "drop"   | The video is left out | The video is left out                        |
    | "narrow" | 0 1 3 4 6             | The video is left out; a segment is repeated |
    | "repeat" | 0 1 3 4 6             | 0 0 1 1 2                                    |
    | "loop"   | 0 2 4 6 1             | 0 2 1 0 2                                    |
    | "hold"   | 0 2 4 6 6             | 0 2 2 2 2                                    |

    Args:
        num_frames: The number of frames in a clip.
        stride: The step from one frame to the next. Without it or `fps`, it is 1.
        fps: In place of a stride, take the frames that are nearest to this rate, by their real
            times.
        start: Where the clip begins: at a "random" place, at the "first" frame, or so that it lies
            in the "center". "spread" spaces several clips evenly.
        clips: Draw this many clips, which are decoded in one pass. Whatever has a row for each
            frame gains a first dimension, and all clips share one geometry. Several need a `start`
            of "random" or "spread".
        overlap: With False, the clips share no stretch of time, and videos with no room for all of
            them are left out. That needs `short="drop"`.
        short: What to do when the clip does not fit: "drop" the video, "narrow" the stride, narrow
            it and then "repeat" frames, "loop" to the beginning, or "hold" the last frame.
        within: Where the clip may lie: in the person's "valid" frames, which is the default after
            `PickTrack`; "anywhere"; or on "annotated" frames alone, which `stride`, `short` and
            skipping then count. After `PickTrack` those are the person's. Otherwise they are the
            frames that are annotated for every object or, if there are none, for any.
        max_gap: Valid frames that are further apart than this lie in different segments.
        skip_frames: How many frames to leave unused at the start and at the end.
        keep_fraction: In place of `skip_frames`, the start and the end of the part to use, as
            fractions from 0 to 1.
        min_frames: A `Loader` leaves out videos with fewer frames than this.

    Examples:
        >>> stages.SampleClip(4, stride=3, start="first")(dataset[0])["video"].frame_indices
        array([0, 3, 6, 9])
        >>> stages.SampleClip(4, fps=12, start="first")(dataset[0])["video"].frame_indices
        array([0, 2, 4, 6])
    """

    num_frames: int
    _: KW_ONLY
    stride: int | None = None
    fps: float | None = None
    start: Literal["random", "first", "center", "spread"] = "random"
    clips: int | None = None
    overlap: bool = True
    short: Literal["narrow", "repeat", "loop", "hold", "drop"] = "drop"
    within: Literal["valid", "annotated", "anywhere"] | None = None
    max_gap: int = 6
    skip_frames: tuple[int, int] = (0, 0)
    keep_fraction: tuple[float, float] = (0.0, 1.0)
    min_frames: int = 1
    # Which of some frames would serve as a reference. See `steering.steered`.
    _references: Callable[[Sample, Indices], Indices] | None = field(
        default=None, init=False, repr=False, compare=False
    )
    # The frames in which the objects that are wanted can be found, if the clip must begin at one.
    _openings: Callable[[Sample], Indices] | None = field(
        default=None, init=False, repr=False, compare=False
    )

    phase = "lazy"
    edits_view = True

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
        if self._apart > 1 and self.short != "drop":
            raise UsageError('clips that must not overlap need the whole room: use short="drop".')
        if self.within is not None:
            check_choice("within", self.within, ("valid", "annotated", "anywhere"))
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
        return self._condition(0.499)  # Each time takes the nearest frame.

    def _condition(self, slack: float) -> str:
        text = f"frames >= {self._shortest_video}"
        if self.short == "drop" and self.fps:
            kept = self.keep_fraction[1] - self.keep_fraction[0]
            frames = f"frames * {kept}" if kept < 1 else f"frames - {sum(self.skip_frames)}"
            text += (
                f" and ({frames} - {1 + (kept < 1) - slack:g}) / fps >= {self._seconds - 1e-6:.6f}"
            )
        return text

    @property
    def _seconds(self) -> float:
        return (self.num_frames - 1) / (self.fps or 1)

    @property
    def _span(self) -> int:
        return (self.num_frames - 1) * (self.stride or 1) + 1

    @property
    def _apart(self) -> int:
        """How many clips need room of their own."""
        return 1 if self.overlap else self.clips or 1

    @property
    def _shortest_video(self) -> int:
        room = {"narrow": self.num_frames, "drop": 1 if self.fps else self._span}.get(self.short, 1)
        kept = self.keep_fraction[1] - self.keep_fraction[0]
        return max(self.min_frames, ceil(room * self._apart / kept - 1e-9) + sum(self.skip_frames))

    def _follows(self, is_decoded: bool) -> Mapping[str, str]:
        return {"track": "PickTrack"} if self.within == "valid" else {}

    def _precedes(self) -> Mapping[str, str]:
        return AFTER_SAMPLING

    @property
    def adds(self) -> Keys:
        return [IN_CLIPS] if self.clips else []

    def apply(self, sample: Sample) -> Sample:
        video: Video = sample["video"]
        if len(video) < self._shortest_video:
            raise Error(
                f"the clip needs a video of {self._shortest_video} frames, but it has "
                f"{len(video)}. {SKIP_REMEDY}"
            )
        places = np.arange(len(video))
        if self.within == "annotated":
            places = np.flatnonzero(np.isin(video.view.frames, annotated_frames(sample)))
            if not len(video := video[places]):
                raise Error(f"it has no annotated frames. {SKIP_REMEDY}")
        runs = [(0, len(video))]
        if "track" in sample and self.within in (None, "valid"):
            valid = np.isin(video.frame_indices, valid_in_any(followed_parts(sample)))
            runs = longest_segment(consecutive_runs(np.flatnonzero(valid)), self.max_gap)
        if not (room := self._room(runs)):
            raise Error(
                f"skipping leaves none of the {frame_count(runs)} frames that the clip could come "
                f"from. {SKIP_REMEDY}"
            )
        stretch = video[room.start : room.stop]
        clips = _Clips(self, len(stretch), stretch.times if self.fps else None, stretch.fps)
        if not clips.starts and self.short == "drop":
            raise Error(
                f"the clip does not fit in the {len(stretch)} frames that it could come from. "
                f"{SKIP_REMEDY} `short` has other policies."
            )
        generator, numbers = rng(sample, "SampleClip"), stretch.frame_indices
        firsts = self._firsts(clips, generator)
        positions = clips.at(firsts)
        better = positions[:0]
        if self._references and not len(self._references(sample, numbers[positions])):
            better = clips.showing(np.isin(numbers, self._references(sample, numbers)))
        elif self._openings and numbers[positions[0]] not in (openings := self._openings(sample)):
            better = clips.opening_with(np.isin(numbers, openings))
        if len(better) and self.start == "random":
            firsts[: self._apart] = generator.choice(better) + clips.spacing
            positions = clips.at(firsts)
        positions = places[room.start + positions]
        positions = positions.reshape(self.clips, -1) if self.clips else positions
        return selected(sample, positions, self.fps if clips.starts else None)

    def _room(self, runs: Runs) -> range:
        """From the first frame that skipping leaves of `runs` through the last."""
        count = frame_count(runs)
        low = floor(count * self.keep_fraction[0]) + self.skip_frames[0]
        high = floor(count * self.keep_fraction[1]) - self.skip_frames[1]
        return (
            range(nth_frame(runs, low), nth_frame(runs, high - 1) + 1) if low < high else range(0)
        )

    def _can_draw(
        self,
        length: int,
        times: Times | None,
        fps: float,
        wanted: NDArray[np.bool_],
        at_start: bool,
    ) -> bool:
        """Whether some draw from `length` frames has one of the `wanted`, perhaps `at_start`."""
        clips = _Clips(self, length, times, fps)
        if not clips.starts and self.short == "drop":
            return False
        if self.start == "random":
            return bool(len(clips.opening_with(wanted) if at_start else clips.showing(wanted)))
        positions = clips.at(self._firsts(clips, None))
        return bool(wanted[positions[:1] if at_start else positions].any())

    def _firsts(self, clips: "_Clips", generator: np.random.Generator | None) -> Indices:
        latest, count = max(0, clips.starts - 1), self.clips or 1
        if self.start == "random" and generator and clips.starts:
            if self._apart == 1:
                return np.array([generator.integers(clips.starts) for _ in range(count)])
            # Every arrangement is as likely as any other.
            marks = np.sort(generator.choice(latest + count, count, replace=False))
            return generator.permutation(marks - np.arange(count) + clips.spacing)
        if self.start in ("random", "first"):
            return np.zeros(count, np.int64)
        if count == 1:
            return np.array([latest // 2])
        return np.arange(count) * latest // (count - 1) + clips.spacing


class _Clips:
    """The clips that a stretch of frames has room for. With no `starts`, `short` makes one.

    Clips that must not overlap are counted as one block, in which they begin at `spacing`.
    """

    def __init__(self, stage: SampleClip, length: int, times: Times | None, fps: float) -> None:
        self._stage, self._length, self._times = stage, length, times
        starts, reach = length - stage._span + 1, stage._span
        if times is not None:
            starts, reach = self._by_time(times, fps)
        self.spacing = np.arange(stage._apart) * reach
        self.starts = max(0, starts - int(self.spacing[-1]))

    def _by_time(self, times: Times, fps: float) -> tuple[int, int]:
        """How many frames one clip can begin at, and the most that it reaches across."""
        stage = self._stage
        gaps = np.diff(times)
        if (gaps < 0).any():
            raise UsageError("SampleClip(fps=...) needs frames that are in order. Put it earlier.")
        self._period = float(np.median(gaps)) if gaps.any() else 1 / fps
        self._slack = 0.499 * self._period  # The nearest frame, but one shown for long is kept.
        starts = int(np.searchsorted(times, times[-1] - stage._seconds + self._slack, "right"))
        if stage._apart == 1 or not starts:
            return starts, 0
        ends = np.searchsorted(times, stage._seconds + times[:starts] + self._slack, "right")
        return starts, int((ends - np.arange(starts)).max())

    def at(self, firsts: Indices) -> Indices:
        """The positions of the clips that begin there, end to end."""
        stage, times = self._stage, self._times
        if not self.starts and stage.short not in ("loop", "hold"):
            return np.tile(self._squeezed(), len(firsts))
        if times is None:
            steps = (firsts[:, None] + np.arange(stage.num_frames) * (stage.stride or 1)).ravel()
            return (
                steps % self._length
                if stage.short == "loop"
                else np.minimum(steps, self._length - 1)
            )
        wanted = (np.arange(stage.num_frames) / (stage.fps or 1) + times[firsts, None]).ravel()
        if not self.starts and stage.short == "loop":
            wanted = (wanted + self._slack) % (times[-1] + self._period) - self._slack
        return np.maximum(np.searchsorted(times, wanted + self._slack, "right") - 1, 0)

    def showing(self, wanted: NDArray[np.bool_]) -> Indices:
        """The starts whose clips have one of the `wanted` positions."""
        starts = np.arange(max(1, self.starts))
        pieces = np.split(starts, range(_STARTS_AT_ONCE, len(starts), _STARTS_AT_ONCE))
        shown = (wanted[self.at((one[:, None] + self.spacing).ravel())] for one in pieces)
        width = len(self.spacing) * self._stage.num_frames
        return starts[np.concatenate([one.reshape(-1, width).any(axis=1) for one in shown])]

    def opening_with(self, wanted: NDArray[np.bool_]) -> Indices:
        """The starts that are among the `wanted` positions."""
        return np.flatnonzero(wanted[: max(1, self.starts)])

    def _squeezed(self) -> Indices:
        """Spread the clip over all there is."""
        count, available = self._stage.num_frames, self._length
        if available > count:
            return np.arange(count) * (available - 1) // max(1, count - 1)
        frames = np.arange(available)
        return np.repeat(frames, count // available + (frames < count % available))
