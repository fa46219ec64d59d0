"""Frames that packing found damaged, and replaced with a neighbour."""

from collections.abc import Callable
from dataclasses import dataclass

from wdsvid.errors import Error
from wdsvid.media.ingest.patching import check_tolerance, is_tolerated
from wdsvid.shards.format.sample import Sample
from wdsvid.stages.base import Stage
from wdsvid.stages.drawing import Companion, Drawing
from wdsvid.view.video import parts_of


@dataclass(frozen=True)
class MarkPatched(Stage, Companion):
    """Add `patched`, a flag for each frame, and accept only videos within `fault_tol`."""

    fault_tol: float = -1

    _phase = "lazy"

    def __post_init__(self) -> None:
        check_tolerance(self.fault_tol)

    @property
    def condition(self) -> str | None:
        share = " * frames" * (0 < self.fault_tol < 1)
        return None if self.fault_tol < 0 else f"patched_frames <= {self.fault_tol}{share}"

    def _keys_after(self, keys: set[str]) -> set[str]:
        return keys | {"patched"}

    def _apply(self, sample: Sample) -> None:
        stream = parts_of(sample["video"])[0].video
        if not is_tolerated(len(stream.patched), len(stream.frames), self.fault_tol):
            raise Error(f"{len(stream.patched)} of its frames are patched. Raise fault_tol.")
        sample["patched"] = self

    def _plan(self, sample: Sample, drawing: Drawing) -> Callable[[], Sample]:
        patched = sample["video"].patched
        return lambda: {"patched": patched}
