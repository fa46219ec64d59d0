"""Resizing, cropping and flipping. Before `Decode` these only edit the view."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from fractions import Fraction
from itertools import product
from math import ceil, floor, inf, log, prod, sqrt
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
from wdsvid.samples.moving import frames_in, geometry_of
from wdsvid.samples.randomness import rng
from wdsvid.samples.subject import follow, loses, subject_boxes
from wdsvid.shards.format.sample import Sample
from wdsvid.stages.base import HAS_CLIP, OBJECTS_PICKED, BuiltIn, describe
from wdsvid.stages.functional import crop, flip, resize
from wdsvid.view.geometry import has_area

Crop = Literal["center", "random", "subject"]


class _GeometryStage(BuiltIn):
    needs = ("video",)
    edits_view = True

    def _check_place(self, keys: set[str], to_come: set[str] | None = None) -> None:
        keys = keys | {"track"} if OBJECTS_PICKED in keys else keys  # They are a subject too.
        super()._check_place(keys | {"video"} if HAS_CLIP in keys else keys, to_come)

    def _cut(self, sample: Sample, width: int, height: int, where: Crop | None) -> Sample:
        geometry = geometry_of(sample)
        spare_x, spare_y = geometry.width - width, geometry.height - height
        if spare_x < 0 or spare_y < 0:
            raise Error(
                f"{self._name} cannot cut {width}x{height} from frames of "
                f"{geometry.width}x{geometry.height}. Put a Resize before it."
            )
        left, top = round(spare_x / 2), round(spare_y / 2)
        if where == "random":
            left, top = rng(sample, self._name).integers([spare_x + 1, spare_y + 1])
        if not (spare_x or spare_y):
            return sample
        if where == "random" or (boxes := subject_boxes(sample)) is None:
            return _window(sample, left, top, width, height)
        cut = geometry.window(left, top, width, height)
        if where == "subject" or (where is None and loses(boxes, geometry, cut)):
            corners = follow(boxes, geometry, width, height, prod(frames_in(sample)[:-1]))
            return crop(sample, np.hstack([corners, np.add(corners, (width, height))]))
        if where == "center":
            before, after = (
                np.count_nonzero(has_area(g.map_boxes(boxes))) for g in (geometry, cut)
            )
            if 2 * after < before:
                warnings.warn(
                    f"{describe(sample)}: the centre crop cuts the chosen person out of most "
                    'frames. Use crop="subject" or SubjectCrop to keep them in view.',
                    stacklevel=1,
                )
        return _window(sample, left, top, width, height)


def _window(sample: Sample, left: int, top: int, width: int, height: int) -> Sample:
    return crop(sample, (left, top, left + width, top + height))


def _shown_size(sample: Sample) -> tuple[int, int]:
    """Width and height, in pixels that are square."""
    geometry = geometry_of(sample)
    return max(1, round(geometry.width * geometry.pixel_aspect)), geometry.height


@dataclass(frozen=True)
class Resize(_GeometryStage):
    """Scale the picture, and every field with it, before or after `Decode`.

    Give the size in one of three ways: as `height` and `width`, as `short_side`, or as an area with
    `max_pixels`, `min_pixels` and `multiple_of`. An area keeps the proportions as nearly as such
    sides allow. Its sizes are those of qwen-vl-utils, except that the latter leaves non-square
    pixels uncorrected.

    Resizing is bilinear with antialiasing, and corrects non-square pixels. Masks are scaled in the
    same way and then rounded.

    Args:
        height: The height of the result, in pixels.
        width: The width of the result, in pixels.
        fit: "cover" fills the frame and cuts off the excess. "letterbox" fits the picture inside
            the frame and pads it with zeros. "stretch" changes its proportions, and a side that is
            left out then stays as it is.
        crop: What "cover" keeps: the "center", a "random" place, or the chosen "subject", as
            `SubjectCrop` does. By default it is the centre, unless that cuts away over half of the
            chosen person in some frame.
        short_side: The length of the shorter side, with the proportions kept. A pair, such as
            (256, 320), is an inclusive range to draw it from.
        max_pixels: The most pixels that a frame may have.
        min_pixels: The fewest pixels that a frame may have.
        multiple_of: A number that divides both sides.

    Examples:
        >>> def size(stage):
        ...     video = stage(dataset[0])["video"]
        ...     return video.height, video.width
        >>> size(stages.Resize(160, 240)), size(stages.Resize(short_side=108))
        ((160, 240), (108, 192))
        >>> size(stages.Resize(max_pixels=50_000, multiple_of=28))
        (140, 280)
    """

    height: int | None = None
    width: int | None = None
    _: KW_ONLY
    fit: Literal["cover", "letterbox", "stretch"] = "cover"
    crop: Crop | None = None
    short_side: int | tuple[int, int] | None = None
    max_pixels: int | None = None
    min_pixels: int = 0
    multiple_of: int = 1

    def __post_init__(self) -> None:
        check_choice("fit", self.fit, ("cover", "letterbox", "stretch"))
        check_choice(
            "crop", "center" if self.crop is None else self.crop, ("center", "random", "subject")
        )
        if self._is_by_area:
            self._check_area()
        elif self.short_side is None:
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

    @property
    def _is_by_area(self) -> bool:
        return (self.max_pixels, self.min_pixels, self.multiple_of) != (None, 0, 1)

    def _check_area(self) -> None:
        if {self.height, self.width, self.crop} != {None} or self.short_side or self.fit != "cover":
            raise UsageError("give Resize max_pixels, min_pixels and multiple_of with no size.")
        check_integer("multiple_of", self.multiple_of)
        check_integer("min_pixels", self.min_pixels, 0)
        if self.max_pixels is not None:
            check_integer("max_pixels", self.max_pixels, max(self.min_pixels, self.multiple_of**2))

    def _follows(self, is_decoded: bool) -> Mapping[str, str]:
        return _needs_person(is_decoded) if self.crop == "subject" else {}

    def apply(self, sample: Sample) -> Sample:
        if self._is_by_area:
            return resize(sample, *self._within_area(*_shown_size(sample)[::-1]))
        geometry, side = geometry_of(sample), self.short_side
        if isinstance(side, Sequence):
            side = int(rng(sample, "Resize").integers(side[0], side[1] + 1))
        width, height = self.width or side or 0, self.height or side or 0
        if self.fit == "stretch":
            return resize(sample, height or geometry.height, width or geometry.width)
        shown = geometry.width * geometry.pixel_aspect, Fraction(geometry.height)
        ratio = (min if self.fit == "letterbox" else max)(width / shown[0], height / shown[1])
        across, down = (max(1, floor(length * ratio)) for length in shown)
        sample = resize(sample, down, across)
        if self.short_side:
            return sample
        if self.fit == "cover":
            return self._cut(sample, width, height, self.crop)
        return _window(sample, -((width - across) // 2), -((height - down) // 2), width, height)

    def _within_area(self, height: int, width: int) -> list[int]:
        step, most = self.multiple_of, self.max_pixels or inf
        steps = [max(1, round(side / step)) for side in (height, width)]
        if prod(steps) * step**2 > most:
            shrinking = sqrt(height * width / most)
            steps = [max(1, floor(side / shrinking / step)) for side in (height, width)]
            # A sliver, whose short side cannot shrink, must lose more of its long one.
            steps = [min(count, int(most // step**2)) for count in steps]
        elif prod(steps) * step**2 < self.min_pixels:
            growth = sqrt(self.min_pixels / (height * width))
            steps = [ceil(side * growth / step) for side in (height, width)]
        return [count * step for count in steps]


@dataclass(frozen=True)
class _Crop(_GeometryStage):
    height: int
    width: int

    _crop: ClassVar[Crop]

    def __post_init__(self) -> None:
        check_integer("height", self.height)
        check_integer("width", self.width)

    def apply(self, sample: Sample) -> Sample:
        return self._cut(sample, self.width, self.height, self._crop)


class CenterCrop(_Crop):
    """Cut a window from the middle of the picture, before or after `Decode`.

    It warns, naming the sample, if it cuts the chosen person out of most frames. A picture that is
    smaller than the window is an error.

    Args:
        height: The height of the window, in pixels.
        width: The width of the window, in pixels.
    """

    _crop = "center"


class RandomCrop(_Crop):
    """Cut a window at one random place for the whole clip, before or after `Decode`.

    A picture that is smaller than the window is an error.

    Args:
        height: The height of the window, in pixels.
        width: The width of the window, in pixels.
    """

    _crop = "random"


class SubjectCrop(_Crop):
    """Cut a window that keeps the chosen person's head in view, before or after `Decode`.

    It follows `PickTrack`, or `PickObjects`, where the box around all the chosen objects stands for
    the person. Within each clip the window pans smoothly, if a still one cannot hold them. A
    picture that is smaller than the window is an error.

    Args:
        height: The height of the window, in pixels.
        width: The width of the window, in pixels.
    """

    _crop = "subject"

    def _follows(self, is_decoded: bool) -> Mapping[str, str]:
        return _needs_person(is_decoded)


@dataclass(frozen=True)
class MultiScaleCrop(_GeometryStage):
    """Cut one of ten shapes at one of 13 places, and resize it to a square, as TSN does.

    It draws once for the clip, and works before or after `Decode`.

    Args:
        size: The side of the result, in pixels.
    """

    size: int = 224

    _SCALES = (1, 0.875, 0.75, 0.66)
    _PLACES = (*product((0, 2, 4), repeat=2), *product((1, 3), repeat=2))  # In quarters.

    def __post_init__(self) -> None:
        check_integer("size", self.size)

    def apply(self, sample: Sample) -> Sample:
        generator, shown = rng(sample, "MultiScaleCrop"), _shown_size(sample)
        sides = [max(1, int(min(shown) * scale)) for scale in self._SCALES]
        sides = [self.size if abs(side - self.size) < 3 else side for side in sides]
        pairs = [(sides[i], sides[j]) for i, j in product(range(4), repeat=2) if abs(i - j) <= 1]
        width, height = map(min, pairs[generator.integers(len(pairs))], shown)
        across, down = self._PLACES[generator.integers(len(self._PLACES))]
        left, top = across * ((shown[0] - width) // 4), down * ((shown[1] - height) // 4)
        cut = _window(resize(sample, shown[1], shown[0]), left, top, width, height)
        return resize(cut, self.size, self.size)


@dataclass(frozen=True)
class RandomResizedCrop(_GeometryStage):
    """Cut a random box, drawn as torchvision draws it, and resize it.

    It draws once for the clip, and works before or after `Decode`.

    Args:
        size: The size of the result: one side, or height and width.
        scale: The least and the greatest share of the picture's area that the box may have.
        ratio: The least and the greatest ratio of the box's width to its height.
    """

    size: int | tuple[int, int]
    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)

    _TRIES = 10

    def __post_init__(self) -> None:
        if isinstance(self.size, Sequence):
            check_pair("size", self.size)
        for side in self._sides:
            check_integer("size", side)
        for name, pair in {"scale": self.scale, "ratio": self.ratio}.items():
            check_pair(name, pair)
            if not 0 < pair[0] <= pair[1] < inf:
                raise UsageError(f"{name} is {pair!r}; give the least and the most, above 0.")

    @property
    def _sides(self) -> Sequence[int]:
        return self.size if isinstance(self.size, Sequence) else (self.size, self.size)

    def apply(self, sample: Sample) -> Sample:
        generator, shown = rng(sample, "RandomResizedCrop"), _shown_size(sample)
        cut = _window(resize(sample, shown[1], shown[0]), *self._box(generator, *shown))
        return resize(cut, *self._sides)

    def _box(
        self, generator: np.random.Generator, across: int, down: int
    ) -> tuple[int, int, int, int]:
        for _ in range(self._TRIES):
            area = across * down * generator.uniform(*self.scale)
            ratio = np.exp(generator.uniform(log(self.ratio[0]), log(self.ratio[1])))
            width, height = round(sqrt(area * ratio)), round(sqrt(area / ratio))
            if 0 < width <= across and 0 < height <= down:
                left, top = generator.integers([across - width + 1, down - height + 1])
                return left, top, width, height
        width = max(1, min(across, round(down * self.ratio[1])))
        height = max(1, min(down, round(across / self.ratio[0])))
        return (across - width) // 2, (down - height) // 2, width, height


@dataclass(frozen=True)
class RandomFlip(_GeometryStage):
    """Sometimes mirror the whole clip left to right, before or after `Decode`.

    Every field is mirrored with it, and a track's left and right keypoints change places.

    Args:
        probability: The chance that a clip is mirrored, from 0 to 1.
    """

    probability: float = 0.5

    def __post_init__(self) -> None:
        check_probability("probability", self.probability)

    def apply(self, sample: Sample) -> Sample:
        is_flipped = rng(sample, "RandomFlip").random() < self.probability
        return flip(sample) if is_flipped else sample


def _needs_person(is_decoded: bool) -> Mapping[str, str]:
    return {"boxes" if is_decoded else "track": "PickTrack"}
