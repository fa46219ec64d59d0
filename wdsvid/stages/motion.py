"""Optical flow and frame differences, for the frames and the geometry of `video`."""

from dataclasses import KW_ONLY, dataclass

from wdsvid.errors import check_integer
from wdsvid.fields.flow import Flow
from wdsvid.fields.pixels import Differences
from wdsvid.shards.format.sample import Sample
from wdsvid.stages.base import BuiltIn


@dataclass(frozen=True)
class _Motion(BuiltIn):
    consecutive: int = 5

    phase = "lazy"

    def __post_init__(self) -> None:
        check_integer("consecutive", self.consecutive)


@dataclass(frozen=True)
class AddFlow(_Motion):
    """Add `flow`: x and y of `consecutive` frames from each one, as (T, consecutive, 2, H, W).

    With `throughout`, a `Loader` leaves out videos whose flow ends early.
    """

    _: KW_ONLY
    throughout: bool = True

    adds = ("flow",)

    @property
    def condition(self) -> str:
        return "flow_frames >= listed_frames - 1 and " * self.throughout + "flow_frames > 0"

    def apply(self, sample: Sample) -> Sample:
        return sample | {"flow": Flow(self.consecutive)}


class AddRgbDiff(_Motion):
    """Add `rgbdiff`: (next - current + 255) // 2, as (T, consecutive, 3, H, W)."""

    adds = ("rgbdiff",)
    condition = "has_rgb"

    def apply(self, sample: Sample) -> Sample:
        return sample | {"rgbdiff": Differences(self.consecutive)}
