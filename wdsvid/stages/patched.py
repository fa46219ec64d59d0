"""Frames that packing found damaged, and replaced with a neighbour."""

from dataclasses import dataclass
from operator import attrgetter

from wdsvid.errors import Error
from wdsvid.fields.frames import FrameFacts
from wdsvid.media.ingest.patching import check_tolerance, is_tolerated
from wdsvid.shards.format.sample import Sample
from wdsvid.stages.base import BuiltIn


@dataclass(frozen=True)
class MarkPatched(BuiltIn):
    """Add `patched`, which is true for each frame that packing found damaged and replaced.

    It comes before `Decode`. A `Loader` leaves out videos with more patched frames than the
    tolerance.

    Args:
        fault_tol: How many patched frames a video may have: a count, a fraction below 1, or -1 for
            any number.
    """

    fault_tol: float = -1

    phase = "lazy"
    adds = ("patched",)

    def __post_init__(self) -> None:
        check_tolerance(self.fault_tol)

    @property
    def condition(self) -> str | None:
        share = " * frames" * (0 < self.fault_tol < 1)
        return None if self.fault_tol < 0 else f"patched_frames <= {self.fault_tol}{share}"

    def apply(self, sample: Sample) -> Sample:
        stream = sample["video"].media.video
        if not is_tolerated(len(stream.patched), len(stream.frames), self.fault_tol):
            raise Error(f"{len(stream.patched)} of its frames are patched. Raise fault_tol.")
        return sample | {"patched": FrameFacts(attrgetter("patched"))}
