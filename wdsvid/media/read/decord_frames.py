"""Decoding with decord, for people who reproduce runs that were made with it."""

from collections.abc import Iterator
from io import BytesIO

import av
import numpy as np
from numpy.typing import NDArray

from wdsvid.errors import Error, require
from wdsvid.media.streams import VideoStream
from wdsvid.storage.ranges import all_of

_REMEDY = "Use the default backend."


def decord_frames(
    stream: VideoStream, indices: NDArray[np.int64]
) -> Iterator[tuple[int, av.VideoFrame]]:
    """As `decode_frames`, with decord's seeking and colour conversion. It reads the whole MP4."""
    decord, picture = require("decord", "decord"), stream.picture
    transpose, mirror_x, mirror_y = picture.orientation
    if (transpose + mirror_x + mirror_y) % 2:
        raise Error(f"it is stored mirrored, which decord does not undo. {_REMEDY}")
    turns = (2 * mirror_y + 3) % 4 if transpose else 2 * mirror_x
    try:
        reader = decord.VideoReader(BytesIO(all_of(stream.data)), num_threads=1)
        if len(reader) != len(stream.frames):
            raise Error(f"decord finds {len(reader)} frames, not {len(stream.frames)}. {_REMEDY}")
        with decord.bridge.use_torch():  # Whichever bridge the program has chosen.
            frames = reader.get_batch(indices.tolist()).numpy()
    except (decord.DECORDError, RuntimeError) as error:
        raise Error(f"decord cannot read it. {_REMEDY}") from error
    for index, upright in zip(indices.tolist(), frames, strict=True):
        stored = np.ascontiguousarray(np.rot90(upright, -turns))
        yield index, av.VideoFrame.from_ndarray(stored, format="rgb24")
