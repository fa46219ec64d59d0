"""Small datasets of moving shapes, on which the examples train when they are given no `--data`.

Each function yields records for `wdsvid.pack`, and so also shows what its example's data holds.
"""

import io
import wave
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image

import wdsvid

Records = Iterator[dict[str, Any]]

COLOURS = {"red": (230, 40, 40), "green": (40, 200, 60), "blue": (50, 80, 240)}
DIRECTIONS = {"left": (-1, 0), "right": (1, 0), "up": (0, -1), "down": (0, 1)}


def packed(records: Iterable[dict[str, Any]], folder: Path) -> Path:
    """Pack the records into `folder`, unless an earlier run has done so."""
    if not (folder / "wdsvid.json").exists():
        wdsvid.pack(records, folder, workers=1, strict=True)
    return folder


def captioned_videos_and_stills() -> Records:
    rng = np.random.default_rng(0)
    for number in range(48):
        height, width = [(64, 96), (96, 64)][number % 2]
        colour, direction = rng.choice(list(COLOURS)), rng.choice(list(DIRECTIONS))
        fps, seconds = rng.choice([24, 30, 60]), [0.4, 1, 1][number % 3]
        centres = _line((width / 2, height / 2), DIRECTIONS[direction], 20, round(fps * seconds))
        frames = _paint([_discs(centres, 14, height, width)], [COLOURS[colour]])
        if number < 36:
            caption = f"A {colour} ball rolls {direction}."
            yield {"source": f"{number}.mp4", "video": _mp4(frames, fps), "caption": caption}
        else:
            caption = f"A photo of a {colour} ball."
            yield {"source": f"{number}.png", "image": _png(frames[0]), "caption": caption}


def people() -> Records:
    """Two faces in each video. Only its own reference tells a face's colour."""
    rng = np.random.default_rng(0)
    for number in range(64):
        starts = rng.uniform(-6, 6, (2, 2)) + np.array([(26, 32), (70, 32)])
        faces = [_discs(_line(start, rng.uniform(-1, 1, 2), 6, 24), 11, 64, 96) for start in starts]
        video = _mp4(_paint(faces, rng.integers(60, 256, (2, 3))), 24)
        tracks = [{"id": n, "part": "face", "masks": masks} for n, masks in enumerate(faces)]
        yield {"source": f"{number}.mp4", "video": video, "tracks": tracks}


