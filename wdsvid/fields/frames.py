"""What the view itself says of each frame: its number, its time and its transform."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wdsvid.errors import Error
from wdsvid.fields.base import ByFrame, Field, Read, Size, as_floats, like
from wdsvid.fields.plan import ReadPlan
from wdsvid.view.geometry import Geometry
from wdsvid.view.video import Video, start_times


@dataclass(frozen=True)
class FrameFacts(Field):
    of: Callable[[Video], NDArray[Any]]

    def plan(self, video: Video, plan: ReadPlan) -> Read:
        values = self.of(video)
        return lambda: (values, ByFrame())


def seconds(video: Video) -> NDArray[np.float64]:
    return np.array(start_times(video), np.float64)


@dataclass(frozen=True)
class Matrices(ByFrame):
    is_spatial = True

    def moved(self, values: Any, geometry: Geometry, size: Size) -> Any:
        return like(values, geometry.matrices @ as_floats(values).reshape(-1, 3, 3))


class SourceToOutput(Field):
    def plan(self, video: Video, plan: ReadPlan) -> Read:
        if not video.width:
            raise Error("it has only sound, and so no transform. Leave `transform` out.")
        matrices = plan.applied.matrices.astype(np.float32)
        return lambda: (matrices, Matrices())
