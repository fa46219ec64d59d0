"""The fields that come with a video, as they are named. The worker that packs it reads them."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal, NamedTuple, Protocol

from numpy.typing import NDArray

from wdsvid.sources.origins import Images, MediaBytes, MediaFile

Interpolation = Literal["bilinear", "nearest"]


class Values(NamedTuple):
    """NumPy has no bfloat16, so such an array holds its bits as uint16."""

    array: NDArray[Any]
    is_bfloat16: bool = False


class ArrayOrigin(Protocol):
    """A file or a value. `str` of it names it in messages."""

    def read(self) -> Values:
        """Raise `Error` for what is not an array of numbers or booleans. Nothing is unpickled."""

    def stamps(self) -> object:
        """It changes when the content may have."""


@dataclass(frozen=True)
class VideoInput:
    origin: MediaFile | MediaBytes | Images
    interpolation: Interpolation = "bilinear"


@dataclass(frozen=True)
class ImageInput:
    origin: MediaFile | MediaBytes
    aligned: bool = False
    interpolation: Interpolation = "bilinear"


@dataclass(frozen=True)
class ArrayInput:
    """With neither `per_frame` nor `rate`, it has no time axis."""

    origin: ArrayOrigin
    per_frame: bool = False
    rate: Fraction | None = None  # Rows a second.
    start: Fraction = Fraction(0)  # When the first of those rows begins, in the input's seconds.
    rows: tuple[int, ...] | None = None  # Each frame's row, where its time would give another.


FieldInput = VideoInput | ImageInput | ArrayInput