def talking_faces() -> Records:
    """A tilted face drifts, and its mouth is open in the frames in which a tone sounds."""
    rng = np.random.default_rng(0)
    upright = np.array([(-8, -6), (8, -6), (0, 2), (-6, 11), (6, 11)])  # Eyes, nose and mouth.
    for number in range(24):
        angle, is_open = rng.uniform(-0.6, 0.6), rng.random(40) < 0.5
        turn = np.array([(np.cos(angle), np.sin(angle)), (-np.sin(angle), np.cos(angle))])
        centres = _line((48, 48), rng.uniform(-1, 1, 2), 16, 40)
        points = centres[:, None] + upright @ turn
        eyes = _discs(points[:, 0], 3, 96, 96) | _discs(points[:, 1], 3, 96, 96)
        mouth = _discs(points[:, 3:].mean(axis=1), 8, 96, 96) & is_open[:, None, None]
        colours = [rng.integers(150, 256, 3), (0, 0, 0), (60, 0, 0)]
        frames = _paint([_discs(centres, 28, 96, 96), eyes, mouth], colours)
        loudness = np.repeat(is_open, 16000 // 25)
        sound = 0.5 * loudness * np.sin(2 * np.pi * 440 * np.arange(len(loudness)) / 16000)
        media = {"video": _mp4(frames, 25), "audio": _wav(sound, 16000)}
        tracks = [{"id": 0, "part": "face", "keypoints": points}]
        yield {"source": f"{number}.mp4", **media, "tracks": tracks}


def questions_about_videos() -> Records:
    """Videos of different lengths and rates, in which a ball shows for one second."""
    rng = np.random.default_rng(0)
    for number in range(80):
        colour, fps, seconds = rng.choice(list(COLOURS)), rng.choice([8, 12]), rng.integers(3, 5)
        second, times = rng.integers(3), np.arange(seconds * fps) / fps
        ball = _discs(_line((24, 24), rng.uniform(-1, 1, 2), 8, len(times)), 14, 48, 48)
        ball[times.astype(int) != second] = False
        video = _mp4(_paint([ball], [COLOURS[colour]]), fps)
        for question, answer in [("What colour is it?", colour), ("When?", f"{second} s")]:
            turns = [{"from": "human", "value": question}, {"from": "gpt", "value": str(answer)}]
            yield {"source": f"{number}.mp4", "video": video, "conversations": turns}


def tracked_objects() -> Records:
    """Two or three balls, which may hide each other, with masks on every second frame."""
    rng = np.random.default_rng(0)
    for number in range(32):
        colours = rng.permutation(list(COLOURS.values()))[: rng.integers(2, 4)]
        paths = [_line(rng.uniform(20, 44, 2), rng.uniform(-1, 1, 2), 20, 16) for _ in colours]
        balls = [_discs(path, 10, 64, 64) for path in paths]
        tracks = []
        for n, ball in enumerate(balls):
            visible = ball & ~np.any(balls[n + 1 :], axis=0)
            masks = {frame: visible[frame] for frame in range(0, 16, 2)}
            tracks.append({"id": n, "part": "ball", "masks": masks, "annotated_frames": [*masks]})
        yield {"source": f"{number}.mp4", "video": _mp4(_paint(balls, colours)), "tracks": tracks}


def actions() -> Records:
    """The class is the direction in which a ball rolls, so that no single frame tells it."""
    rng = np.random.default_rng(0)
    for number in range(64 + 23):
        label, split = number % 4, "train" if number < 64 else "val"
        direction = np.array(list(DIRECTIONS.values())[label])
        start = rng.uniform(18, 30, 2) - 8 * direction
        ball = _discs(_line(start, direction, 16, rng.integers(12, 24)), 8, 48, 48)
        video = _mp4(_paint([ball], [rng.integers(120, 256, 3)]))
        yield {"source": f"{number}.mp4", "video": video, "label": label, "split": split}


def _line(start: Any, direction: Any, distance: float, frames: int) -> np.ndarray:
    return np.asarray(start) + np.linspace(0, distance, frames)[:, None] * np.asarray(direction)


def _discs(centres: np.ndarray, radius: float, height: int, width: int) -> np.ndarray:
    """A mask for each (x, y), as (frames, height, width)."""
    y, x = np.mgrid[:height, :width] + 0.5
    return np.hypot(x - centres[:, 0, None, None], y - centres[:, 1, None, None]) < radius


def _paint(masks: list[np.ndarray], colours: Any) -> np.ndarray:
    frames = np.full((*masks[0].shape, 3), 30, np.uint8)
    for mask, colour in zip(masks, colours, strict=True):
        frames[mask] = colour
    return frames


def _mp4(frames: np.ndarray, fps: int = 24) -> bytes:
    file = io.BytesIO()
    with av.open(file, "w", format="mp4") as container:
        repeatable = {"threads": "1", "x264-params": "cpu-independent=1"}
        stream = container.add_stream("libx264", int(fps), {"crf": "15", **repeatable})
        stream.height, stream.width = frames.shape[1:3]
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())
    return file.getvalue()


def _png(picture: np.ndarray) -> bytes:
    file = io.BytesIO()
    Image.fromarray(picture).save(file, "png")
    return file.getvalue()


def _wav(sound: np.ndarray, sample_rate: int) -> bytes:
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, sample_rate, 0, "NONE", ""))
        writer.writeframes((sound * 32767).astype("<i2").tobytes())
    return file.getvalue()
