"""A list of stages, divided by where each one runs."""

import time
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from wdsvid.errors import UsageError, about
from wdsvid.loading.runtime.stats import Stats
from wdsvid.loading.steering import steered
from wdsvid.samples.batches import BOOKKEEPING, DATASET, PADDING
from wdsvid.shards.format.sample import Sample
from wdsvid.stages.base import Stage, Transform, check_order, describe
from wdsvid.stages.decode import Decode
from wdsvid.stages.tensors import Normalize, Select, ToDevice
from wdsvid.storage.ranges import File


@dataclass(frozen=True)
class _Prune(Stage):
    """Drops, before batching, the keys that a `Select` after it would."""

    wanted: frozenset[str]

    def _apply(self, sample: Sample) -> None:
        for key in [key for key in sample if key not in self.wanted and not key.startswith("__")]:
            del sample[key]


@dataclass(frozen=True)
class Pipeline:
    planning: Sequence[Transform]  # Before Decode. They run ahead, to learn what to fetch.
    decoding: Sequence[Transform]  # From Decode on.
    to_device: ToDevice | None
    on_device: Sequence[Transform]

    @classmethod
    def of(cls, given: Iterable[Transform]) -> "Pipeline":
        if not isinstance(given, Iterable):
            raise UsageError(f"the pipeline is {given!r}; give a list of stages.")
        stages = list(given)
        for stage in stages:
            if isinstance(stage, type) or not callable(stage):
                raise UsageError(f"{stage!r} is not a stage. Give instances, such as Decode().")
        check_order(stages)
        stages = steered(stages)
        to_device = next((stage for stage in stages if isinstance(stage, ToDevice)), None)
        end = stages.index(to_device) if to_device else len(stages)
        start = next((i for i, stage in enumerate(stages[:end]) if isinstance(stage, Decode)), 0)
        # Pixels travel as uint8: a Normalize waits for the batch, if all that follows it can.
        cut = end
        for position in reversed(range(end)):
            if not getattr(stages[position], "_takes_batches", False):
                break
            cut = position if isinstance(stages[position], Normalize) else cut
        later = [*stages[cut:end], *stages[end + 1 :]]
        early = stages[start:cut]
        moved = [stage for stage in stages[cut:end] if isinstance(stage, Stage)]
        if any(isinstance(stage, Select) for stage in moved):
            early.append(_Prune(frozenset(key for stage in moved for key in stage._inputs())))
        return cls(stages[:start], early, to_device, later)

    @property
    def stages(self) -> list[Transform]:
        return [*self.planning, *self.decoding, *self.on_device]


def run_stages(
    stages: Iterable[Transform],
    sample: Sample,
    stats: Stats,
    file: File | None = None,
    turn: AbstractContextManager[Any] | None = None,
) -> Sample:
    """Time each stage, less its reads of `file`. Users' own stages wait for their `turn`."""
    for stage in stages:
        name = getattr(stage, "__name__", type(stage).__name__).replace("_Prune", "Select")
        with turn if turn and not isinstance(stage, Stage) else nullcontext():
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
    carried = ("__key__", DATASET, PADDING, *BOOKKEEPING)
    return result | {key: sample[key] for key in carried if key in sample and key not in result}
