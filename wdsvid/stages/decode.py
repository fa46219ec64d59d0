"""From views to tensors."""

from collections import defaultdict
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Literal

import numpy as np

from wdsvid.annotations.mask_drawing import draw_masks
from wdsvid.annotations.tracks import Part, stored_masks
from wdsvid.errors import Error, UsageError, check_choice, check_integer, require
from wdsvid.media.buffers import allocate
from wdsvid.media.read.decode import decode_frames, prefetch_frames
from wdsvid.media.read.decord_frames import decord_frames
from wdsvid.samples.batches import CLIP_RATE, PARTS, PIXEL_ASPECT, REFERENCES_PICKED, as_tensor
from wdsvid.shards.format.sample import Sample
from wdsvid.stages.base import Stage
from wdsvid.stages.clips import clips_of, stack_clips
from wdsvid.stages.drawing import Companion, Drawing, canvas_of
from wdsvid.stages.faces import Crops
from wdsvid.stages.people import followed_parts
from wdsvid.view.geometry import Geometry
from wdsvid.view.placement import axis_of, place
from wdsvid.view.video import Video, parts_of

_CONSUMED = ("tracks", "track", PARTS, REFERENCES_PICKED, CLIP_RATE)


@dataclass(frozen=True)
class Decode(Stage):
    """Decode every view in the sample, in one pass, straight at output size.

    After `PickTrack` it adds the `boxes` and `masks` of the person's `part`, which by default is
    the first that `PickTrack` was given. Without `rgb`, `video` is dropped and not decoded.
    HDR is tone-mapped to SDR; `tone_map=False` gives the coded values.
    """

    _: KW_ONLY
    part: str | None = None
    masks: bool = True
    rgb: bool = True
    channels_last: bool = False
    threads: int = 1
    backend: Literal["pyav", "decord"] = "pyav"
    tone_map: bool = True

    _phase = "lazy"

    def __post_init__(self) -> None:
        check_integer("threads", self.threads, 0)
        check_choice("backend", self.backend, ("pyav", "decord"))
        if self.backend == "decord":
            require("decord", "decord")

    def _needs(self, decoded: bool) -> dict[str, str]:
        return {"track": "PickTrack"} if self.part else {}

    def _keys_after(self, keys: set[str]) -> set[str]:
        added = {"person_id", "boxes", *["masks"] * self.masks} if "track" in keys else set()
        added.add("frame_indices")
        return keys.difference(_CONSUMED, () if self.rgb else ["video"]) | added

    def _apply(self, sample: Sample) -> None:
        video: Video = sample["video"]
        if not len(video):
            raise Error("its view has no frames to decode. Check the stage that chose them.")
        clips_of(sample)
        media, _, geometry = parts_of(video)
        if media.flow and self.backend == "decord" and "flow" in sample:
            raise UsageError("decord cannot read flow. Use the default backend.")
        drawing = Drawing(self.tone_map and media.tone_map)
        companions = [value for value in sample.values() if isinstance(value, Companion)]
        finishers = [companion._plan(sample, drawing) for companion in companions]
        if not self.rgb:
            del sample["video"]
        for name, value in sample.items():
            if isinstance(value, Video):
                canvas = canvas_of(value, "packed" if self.channels_last else "planar")
                sample[name] = allocate((len(value), *canvas.frame_shape), zeroed=canvas.is_padded)
                drawing.add(parts_of(value)[0].rgb, canvas, sample[name])
            elif isinstance(value, Crops):
                sample[name] = allocate((len(value.views), 3, value.size, value.size), zeroed=True)
                for view, out in zip(value.views, sample[name], strict=True):
                    if view is not None:
                        canvas = canvas_of(view, "planar", "lanczos")
                        drawing.add(parts_of(view)[0].rgb, canvas, out[None])
        own = partial(decode_frames, threads=self.threads)
        drawing.render(decord_frames if self.backend == "decord" else own)
        for finish in finishers:
            sample |= finish()

        sample["frame_indices"] = frames = video.frame_indices
        if "track" in sample:
            part, (x, y) = self._part(sample), place(geometry, media.video.picture, len(video))
            applied = Geometry(axis_of(x), axis_of(y), video.pixel_aspect)
            sample["person_id"] = sample["track"].id
            sample["boxes"] = applied.map_boxes(part.boxes(frames)).astype(np.float32)
            if self.masks:
                sample["masks"] = allocate((len(video), video.height, video.width), zeroed=True)
                size = media.video.picture.upright_size
                draw_masks(stored_masks(part, frames), x, y, size, sample["masks"])
        sample[PIXEL_ASPECT] = str(video.pixel_aspect)
        for name in _CONSUMED:
            sample.pop(name, None)
        for name, value in sample.items():
            sample[name] = as_tensor(value)
        stack_clips(sample)

    def _part(self, sample: Sample) -> Part:
        track = sample["track"]
        name = self.part or next(iter(followed_parts(sample)))
        if name not in track:
            raise Error(f"person {track.id} has no {name}. Add {name!r} to the parts of PickTrack.")
        part: Part = track[name]
        return part


def prefetch(stage: Decode, sample: Sample) -> None:
    """Fetch the packets, boxes and masks that `stage` will read, so that it need not wait."""
    if not isinstance(sample.get("video"), Video) or not len(sample["video"]):
        return  # Decode will say what is wrong.
    frames = defaultdict(list)
    for name, value in sample.items():
        if isinstance(value, Companion):
            value._prefetch(sample)
            for stream, indices, _ in value._frames(sample):
                frames[stream].append(indices)
        for view in value.views if isinstance(value, Crops) else [value]:
            if isinstance(view, Video) and (stage.rgb or name != "video"):
                frames[parts_of(view)[0].rgb].append(view.frame_indices)
    for stream, wanted in frames.items():
        prefetch_frames(stream, np.unique(np.concatenate(wanted)))
    if "track" in sample:
        part, clip = stage._part(sample), sample["video"].frame_indices
        part.boxes(clip)
        if stage.masks:
            stored_masks(part, clip)
