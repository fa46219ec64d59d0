"""`View`: which frames are wanted, where clips begin, and where the pixels land."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from wdsvid.media.streams import Media
from wdsvid.view.geometry import Geometry


@dataclass(frozen=True, eq=False)
class View:
    frames: NDArray[np.int64]
    geometry: Geometry

    @classmethod
    def whole(cls, media: Media) -> Self:
        picture = media.video.picture
        geometry = Geometry.whole(*picture.upright_size, picture.upright_pixel_aspect)
        return cls(np.arange(len(media.video.frames)), geometry)
