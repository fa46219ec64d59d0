"""A list of stages that can be called as one."""

from collections.abc import Iterable, Sequence
from operator import is_
from typing import Any, SupportsIndex, final, overload

from wdsvid.errors import UsageError
from wdsvid.samples.batches import carried_over
from wdsvid.shards.format.sample import Sample
from wdsvid.stages.base import Stage, Transform
from wdsvid.stages.decode import Decode
from wdsvid.stages.load import Load
from wdsvid.stages.steering import steered


@final
class Compose(list[Transform]):
    """A list of stages that is itself a stage, as webdataset's `map` takes one.

    You can edit, slice and add to it as to any list, and put it inside another pipeline, where it
    counts as its stages.

    Called on a sample or a batch, it runs the stages as a `Loader` does. It draws only people and
    clips that its later stages can work with, keeps a sample's seed through your own functions, and
    reads loaded fields even if it has no `Decode`. If a function returns None, so does it.

    Args:
        stages: The stages, in order. Each is a stage, a function or another `Compose`.

    Examples:
        >>> pipeline = stages.Compose([stages.SampleClip(16), stages.Resize(224, 224)])
        >>> pipeline.append(stages.Decode())
        >>> pipeline(dataset[0])["video"].shape
        torch.Size([16, 3, 224, 224])
    """

    __slots__ = ("_prepared",)

    def __init__(self, stages: Iterable[Transform] = ()) -> None:
        super().__init__(_checked(stages))
        self._prepared: tuple[list[Transform], list[Transform]] = [], []

    def __call__(self, sample: Sample) -> Any:
        stages, (known, ready) = flattened(self), self._prepared
        if len(stages) != len(known) or not all(map(is_, stages, known)):  # It can be edited.
            self._prepared = stages, (ready := prepared(stages))
        return in_turn(ready, sample)

    def __reduce__(self) -> tuple[Any, ...]:
        return Compose, (list(self),)

    def copy(self) -> "Compose":
        return Compose(self)

    def __add__(self, other: list[Transform]) -> "Compose":  # type: ignore[override]
        return Compose([*self, *other])

    def __radd__(self, other: list[Transform]) -> "Compose":
        return Compose([*other, *self])

    @overload
    def __getitem__(self, place: SupportsIndex) -> Transform: ...

    @overload
    def __getitem__(self, place: slice) -> "Compose": ...

    def __getitem__(self, place: SupportsIndex | slice) -> Transform:
        if isinstance(place, slice):
            return Compose(super().__getitem__(place))
        return super().__getitem__(place)


def flattened(stages: Iterable[Transform]) -> list[Transform]:
    return [one for its in stages for one in (flattened(its) if type(its) is Compose else [its])]


def prepared(given: Iterable[Transform]) -> list[Transform]:
    """The stages that are really run for these, whatever runs them."""
    return steered(_with_reading(_checked(flattened(_checked(given)))))


def in_turn(stages: Sequence[Transform], sample: Any) -> Any:
    for stage in stages:
        if sample is None:
            break
        before, sample = sample, stage(sample)
        if isinstance(before, dict) and isinstance(sample, dict):
            sample = carried_over(before, sample)
    return sample


def _checked(given: Iterable[Transform]) -> list[Transform]:
    if not isinstance(given, Iterable):
        raise UsageError(f"the pipeline is {given!r}; give a list of stages.")
    stages = list(given)
    for stage in stages:
        if isinstance(stage, type) or not callable(stage):
            raise UsageError(f"{stage!r} is not a stage. Give instances, such as Decode().")
    return stages


def _with_reading(stages: list[Transform]) -> list[Transform]:
    """Fields that are loaded with no `Decode` are read once the view is final."""
    if any(isinstance(one, Decode) for one in stages) or not any(
        isinstance(one, Load) for one in stages
    ):
        return stages
    phases = [getattr(one, "phase", None) for one in stages]
    first_decoded = phases.index("decoded") if "decoded" in phases else len(stages)
    edits = [n for n in range(first_decoded) if _needs_view(stages[n])]
    place = edits[-1] + 1 if edits else first_decoded
    return [*stages[:place], Decode(rgb=False), *stages[place:]]


def _needs_view(stage: Transform) -> bool:
    return isinstance(stage, Stage) and (stage.phase == "lazy" or "video" in stage.needs)
