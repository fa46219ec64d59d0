"""Reference frames of the chosen person, and face crops from them."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial, reduce

import numpy as np
from numpy.typing import NDArray

from wdsvid.errors import SKIP_REMEDY, Error, UsageError, check_integer, check_pair
from wdsvid.fields.pixels import Portraits
from wdsvid.samples.people import followed_parts, head_parts
from wdsvid.samples.randomness import rng
from wdsvid.samples.state import change_state
from wdsvid.shards.format.sample import Sample
from wdsvid.stages.base import REFERENCES_PICKED, BuiltIn, Keys
from wdsvid.view.video import Video
from wdsvid.view.view import View

Indices = NDArray[np.int64]
Rectangle = tuple[int, int, int, int]

_TIERS = (0.95, 0.94, 0.93, 0.92, 0.91, 0.90)
_PADDING = -1


@dataclass(frozen=True)
class PickReferences(BuiltIn):
    """Pick reference frames, in which the chosen person is detected with confidence.

    It comes between `PickTrack` and `Decode`, and after the sampling. A candidate is a frame of the
    clip in which all the person's chosen parts are valid and the head or face has a box. A `Loader`
    and the presets draw only clips that have one. Where frames are chosen by something other than
    one `SampleClip` and hold no candidate, a `Loader` picks from outside them.

    Each pick is drawn from the best tier of the candidates that are at least `min_distance` from
    all earlier picks, or from any unused candidate if none is that far. The best tier is the frames
    whose face and head confidences both exceed the first of 0.95, 0.94, ... 0.90 that admits any.

    Args:
        count: How many frames to pick: a number, or an inclusive range to draw it from.
        min_distance: How many frames apart the picks should be.
        outside_clip: Whether to pick from before or after the clip. When those frames run out, the
            picks come from between its frames, and then from the clip itself. The control frame
            then has no special place.
        control_first: Whether the first pick is the head's control frame, even outside the clip, if
            that has a box.
        output: The key that gets the source's frame numbers, as int64, in the order in which they
            were picked. It is padded with -1 to the largest count.
    """

    count: int | tuple[int, int] = (1, 5)
    _: KW_ONLY
    min_distance: int = 3
    outside_clip: bool = False
    control_first: bool = True
    output: str = "reference_indices"
    # Whether a stage that cannot be steered chose the clip. See `steering.steered`.
    _may_leave_clip: bool = field(default=False, init=False, repr=False, compare=False)

    phase = "lazy"

    def __post_init__(self) -> None:
        if isinstance(self.count, Sequence):
            check_pair("count", self.count)
        fewest, most = self._counts
        check_integer("the smallest count", fewest)
        check_integer("the largest count", most, fewest)
        check_integer("min_distance", self.min_distance, 0)

    @property
    def _counts(self) -> tuple[int, int]:
        if isinstance(self.count, Sequence):
            return self.count[0], self.count[1]
        return self.count, self.count

    def _follows(self, is_decoded: bool) -> Mapping[str, str]:
        return {"track": "PickTrack"}

    @property
    def adds(self) -> Keys:
        return self.output, REFERENCES_PICKED

    def apply(self, sample: Sample) -> Sample:
        generator = rng(sample, "PickReferences")
        fewest, most = self._counts
        count = int(generator.integers(fewest, most + 1))
        pools = self._pools(sample)
        if not any(len(pool) for pool in pools):
            raise Error(
                f"person {sample['track'].id} has no frame in the clip with "
                f"{' and '.join(followed_parts(sample))} valid and a box, so there is no reference "
                f"frame. {SKIP_REMEDY}"
            )
        picks = self._control_frame(sample)
        for pool in pools:
            parts = head_parts(sample).values()
            confidences = np.min([part.confidences(pool) for part in parts], axis=0)
            while len(picks) < count and (unused := ~np.isin(pool, picks)).any():
                far = (np.abs(pool[:, None] - np.array(picks)) >= self.min_distance).all(axis=1)
                choices = _best_tier(unused & far, confidences) if (unused & far).any() else unused
                picks.append(int(generator.choice(pool[choices])))
        sample[self.output] = np.array(picks + [_PADDING] * (most - len(picks)), np.int64)
        change_state(sample, has_references=True)
        return sample

    def _pools(self, sample: Sample) -> list[Indices]:
        """The candidates, in groups. A group is used only when those before it have run out."""
        clip = sample["video"].frame_indices
        frames = reference_frames(sample, None if self.outside_clip else clip)
        if self._may_leave_clip and not len(frames):
            frames = reference_frames(sample, None)
        inside, beyond = np.isin(frames, clip), (frames < clip.min()) | (frames > clip.max())
        return [frames[beyond], frames[~beyond & ~inside], frames[inside]]

    def _control_frame(self, sample: Sample) -> list[int]:
        frame = next(iter(head_parts(sample).values())).control_frame
        if frame is None or self.outside_clip or not self.control_first:
            return []
        return [] if np.isnan(reference_boxes(sample, np.array([frame]))).any() else [frame]


def _best_tier(allowed: NDArray[np.bool_], confidences: NDArray[np.float64]) -> NDArray[np.bool_]:
    tiers = (allowed & (confidences > threshold) for threshold in _TIERS)
    return next((tier for tier in tiers if tier.any()), allowed)


def reference_frames(sample: Sample, among: Indices | None) -> Indices:
    """The frames in which all the followed parts are valid, and the head or face has a box."""
    valid = (part.valid_frames for part in followed_parts(sample).values())
    frames = reduce(partial(np.intersect1d, assume_unique=True), valid)
    if among is not None:
        frames = frames[np.isin(frames, among)]
    return np.asarray(frames[~np.isnan(reference_boxes(sample, frames)[:, 0])])


def reference_boxes(sample: Sample, frames: Indices) -> NDArray[np.float64]:
    """Each frame's head box, else its face box, else NaN."""
    boxes = np.full((len(frames), 4), np.nan)
    for part in head_parts(sample).values():
        missing = np.isnan(boxes[:, 0])
        boxes[missing] = part.boxes(frames[missing])
    return boxes


