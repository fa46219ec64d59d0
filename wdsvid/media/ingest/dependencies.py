"""What the headers in H.264, HEVC and MPEG-2 packets say about dependencies between frames."""

import re
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from wdsvid.media.streams import VideoCodec

# In these codecs a keyframe resets every reference.
_CLOSED_KEYFRAMES = {"av1", "vp9", "mjpeg", "png", "ffv1"}
_NO_LAYER = 255
# A picture's header, with the byte that holds its type; a sequence's; or new quantiser matrices.
_MPEG2_HEADERS = re.compile(rb"\0\0\x01(?:\0.(.)|\xb3|\xb5[\x30-\x3f])", re.DOTALL)
_B_PICTURE = 3


class Dependencies:
    """Fed a stream's packets in order, it tells which start a closed GOP and which can be left out.

    Where it cannot tell, the answer to both is no.
    """

    def __init__(self, codec: VideoCodec) -> None:
        self._codec = codec
        self._is_hevc = codec.name == "hevc"
        self._length_size = _length_size(codec)
        self._parameters_in_band: set[bytes] = set()
        self._unreferenced_layers = bytearray()
        self._top_layer = 0
        self.closed = bytearray()

    def add(self, payload: bytes) -> None:
        if not self._length_size:
            self.closed.append(self._codec.name in _CLOSED_KEYFRAMES)
            is_unreferenced = self._codec.name == "mpeg2video" and _is_mpeg2_b_picture(payload)
            self._unreferenced_layers.append(0 if is_unreferenced else _NO_LAYER)
            return
        kinds, parameters, layer = set(), set(), 0
        for unit in _units(payload, self._length_size):
            kind = self._hevc_kind(unit) if self._is_hevc else self._h264_kind(unit)
            kinds.add(kind)
            if kind == "parameters" and unit.tobytes() not in self._codec.extradata:
                parameters.add(unit.tobytes())
            elif self._is_hevc and len(unit) > 1:
                layer = max(layer, (unit[1] & 7) - 1)
        self._parameters_in_band |= parameters
        self._top_layer = max(self._top_layer, layer)
        # A parameter set sent earlier, and not repeated here, might be needed later in the GOP.
        self.closed.append("idr" in kinds and parameters == self._parameters_in_band)
        is_unreferenced = kinds - {"other"} == {"unreferenced"}
        self._unreferenced_layers.append(layer if is_unreferenced else _NO_LAYER)

    @property
    def disposable(self) -> NDArray[np.bool_]:
        # In HEVC, "unreferenced" holds only within a temporal layer: higher ones may still refer.
        return np.equal(np.array(self._unreferenced_layers, np.uint8), self._top_layer)

    @staticmethod
    def _h264_kind(unit: memoryview) -> str:
        kind, is_reference = unit[0] & 31, unit[0] & 0x60
        if kind == 1 and not is_reference:
            return "unreferenced"
        names = {5: "idr", 7: "parameters", 8: "parameters", 6: "other", 9: "other", 12: "other"}
        return names.get(kind, "needed")

    @staticmethod
    def _hevc_kind(unit: memoryview) -> str:
        kind = unit[0] >> 1 & 63
        if kind in (0, 2, 4, 6, 8):
            return "unreferenced"
        if kind in (19, 20):
            return "idr"
        if kind in (32, 33, 34):
            return "parameters"
        return "other" if kind in (35, 38, 39, 40) else "needed"


def _is_mpeg2_b_picture(payload: bytes) -> bool:
    """Nothing refers to one, unless it brings settings that later pictures keep."""
    types = {byte[0] >> 3 & 7 if byte else None for byte in _MPEG2_HEADERS.findall(payload)}
    return types == {_B_PICTURE}


def is_length_prefixed(codec: VideoCodec) -> bool:
    """Whether it is H.264 or HEVC in the form that MP4 holds."""
    return bool(_length_size(codec))


def _length_size(codec: VideoCodec) -> int:
    """Bytes in each unit's length prefix, from the avcC or hvcC record; 0 if there is none."""
    position = {"h264": 4, "hevc": 21}.get(codec.name)
    if position is None or len(codec.extradata) <= position or codec.extradata[0] != 1:
        return 0
    return (codec.extradata[position] & 3) + 1


def _units(payload: bytes, length_size: int) -> Iterator[memoryview]:
    view, position = memoryview(payload), 0
    while position + length_size < len(view):
        start = position + length_size
        position = start + int.from_bytes(view[position:start], "big")
        if position > start:
            yield view[start:position]
