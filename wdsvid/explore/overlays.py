"""Drawing annotations, timelines, flow and spectrograms."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from math import tau
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageColor, ImageDraw, ImageFont, ImageOps

from wdsvid.annotations.tracks import consecutive_runs
from wdsvid.errors import UsageError, check_integer

Pixels = NDArray[np.uint8]

PAPER, INK = "#16181d", "#e8eaed"
_COLOURS = ("#ff4fa3", "#2ee6a8", "#ffc53d", "#4db5ff", "#c58bff", "#ff8a4d", "#b4e639", "#3de0e6")
_KEYPOINT_COLOURS = ((255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 0), (255, 0, 255))
_ROW, _MOST_ROWS, _NAME_WIDTH = 14, 12, 62
_MOST_TINTED = 0.04  # Of the picture. A tint over more would pass for the thing's own colour.


@dataclass(frozen=True)
class Mark:
    """One part of one object in one frame."""

    number: int  # It chooses the colour.
    name: str
    box: Sequence[float] | None
    mask: Pixels | None
    is_control: bool = False
    keypoints: NDArray[Any] | None = None  # (K, 2), or with a third number that is above 0 if seen.


@dataclass(frozen=True)
class Timeline:
    """Of the source's `frames`: each part's valid and control frames, and those `shown`."""

    frames: int
    rows: Sequence[tuple[str, NDArray[np.int64], int | None]]
    shown: NDArray[np.int64]

    def draw(self, width: int, cursor: int | None = None) -> Image.Image:
        rows = [*self.rows[:_MOST_ROWS], ("shown", self.shown, None)]
        image = Image.new("RGB", (width, _ROW * len(rows) + 4), PAPER)
        pen, length = ImageDraw.Draw(image), max(1, width - _NAME_WIDTH - 4)

        def across(frame: float) -> float:
            return _NAME_WIDTH + frame * length / self.frames

        for number, (name, frames, control) in enumerate(rows):
            top, colour = 4 + number * _ROW, colour_of(number) if number < len(rows) - 1 else INK
            pen.text((3, top - 2), name[:10], colour, font())
            pen.line((across(0), top + 4, across(self.frames), top + 4), "#4a4f59")
            for start, stop in consecutive_runs(np.unique(frames)):
                left, right = across(start), across(stop) - 1
                pen.rectangle((left, top + 1, max(left, right), top + 7), colour)
            if control is not None:
                pen.regular_polygon((across(control + 0.5), top + 4, 6), 4, 45, "white", PAPER)
        if cursor is not None:
            pen.line((across(cursor + 0.5), 0, across(cursor + 0.5), image.height), "#ff3b30", 2)
        return image


@cache
def font() -> Any:
    return ImageFont.load_default(11)


def colour_of(number: int) -> str:
    return _COLOURS[number % len(_COLOURS)]


def annotated(pixels: Pixels, marks: Sequence[Mark], legend: str = "") -> Image.Image:
    """Smaller masks are drawn over larger ones, so that a face shows within its person."""
    tinted = pixels.copy()
    masks = [(mark.mask.astype(bool), mark.number) for mark in marks if mark.mask is not None]
    for inside, number in sorted(masks, key=lambda pair: -np.count_nonzero(pair[0])):
        colour = np.array(ImageColor.getrgb(colour_of(number)))
        core = _eroded(inside)
        if inside.mean() > _MOST_TINTED:
            core = _eroded(core)
        else:
            tinted[inside] = (7 * pixels[inside].astype(int) + 3 * colour) // 10
        tinted[inside & ~core] = colour
    image = Image.fromarray(tinted)
    pen, taken = ImageDraw.Draw(image), [(0.0, image.height - 14.0, 1e9)] * bool(legend)
    for mark in marks:
        points = _draw_points(pen, mark)
        if mark.box is not None and mark.box[2] > mark.box[0] and mark.box[3] > mark.box[1]:
            left, top, right, bottom = mark.box
            corners = left, top, max(left, right - 1), max(top, bottom - 1)
            pen.rectangle(corners, None, colour_of(mark.number), 3 if mark.is_control else 1)
        elif len(points):
            (left, top), bottom = points.min(axis=0) - 4, points[:, 1].max() + 4
        else:
            continue
        name = mark.name + " control" * mark.is_control
        length = pen.textlength(name, font()) + 4
        x = max(0, min(left, image.width - length))
        heights = top - 13, bottom, bottom + 13, bottom + 26
        beside = [b for a, b, c in taken if x < c and a < x + length]
        places = (max(0, min(y, image.height - 13)) for y in heights)
        y = next((y for y in places if all(abs(y - b) >= 13 for b in beside)), top)
        taken.append((x, y, x + length))
        _tag(pen, x, y, name, colour_of(mark.number))
    if legend:
        _tag(pen, 0, image.height - 13, legend, INK)
    return image


def _eroded(inside: NDArray[np.bool_]) -> NDArray[np.bool_]:
    edged = np.pad(inside, 1, mode="edge")
    return inside & edged[:-2, 1:-1] & edged[2:, 1:-1] & edged[1:-1, :-2] & edged[1:-1, 2:]


def _draw_points(pen: ImageDraw.ImageDraw, mark: Mark) -> NDArray[Any]:
    """Return those that were drawn."""
    given = np.zeros((0, 2)) if mark.keypoints is None else mark.keypoints
    points = given[np.isfinite(given).all(axis=1) & (given[:, 2:] > 0).all(axis=1), :2]
    radius = 3 if len(given) <= 30 else 2
    for x, y in np.floor(points).tolist():
        pen.ellipse((x - radius, y - radius, x + radius, y + radius), colour_of(mark.number), PAPER)
    return points


def _tag(pen: ImageDraw.ImageDraw, x: float, y: float, text: str, colour: str) -> None:
    if text:
        pen.rectangle((x, y, x + pen.textlength(text, font()) + 3, y + 12), PAPER)
        pen.text((x + 2, y - 1), text, colour, font())


def flow_picture(planes: Pixels) -> Image.Image:
    """Hue is the direction of (2, H, W) flow, and strength of colour its speed."""
    x, y = planes.astype(np.float32) - 127.5
    hue, speed = np.arctan2(y, x) % tau / tau * 255, np.minimum(np.hypot(x, y) * 6, 255)
    bands = [Image.fromarray(one.astype(np.uint8)) for one in (hue, speed, np.full_like(hue, 255))]
    return Image.merge("HSV", bands).convert("RGB")


def spectrogram_picture(levels: NDArray[Any]) -> Image.Image:
    """Low frequencies are at the bottom."""
    shades = (levels[::-1] - levels.min()) * 255 / max(float(np.ptp(levels)), 1e-9)
    return ImageOps.colorize(
        Image.fromarray(shades.astype(np.uint8)), "#10002b", "#fff3b0", "#d6456b"
    )


def waveform_picture(sound: NDArray[Any], width: int = 320, height: int = 80) -> Image.Image:
    image = Image.new("RGB", (width, height), PAPER)
    pen = ImageDraw.Draw(image)
    for x, piece in enumerate(np.array_split(sound, width)):
        low, high = (float(piece.min()), float(piece.max())) if len(piece) else (0, 0)
        pen.line((x, (1 - high) * height / 2, x, (1 - low) * height / 2), _COLOURS[3])
    return image


def draw_keypoints(keypoints: ArrayLike, *, height: int, width: int) -> Pixels:
    """Draw five facial keypoints on black, as the picture that conditions ConsisID.

    They become red, green, blue, yellow and magenta discs, and each is joined to the third, which
    is the nose.

    Args:
        keypoints: Five finite (x, y), in pixels.
        height: The height of the picture, in pixels.
        width: The width of the picture, in pixels.

    Returns:
        The picture, as uint8 RGB of (height, width, 3).
    """
    points = np.asarray(keypoints, np.float64)
    if points.shape != (5, 2) or not np.isfinite(points).all():
        raise UsageError(f"the keypoints have the shape {points.shape}; give five finite (x, y).")
    check_integer("height", height)
    check_integer("width", width)
    pixels = np.zeros((height, width, 3), np.uint8)
    y, x = np.ogrid[:height, :width]
    for number in (0, 1, 3, 4):
        dx, dy = points[number] - points[2]
        middle_x, middle_y = (points[number] + points[2]) / 2
        if length := np.hypot(dx, dy):
            along = ((x - middle_x) * dx + (y - middle_y) * dy) / length
            beside = ((y - middle_y) * dx - (x - middle_x) * dy) / length
            inside = (2 * along / length) ** 2 + (beside / 4) ** 2 <= 1
            pixels[inside] = np.array(_KEYPOINT_COLOURS[number]) * 6 // 10
    for (centre_x, centre_y), colour in zip(points, _KEYPOINT_COLOURS, strict=True):
        pixels[np.hypot(x - centre_x, y - centre_y) <= 10] = colour
    return pixels
