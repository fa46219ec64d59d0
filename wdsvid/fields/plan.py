"""`ReadPlan`: all that a sample's fields will read. It is made once, fetched ahead, and decoded."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from wdsvid.media.buffers import allocate
from wdsvid.media.read.decode import Decoder, Selection
from wdsvid.media.read.filters import Interpolation, Layout
from wdsvid.media.read.native import NativeCanvas
from wdsvid.media.read.render import Canvas, draw_frames, frames_for
from wdsvid.media.read.strips import Strip
from wdsvid.media.streams import VideoStream
from wdsvid.storage.forking import cached_property
from wdsvid.view.geometry import Geometry
from wdsvid.view.placement import place, really_applied
from wdsvid.view.video import Video

AnyCanvas = Canvas | NativeCanvas


class Sheet:
    """An array that canvases are drawn into. It has its `pixels` once the plan is decoded."""

    pixels: NDArray[Any]

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike, padding: int) -> None:
        self._shape, self._dtype, self._padding = shape, np.dtype(dtype), padding
        self.parts: list[tuple[VideoStream, AnyCanvas, Any]] = []
        self.has_gaps = False

    def draw(self, stream: VideoStream, canvas: AnyCanvas, where: Any = ...) -> None:
        self.parts.append((stream, canvas, where))
        self.has_gaps |= canvas.is_padded

    def allocate(self) -> None:
        if hasattr(self, "pixels"):
            return
        memory = allocate((prod(self._shape) * self._dtype.itemsize,), zeroed=False)
        self.pixels = memory.view(self._dtype).reshape(self._shape)
        if self.has_gaps:
            self.pixels.fill(self._padding)


class Passes:
    """One pass over each stream, for all the sheets of some plans. It is made only once."""

    def __init__(self, sheets: Iterable[Sheet]) -> None:
        self._parts: dict[VideoStream, list[tuple[Sheet, AnyCanvas, Any]]] = {}
        for sheet in sheets:
            for stream, canvas, where in sheet.parts:
                self._parts.setdefault(stream, []).append((sheet, canvas, where))
        self._selections = {
            stream: Selection(stream, frames_for(canvas for _, canvas, _ in parts))
            for stream, parts in self._parts.items()
        }

    def prefetch(self) -> None:
        for selection in self._selections.values():
            selection.prefetch()

    def decode(self, threads: int, decoders: Mapping[VideoStream, Decoder]) -> None:
        """`decoders` stand in for wdsvid's own."""
        for stream, parts in self._parts.items():
            selection, other = self._selections[stream], decoders.get(stream)
            frames = other(stream, selection.indices) if other else selection.decode(threads)
            draw_frames(frames, [(canvas, sheet.pixels[where]) for sheet, canvas, where in parts])
        self._parts = {}


class ReadPlan:
    def __init__(self, video: Video, tone_map: bool = True, channels_last: bool = False) -> None:
        self.channels_last = channels_last
        self._video, self._tone_map = video, tone_map
        self._sheets: list[Sheet] = []
        self._fetches: list[Callable[[], None]] = []
        self._footage: set[VideoStream] = set()
        self._passes: Passes | None = None

    @cached_property
    def strips(self) -> tuple[Strip, Strip]:
        """Where the sample's own pixels go."""
        return place(self._video.view.geometry, self._video.media.video.picture, len(self._video))

    @cached_property
    def applied(self) -> Geometry:
        return really_applied(self._video.view.geometry, self.strips)

    def canvas(
        self, video: Video, layout: Layout, interpolation: Interpolation = "bilinear"
    ) -> Canvas:
        """For the RGB frames of any view."""
        stream, view = video.media.rgb, video.view
        self._footage.add(stream)
        is_own = video is self._video
        return Canvas(
            stream.picture,
            view.frames,
            self.strips if is_own else place(view.geometry, stream.picture, len(video)),
            layout=layout,
            interpolation=interpolation,
            tone_map=self._tone_map and video.media.tone_map,
        )

    def sheet(self, shape: tuple[int, ...], dtype: DTypeLike = np.uint8, padding: int = 0) -> Sheet:
        self._sheets.append(Sheet(shape, dtype, padding))
        return self._sheets[-1]

    def fetch(self, fetch: Callable[[], None]) -> None:
        """Note bytes other than frames that will be read."""
        self._fetches.append(fetch)

    @staticmethod
    def prefetch(plans: Sequence["ReadPlan"]) -> None:
        """Fetch what they will read. Whichever is decoded first then draws the frames of all."""
        passes = Passes(sheet for plan in plans for sheet in plan._sheets)
        passes.prefetch()
        for plan in plans:
            plan._passes = passes
            for fetch in plan._fetches:
                fetch()

    def allocate(self) -> None:
        """Plans that were fetched together all need this before any is decoded."""
        for sheet in self._sheets:
            sheet.allocate()

    def decode(self, threads: int, footage_decoder: Decoder | None) -> None:
        """Fill the sheets."""
        self.allocate()
        decoders = dict.fromkeys(self._footage, footage_decoder) if footage_decoder else {}
        (self._passes or Passes(self._sheets)).decode(threads, decoders)
