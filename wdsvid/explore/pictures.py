"""Scenes as a contact sheet, and as a film."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageOps

from wdsvid.errors import Error
from wdsvid.explore.overlays import INK, PAPER, font
from wdsvid.explore.scenes import PLAIN_FPS, SAMPLE_RATE, Scene
from wdsvid.media.write.encode import write_mp4

_GAP, _LINE = 4, 15
_MOST_FRAMES, _SHEET_WIDTH, _PANEL_HEIGHT, _NARROWEST = 6, 1600, 120, 320


def row_of(images: Sequence[Image.Image], height: int) -> Image.Image:
    widths = [max(1, round(one.width * height / one.height)) for one in images]
    row = Image.new("RGB", (sum(widths) + _GAP * (len(images) - 1), height), PAPER)
    for image, width, left in zip(
        images, widths, np.cumsum([0, *widths]) + _GAP * np.arange(len(images) + 1), strict=False
    ):
        row.paste(image.resize((width, height), Image.Resampling.LANCZOS), (int(left), 0))
    return row


def _column_of(images: Sequence[Image.Image], gap: int, margin: int = 0) -> Image.Image:
    width, height = max(one.width for one in images), sum(one.height + gap for one in images) - gap
    column, top = Image.new("RGB", (width + 2 * margin, height + 2 * margin), PAPER), margin
    for image in images:
        column.paste(image, (margin, top))
        top += image.height + gap
    return column


def _line(text: str, width: int, colour: str = INK) -> Image.Image:
    line = Image.new("RGB", (width, _LINE), PAPER)
    plain = " ".join(text.replace("×", "x").split()).encode(errors="replace").decode()
    ImageDraw.Draw(line).text((2, 0), plain[:400], colour, font())
    return line


def _panels_row(scene: Scene) -> list[Image.Image]:
    rows = {name: row_of(images, _PANEL_HEIGHT) for name, images in scene.panels.items() if images}
    named = [
        _column_of([_line(name, row.width + 8, "#9aa0a6"), row], 0) for name, row in rows.items()
    ]
    return [row_of(named, named[0].height)] if named else []


def sheet_of(scenes: Sequence[Scene]) -> Image.Image:
    blocks = []
    for scene in scenes:
        frames = scene.spread(max(2, min(_MOST_FRAMES, _SHEET_WIDTH // max(1, scene.size[0]))))
        strips = [row_of(frames, scene.size[1])] if frames else []
        width = max([2 * _NARROWEST, *(strip.width for strip in strips)])
        lines = [_line(" | ".join([scene.title, *scene.facts]), width)]
        lines += [_line(scene.caption, width, "#9aa0a6")] * bool(scene.caption)
        timeline = [scene.timeline.draw(width)] if scene.timeline else []
        blocks.append(_column_of([*lines, *strips, *timeline, *_panels_row(scene)], 2))
    return _column_of(blocks, 4 * _GAP, 2 * _GAP)


def still(
    scene: Scene, image: Image.Image, number: int, above: Sequence[Image.Image] = ()
) -> Image.Image:
    """A frame below its timeline, where a player's controls do not hide that."""
    width = max(_NARROWEST, image.width)
    timeline = [scene.timeline.draw(width, number)] if scene.timeline else []
    return _column_of(
        [*above, *timeline, ImageOps.pad(image, (width, image.height), color=PAPER)], 0
    )


def write_film(scenes: Sequence[Scene], out: Path | IO[bytes], *, titled: bool) -> None:
    """One scene after another. `titled` adds each one's name and panels."""
    scenes = [scene for scene in scenes if len(scene.numbers)]
    if not scenes:
        raise Error("there are no frames to make a film of. Write a .png or .html file.")
    headings = [_heading(scene) if titled else [] for scene in scenes]
    blanks = (
        still(one, Image.new("RGB", one.size), 0, its)
        for one, its in zip(scenes, headings, strict=True)
    )
    width, height = (int(side + side % 2) for side in np.max([one.size for one in blanks], axis=0))
    size = width, height

    def frames() -> Iterator[NDArray[np.uint8]]:
        for scene, heading in zip(scenes, headings, strict=True):
            images = scene.draw(range(len(scene.numbers)))
            for number, image in zip(scene.numbers, images, strict=True):
                canvas = Image.new("RGB", size, PAPER)
                canvas.paste(still(scene, image, number, heading))
                yield np.asarray(canvas)

    times, sounds = [0.0], []
    for scene in scenes:
        own = np.arange(len(scene.numbers) + 1) / PLAIN_FPS if scene.times is None else scene.times
        start = times.pop()
        times += (start + own).tolist()
        sounds.append(
            np.zeros(round(times[-1] * SAMPLE_RATE) - round(start * SAMPLE_RATE), np.float32)
        )
        heard = scene.sound()[: len(sounds[-1])] if scene.sound else ()
        sounds[-1][: len(heard)] = heard
    sound = np.concatenate(sounds) if any(scene.sound for scene in scenes) else None
    write_mp4(out, frames(), size, times, sound, SAMPLE_RATE)


def _heading(scene: Scene) -> list[Image.Image]:
    width = max(_NARROWEST, scene.size[0])
    panels = (ImageOps.contain(row, (width, row.height)) for row in _panels_row(scene))
    return [_line(scene.title, width), *panels]
