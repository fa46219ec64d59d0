"""The scene of a sample before `Decode`, with all its objects or the chosen ones."""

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
from wdsvid.fields.arrays import ArrayRows
from wdsvid.fields.base import Field
from wdsvid.fields.flow import Flow
from wdsvid.fields.keypoints import Landmarks
from wdsvid.fields.pixels import StoredPixels
from wdsvid.media.read.audio import read_stretches
from wdsvid.samples.state import state_of
from wdsvid.shards.format.sample import Sample
from wdsvid.shards.format.stored_fields import StoredVideo
from wdsvid.stages import AddFlow, Decode, Load
from wdsvid.view.placement import place, really_applied
from wdsvid.view.video import Video, with_geometry
from wdsvid.view.warping import warp_pictures

_FRAMES_IN_A_PANEL = 4
_LONGEST_WAIT = 2  # Seconds.


def lazy_scene(sample: Sample, side: int, most_frames: int) -> Scene:
    whole: Video = sample["video"]
    media, video = whole.media, whole[:most_frames]
    size = [f"{whole.width}×{whole.height}"] * bool(whole.width)
    scene = described(sample, [counted(len(whole), "frame"), *size, f"{whole.fps:.4g} fps"])
    scene.title = scene.title or media.name
    if len(video) < len(whole):
        scene.facts.append(f"the first {len(video)} are shown")
    scene.facts += [f"{name} {field!r}" for name, field in sample.get("fields", {}).items()]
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
    small = with_geometry(video, video.view.geometry.resized(*scene.size))
    scene.draw = lambda positions: _frames(small[list(positions)], parts)
    return scene


def _add_timing(scene: Scene, video: Video) -> None:
    """A long wait between two frames is cut short, in picture and sound alike."""
    media, indices = video.media, video.view.frames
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
    parts = every_part(tracks)
    if objects := state_of(sample).objects:
        parts = [one for chosen in objects.parts for one in parts if one[2] is chosen]
    return [(_name(tracks, person, name, part), part) for person, name, part in parts]


def _name(tracks: Tracks, person: int | None, name: str, part: Part) -> str:
    is_whole = person is not None and len(tracks[person]) == 1
    return f"{'?' if person is None else person} {(is_whole and part.category) or name}"


def _frames(view: Video, parts: Sequence[tuple[str, Part]]) -> Iterator[Image.Image]:
    """Annotations go through the same placing as in `Decode`."""
    media, indices, geometry = view.media, view.view.frames, view.view.geometry
    x, y = place(geometry, media.video.picture, len(view))
    applied = really_applied(geometry, (x, y))
    boxes = [applied.map_boxes(part.boxes(indices)) for _, part in parts]
    masks = [stored_masks(part, indices) for _, part in parts]
    points = [
        Landmarks((tuple(range(part.keypoint_count)),)).mapped(part.keypoints(indices), applied)
        if part.has_keypoints
        else [None] * len(view)
        for _, part in parts
    ]

    def mask_at(number: int, position: int) -> NDArray[np.uint8] | None:
        if (mask := masks[number][position]) is None:
            return None
        out, at = np.zeros((1, y.size, x.size), np.uint8), slice(position, position + 1)
        x_now, y_now = (
            replace(s, shift=s.shift[at], low=s.low[at], high=s.high[at]) for s in (x, y)
        )
        draw_masks([mask], x_now, y_now, media.video.picture.upright_size, out)
        for warp in geometry.select(np.array([position])).warps:
            out = warp_pictures(out[None], warp, is_nearest=True)[0]
        return out.reshape(out.shape[1:])

    for position, (frame, pixels) in enumerate(zip(indices.tolist(), view, strict=True)):
        marks = [
            Mark(
                n,
                name,
                boxes[n][position].tolist(),
                mask_at(n, position),
                part.control_frame == frame,
                points[n][position],
            )
            for n, (name, part) in enumerate(parts)
        ]
        yield annotated(pixels, marks, f"frame {frame}")


def _panels(sample: Sample) -> dict[str, list[Image.Image]]:
    video = sample["video"]
    wanted = {name: one for name, one in sample.items() if isinstance(one, Field)}
    stored = {
        name: one for name, one in sample.get("fields", {}).items() if isinstance(one, StoredVideo)
    }
    wanted = {
        name: one for name, one in wanted.items() if not isinstance(one, StoredPixels | ArrayRows)
    }
    panels = panels_of(sample)
    if wanted:
        panels |= panels_of(Decode(rgb=False)({"video": video, **wanted}))
    if stored:
        few = {"video": _some(video), "fields": stored}
        panels |= panels_of(Decode(rgb=False)(Load(*stored)(few)))
    if (flow := video.media.flow) and not any(isinstance(one, Flow) for one in wanted.values()):
        early = video[np.flatnonzero(video.frame_indices < len(flow[0].frames))]
        if len(early):
            panels |= panels_of(Decode(rgb=False)(AddFlow(1)({"video": _some(early)})))
    return panels


def _some(video: Video) -> Video:
    view = video.view.select(np.array(spread(len(video), _FRAMES_IN_A_PANEL)))
    return Video.of(video.media, replace(view, clips=None))
