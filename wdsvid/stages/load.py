"""Asking for the fields that were packed beside a video."""

from collections.abc import Iterable

from wdsvid.errors import SKIP_REMEDY, Error, UsageError, check_integer, check_pair
from wdsvid.fields.arrays import BOUND, ArrayRows, RecordedTransform, has_time, view_of_clip
from wdsvid.fields.base import Field
from wdsvid.fields.pixels import StoredPixels
from wdsvid.samples.state import change_state, state_of
from wdsvid.shards.format.sample import Sample
from wdsvid.shards.format.stored_fields import RecordedClip, StoredArray, StoredField
from wdsvid.stages.base import BuiltIn, Keys, Transform
from wdsvid.view.video import Video


class Load(BuiltIn):
    """Add fields that were packed beside the video, or that a layer holds, under their names.

    It can stand anywhere before `Decode`. A field is read only if it is loaded, and then only the
    packets or rows that the final clip needs. After `Decode` the fields have these forms:

    - A video is (T, C, H, W) in its own channels, as uint8 or uint16, with the frames, size and
      geometry of `video`.
    - An image is (C, H, W) at its own size. If it is `aligned`, it has the geometry of the clip's
      first frame.
    - An array with a row for each frame is (T, ...).
    - An array with a `rate` is (T, ...), with the row that is current when each frame appears.
    - Any other array is as it was packed.

    Arrays keep their dtype. A field that was packed with `interpolation="nearest"` holds only
    values of its source, and zeros where the picture is padded.

    A `Loader` or a `Compose` that loads fields and has no `Decode` reads them without decoding
    `video`, as if `Decode(rgb=False)` followed its last stage for sampling, geometry or loading.

    Args:
        *names: The names of the fields.
        optional: Whether a sample that lacks a field gets None, so that a batch with one holds a
            list. By default a `Loader` leaves such samples out.
        window: Several rows for each frame, from arrays with a time axis. (4, 6) gives ten, as
            (T, 10, ...): the four before the frame's own, and six from its own on. At the array's
            ends, rows repeat.

    Examples:
        >>> camera = {"array": torch.zeros(72, 4, 4), "per": "frame"}
        >>> record = {"video": "videos/walk_0.mp4", "fields": {"camera": camera}}
        >>> summary = wdsvid.pack([record], "posed", quiet=True)
        >>> pipeline = stages.Compose([stages.Load("camera"), stages.SampleClip(8)])
        >>> pipeline(wdsvid.Dataset("posed")[0])["camera"].shape
        torch.Size([8, 4, 4])
    """

    phase = "lazy"

    def __init__(
        self, *names: str, optional: bool = False, window: tuple[int, int] | None = None
    ) -> None:
        if not names or not all(isinstance(name, str) for name in names):
            raise UsageError('give Load the names of fields, as in Load("depth", "camera").')
        if window is not None:
            check_pair("window", window)
            check_integer("the rows before, in window", window[0], 0)
            check_integer("the rows after, in window", window[1], int(not window[0]))
        self.names, self.optional, self.window = names, optional, window

    def __repr__(self) -> str:
        options = {"optional": self.optional, "window": self.window}
        given = (f"{name}={value!r}" for name, value in options.items() if value)
        return f"Load({', '.join([*map(repr, self.names), *given])})"

    @property
    def condition(self) -> str | None:
        return None if self.optional else " and ".join(f"has({name!r})" for name in self.names)

    @property
    def adds(self) -> Keys:
        return *self.names, "transform"  # That of a clip that an array was computed from.

    def apply(self, sample: Sample) -> Sample:
        fields = sample.get("fields", {})
        for name in self.names:
            if name not in fields and not self.optional:
                present = f"only {', '.join(fields)}" if fields else "and no other"
                raise Error(f"it has no field {name!r}, {present}. {SKIP_REMEDY}")
            sample[name] = field = self._field(name, fields[name]) if name in fields else None
            if isinstance(field, ArrayRows) and field.stored.clip:
                _pin(sample, name, field.stored.clip)
        return sample

    def _field(self, name: str, stored: StoredField) -> Field:
        if self.window and not (isinstance(stored, StoredArray) and has_time(stored)):
            raise UsageError(f"{name!r} is no array with a time axis. Load it without `window`.")
        if isinstance(stored, StoredArray):
            return ArrayRows(stored, self.window)
        return StoredPixels(stored)


def _pin(sample: Sample, name: str, clip: RecordedClip) -> None:
    """Make the sample's view that clip, so that all its other fields go with the array."""
    video, pinned = sample["video"], state_of(sample).pinned
    if pinned and pinned[0] != clip:
        raise UsageError(
            f"{name!r} was computed from another clip than an array that is loaded with it. "
            "Compute both with one pipeline and seed."
        )
    if not pinned:
        if not video.view.is_whole:
            raise UsageError(f"{name!r} cannot follow an earlier stage: {BOUND}")
        view = view_of_clip(clip, video.view.geometry)
        sample |= {"video": Video.of(video.media, view), "transform": RecordedTransform(clip)}
        change_state(sample, pinned=(clip, view))


def loaded_by(pipeline: Iterable[Transform]) -> set[str]:
    return {name for stage in pipeline if isinstance(stage, Load) for name in stage.names}
