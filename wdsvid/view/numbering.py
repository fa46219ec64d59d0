"""Frame numbers of a list file that counted a video's frames differently from the decoder."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wdsvid.media.streams import Media


class Numbering(NamedTuple):
    listed: int
    stored: int

    @classmethod
    def of(cls, media: Media) -> "Numbering":
        return cls(media.listed_frames or len(media.video.frames), len(media.video.frames))

    def to_stored(self, listed: NDArray[np.int64]) -> NDArray[np.int64]:
        return _rescaled(listed, self.listed, self.stored)

    def to_listed(self, stored: NDArray[np.int64]) -> NDArray[np.int64]:
        return _rescaled(stored, self.stored, self.listed)


def _rescaled(numbers: NDArray[np.int64], old: int, new: int) -> NDArray[np.int64]:
    return np.minimum(np.rint(numbers * new / old).astype(np.int64), new - 1)
