"""HDR to SDR, as a table of colours for FFmpeg to interpolate in.

The steps are those of FFmpeg's usual recipe, whose `zscale` filter PyAV's wheel lacks: to linear
light, to BT.709's primaries, Hable's curve, and a display's gamma of 2.4.
"""

from functools import cache

import av
import numpy as np
from numpy.typing import NDArray

from wdsvid.media.streams import BT709

Light = NDArray[np.float64]

PQ, HLG = 16, 18
HDR_TRANSFERS = PQ, HLG
DEEP_RGB = "gbrp16le"  # Eight bits of PQ would show bands.

_WHITE, _PEAK = (
    100,
    1000,
)  # In cd/m². One peak for all videos, so that no clip differs from another.
_LEVEL = 6  # The table has the square of this many points on each axis.
_BT2020, _DISPLAY_P3 = 9, 12
_TO_BT709 = {
    BT709: np.eye(3),
    _BT2020: [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]],
    _DISPLAY_P3: [[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]],
}
_LUMINANCE = 0.2627, 0.6780, 0.0593


def tone_table(transfer: int, primaries: int) -> av.VideoFrame:
    """The picture that the `haldclut` filter takes."""
    pixels = _table(transfer, primaries if primaries in _TO_BT709 else _BT2020)
    frame = av.VideoFrame.from_ndarray(pixels, format="rgb48le")
    frame.pts = 0
    return frame


@cache
def _table(transfer: int, primaries: int) -> NDArray[np.uint16]:
    axis = np.linspace(0, 1, _LEVEL**2)
    blue, green, red = np.meshgrid(axis, axis, axis, indexing="ij")
    signal = np.stack([red, green, blue], -1).reshape(_LEVEL**3, _LEVEL**3, 3)
    light = (_from_pq if transfer == PQ else _from_hlg)(signal) / _WHITE
    # Not `@`: BLAS may start threads, which would not survive a fork.
    light = np.einsum("ij,yxj->yxi", np.array(_TO_BT709[primaries]), light).clip(0)
    # The curve acts on the brightest channel, and the others keep their ratio to it.
    brightest = light.max(-1, keepdims=True).clip(1e-6)
    light *= _hable(brightest) / _hable(np.array(_PEAK / _WHITE)) / brightest
    table: NDArray[np.uint16] = (light.clip(0, 1) ** (1 / 2.4) * 65535).round().astype(np.uint16)
    return table


def _from_pq(signal: Light) -> Light:
    """The display light of ITU-R BT.2100, in cd/m²."""
    root = signal ** (32 / 2523)
    ratio = (root - 107 / 128).clip(0) / (2413 / 128 - 2392 / 128 * root)
    light: Light = 10000 * ratio ** (8192 / 1305)
    return light


def _from_hlg(signal: Light) -> Light:
    a, b, c = 0.17883277, 0.28466892, 0.55991073
    scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - c) / a) + b) / 12)
    light: Light = _PEAK * scene * (scene * _LUMINANCE).sum(-1, keepdims=True) ** 0.2
    return light


def _hable(x: Light) -> Light:
    a, b, c, d, e, f = 0.15, 0.50, 0.10, 0.20, 0.02, 0.30
    return (x * (a * x + c * b) + d * e) / (x * (a * x + b) + d * f) - e / f
