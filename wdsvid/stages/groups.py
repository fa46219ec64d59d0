"""Sampling for recognition and understanding: frames from all over a video."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray

from wdsvid.errors import SKIP_REMEDY, Error, UsageError, check_choice, check_integer
from wdsvid.samples.moving import selected
from wdsvid.samples.randomness import rng
from wdsvid.shards.format.sample import Sample
from wdsvid.stages.base import AFTER_SAMPLING, IN_CLIPS, BuiltIn, Keys
from wdsvid.view.numbering import Numbering
from wdsvid.view.video import Video

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class SampleGroups(BuiltIn):
    """Narrow `video` to clips of frames from groups, as TSN and its successors do for recognition.

    It comes before `Decode`, and the result has a first dimension of clips. Below, G is
    `num_groups`, f is `frames_per_group`, K is `clips`, M is the number of frames less
    (`consecutive` - 1), and D is max(0, M - Gf).

    | `method`  | `offsets`              | Clip k                                                |
    |-----------|------------------------|-------------------------------------------------------|
    | "uniform" | "stratified", "random" | The same f random offsets in each of G equal groups   |
    | "uniform" | "fixed"                | The middle of each group, moved by k - (K - 1) // 2   |
    | "dense"   | "stratified"           | A run from a start in the k-th of K shares of D       |
    | "dense"   | "random"               | A run from any start below D                          |
    | "dense"   | "fixed"                | A run from kD // (K - 1)                              |
    | "whole"   | Any                    | Every f-th frame, cut into as many clips of G as fit  |

    Args:
        num_groups: The number of groups in a clip.
        frames_per_group: The frames that are drawn from each group, or the step between frames, as
            the table says.
        clips: The number of clips. The method "whole" does not use it.
        method: "uniform" spreads a clip over the video. "dense" takes a run of G frames, f apart
            and modulo M. "whole" covers the video with clips.
        offsets: How the places are chosen: "stratified" or "random" for training, and "fixed" for
            evaluation.
        consecutive: How many frames must fit from each index on, for `AddFlow` or `AddRgbDiff`.
        modalities: Any of "rgb", "rgbdiff", "flow" and "sound". The frames of the first one count:
            flow has its own length, and rgbdiff has one frame fewer than the video.
        min_frames: A `Loader` leaves out videos with fewer frames than this.

    Examples:
        >>> pipeline = stages.Compose([stages.SampleGroups(4, offsets="fixed"), stages.Decode()])
        >>> pipeline(dataset[0])["frame_indices"]
        tensor([[ 9, 27, 45, 63]])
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

    phase = "lazy"
    edits_view = True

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

    @property
    def adds(self) -> Keys:
        return (IN_CLIPS,)

    def apply(self, sample: Sample) -> Sample:
        video: Video = sample["video"]
        media = video.media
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
        return selected(sample, numbering.to_stored(np.stack(clips)))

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
class SampleWindow(BuiltIn):
    """Narrow `video` to consecutive frames from a random start, or to a pair of those.

    It comes before `Decode`, and adds `anchor_indices`, which holds the source's number of the
    window's first frame, or of both frames of a pair.

    Args:
        num_frames: The longest window. A shorter video is taken whole, and so is any with None.
        pair: Whether to keep only two frames of the window, drawn from Beta(2, 1) and Beta(1, 2)
            and sorted. This also adds `pair_times`, their places in the window from 0 to 1.
    """

    num_frames: int | None = None
    _: KW_ONLY
    pair: bool = False

    phase = "lazy"
    edits_view = True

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

    @property
    def adds(self) -> Keys:
        return "anchor_indices", *["pair_times"] * self.pair

    def apply(self, sample: Sample) -> Sample:
        video, generator = sample["video"], rng(sample, "SampleWindow")
        count = min(self.num_frames or len(video), len(video))
        if count <= self.pair:
            raise Error(f"it has too few frames ({count}). {SKIP_REMEDY}")
        start = int(generator.integers(len(video) - count + 1))
        window = np.arange(start, start + count)
        if self.pair:
            draws = generator.beta(2, 1), generator.beta(1, 2)
            positions = sorted(min(count - 1, int(draw * count)) for draw in draws)
            window = window[positions]
            sample["pair_times"] = (np.array(positions) / (count - 1)).astype(np.float32)
        sample["anchor_indices"] = video.frame_indices[window[: 1 + self.pair]]
        return selected(sample, window)


@dataclass(frozen=True)
class SampleFrames(BuiltIn):
    """Narrow `video` to frames that are spread evenly from its first to its last.

    This is how video-language models take them. It comes before `Decode`. Give either `num_frames`
    or `fps`.

    Args:
        num_frames: How many frames to take. A video with fewer repeats some.
        fps: How many frames to take for each second, but no more than the video has.
        min_frames: With `fps`, the fewest frames to take, if the video has them.
        max_frames: With `fps`, the most frames to take.
        multiple_of: With `fps`, the count is rounded down to a multiple of this, though not to 0.

    Examples:
        These settings choose the frames that qwen-vl-utils does.

        >>> stage = stages.SampleFrames(fps=2, min_frames=4, max_frames=768, multiple_of=2)
        >>> stage(dataset[0])["video"].frame_indices.tolist()
        [0, 14, 28, 43, 57, 71]
    """

    num_frames: int | None = None
    _: KW_ONLY
    fps: float | None = None
    min_frames: int = 1
    max_frames: int | None = None
    multiple_of: int = 1

    phase = "lazy"
    edits_view = True

    def __post_init__(self) -> None:
        check_integer("min_frames", self.min_frames)
        check_integer("multiple_of", self.multiple_of)
        if self.max_frames is not None:
            check_integer("max_frames", self.max_frames, max(self.min_frames, self.multiple_of))
        if (self.num_frames is None) == (self.fps is None):
            raise UsageError("give SampleFrames either num_frames or fps.")
        if self.num_frames is not None:
            check_integer("num_frames", self.num_frames)
            if self.num_frames % self.multiple_of or not (
                self.min_frames <= self.num_frames <= (self.max_frames or np.inf)
            ):
                raise UsageError("num_frames contradicts the limits. Those are for use with fps.")
        elif not 0 < (self.fps or 0) < np.inf:
            raise UsageError(f"fps is {self.fps!r}; give a number above 0.")

    def _precedes(self) -> Mapping[str, str]:
        return AFTER_SAMPLING

    def apply(self, sample: Sample) -> Sample:
        video: Video = sample["video"]
        if not len(video):
            raise Error("its view has no frames. Check the stage that chose them.")
        count = self.num_frames or self._count(video)
        return selected(sample, torch.linspace(0, len(video) - 1, count).round().long().numpy())

    def _count(self, video: Video) -> int:
        step, spanned = self.multiple_of, int(np.ptp(video.view.frames)) + 1
        wanted = max(spanned / video.fps * (self.fps or 0), -(-self.min_frames // step) * step)
        return max(step, int(min(wanted, self.max_frames or np.inf, len(video)) // step) * step)
