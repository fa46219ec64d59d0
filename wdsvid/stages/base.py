"""What the built-in stages share: checks on their order, error context and batch handling."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import ClassVar, Literal

from wdsvid.errors import UsageError, about
from wdsvid.samples.batches import collate, is_batch, split
from wdsvid.shards.format.sample import Sample, sample_name
from wdsvid.view.video import Video, parts_of

Transform = Callable[[Sample], Sample]


class Stage:
    _phase: ClassVar[Literal["lazy", "decoded", "any"]] = "any"
    _takes_batches: ClassVar[bool] = False

    def __call__(self, sample: Sample) -> Sample:
        if not isinstance(sample, dict):
            raise UsageError(f"{self._name} takes a sample dict, not {type(sample).__name__}.")
        if "video" not in sample and "mp4" in sample:
            raise self._must_follow("Parse")
        self._check_place(sample.keys(), not isinstance(sample.get("video"), Video))
        if is_batch(sample) and not self._takes_batches:
            return collate([self(one) for one in split(sample)])
        result = dict(sample)
        with about(describe(sample)):
            self._apply(result)
        return result

    def _apply(self, sample: Sample) -> None:
        """Change the sample, which is a shallow copy."""
        raise NotImplementedError

    def _inputs(self) -> tuple[str, ...]:
        """The keys that it works on."""
        return ()

    def _needs(self, decoded: bool) -> Mapping[str, str]:
        """The keys that must be there, each with the stage that adds it."""
        return {}

    def _precedes(self) -> Mapping[str, str]:
        """The keys that must not be there yet, each with the stage that adds it."""
        return {}

    def _keys_after(self, keys: set[str]) -> set[str]:
        return keys

    @property
    def _name(self) -> str:
        return type(self).__name__

    def _check_place(self, keys: Collection[str], decoded: bool) -> None:
        if self._phase == "lazy" and decoded:
            raise self._must_precede("Decode")
        if self._phase == "decoded" and not decoded:
            raise self._must_follow("Decode")
        for key, stage in self._needs(decoded).items():
            if key not in keys:
                raise self._must_follow(stage)
        for key, stage in self._precedes().items():
            if key in keys:
                raise self._must_precede(stage)
        for key in self._inputs():
            if key not in keys:
                present = ", ".join(sorted(name for name in keys if not name.startswith("__")))
                raise UsageError(
                    f"{self._name} needs {key!r}, but at its place the sample has only {present}. "
                    "Put it after the stage that adds that key, and before a Select drops it."
                )

    def _must_follow(self, other: str) -> UsageError:
        return UsageError(f"{other} must come before {self._name} in the pipeline.")

    def _must_precede(self, other: str) -> UsageError:
        if other == self._name:
            return UsageError(f"{other} can come only once in a pipeline.")
        return UsageError(f"{self._name} must come before {other} in the pipeline.")


def describe(sample: Sample) -> str:
    """Name the sample's shard and key, for messages."""
    if isinstance(video := sample.get("video"), Video):
        return parts_of(video)[0].name
    if is_batch(sample):
        return f"batch of {', '.join(sample['__key__'])}"
    key = sample.get("__key__", "with no key")
    return sample_name(sample["__url__"], key) if "__url__" in sample else f"sample {key}"


def check_order(pipeline: Iterable[Transform]) -> None:
    """Find misplaced stages before any data is read, as far as the first stage of a user's own."""
    keys = {"__key__", "source", "span", "video", "tracks", "caption", "label", "meta"}
    for stage in pipeline:
        if not isinstance(stage, Stage):
            return
        stage._check_place(keys, decoded="tracks" not in keys)
        keys = stage._keys_after(keys)
