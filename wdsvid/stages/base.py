"""`Stage`: checks on a stage's place, error context and batch handling."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import ClassVar, Literal

from wdsvid.errors import UsageError, about
from wdsvid.fields.pixels import Clip
from wdsvid.samples.batches import as_our_batch, each_sample, is_batch
from wdsvid.samples.state import state_of
from wdsvid.shards.format.sample import Sample, sample_name
from wdsvid.view.video import Video

Transform = Callable[[Sample], Sample]
Keys = Collection[str]

# In checks of order, these stand beside a sample's keys for what has happened to it.
DECODED, HAS_CLIP, IN_CLIPS, REFERENCES_PICKED = "<decoded>", "<clip>", "<clips>", "<references>"
OBJECTS_PICKED = "<objects>"
FIRST_FRAME_USED = "<first frame>"
# After these, frames cannot be chosen again.
AFTER_SAMPLING = {
    REFERENCES_PICKED: "PickReferences",
    IN_CLIPS: "SampleGroups or SampleClip(clips=...)",
    FIRST_FRAME_USED: "PickObjects(in_first_frame=True)",
}


class Stage:
    """A base for stages. It checks their place, names the sample in errors, and splits batches.

    A subclass defines `apply`. Like a plain function, it may also have a `condition`, such as
    "frames >= 2", by which a `Loader` leaves out the samples that it cannot use.

    Attributes:
        phase: A stage that is "lazy" must come before `Decode`, and one that is "decoded" after it.
            The default, "any", may stand on either side.
        takes_batches: Whether `apply` takes a whole batch. By default it gets each sample in turn.
        is_pure: Whether it is safe on several threads and keeps no tensor that it sees. A `Loader`
            can then decode straight into the batch.

    Examples:
        >>> class CountWords(stages.Stage):
        ...     needs, adds = ["caption"], ["words"]
        ...
        ...     def apply(self, sample):
        ...         sample["words"] = len(sample["caption"].split())
        ...         return sample
        >>> CountWords()({"caption": "A dog runs."})["words"]
        3
    """

    phase: ClassVar[Literal["lazy", "decoded", "any"]] = "any"
    takes_batches: ClassVar[bool] = False
    is_pure: ClassVar[bool] = False

    def apply(self, sample: Sample) -> Sample:
        """Do the stage's work. To run a stage, call the stage itself, which checks its place.

        Args:
            sample: A shallow copy of the sample, whose keys may be set.

        Returns:
            The changed sample.
        """
        raise NotImplementedError

    @property
    def needs(self) -> Keys:
        """The keys that it works on. A `Loader` checks that they will be there, before it reads."""
        return ()

    @property
    def adds(self) -> Keys | None:
        """The keys that it adds, or None if they are not known."""
        return None

    def __call__(self, sample: Sample) -> Sample:
        if not isinstance(sample, dict):
            raise UsageError(f"{self._name} takes a sample dict, not {type(sample).__name__}.")
        if "video" not in sample and "mp4" in sample:
            raise self._must_follow("Parse")
        self._check_place(_keys_of(sample))
        if is_batch(sample):
            if not self.takes_batches:
                return each_sample(self, sample)
            sample = as_our_batch(sample)
        with about(describe(sample)):
            result = self.apply(dict(sample))
        if not isinstance(result, dict):
            raise UsageError(f"{self._name}.apply must return the sample, not {result!r}.")
        return result

    def _follows(self, is_decoded: bool) -> Mapping[str, str]:
        """As `needs`, but each key with the stage that adds it, for the message."""
        return {}

    def _precedes(self) -> Mapping[str, str]:
        """The keys that must not be there yet, each with the stage that adds it."""
        return {}

    def _keys_after(self, keys: set[str]) -> set[str]:
        return keys.union(self.adds or ())

    @property
    def _name(self) -> str:
        return type(self).__name__

    def _check_place(self, keys: set[str], to_come: set[str] | None = None) -> None:
        """With `to_come`, a user's stage may have added any key but those."""
        earlier = {DECODED: "Decode"} if self.phase == "decoded" else {}
        later = {DECODED: "Decode"} if self.phase == "lazy" else {}
        for key, stage in {**later, **self._precedes()}.items():
            if key in keys:
                raise self._must_precede(stage)
        for key, stage in {**earlier, **self._follows(DECODED in keys)}.items():
            if key not in keys and (to_come is None or key in to_come):
                raise self._must_follow(stage)
        for key in self.needs:
            if key not in keys and to_come is None:
                present = ", ".join(sorted(k for k in keys if not k.startswith(("__", "<"))))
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


class BuiltIn(Stage):
    """A stage with the defaults that suit wdsvid's own."""

    is_pure = True
    edits_view: ClassVar[bool] = False  # It chooses frames, or moves the picture.

    @property
    def adds(self) -> Keys | None:
        return ()


def is_pure(stage: Transform) -> bool:
    return isinstance(stage, Stage) and stage.is_pure


def describe(sample: Sample) -> str:
    """Name the sample's shard and key, for messages."""
    if isinstance(video := sample.get("video"), Video):
        return video.media.name
    if is_batch(sample):
        return f"batch of {', '.join(sample['__key__'])}"
    key = sample.get("__key__", "with no key")
    return sample_name(sample["__url__"], key) if "__url__" in sample else f"sample {key}"


def check_order(pipeline: Iterable[Transform]) -> None:
    """Find misplaced stages before any data is read."""
    keys = {"__key__", "source", "span", "video", "tracks", "fields", "caption", "label", "meta"}
    stages, is_open = list(pipeline), False
    for number, stage in enumerate(stages, 1):
        if isinstance(stage, Stage):
            later = (one._keys_after(set()) for one in stages[number:] if isinstance(one, Stage))
            stage._check_place(keys, set().union(*later) if is_open else None)
            keys = stage._keys_after(keys)
        is_open |= not isinstance(stage, Stage) or stage.adds is None


def _keys_of(sample: Sample) -> set[str]:
    keys, state, video = set(sample), state_of(sample), sample.get("video")
    if isinstance(video, Video):
        facts = {
            IN_CLIPS: video.view.clips,
            REFERENCES_PICKED: state.has_references,
            OBJECTS_PICKED: state.objects,
        }
        return keys.union(fact for fact, holds in facts.items() if holds)
    has_clip = any(isinstance(kind, Clip) for kind in state.kinds.values())
    return keys | {DECODED, *[HAS_CLIP] * has_clip}