@dataclass(frozen=True)
class CropFaces(BuiltIn):
    """Cut squares around the head in each reference frame.

    It comes between `PickReferences` and `Decode`. It uses the head's box, or else the face's. The
    squares come from the full-size source, whatever is done to the clip, and are resized with
    Lanczos. Each output is uint8 (references, 3, size, size), with zeros where the references are
    padded.

    Args:
        size: The side of the squares, in pixels.
        references: The key that holds the frame numbers, which is the `output` of `PickReferences`.
        expanded: The key for squares that add a fifth of the tight side all round. None leaves them
            out.
        tight: The key for squares whose side is the box's longer one. None leaves them out.

    Examples:
        >>> person = [stages.PickTrack(), stages.SampleClip(16), stages.PickReferences((1, 3))]
        >>> pipeline = stages.Compose([*person, stages.CropFaces(112), stages.Decode()])
        >>> pipeline(dataset[0])["faces"].shape
        torch.Size([3, 3, 112, 112])
    """

    size: int = 480
    _: KW_ONLY
    references: str = "reference_indices"
    expanded: str | None = "faces"
    tight: str | None = "tight_faces"

    phase = "lazy"

    def __post_init__(self) -> None:
        check_integer("size", self.size)
        if self.expanded == self.tight:
            raise UsageError("give CropFaces different names for `expanded` and `tight`.")

    def _follows(self, is_decoded: bool) -> Mapping[str, str]:
        return {self.references: "PickReferences", "track": "PickTrack"}

    @property
    def adds(self) -> Keys:
        return [name for name in (self.expanded, self.tight) if name]

    def apply(self, sample: Sample) -> Sample:
        media = sample["video"].media
        whole = View.whole(media).geometry
        # The squares are to look square, so pixels that are not are corrected first.
        square = whole.resized(round(whole.width * whole.pixel_aspect), whole.height)
        stretch = np.array([square.x.scale, 1] * 2)

        def views(frame: int) -> list[Video | None]:
            if frame == _PADDING:
                return [None, None]
            box = reference_boxes(sample, np.array([frame]))[0] * stretch
            if np.isnan(box).any():
                raise Error(f"frame {frame} has no box to crop. Choose frames with PickReferences.")
            rectangles = face_squares(box.tolist(), square.width, square.height)
            windows = (square.window(x1, y1, x2 - x1, y2 - y1) for x1, y1, x2, y2 in rectangles)
            return [
                Video.of(media, View(np.array([frame]), w.resized(self.size, self.size)))
                for w in windows
            ]

        pairs = [views(int(frame)) for frame in sample[self.references]]
        for which, name in enumerate((self.tight, self.expanded)):
            if name:
                sample[name] = Portraits(tuple(pair[which] for pair in pairs), self.size)
        return sample


def face_squares(box: Sequence[float], width: int, height: int) -> tuple[Rectangle, Rectangle]:
    """The tight and the expanded rectangle around a box, as (left, top, right, bottom)."""
    x1, y1, x2, y2 = map(int, box)
    side = max(x2 - x1, y2 - y1, 1)

    def ends(a: int, b: int, extent: int) -> tuple[int, int]:
        begin = max(0, min((a + b) // 2 - side // 2, extent - side))
        return begin, min(extent, begin + side)

    (left, right), (top, bottom) = ends(x1, x2, width), ends(y1, y2, height)
    margin = side // 5
    x, y = max(0, left - margin), max(0, top - margin)
    grown = min(min(width, right + margin) - x, min(height, bottom + margin) - y)
    return (left, top, right, bottom), (x, y, x + grown, y + grown)
