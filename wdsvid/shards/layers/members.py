"""What a layer says of one sample, as members of a tar and as facts of an index."""

import json
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from wdsvid.annotations.drafts import CheckedPart
from wdsvid.annotations.tracks import Tracks
from wdsvid.errors import Error
from wdsvid.media.streams import VideoStream
from wdsvid.shards.format.blocks import BlockReader
from wdsvid.shards.format.facts import FIELD_KINDS, indexed_meta, people_facts
from wdsvid.shards.format.field_members import (
    FIELDS_MEMBER,
    FieldMembers,
    NewArray,
    write_fields,
)
from wdsvid.shards.format.requirements import ALWAYS_REQUIRED, check_requirements
from wdsvid.shards.format.stored_fields import RecordedClip, StoredArray, StoredField
from wdsvid.shards.format.track_members import read_tracks, write_tracks
from wdsvid.shards.layers.index import in_layer
from wdsvid.shards.layers.manifest import MAKE_AGAIN
from wdsvid.storage.ranges import Bytes, MemoryBytes, all_of, distrust

CLIP_SHAPES = "clip_shapes"  # A column: JSON, from a field's name to its height, width and frames.
INHERITED = "inherited "  # It begins the names of such columns.
_ARRAY = ".safetensors"


@dataclass
class Changes:
    """`said` has any `caption` and `label` that replace the base's."""

    said: dict[str, Any] = field(default_factory=dict)
    meta: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, NewArray] = field(default_factory=dict)
    parts: Sequence[CheckedPart] | None = None
    clip: RecordedClip | None = None  # That the arrays were computed from.
    base: dict[str, Any] | None = None  # Enough of the base's sample to do without its tar.
    # How the layers that it was computed from had changed that. Any layer that is open shadows it.
    inherited: dict[str, Any] = field(default_factory=dict)
    copied: dict[str, Bytes] = field(default_factory=dict)  # Members, for `arrays` and `parts`.


def write_changes(key: str, source: str, changes: Changes) -> dict[str, Bytes]:
    """Return the members, by suffix."""
    members = write_fields(changes.arrays)[0] if changes.arrays else dict(changes.copied)
    if changes.parts is not None:
        members["tracks.mp"], members["masks.mp"] = write_tracks(changes.parts)
    described = {FIELDS_MEMBER, "tracks.mp"} & members.keys()
    content = {
        "requires": ALWAYS_REQUIRED,
        "key": key,
        "source": source,
        **changes.said,
        "meta": changes.meta,
        "fields": [one.removesuffix(_ARRAY) for one in members if one.endswith(_ARRAY)],
        "clip": changes.clip and asdict(changes.clip),
        "base": changes.base,
        "inherited": changes.inherited,
        "checksums": {one: BlockReader(members[one], one).crc for one in sorted(described)},
    }
    return {"json": MemoryBytes(json.dumps(content).encode()), **members}


class LayerSample:
    """One sample's members in a layer. Only the JSON is read at once."""

    def __init__(self, subject: str, key: str, members: dict[str, Bytes], crc: int) -> None:
        self.subject, self._members = subject, members
        self._fields: FieldMembers | None = None
        with in_layer(subject):
            text = all_of(members["json"])
            self._require(zlib.crc32(text) == crc)
            content = json.loads(text)
            check_requirements(content["requires"])
            self._require(content["key"] == key)
            self.said = {name: content[name] for name in ("caption", "label") if name in content}
            self.meta: dict[str, Any] = dict(content["meta"])
            self.field_names: list[str] = list(content["fields"])
            self.clip = RecordedClip(**content["clip"]) if content["clip"] else None
            self.base: dict[str, Any] | None = content["base"]
            self.inherited: dict[str, Any] = dict(content["inherited"])
            self._checksums: dict[str, int] = dict(content["checksums"])

    @property
    def values(self) -> dict[str, Any]:
        return {**self.said, "meta": self.meta}

    @property
    def has_tracks(self) -> bool:
        return "tracks.mp" in self._checksums

    def tracks(self, frame_count: int, size: tuple[int, int]) -> Tracks:
        with in_layer(self.subject):
            reader = BlockReader(self._members["tracks.mp"], "tracks member")
            self._require(reader.crc == self._checksums["tracks.mp"])
            return read_tracks(reader, self._members["masks.mp"], self.subject, frame_count, size)

    def field(self, name: str, timeline: VideoStream) -> StoredField:
        with in_layer(self.subject):
            stored = self.field_members(timeline).field(name)
        return replace(stored, clip=self.clip) if isinstance(stored, StoredArray) else stored

    def field_members(self, timeline: VideoStream) -> FieldMembers:
        if self._fields is None:
            members = FieldMembers(self._members, self.subject, timeline)
            self._require(members.crc == self._checksums[FIELDS_MEMBER])
            self._fields = members
        return self._fields

    def as_changes(self, timeline: VideoStream) -> Changes:
        """For a copy. Every byte is checked first."""
        members = {suffix: data for suffix, data in self._members.items() if suffix != "json"}
        with in_layer(self.subject):
            if self.field_names:
                self.field_members(timeline).check()
            for suffix in ("tracks.mp", "masks.mp") if self.has_tracks else ():
                BlockReader(members[suffix], "tracks member").check()
        return Changes(
            self.said, self.meta, {}, None, self.clip, self.base, self.inherited, members
        )

    def facts(self, frame_count: int, size: tuple[int, int]) -> dict[str, Any]:
        """Its part of the index's columns."""
        facts = {INHERITED + name: one for name, one in _facts_of(self.inherited).items()}
        facts |= _facts_of(self.values)
        if self.field_names:
            shape = self.clip and self.clip.shape
            facts[FIELD_KINDS] = json.dumps(dict.fromkeys(self.field_names, "array"))
            facts[CLIP_SHAPES] = json.dumps(dict.fromkeys(self.field_names, shape))
        return facts | (people_facts(self.tracks(frame_count, size)) if self.has_tracks else {})

    def _require(self, is_as_indexed: bool) -> None:
        if not is_as_indexed:
            for data in self._members.values():
                distrust(data, 0, data.size)
            raise Error(f"it is damaged, or is not what the layer's index describes. {MAKE_AGAIN}")


def _facts_of(values: dict[str, Any]) -> dict[str, Any]:
    facts = {f"meta.{name}": one for name, one in indexed_meta(values.get("meta", {})).items()}
    if "caption" in values:
        facts["has_caption"] = bool(values["caption"])
    return facts | ({"label": json.dumps(values["label"])} if "label" in values else {})


def values_of(layers: Sequence[LayerSample]) -> dict[str, Any]:
    """The `caption`, `label` and `meta` that a stack of layers gives a sample, if any."""
    stack = [*(layer.inherited for layer in layers), *(layer.values for layer in layers)]
    values = {name: value for one in stack for name, value in one.items()}
    return values | {"meta": {k: v for one in stack for k, v in one.get("meta", {}).items()}}
