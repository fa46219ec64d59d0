"""Resizing, cropping and flipping. Before `Decode` these only edit the view."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from fractions import Fraction
from itertools import product
from math import floor
from typing import ClassVar, Literal

import numpy as np

from wdsvid.errors import (
    Error,
    UsageError,
    check_choice,
    check_integer,
    check_pair,
    check_probability,
)
from wdsvid.samples.randomness import rng
from wdsvid.shards.format.sample import Sample
from wdsvid.stages.base import Stage, describe
from wdsvid.stages.clips import join_clips, stack_clips
from wdsvid.stages.decoded_geometry import apply_geometry, geometry_of
from wdsvid.stages.subject import follow, loses, subject_boxes
from wdsvid.view.geometry import Geometry, has_area
from wdsvid.view.video import Video, parts_of, view_of

Crop = Literal["center", "random", "subject"]


class _GeometryStage(Stage):
    def _edit(self, geometry: Geometry, sample: Sample) -> Geometry:
        raise NotImplementedError

    def _inputs(self) -> tuple[str, ...]:
        return ("video",)

    def _apply(self, sample: Sample) -> None:
        if isinstance(sample["video"], Video):
            media, indices, geometry = parts_of(sample["video"])
            if not geometry.width:
                raise Error(
                    f"it has only sound, so {self._name} cannot apply. Leave the stage out."
                )
            sample["video"] = view_of(media, indices, self._edit(geometry, sample))
        else:
            join_clips(sample)
            apply_geometry(self._edit(geometry_of(sample), sample), sample)
            stack_clips(sample)

    def _cut(
        self, geometry: Geometry, sample: Sample, width: int, height: int, crop: Crop | None
    ) -> Geometry:
        spare_x, spare_y = geometry.width - width, geometry.height - height
        if spare_x < 0 or spare_y < 0:
            raise Error(
                f"{self._name} cannot cut {width}x{height} from frames of "
                f"{geometry.width}x{geometry.height}. Put a Resize before it."
            )
        if crop == "random":
            left, top = rng(sample, self._name).integers([spare_x + 1, spare_y + 1])
            return geometry.window(left, top, width, height)
        boxes = subject_boxes(sample)
        cut = geometry.window(round(spare_x / 2), round(spare_y / 2), width, height)
        if boxes is None or not (spare_x or spare_y):
            return cut
        if crop == "subject" or (crop is None and loses(boxes, geometry, cut)):
            return geometry.window(*follow(boxes, geometry, width, height), width, height)
        if crop == "center":
            before, after = (
                np.count_nonzero(has_area(g.map_boxes(boxes))) for g in (geometry, cut)
            )
            if 2 * after < before:
                warnings.warn(
                    f"{describe(sample)}: the centre crop cuts the chosen person out of most "
                    'frames. Use crop="subject" or SubjectCrop to keep them in view.',
                    stacklevel=1,
                )
        return cut


@dataclass(frozen=True)
class Resize(_GeometryStage):
    """Scale to `height` by `width`, or so that the shorter side is `short_side`, or drawn from it.

    "cover" fills the frame and cuts off the excess, where `crop` says: by default in the
    centre, unless that would lose the chosen person. "letterbox" fits the picture inside the frame
    and pads it with zeros. "stretch" changes its proportions.
    """

    height: int | None = None
    width: int | None = None
    _: KW_ONLY
    fit: Literal["cover", "letterbox", "stretch"] = "cover"
    crop: Crop | None = None
    short_side: int | tuple[int, int] | None = None

    def __post_init__(self) -> None:
        check_choice("fit", self.fit, ("cover", "letterbox", "stretch"))
        check_choice(
            "crop", "center" if self.crop is None else self.crop, ("center", "random", "subject")
        )
        if self.short_side is None:
            given = {"height": self.height, "width": self.width}
            if None in given.values() and self.fit != "stretch":
                raise UsageError("give Resize both height and width, or short_side.")
            for name, value in given.items():
                if value is not None or self.fit != "stretch" or not any(given.values()):
                    check_integer(name, value)
        elif (self.height, self.width, self.fit) != (None, None, "cover"):
            raise UsageError("give Resize either short_side, or height, width and fit.")
        elif isinstance(self.short_side, Sequence):
            check_pair("short_side", self.short_side)
            check_integer("the smallest short_side", self.short_side[0])
            check_integer("the largest short_side", self.short_side[1], self.short_side[0])
        else:
            check_integer("short_side", self.short_side)
        if self.crop not in (None, "center") and (self.fit != "cover" or self.short_side):
            raise UsageError('Resize crops only with fit="cover" and a height and width.')

    def _needs(self, decoded: bool) -> Mapping[str, str]:
        return _needs_person(decoded) if self.crop == "subject" else {}

    def _edit(self, geometry: Geometry, sample: Sample) -> Geometry:
        side = self.short_side
        if isinstance(side, Sequence):
            side = int(rng(sample, "Resize").integers(side[0], side[1] + 1))
        width, height = self.width or side or 0, self.height or side or 0
        if self.fit == "stretch":
            width, height = width or geometry.width, height or geometry.height
            return geometry.resized(width, height)
        shown = geometry.width * geometry.pixel_aspect, Fraction(geometry.height)
        ratio = (min if self.fit == "letterbox" else max)(width / shown[0], height / shown[1])
        scaled = geometry.resized(*(max(1, floor(length * ratio)) for length in shown))
        if self.short_side:
            return scaled
        if self.fit == "cover":
            return self._cut(scaled, sample, width, height, self.crop)
        left, top = (width - scaled.width) // 2, (height - scaled.height) // 2
        return scaled.window(-left, -top, width, height)


@dataclass(frozen=True)
class _Crop(_GeometryStage):
    height: int
    width: int

    _crop: ClassVar[Crop]

    def __post_init__(self) -> None:
        check_integer("height", self.height)
        check_integer("width", self.width)

    def _edit(self, geometry: Geometry, sample: Sample) -> Geometry:
        return self._cut(geometry, sample, self.width, self.height, self._crop)


class CenterCrop(_Crop):
    """Cut `height` by `width` from the middle."""

    _crop = "center"


class RandomCrop(_Crop):
    """Cut `height` by `width` at one random place, the same in every frame."""

    _crop = "random"


class SubjectCrop(_Crop):
    """Cut `height` by `width` around the chosen person. The window pans only if it has to."""

    _crop = "subject"

    def _needs(self, decoded: bool) -> Mapping[str, str]:
        return _needs_person(decoded)


@dataclass(frozen=True)
class MultiScaleCrop(_GeometryStage):
    """Cut one of a few sizes, at one of 13 places, and resize it to `size` square, as TSN does."""

    size: int = 224

    _SCALES = (1, 0.875, 0.75, 0.66)
    _PLACES = (*product((0, 2, 4), repeat=2), *product((1, 3), repeat=2))  # In quarters.

    def __post_init__(self) -> None:
        check_integer("size", self.size)

    def _edit(self, geometry: Geometry, sample: Sample) -> Geometry:
        generator = rng(sample, "MultiScaleCrop")
        shown = round(geometry.width * geometry.pixel_aspect), geometry.height
        sides = [max(1, int(min(shown) * scale)) for scale in self._SCALES]
        sides = [self.size if abs(side - self.size) < 3 else side for side in sides]
        pairs = [(sides[i], sides[j]) for i, j in product(range(4), repeat=2) if abs(i - j) <= 1]
        width, height = map(min, pairs[generator.integers(len(pairs))], shown)
        across, down = self._PLACES[generator.integers(len(self._PLACES))]
        left, top = across * ((shown[0] - width) // 4), down * ((shown[1] - height) // 4)
        return (
            geometry.resized(*shown).window(left, top, width, height).resized(self.size, self.size)
        )


@dataclass(frozen=True)
class RandomFlip(_GeometryStage):
    """Mirror the whole clip left to right, with `probability`."""

    probability: float = 0.5

    def __post_init__(self) -> None:
        check_probability("probability", self.probability)

    def _edit(self, geometry: Geometry, sample: Sample) -> Geometry:
        is_flipped = rng(sample, "RandomFlip").random() < self.probability
        return geometry.flipped() if is_flipped else geometry


def _needs_person(decoded: bool) -> Mapping[str, str]:
    return {"boxes" if decoded else "track": "PickTrack"}
