"""From what a row or a model says of a sample to what its layer stores."""

from wdsvid.annotations.drafts import check
from wdsvid.errors import Error, about, counted
from wdsvid.shards.format.field_members import NewArray
from wdsvid.shards.layers.members import Changes
from wdsvid.sources.field_inputs import ArrayInput, FieldInput
from wdsvid.sources.layer_rows import Said
from wdsvid.sources.parsing.values import as_meta


def changes_of(said: Said, frames: int, size: tuple[int, int]) -> Changes:
    """Tracks and rows are checked against pictures of this number and size."""
    details, changes = said.details, Changes(meta=as_meta(said.details.meta))
    changes.said = {one: getattr(details, one) for one in ("caption", "label") if one in said.given}
    if "tracks" in said.given:
        changes.parts = [check(draft, frames, size) for draft in details.drafts]
    for name, field in sorted(details.fields.items()):
        with about(f"field {name}"):
            changes.arrays[name] = _array(field, frames)
    return changes


def follows_frames(said: Said) -> bool:
    fields = said.details.fields.values()
    return bool(said.details.drafts) or any(getattr(one, "per_frame", False) for one in fields)


def _array(field: FieldInput, frames: int) -> NewArray:
    if not isinstance(field, ArrayInput) or field.rate:
        raise Error(
            "a layer takes arrays with a row for each frame, or with no time axis. Give videos, "
            "images and arrays with a rate to `wdsvid pack`."
        )
    array = NewArray(*field.origin.read(), field.per_frame)
    if field.per_frame and (rows := sum(array.values.shape[:1])) != frames:
        raise Error(
            f"it has {counted(rows, 'row')}, but the video has {counted(frames, 'frame')}. Give "
            "one for each."
        )
    return array
