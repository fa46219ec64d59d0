"""A shard's index: where each sample's members lie, and the facts about it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wdsvid.errors import Error, MissingFileError, UsageError, about
from wdsvid.shards.format.blocks import (
    FIRST_READ_OF_INDEX,
    BlockReader,
    BlockWriter,
    index_name,
    pack_value,
    parsing,
    unpack_value,
    within,
)
from wdsvid.shards.format.facts import FIELD_KINDS, LONGEST_META_TEXT, NUMBER_COLUMNS, TEXT_COLUMNS
from wdsvid.shards.format.foreign import ForeignTar
from wdsvid.shards.format.requirements import ALWAYS_REQUIRED, FOREIGN, ROWS, check_requirements
from wdsvid.shards.format.sample import MEMBERS
from wdsvid.shards.format.tar_members import Places
from wdsvid.storage.locations import is_url
from wdsvid.storage.ranges import MemoryBytes, Unsized, all_of
from wdsvid.storage.store import Store

MOST_SAMPLES = 1 << 24
PAGE_ROWS = 256
BORROWED = (0, 0)  # The place of a member that lies in a foreign tar.


def write_index(
    facts: Sequence[dict[str, Any]],
    places: Sequence[Sequence[tuple[int, int]]],
    filesize: int,
    sha256: str,
    foreign: ForeignTar | None = None,
) -> bytes:
    """`places` has, for each sample, the offset and size of each of `MEMBERS`."""
    writer, all_places = BlockWriter(), np.array(places, "<i8")
    for start in range(0, len(facts), PAGE_ROWS):
        rows = facts[start : start + PAGE_ROWS]
        writer.add(
            {
                "key": "\0".join(row["key"] for row in rows),
                "places": all_places[start : start + PAGE_ROWS].tobytes(),
                "digest": np.array([row["digest"] for row in rows], "<u8").tobytes(),
            }
        )
    columns = {"places": writer.add(all_places.tobytes())}
    for name, dtype in NUMBER_COLUMNS.items():
        columns[name] = writer.add(np.array([row[name] for row in facts], dtype).tobytes())
    for name in TEXT_COLUMNS:
        if name != FIELD_KINDS or any(row[name] != "{}" for row in facts):
            columns[name] = writer.add([row[name] for row in facts])
    meta: defaultdict[str, list[tuple[int, Any]]] = defaultdict(list)
    for number, row in enumerate(facts):
        for name, value in row["meta"].items():
            meta[name].append((number, value))
    columns["meta"] = writer.add({name: pack_value(pairs) for name, pairs in meta.items()})
    needs = [ROWS] * any(row["row"] for row in facts) + [FOREIGN] * bool(foreign)
    directory = {
        "requires": [*ALWAYS_REQUIRED, *needs],
        "nsamples": len(facts),
        "filesize": filesize,
        "sha256": sha256,
        "members": MEMBERS,
        "locators": 0,
        "columns": columns,
        **({"foreign": foreign.as_entry()} if foreign else {}),
    }
    return all_of(writer.finish(directory))


class Locator(NamedTuple):
    """All that reading a sample needs. The first release's indexes have no digest."""

    key: str
    places: Places
    digest: int | None


@dataclass(frozen=True)
class Page:
    """The locators of `PAGE_ROWS` samples, held compactly."""

    members: Sequence[str]
    keys: str
    places: NDArray[np.int64]
    digests: NDArray[np.uint64] | None
    filesize: int

    def locate(self, row: int) -> Locator:
        row %= PAGE_ROWS
        with parsing("index"):
            places = {
                name: (within(offset, 0), within(size, 1, self.filesize - offset))
                for name, (offset, size) in zip(
                    self.members, self.places[row].tolist(), strict=True
                )
                if (offset, size) != BORROWED
            }
            digest = None if self.digests is None else int(self.digests[row])
            return Locator(self.keys.split("\0")[row], places, digest)


