"""Pixels: a view's own, those of a stored video or image, crops, and frame differences."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wdsvid.errors import UsageError
from wdsvid.fields.base import Field, Frames, Kind, Read, Size, frame_dimensions
from wdsvid.fields.pictures import Pictures
from wdsvid.fields.plan import ReadPlan
from wdsvid.media.buffers import allocate
from wdsvid.shards.format.stored_fields import StoredVideo
from wdsvid.view.geometry import Geometry
from wdsvid.view.numbering import Numbering
from wdsvid.view.placement import place
from wdsvid.view.video import Video
from wdsvid.view.view import View

NO_DIFFERENCE = Pictures(padding=127)


@dataclass(frozen=True)
class Clip(Pictures):
    """The sample's own frames, which say how many and how large all others are."""

    def check(self, values: Any, frames: Frames, geometry: Geometry) -> None:
        planes = self.planes(values)
        if planes.ndim < 3 or (
            planes.shape[-1] == 3 and planes.shape[-3] > 4 and not self.is_joined
        ):
            raise UsageError(f"it is {tuple(values.shape)}; keep the layout that Decode gives.")
        super().check(values, frames, geometry)


@dataclass(frozen=True)
class SecondView(Pictures):
    """Another `Video` of the same frames. Its clips stay end to end."""

    def selected(self, values: Any, positions: NDArray[np.int64], frames: Frames) -> Any:
        is_flat = frame_dimensions(values, frames) == 1
        return super().selected(values, positions.ravel() if is_flat else positions, frames)

    def in_clips(self, values: Any, frames: Frames) -> Any:
        return values


@dataclass(frozen=True)
class OnePicture(Pictures):
    """One picture, which takes the first frame's geometry."""

    def check(self, values: Any, frames: Frames, geometry: Geometry) -> None:
        pass

    def moved(self, values: Any, geometry: Geometry, size: Size) -> Any:
        return super().moved(values, geometry.select(np.zeros(1, np.int64)), size)

    def selected(self, values: Any, positions: NDArray[np.int64], frames: Frames) -> Any:
        return values

    def in_clips(self, values: Any, frames: Frames) -> Any:
        return values


@dataclass(frozen=True)
class Unmoved(OnePicture):
    """A picture of something else."""

    is_spatial = False

    def moved(self, values: Any, geometry: Geometry, size: Size) -> Any:
        return values


@dataclass(frozen=True)
class Footage(Field):
    kind: type[Pictures]

    def plan(self, video: Video, plan: ReadPlan) -> Read:
        canvas = plan.canvas(video, "packed" if plan.channels_last else "planar")
        sheet = plan.sheet((len(video), *canvas.frame_shape))
        sheet.draw(video.media.rgb, canvas)
        kind = self.kind(-1 if plan.channels_last else -3)
        return lambda: (sheet.pixels, kind)


@dataclass(frozen=True)
class StoredPixels(Field):
    """A video or image field, in its own channels and depth."""

    stored: StoredVideo

    def plan(self, video: Video, plan: ReadPlan) -> Read:
        stored, stream = self.stored, self.stored.media.video
        frames, geometry = video.view.frames, video.view.geometry
        if stored.is_image:
            frames = np.zeros(1, np.int64)
            geometry = geometry.select(frames)
        sizes = video.media.video.picture.upright_size, stream.picture.upright_size
        geometry = geometry.for_source(*sizes) if stored.aligned else Geometry.whole(*sizes[1])
        canvas = stored.canvas(frames, place(geometry, stream.picture, len(frames)))
        sheet = plan.sheet((len(frames), *canvas.frame_shape), stored.dtype)
        sheet.draw(stream, canvas)
        axis, is_nearest = -1 if plan.channels_last else -3, stored.interpolation == "nearest"
        kind_of = OnePicture if stored.aligned else Unmoved
        kind = (kind_of if stored.is_image else Pictures)(
            axis, is_nearest, bit_depth=stored.bit_depth
        )

        def read() -> tuple[Any, Kind]:
            pixels = np.moveaxis(sheet.pixels[0] if stored.is_image else sheet.pixels, -3, axis)
            return pixels, kind

        return read


@dataclass(frozen=True)
class Portraits(Field):
    """Squares of the source, each from a view of one frame. None stands for one of zeros."""

    views: tuple[Video | None, ...]
    size: int

    def plan(self, video: Video, plan: ReadPlan) -> Read:
        sheet = plan.sheet((len(self.views), 3, self.size, self.size))
        sheet.has_gaps = True
        for number, view in enumerate(self.views):
            if view is not None:
                canvas = plan.canvas(view, "planar", "lanczos")
                sheet.draw(view.media.rgb, canvas, np.s_[number : number + 1])
        return lambda: (sheet.pixels, Kind())


@dataclass(frozen=True)
class Differences(Field):
    consecutive: int

    def plan(self, video: Video, plan: ReadPlan) -> Read:
        numbering = Numbering.of(video.media)
        currents = numbering.to_listed(video.view.frames)[:, None] + np.arange(self.consecutive)
        currents = np.minimum(currents, max(0, numbering.listed - 2))
        wanted = numbering.to_stored(currents[:, :1] + np.arange(self.consecutive + 1)).ravel()
        geometry = video.view.geometry.select(np.arange(len(video)).repeat(self.consecutive + 1))
        canvas = plan.canvas(Video.of(video.media, View(wanted, geometry)), "planar")
        sheet = plan.sheet((len(wanted), *canvas.frame_shape))
        sheet.draw(video.media.rgb, canvas)

        def read() -> tuple[Any, Kind]:
            out = allocate((*currents.shape, *canvas.frame_shape), zeroed=False)
            runs = sheet.pixels.reshape(len(currents), -1, *canvas.frame_shape)
            for run, steps, target in zip(runs, currents - currents[:, :1], out, strict=True):
                target[:] = (run[steps + 1].astype(np.int16) - run[steps] + 255) >> 1
            return out, NO_DIFFERENCE

        return read
