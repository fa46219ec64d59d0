"""`sample["fields"]`, which finds the fields that were packed with a sample when one is wanted."""

import os
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import NamedTuple, Self

from wdsvid.errors import Error, MissingFileError, UnavailableError, UsageError, about
from wdsvid.media.streams import VideoStream
from wdsvid.shards.format.blocks import BlockReader, parsing, within
from wdsvid.shards.format.field_members import FieldMembers
from wdsvid.shards.format.fields_tar import NOT_OF_THIS_SHARD, FieldsTar
from wdsvid.shards.format.stored_fields import StoredField
from wdsvid.storage.locations import is_url
from wdsvid.storage.ranges import Bytes, File, FileBytes, distrust

FIELDS_FOLDER = "fields"


def fields_location(shard: str) -> str:
    name = shard.rpartition("/")[2] if is_url(shard) else os.path.basename(shard)  # noqa: PTH119
    return f"{shard.removesuffix(name)}{FIELDS_FOLDER}/{name}"


class FieldListing(NamedTuple):
    """What a base sample says of its fields."""

    kinds: dict[str, str]  # By name.
    crc: int  # Of their description.

    @classmethod
    def of(cls, tables: BlockReader) -> Self | None:
        if (entry := tables.directory.get("fields")) is None:
            return None
        with parsing(tables.what):
            kinds = {str(name): str(kind) for name, kind in entry["kinds"].items()}
            return cls(kinds, within(entry["crc"], 0))


class LazyFields(Mapping[str, StoredField]):
    """Fields whose names and kinds are known before any is read."""

    def __init__(self, kinds: dict[str, str]) -> None:
        self.kinds = kinds
        self._found: dict[str, StoredField] = {}

    @property
    @abstractmethod
    def _sample_name(self) -> str: ...

    @abstractmethod
    def _stored(self, name: str) -> StoredField: ...

    def __len__(self) -> int:
        return len(self.kinds)

    def __iter__(self) -> Iterator[str]:
        return iter(self.kinds)

    def __contains__(self, name: object) -> bool:
        return name in self.kinds

    def __getitem__(self, name: str) -> StoredField:
        if name not in self.kinds:
            raise KeyError(f"{self._sample_name}: it has no field {name!r}, only {[*self]}.")
        if name not in self._found:  # Draws share a decode only of the very same stream.
            self._found[name] = self._stored(name)
        return self._found[name]

    def __repr__(self) -> str:
        return f"<Fields {self.kinds}>"


class Fields(LazyFields):
    """A sample's fields, by name. Nothing is read until a value is asked for.

    They are reached in the same way as `base`, which is one of the sample's members. The `lent`
    members lie in a foreign tar.
    """

    def __init__(
        self,
        shard: str,
        key: str,
        listing: FieldListing | None,
        base: Bytes,
        timeline: VideoStream,
        lent: dict[str, Bytes],
    ) -> None:
        kinds, self._crc = listing or ({}, 0)
        super().__init__(kinds)
        self._shard, self._key, self._timeline = shard, key, timeline
        self._base = base.file if isinstance(base, FileBytes) else None
        self._lent = lent
        self._members: FieldMembers | None = None

    @property
    def _sample_name(self) -> str:
        return f"{self._shard}, sample {self._key}"

    def _stored(self, name: str) -> StoredField:
        members = self.members()
        with about(self._subject):
            return members.field(name)

    def check(self) -> None:
        """Check every byte."""
        if self.kinds:
            self.members().check()

    def members(self) -> FieldMembers:
        """For wdsvid's own use, as is `adopt`."""
        if self._members is not None:
            return self._members
        tar = self._tar()
        try:
            return self._look_up(tar)
        except UnavailableError:
            raise
        except Error:
            pass  # What was remembered may be of a dataset that has been replaced.
        return self._look_up(tar)

    def adopt(self, found: dict[str, Bytes]) -> FieldMembers:
        """Read the fields from these members, provided that they are this sample's."""
        with about(self._subject):
            every = found | self._lent
            members = FieldMembers(every, self._subject, self._timeline) if found else None
            if members is None or members.crc != self._crc:
                raise Error(NOT_OF_THIS_SHARD)
        self._members = members
        return members

    @property
    def _subject(self) -> str:
        return f"{fields_location(self._shard)}, sample {self._key}"

    def _tar(self) -> FieldsTar:
        if not (self._base or self._shard.endswith(".tar")) or self._shard.startswith("pipe:"):
            raise UsageError(
                f"{self._shard}: fields lie in another tar, which cannot be found from this. Give "
                "webdataset the shards' plain paths or URLs, or use wdsvid.Dataset."
            )
        base = self._base or File(self._shard.removeprefix("file:").removeprefix("//"))
        content = base.content and f"index of the fields of {base.content}"
        return FieldsTar(fields_location(base.location), base.store, base.content, content)

    def _look_up(self, tar: FieldsTar) -> FieldMembers:
        found: dict[str, Bytes] = {}
        try:
            found = tar.members(self._key, self._base)
            return self.adopt(found)
        except UnavailableError:
            raise
        except Error as error:
            tar.forget()
            for data in found.values():
                distrust(data, 0, data.size)
            if isinstance(error, MissingFileError):
                raise Error(
                    f"{self._subject}: the tar or its index is missing. Copy the dataset's "
                    f"`{FIELDS_FOLDER}` folder too. `wdsvid index` makes a lost index again."
                ) from error
            raise
