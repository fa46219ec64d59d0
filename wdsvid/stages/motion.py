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
    """Add the optical flow that was packed, as `flow`: uint8 (T, consecutive, 2, H, W).

    It comes before `Decode`, which reads it for the final frames and geometry of `video`. The two
    channels are x and y, and flipping turns x into 255 - x. A `Loader` leaves out videos that have
    no flow.

    Args:
        consecutive: How many frames of flow to give, from each of the clip's frames on.
        throughout: Whether a `Loader` also leaves out videos whose flow ends early.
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
    """Add the differences of neighbouring frames, as `rgbdiff`: uint8 (T, consecutive, 3, H, W).

    It comes before `Decode`, which works it out for the final frames and geometry of `video`. Each
    difference is (next - current + 255) // 2. It is taken after resizing, which differs from taking
    it before only by rounding.

    Args:
        consecutive: How many differences to give, from each of the clip's frames on.
    """

    adds = ("rgbdiff",)
    condition = "has_rgb"

    def apply(self, sample: Sample) -> Sample:
        return sample | {"rgbdiff": Differences(self.consecutive)}
