"""Optical flow and frame differences, for the frames and the geometry of `video`."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np
from numpy.typing import NDArray

from wdsvid.errors import Error, check_integer
from wdsvid.media.buffers import allocate
from wdsvid.media.read.render import Canvas
from wdsvid.media.streams import VideoStream
from wdsvid.shards.format.sample import Sample
from wdsvid.stages.base import Stage
from wdsvid.stages.drawing import Companion, Drawing
from wdsvid.stages.numbering import Numbering
from wdsvid.stages.people import SKIP_REMEDY
from wdsvid.view.geometry import Geometry
from wdsvid.view.placement import place
from wdsvid.view.video import parts_of

Frames = list[tuple[VideoStream, NDArray[np.int64], Geometry]]

AT_REST = {"flow": 128, "rgbdiff": 127}  # The values of padding.


@dataclass(frozen=True)
class _Motion(Stage, Companion):
    consecutive: int = 5

    _phase = "lazy"
    _key = ""

    def __post_init__(self) -> None:
        check_integer("consecutive", self.consecutive)

    def _keys_after(self, keys: set[str]) -> set[str]:
        return keys | {self._key}

    def _apply(self, sample: Sample) -> None:
        sample[self._key] = self


@dataclass(frozen=True)
class AddFlow(_Motion):
    """Add `flow`: x and y of `consecutive` frames from each one, as (T, consecutive, 2, H, W).

    With `throughout`, a `Loader` leaves out videos whose flow ends early.
    """

    _: KW_ONLY
    throughout: bool = True

    _key = "flow"

    def _frames(self, sample: Sample) -> Frames:
        media, indices, geometry = parts_of(sample["video"])
        if not media.flow:
            raise Error(f"it was packed without flow. {SKIP_REMEDY}")
        numbering, available = Numbering.of(media), len(media.flow[0].frames)
        firsts = numbering.to_listed(indices)
        if firsts.max() > available:  # The last frame has no flow of its own, and borrows.
            raise Error(
                f"it has flow for {available} frames, not for frame {firsts.max()}. {SKIP_REMEDY}"
            )
        wanted = firsts[:, None] + np.arange(self.consecutive)
        wanted = np.minimum(wanted, min(available, numbering.listed) - 1).ravel()
        geometry = geometry.select(np.repeat(np.arange(len(indices)), self.consecutive))

        def for_size_of(stream: VideoStream) -> Geometry:
            x, y = np.divide(media.video.picture.upright_size, stream.picture.upright_size)
            across = replace(geometry.x, scale=geometry.x.scale * x)
            return replace(geometry, x=across, y=replace(geometry.y, scale=geometry.y.scale * y))

        return [(stream, wanted, for_size_of(stream)) for stream in media.flow]

    @property
    def condition(self) -> str:
        return (
            "flow_frames >= listed_frames - 1 and flow_frames > 0"
            if self.throughout
            else "flow_frames > 0"
        )

    def _plan(self, sample: Sample, drawing: Drawing) -> Callable[[], Sample]:
        video = sample["video"]
        out = allocate((len(video), self.consecutive, 2, video.height, video.width), zeroed=False)
        for axis, (stream, wanted, geometry) in enumerate(self._frames(sample)):
            canvas = Canvas(
                stream.picture, wanted, place(geometry, stream.picture, len(wanted)), layout="grey"
            )
            plane = out.reshape(-1, *out.shape[2:])[:, axis : axis + 1]
            if canvas.is_padded:
                plane.fill(AT_REST["flow"])
            drawing.add(stream, canvas, plane)

        def finish() -> Sample:
            if geometry.x.scale < 0:  # In a mirror, things move the other way.
                np.subtract(255, out[:, :, 0], out=out[:, :, 0])
            return {"flow": out}

        return finish


class AddRgbDiff(_Motion):
    """Add `rgbdiff`: (next - current + 255) // 2, as (T, consecutive, 3, H, W)."""

    _key = "rgbdiff"

    @property
    def condition(self) -> str:
        return "has_rgb"

    def _currents(self, sample: Sample) -> NDArray[np.int64]:
        media, indices, _ = parts_of(sample["video"])
        numbering = Numbering.of(media)
        currents = numbering.to_listed(indices)[:, None] + np.arange(self.consecutive)
        return np.asarray(np.minimum(currents, max(0, numbering.listed - 2)))

    def _frames(self, sample: Sample) -> Frames:
        media, indices, geometry = parts_of(sample["video"])
        currents = self._currents(sample)
        wanted = Numbering.of(media).to_stored(currents[:, :1] + np.arange(self.consecutive + 1))
        geometry = geometry.select(np.repeat(np.arange(len(indices)), self.consecutive + 1))
        return [(media.rgb, wanted.ravel(), geometry)]

    def _plan(self, sample: Sample, drawing: Drawing) -> Callable[[], Sample]:
        ((stream, wanted, geometry),) = self._frames(sample)
        canvas = Canvas(
            stream.picture, wanted, place(geometry, stream.picture, len(wanted)), layout="planar"
        )
        pixels = allocate((len(wanted), *canvas.frame_shape), zeroed=canvas.is_padded)
        drawing.add(stream, canvas, pixels)
        currents = self._currents(sample)

        def finish() -> Sample:
            out = allocate((*currents.shape, *canvas.frame_shape), zeroed=False)
            runs = pixels.reshape(len(currents), -1, *canvas.frame_shape)
            for run, steps, target in zip(runs, currents - currents[:, :1], out, strict=True):
                target[:] = (run[steps + 1].astype(np.int16) - run[steps] + 255) >> 1
            return {"rgbdiff": out}

        return finish
