"""The scene of a sample before `Decode`, with all its people or the chosen one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from math import ceil

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from wdsvid.annotations.mask_drawing import draw_masks
from wdsvid.annotations.tracks import Part, Tracks, every_part, stored_masks
from wdsvid.errors import about, counted
from wdsvid.explore.decoded_scenes import panels_of
from wdsvid.explore.overlays import Mark, Timeline, annotated, waveform_picture
from wdsvid.explore.scenes import SAMPLE_RATE, Scene, described, fitted, spread
from wdsvid.media.read.audio import read_stretches
from wdsvid.samples.batches import CLIPS
from wdsvid.shards.format.sample import Sample
from wdsvid.stages import AddFlow, Decode
from wdsvid.stages.drawing import Companion
from wdsvid.stages.faces import Crops
from wdsvid.view.geometry import Geometry
from wdsvid.view.placement import axis_of, place
from wdsvid.view.video import Video, parts_of, view_of

_FLOW_SHOWN = 4
_LONGEST_WAIT = 2  # Seconds.


def lazy_scene(sample: Sample, side: int, most_frames: int) -> Scene:
    whole: Video = sample["video"]
    media, _, geometry = parts_of(video := whole[:most_frames])
    size = [f"{whole.width}×{whole.height}"] * bool(whole.width)
    scene = described(sample, [counted(len(whole), "frame"), *size, f"{whole.fps:.4g} fps"])
    scene.title = scene.title or media.name
    if len(video) < len(whole):
        scene.facts.append(f"the first {len(video)} are shown")
    if not len(video):
        return scene
    parts = _parts_of(sample)
    rows = [(name, part.valid_frames, part.control_frame) for name, part in parts]
    if rows or len(whole) != len(media.video.frames):
        scene.timeline = Timeline(len(media.video.frames), rows, whole.frame_indices)
    scene.numbers, scene.panels = video.frame_indices.tolist(), _panels(sample)
    if (np.diff(scene.numbers) > 0).all():
        _add_timing(scene, video)

    if not media.has_rgb:
        still = waveform_picture(scene.sound()) if scene.sound else Image.new("RGB", (320, 80))
        scene.size, scene.draw = still.size, lambda positions: (still for _ in positions)
        return scene
    scene.size = fitted(float(video.width * video.pixel_aspect), video.height, side)
    small = view_of(media, video.frame_indices, geometry.resized(*scene.size))
    scene.draw = lambda positions: _frames(small[list(positions)], parts)
    return scene


def _add_timing(scene: Scene, video: Video) -> None:
    """A long wait between two frames is cut short, in picture and sound alike."""
    media, indices, _ = parts_of(video)
    starts = [media.video.start_of(n) for n in [*indices.tolist(), int(indices[-1]) + 1]]
    edges = [ceil(start * SAMPLE_RATE) for start in starts]
    stretches = [(a, min(b, a + _LONGEST_WAIT * SAMPLE_RATE)) for a, b in pairwise(edges)]
    waits = [b - a for a, b in pairwise(starts)]
    scene.times = np.array([0, *accumulate(min(one, _LONGEST_WAIT) for one in waits)], np.float64)
    if max(waits) > _LONGEST_WAIT:
        scene.facts.append(f"waits between frames are cut to {_LONGEST_WAIT} s")

    def sound() -> NDArray[np.float32]:
        with about(media.name):
            pieces = read_stretches(media.sound, stretches, SAMPLE_RATE, mono=True)
        return np.concatenate([piece[0] for piece in pieces])

    scene.sound = sound if video.has_audio else None


def _parts_of(sample: Sample) -> list[tuple[str, Part]]:
    tracks = Tracks([sample["track"]]) if "track" in sample else sample.get("tracks", Tracks())
    return [
        (f"{'?' if person is None else person} {name}", part)
        for person, name, part in every_part(tracks)
    ]


def _frames(view: Video, parts: Sequence[tuple[str, Part]]) -> Iterator[Image.Image]:
    """Annotations go through the same placing as in `Decode`."""
    media, indices, geometry = parts_of(view)
    x, y = place(geometry, media.video.picture, len(view))
    applied = Geometry(axis_of(x), axis_of(y), view.pixel_aspect)
    boxes = [applied.map_boxes(part.boxes(indices)) for _, part in parts]
    masks = [stored_masks(part, indices) for _, part in parts]

    def mask_at(number: int, position: int) -> NDArray[np.uint8] | None:
        if (mask := masks[number][position]) is None:
            return None
        out, at = np.zeros((1, view.height, view.width), np.uint8), slice(position, position + 1)
        x_now, y_now = (
            replace(s, shift=s.shift[at], low=s.low[at], high=s.high[at]) for s in (x, y)
        )
        draw_masks([mask], x_now, y_now, media.video.picture.upright_size, out)
        return out.reshape(out.shape[1:])

    for position, (frame, pixels) in enumerate(zip(indices.tolist(), view, strict=True)):
        marks = [
            Mark(
                n,
                name,
                boxes[n][position].tolist(),
                mask_at(n, position),
                part.control_frame == frame,
            )
            for n, (name, part) in enumerate(parts)
        ]
        yield annotated(pixels, marks, f"frame {frame}")


def _panels(sample: Sample) -> dict[str, list[Image.Image]]:
    video = sample["video"]
    wanted = {name: one for name, one in sample.items() if isinstance(one, Crops | Companion)}
    panels = panels_of(sample)
    if wanted:
        given = {"video": video, CLIPS: sample.get(CLIPS), **wanted}
        panels |= panels_of(Decode(rgb=False)(given))
    if (flow := parts_of(video)[0].flow) and "flow" not in wanted:
        early = video[np.flatnonzero(video.frame_indices < len(flow[0].frames))]
        if len(early):
            few = AddFlow(1)({"video": early[spread(len(early), _FLOW_SHOWN)]})
            panels |= panels_of(Decode(rgb=False)(few))
    return panels
