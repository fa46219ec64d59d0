"""A layer's index for one base shard: where each sample's members lie, and what they change."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from wdsvid.errors import Error, MissingFileError, UnavailableError, about
from wdsvid.shards.format.blocks import (
    FIRST_READ_OF_INDEX,
    RESTORE,
    BlockReader,
    BlockWriter,
    pack_value,
    parsing,
    unpack_value,
    within,
)
from wdsvid.shards.format.index import PAGE_ROWS
from wdsvid.shards.format.requirements import ALWAYS_REQUIRED, check_requirements
from wdsvid.shards.format.tar_members import Places
from wdsvid.shards.layers.manifest import MAKE_AGAIN, Cover
from wdsvid.storage.ranges import MemoryBytes, Unsized, all_of
from wdsvid.storage.store import Store


class Placed(NamedTuple):
    """A sample in a layer's tar."""

    key: str
    tar: int  # Its place in the cover's list.
    places: Places
    crc: int  # Of the JSON, which holds the checksums of the rest.


class LayerRow(NamedTuple):
    row: int  # In the base shard.
    placed: Placed
    facts: dict[str, Any]  # By the name of the base's column that each stands in for.


def write_cover_index(rows: Sequence[LayerRow], base_sha256: str, base_count: int) -> bytes:
    writer, locators = BlockWriter(), [b""] * base_count
    columns: defaultdict[str, list[tuple[int, Any]]] = defaultdict(list)
    for row, placed, facts in sorted(rows, key=lambda one: one.row):
        locators[row] = pack_value(placed)
        for name, value in facts.items():
            columns[name].append((row, value))
    for start in range(0, base_count, PAGE_ROWS):
        writer.add(locators[start : start + PAGE_ROWS])
    facts_block = writer.add({name: pack_value(columns[name]) for name in sorted(columns)})
    directory = {"requires": ALWAYS_REQUIRED, "base_sha256": base_sha256, "facts": facts_block}
    return all_of(writer.finish(directory))


@contextmanager
def in_layer(subject: str) -> Iterator[None]:
    """Name `subject` in errors, with the remedy that suits a layer."""
    try:
        with about(subject), parsing("content"):
            yield
    except MissingFileError as error:
        raise Error(f"{subject}: a file of the layer is missing. {MAKE_AGAIN}") from error
    except Error as error:
        error.args = (str(error).replace(RESTORE, MAKE_AGAIN),)
        raise


class CoverIndex:
    """It is read whole, or `lazily` a block at a time."""

    def __init__(self, folder: str, cover: Cover, store: Store, lazily: bool = False) -> None:
        self.location, self._store = f"{folder}/{cover.index}", store
        self._content = f"layer index {cover.index_crc} of {cover.base_sha256}"
        with self._reading():
            stop = FIRST_READ_OF_INDEX if lazily else None
            data = store.read(self.location, 0, stop, self._content)
            whole = Unsized(store, self.location, self._content) if lazily else MemoryBytes(data)
            self._reader = BlockReader(whole, "content", data)
            directory = self._reader.directory
            check_requirements(directory["requires"])
            if (self._reader.crc, directory["base_sha256"]) != (cover.index_crc, cover.base_sha256):
                raise Error(f"it is not the index that the layer's manifest lists. {MAKE_AGAIN}")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            with in_layer(self.location):
                yield
        except UnavailableError:
            raise
        except Error:
            self._store.forget(self._content)
            raise

    def page(self, number: int) -> list[bytes]:
        """For `placed_in`, what it has for each of `PAGE_ROWS` rows."""
        with self._reading():
            return list(self._reader.block(number))

    @property
    def names(self) -> list[str]:
        with self._reading():
            return [*self._reader.block(self._reader.directory["facts"])]

    def pairs(self, name: str) -> list[tuple[int, Any]]:
        """The rows that have this fact, each with its value."""
        with self._reading():
            packed = self._reader.block(self._reader.directory["facts"]).get(name)
            return unpack_value(packed) if packed else []

    def rows(self) -> dict[int, LayerRow]:
        with self._reading():
            pages = map(self.page, range(self._reader.directory["facts"]))
            each = enumerate(packed for page in pages for packed in page)
            rows = {row: LayerRow(row, placed_in(packed), {}) for row, packed in each if packed}
            for name in self.names:
                for row, value in self.pairs(name):
                    rows[row].facts[name] = value
        return rows


def placed_in(packed: bytes) -> Placed:
    key, tar, places, crc = unpack_value(packed)
    checked = {name: (within(at, 0), within(size, 1)) for name, (at, size) in places.items()}
    return Placed(str(key), within(tar, 0), checked, crc)
