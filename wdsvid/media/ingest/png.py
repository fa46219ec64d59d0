"""Grey PNGs through FFmpeg, which is quicker than Pillow and hands over its pixels uncopied."""

from typing import Any, cast

import av
import numpy as np
from numpy.typing import NDArray

_TYPES = {"gray": "u1", "gray16be": ">u2"}


class GreyPngReader:
    def __init__(self) -> None:
        self._decoder = av.CodecContext.create("png", "r")
        self._decoder.thread_count = 1
        self._decoder.options = {"err_detect": "crccheck+explode"}

    def read(self, data: bytes) -> NDArray[Any] | None:
        """None unless it is a sound PNG of 8- or 16-bit grey."""
        packet = av.Packet(len(data))
        packet.update(data)
        packet.is_keyframe = True  # Or it would be added to the last one.
        try:
            (frame,) = self._decoder.decode(packet)
        except (av.FFmpegError, ValueError):
            return None
        if frame.format.name not in _TYPES or frame.is_corrupt:
            return None
        rows = np.frombuffer(cast(Any, frame.planes[0]), _TYPES[frame.format.name])
        return rows.reshape(frame.height, -1)[:, : frame.width]
