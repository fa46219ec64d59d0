"""A small generated dataset in the folder layout: two people who move, with masks and sound."""

import json
from collections.abc import Iterator
from math import cos, sin
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from wdsvid.media.write.encode import write_mp4

Box = tuple[int, int, int, int]

_SIZE = 384, 216
_VIDEOS, _FRAMES, _FPS, _SAMPLE_RATE = 4, 72, 24, 16000
_SHIRTS = ("crimson", "royalblue", "seagreen", "darkorange", "purple")
_SKINS = ("#f1c9a5", "#a9714b")
_PARTS = ("head", "face")  # In the order they are drawn.


def write_dataset(folder: Path) -> None:
    for number in range(_VIDEOS):
        name = f"walk_{number}"
        (folder / name).mkdir(parents=True)
        shirts = _SHIRTS[number], _SHIRTS[number + 1]
        frames = _draw(number, shirts, folder / name)
        seconds = np.arange(_FRAMES * _SAMPLE_RATE // _FPS) / _SAMPLE_RATE
        tone = 0.2 * np.sin(2 * np.pi * (220 + 55 * number) * seconds) * (seconds % 1 < 0.3)
        write_mp4(
            folder / f"{name}.mp4", frames, _SIZE, _FPS, tone.astype(np.float32), _SAMPLE_RATE
        )
        annotations = {
            "caption": f"Two people walk about, one in {shirts[0]} and one in {shirts[1]}.",
            "label": number % 2,
            "tracks": [_track(number, person, part, name) for person in (1, 2) for part in _PARTS],
        }
        (folder / f"{name}.json").write_text(json.dumps(annotations), encoding="utf-8")


def _box(video: int, person: int, part: str, frame: int) -> Box:
    phase = frame / 14 + video + 2 * person
    x = round(192 * person - 96 + 55 * sin(phase))
    y = round(62 + 14 * cos(2 * phase))
    return (x - 26, y - 32, x + 26, y + 32) if part == "head" else (x - 19, y - 14, x + 19, y + 29)


def _object_id(person: int, part: str) -> int:
    return 2 * person - 1 + _PARTS.index(part)


def _draw(video: int, shirts: tuple[str, str], masks: Path) -> Iterator[NDArray[np.uint8]]:
    """Yield each frame, and save its mask, which holds every object by id."""
    for frame in range(_FRAMES):
        picture, ids = Image.new("RGB", _SIZE, "#dbe9f4"), Image.new("L", _SIZE)
        pen, id_pen = ImageDraw.Draw(picture), ImageDraw.Draw(ids)
        pen.rectangle((0, 170, *_SIZE), "#b7c9a8")
        for person in (1, 2):
            left, _, right, bottom = _box(video, person, "head", frame)
            pen.rounded_rectangle((left - 8, bottom - 4, right + 8, 205), 16, shirts[person - 1])
            for part, colour in zip(_PARTS, ("#3b2a20", _SKINS[person - 1]), strict=True):
                x1, y1, x2, y2 = _box(video, person, part, frame)
                pen.ellipse((x1, y1, x2 - 1, y2 - 1), colour)
                id_pen.ellipse((x1, y1, x2 - 1, y2 - 1), _object_id(person, part))
            for eye in (x1 + 9, x2 - 14):
                pen.ellipse((eye, y1 + 13, eye + 4, y1 + 18), "black")
            pen.arc((x1 + 11, y1 + 22, x2 - 12, y1 + 34), 20, 160, "#7a2e2e", 2)
        pen.text((4, _SIZE[1] - 14), f"frame {frame}", "black")
        ids.save(masks / f"{frame:03d}.png", compress_level=1)
        yield np.asarray(picture)


def _track(video: int, person: int, part: str, masks: str) -> dict[str, Any]:
    return {
        "id": person,
        "part": part,
        "boxes": [
            {"frame": frame, "box": _box(video, person, part, frame), "confidence": 0.96}
            for frame in range(_FRAMES)
        ],
        "control_frame": 10 * person,
        "masks": {frame: f"{masks}/{frame:03d}.png" for frame in range(_FRAMES)},
        "mask_id": _object_id(person, part),
    }