class Index:
    """It is read whole, or `lazily` a block at a time. `content` is its name in the disk cache."""

    def __init__(
        self, shard: str, store: Store, content: str | None = None, lazily: bool = False
    ) -> None:
        self.shard, location = shard, index_name(shard)
        self._checked: set[str] = set()
        try:
            data = store.read(location, 0, FIRST_READ_OF_INDEX if lazily else None, content)
        except MissingFileError as error:
            remedy = (
                "Wildcards are not expanded: give the folder, or a brace pattern."
                if "*" in shard
                else "Check the path, or make the index with `wdsvid index` on the tar's folder. "
                "If that had -o, open the folder that it wrote."
            )
            raise Error(f"{shard}: its index, {location}, does not exist. {remedy}") from error
        with about(shard), parsing("index"):
            if lazily:
                self._reader = BlockReader(Unsized(store, location, content), "index", data)
            else:
                self._reader = BlockReader(MemoryBytes(data), "index", data)
                if is_url(location):  # Now, while a damaged copy can be dropped from the cache.
                    self._reader.check()
            directory = self._reader.directory
            check_requirements(directory["requires"])
            self.count = within(directory["nsamples"], 1, MOST_SAMPLES)
            self.filesize = within(directory["filesize"], 0)
            self.sha256: str = directory["sha256"]
            self.crc, self.has_locators = self._reader.crc, "locators" in directory
            entry = directory.get("foreign")  # Its location holds if that is what was opened.
            self.foreign = ForeignTar.of(shard, entry) if entry else None
            self._members: list[str] = directory["members"]
            self._columns: dict[str, int] = dict(directory["columns"])

    def check(self) -> None:
        """Otherwise a local index's blocks are checked as they are read."""
        with about(self.shard):
            self._reader.check()

    def has(self, name: str) -> bool:
        return name in self._columns

    def column(self, name: str) -> Any:
        """A column of `meta` is named "meta.NAME". It is None if no sample here has that."""
        if name not in self._columns:
            if name.startswith("meta."):
                return self._meta_column(name.removeprefix("meta."))
            if name in ("row", "is_image"):  # Then no sample has any.
                return np.zeros(self.count, NUMBER_COLUMNS[name])
            if name == FIELD_KINDS:
                return ["{}"] * self.count
        with about(self.shard), parsing("index"):
            block = self._block(name)
            if name in NUMBER_COLUMNS:
                return np.frombuffer(block, NUMBER_COLUMNS[name]).reshape(self.count)
            if name not in self._checked:
                if len(block) != self.count or set(map(type, block)) != {str}:
                    raise ValueError(f"its {name} column is not {self.count} texts")
                self._checked.add(name)
            return block

    def meta_rows(self) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = [{} for _ in range(self.count)]
        with about(self.shard), parsing("index"):
            for name, packed in self._block("meta").items():
                for row, value in unpack_value(packed):
                    rows[row][name] = value
        return rows

    def page(self, number: int) -> Page:
        shape = -1, len(self._members), 2
        with about(self.shard), parsing("index"):
            if not self.has_locators:
                rows = slice(number * PAGE_ROWS, (number + 1) * PAGE_ROWS)
                places = np.frombuffer(self._block("places"), "<i8").reshape(shape)[rows].copy()
                keys, digests = "\0".join(self.column("key")[rows]), None
            else:
                block = self._reader.block(self._reader.directory["locators"] + number)
                places = np.frombuffer(block["places"], "<i8").reshape(shape)
                keys, digests = str(block["key"]), np.frombuffer(block["digest"], "<u8")
        return Page(self._members, keys, places, digests, self.filesize)

    def _block(self, name: str) -> Any:
        if name not in self._columns:
            raise UsageError(
                f"its index was made by an earlier version, and lacks `{name}`. Run `wdsvid index` "
                "on the dataset, which adds it and leaves the tars as they are."
            )
        return self._reader.block(self._columns[name])

    def _meta_column(self, name: str) -> list[Any] | None:
        with about(self.shard), parsing("index"):
            if (packed := self._block("meta").get(name)) is None:
                return None
            values = [None] * self.count
            for row, value in unpack_value(packed):
                if value is None:
                    raise too_large(f"meta.{name}")
                values[row] = value
        return values


def too_large(column: str) -> UsageError:
    return UsageError(
        f"{column} holds lists, objects or texts of over {LONGEST_META_TEXT} characters, which an "
        "index does not keep. Choose by another column."
    )
