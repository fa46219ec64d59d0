"""A list of stages, divided by where each one runs."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, cast

from wdsvid.errors import UsageError, about
from wdsvid.loading.order.buckets import Bucket
from wdsvid.loading.runtime.stats import Stats
from wdsvid.samples.batches import carried_over
from wdsvid.shards.format.sample import Sample
from wdsvid.stages.base import BuiltIn, Transform, check_order, describe, is_pure
from wdsvid.stages.compose import Compose, prepared
from wdsvid.stages.decode import Decode
from wdsvid.stages.parse import Parse
from wdsvid.stages.tensors import Normalize, Select, ToDevice
from wdsvid.storage.ranges import File

Stages = Iterable[Transform]


@dataclass(frozen=True)
class Pipeline:
    planning: Sequence[Transform]  # Before Decode. They run ahead, to learn what to fetch.
    decoding: Sequence[Transform]  # From Decode on.
    to_device: ToDevice | None
    on_device: Sequence[Transform]

    @classmethod
    def of(cls, given: Iterable[Transform], is_collated_here: bool = True) -> "Pipeline":
        stages = prepared(given)
        to_device = next((stage for stage in stages if isinstance(stage, ToDevice)), None)
        end = stages.index(to_device) if to_device else len(stages)
        # A user's collation may add any key, as a function may.
        check_order([*stages[:end], *[dict] * (not is_collated_here), *stages[end:]])
        start = next((i for i, stage in enumerate(stages[:end]) if isinstance(stage, Decode)), 0)
        # Pixels travel as uint8: a Normalize waits for the batch, if all that follows it can.
        cut = end
        for position in reversed(range(end)):
            stage = stages[position]
            if not (is_collated_here and isinstance(stage, BuiltIn) and stage.takes_batches):
                break
            cut = position if isinstance(stage, Normalize) else cut
        later = [*stages[cut:end], *stages[end + 1 :]]
        early = stages[start:cut]
        # What a Select among those would drop need not travel, and may not fit in a batch.
        needed: list[str] = []
        added: set[str] = set()
        for stage in cast(list[BuiltIn], stages[cut:end]):
            needed += [key for key in stage.needs if key not in added]
            added.update(stage.adds or ())
            if isinstance(stage, Select):
                early.append(Select(*needed))
                break
        return cls(stages[:start], early, to_device, later)

    @property
    def stages(self) -> list[Transform]:
        return [*self.planning, *self.decoding, *self.on_device]

    @property
    def has_only_built_in_workers(self) -> bool:
        """A user's subclass of a built-in stage is not one."""
        kinds = map(type, (*self.planning, *self.decoding))
        return all(
            issubclass(one, BuiltIn) and one.__module__.startswith("wdsvid.") for one in kinds
        )

    @property
    def can_begin_an_epoch_early(self) -> bool:
        """A user's code may read globals that change, and a seeded `Parse` has `set_epoch`."""
        is_told = any(isinstance(one, Parse) and one.seed is not None for one in self.stages)
        return self.has_only_built_in_workers and not is_told

    @property
    def can_finish_on_a_thread(self) -> bool:
        """Whether the training process has work for its CPU, and all of that is built in."""
        return bool(self.on_device and not self.to_device)


def pipelines_of(
    given: Stages | Callable[[Bucket], Stages], buckets: Sequence[Bucket], is_collated_here: bool
) -> list[Pipeline]:
    if not buckets:
        return [Pipeline.of(given, is_collated_here)]  # type: ignore[arg-type]
    if (
        isinstance(given, Compose)
        or not callable(given)
        or not all(isinstance(bucket, Bucket) for bucket in buckets)
    ):
        raise UsageError(
            "with a list of wdsvid.Bucket as `buckets`, the pipeline is a function that takes a "
            "bucket and returns its stages."
        )
    pipelines = [Pipeline.of(given(bucket), is_collated_here) for bucket in buckets]
    if len({pipeline.to_device for pipeline in pipelines}) > 1:
        raise UsageError("give every bucket's pipeline the same ToDevice.")
    return pipelines


def run_stages(
    stages: Iterable[Transform],
    sample: Sample,
    stats: Stats,
    file: File | None = None,
    turn: AbstractContextManager[Any] | None = None,
) -> Sample:
    """Time each stage, less its reads of `file`. Users' own stages wait for their `turn`."""
    for stage in stages:
        name = getattr(stage, "__name__", type(stage).__name__)
        with turn if turn and not is_pure(stage) else nullcontext():
            began = time.perf_counter() - (file.seconds if file else 0)
            sample = _checked(stage, name, sample)
            stats.stage_seconds[name] += time.perf_counter() - (file.seconds if file else 0) - began
    return sample


def _checked(stage: Transform, name: str, sample: Sample) -> Sample:
    """Keep a user's stage from losing the sample, its key or its seed."""
    place = describe(sample)
    try:
        with about(place):
            result = stage(sample)
    except Exception as error:
        error.add_note(f"In stage {name}, on {place}")
        raise
    if not isinstance(result, dict):
        raise UsageError(
            f"{place}: stage {name} returned {type(result).__name__}, not a sample. Return the "
            "dict; to leave samples out, use `where` or give the stage a `condition`."
        )
    return carried_over(sample, result)
