"""What every layout is given, and what it yields."""

import hashlib
import zlib
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from wdsvid.annotations.drafts import Draft
from wdsvid.redaction import redacted
from wdsvid.shards.format.sample import Label, Span
from wdsvid.sources.field_inputs import FieldInput
from wdsvid.sources.field_options import FieldOption
from wdsvid.sources.inventory import Inventory
from wdsvid.sources.names import name_below
from wdsvid.sources.origins import Images, MediaBytes, MediaFile, Origin, PackedSample
from wdsvid.sources.parsing.text import TextReader
from wdsvid.sources.tally import Tally
from wdsvid.storage.forking import cached_property


@dataclass
class Details:
    """Everything that comes with a video."""

    caption: str = ""
    label: Label = None
    meta: dict[str, Any] = field(default_factory=dict)
    drafts: list[Draft] = field(default_factory=list)
    fields: dict[str, FieldInput] = field(default_factory=dict)

    def __call__(self, _: TextReader) -> "Details":
        """Details that are already known can stand in a record."""
        return self

    def tracks_digest(self) -> str:
        """It stays the same when the files are copied, and is blank if there are no tracks."""
        stamps = chain.from_iterable(one.stamps(by_content=True) for one in self.drafts)
        return _digest(stamps) if self.drafts else ""


class Record(NamedTuple):
    """One sample to be. Its files are read later, by the worker that packs it."""

    name: str  # Its path below the layout's root.
    origin: Origin | None  # None if it is sound alone.
    read_details: Callable[[TextReader], Details]
    span: Span | None = None
    sound: MediaFile | MediaBytes | None = None
    flow: Images | None = None
    listed_frames: int = 0  # How many frames a list gives the whole of it.
    in_tar: tuple[MediaFile, ...] = ()  # If it is indexed and not copied: the members that it uses.

    @property
    def origins(self) -> list[Origin]:
        return [one for one in (self.origin, self.sound, self.flow) if one is not None]

    def input_id(self) -> str:
        """The same for the same file and span, whatever folder it is named from."""
        if isinstance(origin := self.origins[0], PackedSample):
            return origin.input_id
        facts = self.name.rpartition("/")[2], self.span and self.span.identity, origin.size()
        return hashlib.sha256(ascii(facts).encode() + origin.glimpse()).hexdigest()[:20]

    def input_digests(self, details: Details) -> dict[str, str]:
        """They tell apart what `input_id` does not. One is blank where there is no such thing."""
        digests = {
            "images": _digest(self.origin.contents()) if isinstance(self.origin, Images) else "",
            "tracks": details.tracks_digest(),
            "sound": _digest([self.sound.size(), zlib.crc32(self.sound.glimpse())])
            if self.sound
            else "",
            "flow": _digest(self.flow.contents()) if self.flow else "",
        }
        if isinstance(self.origin, PackedSample):
            joined = {name: digests[name] for name in ("sound", "flow") if digests[name]}
            return dict(self.origin.input_digests) | joined
        return digests

    @property
    def title(self) -> str:
        return f"{self.name}, {self.span}" if self.span else self.name


def _digest(values: Iterable[object]) -> str:
    digest = hashlib.sha256()
    for value in values:
        digest.update(f"{value!a}\n".encode())
    return digest.hexdigest()[:16]


@dataclass(frozen=True)
class Refusal:
    """An input that was left out. `cause` names the file and the remedy."""

    source: str
    cause: str

    def __post_init__(self) -> None:
        vars(self).update(source=redacted(self.source), cause=redacted(self.cause))


@dataclass
class Found:
    """What a layout finds. Refusals and notes may be added while `records` is gone through."""

    root: Path | None
    records: Iterable[Record] = ()
    refusals: list[Refusal] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)  # If labels are positions in this list.
    split: str | None = None  # Its name, if it is one of several splits.
    reading: str = ""  # What the source was taken for, and the options that override that.
    tally: Tally = field(default_factory=Tally)
    unclaimed_pngs: Tally = field(default_factory=Tally)  # By folder. Some may be masks.


@dataclass(frozen=True, kw_only=True)
class Options:
    """What `pack` is told about its inputs."""

    layout: str | None = None
    root: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    separator: str | None = None
    list_form: str | None = None
    exact_ranges: bool = False
    image_tmpl: str | None = None
    images: bool = False
    fields: tuple[FieldOption, ...] = ()
    flow: str | None = None
    sound: str | None = None
    encoding: str | None = None
    companions: bool = True
    output: str = ""
    in_place: bool = False  # Tars are indexed, and not copied.


@dataclass(frozen=True)
class Source:
    """One path that `pack` was given."""

    path: Path
    options: Options
    inventory: Inventory
    reader: TextReader
    field_names: set[str] = field(default_factory=set)  # Those that planning has come across.
    annotations: list[str] = field(default_factory=list)  # The JSONs of a folder's records.
    named: dict[str, Collection[str]] = field(default_factory=dict)  # The files that each names.

    @cached_property
    def is_folder(self) -> bool:
        return self.path.is_dir()

    @property
    def root(self) -> Path:
        return self.path if self.is_folder else self.path.parent

    def unreadable_folders(self) -> list[Refusal]:
        """For a layout that would have taken the videos in them. Call it after the walk."""
        failures = self.inventory.unreadable if self.is_folder else {}
        inside = [one for one in failures if self.path in (one, *one.parents)]
        self.inventory.claimed.update(map(str, inside))
        return [Refusal(name_below(one, self.path), str(failures[one])) for one in inside]
