"""Deinterlacing, with one frame out for each frame in."""

from collections.abc import Iterator
from itertools import groupby

import av
import numpy as np
from numpy.typing import NDArray

from wdsvid.media.read.decode import decode_frames
from wdsvid.media.read.filters import Graph, kind_of
from wdsvid.media.streams import VideoStream

_FILTERS = [("setpts", "N"), ("bwdif", "mode=send_frame:deint=interlaced")]


def deinterlaced_frames(
    stream: VideoStream, indices: NDArray[np.int64]
) -> Iterator[tuple[int, av.VideoFrame]]:
    """As `decode_frames`. The filter looks at both neighbours, so those are decoded too."""
    around = np.unique((indices[:, None] + np.arange(-1, 2)).clip(0, len(stream.frames) - 1))
    frames = _filtered(frame for _, frame in decode_frames(stream, around))
    for index, is_wanted, frame in zip(around, np.isin(around, indices), frames, strict=True):
        if is_wanted:
            yield int(index), frame


def _filtered(frames: Iterator[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    for _, alike in groupby(frames, kind_of):
        graph = None
        for frame in alike:
            graph = graph or Graph(frame, _FILTERS)
            yield from graph.feed(frame)
        assert graph
        yield from graph.feed(None)
