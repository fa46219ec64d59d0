"""`View`: which frames are wanted, where clips begin, and where the pixels land."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from wdsvid.errors import UsageError
from wdsvid.media.streams import Media
from wdsvid.view.geometry import Geometry


@dataclass(frozen=True, eq=False)
class View:
    frames: NDArray[np.int64]
    geometry: Geometry
    clips: int | None = None  # They lie end to end until they are read.
    rate: float | None = None  # Frames a second, if the frames were chosen by that.
    is_detached: bool = False  # It does not follow the sample's own video.
    is_whole: bool = False  # No stage has edited it.

    @classmethod
    def whole(cls, media: Media) -> Self:
        picture = media.video.picture
        geometry = Geometry.whole(*picture.upright_size, picture.upright_pixel_aspect)
        return cls(np.arange(len(media.video.frames)), geometry, is_whole=True)

    @property
    def clip_length(self) -> int:
        length, rest = divmod(len(self.frames), self.clips or 1)
        if rest:
            count = len(self.frames)
            raise UsageError(f"{count} frames do not make {self.clips} clips. Sample last.")
        return length

    def select(self, positions: NDArray[np.int64]) -> "View":
        frames, geometry = self.frames[positions], self.geometry.select(positions)
        return View(frames, geometry, self.clips, None, self.is_detached)
