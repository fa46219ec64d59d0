"""The batches that a model is given: fixed by the runs alone, and traced to their clips."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import repeat
from operator import attrgetter
from typing import Any

from wdsvid.errors import Error
from wdsvid.fields.arrays import ArrayRows, has_time
from wdsvid.fields.base import Field
from wdsvid.fields.frames import FrameFacts, SourceToOutput
from wdsvid.fields.pixels import Portraits
from wdsvid.loading.order.schedule import EpochOrder, Slot
from wdsvid.loading.runtime.epoch import Epoch, Filled, Report, Task
from wdsvid.media.buffers import Allocator
from wdsvid.samples.batches import CLIP_FRAMES, CLIP_TRANSFORM, ORIGIN
from wdsvid.shards.format.sample import Sample, sample_name
from wdsvid.shards.layers.members import values_of
from wdsvid.shards.layers.overlay import overlaid, stand_in
from wdsvid.view.video import Video


@dataclass
class Provenance:
    """What a sample was before any stage, and how the layers that were read had changed it."""

    row: int
    key: str
    base: dict[str, Any]
    inherited: dict[str, Any]
    inputs: list[int]  # The `layer_crcs` of its catalog.
    rate: float | None = None  # That its frames were chosen by.
    is_of_clip: bool = False  # Whether anything in it depends on the frames that were chosen.


@dataclass(frozen=True)
class FixedPass(Epoch):
    """A damaged sample that may be skipped leaves a gap, and gets no spare."""

    steps: Sequence[Sequence[Slot]] = ()

    def _steps(self, mine: int, workers: int) -> Iterator[tuple[EpochOrder, Sequence[Slot]]]:
        return zip(repeat(EpochOrder(self.schedule, 0)), self.steps[mine::workers])

    def _read(self, task: Task) -> Sample:
        catalog, place = self._catalog(task.slot), (task.slot.shard, task.slot.row, task.file)
        key, base = catalog.locate(*place[:2]).key, cache(partial(catalog.read_base, *place))
        layers = catalog.read_layers(*place)
        copy = next((one.base for one in layers if one.base), None) or stand_in(base())
        inputs = catalog.layer_crcs(*place[:2])
        origin = Provenance(task.slot.row, key, copy, values_of(layers), inputs)
        sample = overlaid(key, sample_name(task.file.location, key), base, layers)
        sample[ORIGIN] = origin
        if self._decode(task):
            sample[CLIP_FRAMES] = FrameFacts(attrgetter("frame_indices"))
            sample |= {CLIP_TRANSFORM: SourceToOutput()} if sample["video"].width else {}
        return sample

    def _plan(self, task: Task) -> list[Sample]:
        (sample,) = super()._plan(task)
        if decode := self._decode(task):
            others = (one for name, one in sample.items() if name != "video" and name[:2] != "__")
            is_of_clip = decode.rgb or "track" in sample or any(map(_follows_clip, others))
            sample[ORIGIN].is_of_clip, sample[ORIGIN].rate = is_of_clip, sample["video"].view.rate
        return [sample]

    def _recover(
        self, task: Task, error: Error, rows: Sequence[Allocator], report: Report
    ) -> Filled:
        if not self.skip_errors:
            raise error
        report.skipped.append(str(error))
        return []


def _follows_clip(value: Any) -> bool:
    if isinstance(value, ArrayRows):
        return has_time(value.stored) or bool(value.stored.clip)
    return isinstance(value, Field | Video) and not isinstance(value, Portraits)
