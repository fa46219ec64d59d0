"""One pass of decoding, and what a stage can ask it to add to the sample."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from wdsvid.media.read.decode import Decoder
from wdsvid.media.read.filters import Interpolation, Layout
from wdsvid.media.read.render import Canvas, render
from wdsvid.media.streams import VideoStream
from wdsvid.shards.format.sample import Sample
from wdsvid.view.geometry import Geometry
from wdsvid.view.placement import place
from wdsvid.view.video import Video, parts_of

Pixels = NDArray[np.uint8]


class Drawing:
    """Canvases, gathered by stream so that each stream is decoded once."""

    def __init__(self, tone_map: bool = True) -> None:
        self._tone_map = tone_map
        self._targets: defaultdict[VideoStream, list[tuple[Canvas, Pixels]]] = defaultdict(list)

    def add(self, stream: VideoStream, canvas: Canvas, out: Pixels) -> None:
        canvas.tone_map &= self._tone_map
        self._targets[stream].append((canvas, out))

    def render(self, decode: Decoder) -> None:
        for stream, targets in self._targets.items():
            render(stream, targets, decode)


def canvas_of(view: Video, layout: Layout, interpolation: Interpolation = "bilinear") -> Canvas:
    media, indices, geometry = parts_of(view)
    return Canvas(
        media.rgb.picture,
        indices,
        place(geometry, media.rgb.picture, len(indices)),
        layout=layout,
        interpolation=interpolation,
        tone_map=media.tone_map,
    )


class Companion:
    """A value that `Decode` works out from the final `video`, so that the two stay aligned."""

    def _frames(self, sample: Sample) -> list[tuple[VideoStream, NDArray[np.int64], Geometry]]:
        """The pictures that it needs."""
        return []

    def _prefetch(self, sample: Sample) -> None:
        """Fetch whatever else it will read."""

    def _plan(self, sample: Sample, drawing: Drawing) -> Callable[[], Sample]:
        """Return a function that gives the new keys, once `drawing` is rendered."""
        raise NotImplementedError
