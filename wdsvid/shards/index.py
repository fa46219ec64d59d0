"""A shard's index: where each sample's members lie, and the facts about it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wdsvid.errors import Error, MissingFileError, about
from wdsvid.shards.blocks import BlockReader, BlockWriter, parsing, within
from wdsvid.shards.facts import NUMBER_COLUMNS, TEXT_COLUMNS
from wdsvid.shards.sample import MEMBERS, UNDERSTOOD, check_requirements
from wdsvid.storage.ranges import MemoryBytes, all_of
from wdsvid.storage.store import Store

INDEX_SUFFIX = ".wdsidx"
MOST_SAMPLES = 1 << 24


def index_location(shard: str) -> str:
    return shard.removesuffix(".tar") + INDEX_SUFFIX


def index_content(shard_sha256: str) -> str:
    """An index follows from its shard, so the cache knows it by the shard's digest."""
    return f"index of {shard_sha256}"


def write_index(
    facts: Sequence[dict[str, Any]],
    places: Sequence[Sequence[tuple[int, int]]],
    filesize: int,
    sha256: str,
) -> bytes:
    """`places` has, for each sample, the offset and size of each of `MEMBERS`."""
    writer = BlockWriter()
    columns = {"places": writer.add(np.array(places, "<i8").tobytes())}
    for name, dtype in NUMBER_COLUMNS.items():
        columns[name] = writer.add(np.array([row[name] for row in facts], dtype).tobytes())
    for name in TEXT_COLUMNS:
        columns[name] = writer.add([row[name] for row in facts])
    directory = {
        "requires": UNDERSTOOD,
        "nsamples": len(facts),
        "filesize": filesize,
        "sha256": sha256,
        "members": MEMBERS,
        "columns": columns,
    }
    return all_of(writer.finish(directory))


class Index:
    def __init__(self, shard: str, store: Store, sha256: str | None = None) -> None:
        self.shard = shard
        self._checked: set[str] = set()
        try:
            data = store.read(index_location(shard), content=sha256 and index_content(sha256))
        except MissingFileError as error:
            remedy = (
                "Wildcards are not expanded: give the folder, or a brace pattern."
                if "*" in shard
                else "Check the path, or make the index again with `wdsvid index`."
            )
            raise Error(
                f"{shard}: its index, {index_location(shard)}, does not exist. {remedy}"
            ) from error
        with about(shard), parsing("index"):
            self._reader = BlockReader(MemoryBytes(data), "index")
            self._reader.check()  # Now, while a damaged copy can still be dropped from the cache.
            directory = self._reader.directory
            check_requirements(directory["requires"])
            self.count = within(directory["nsamples"], 1, MOST_SAMPLES)
            self.filesize = within(directory["filesize"], 0)
            self.sha256: str = directory["sha256"]
            self._members: list[str] = directory["members"]

    def column(self, name: str) -> Any:
        with about(self.shard), parsing("index"):
            block = self._reader.block(self._reader.directory["columns"][name])
            if name == "places":
                return np.frombuffer(block, "<i8").reshape(self.count, len(self._members), 2)
            if name in NUMBER_COLUMNS:
                return np.frombuffer(block, NUMBER_COLUMNS[name]).reshape(self.count)
            if name not in self._checked:
                if len(block) != self.count or set(map(type, block)) != {str}:
                    raise ValueError(f"its {name} column is not {self.count} texts")
                self._checked.add(name)
            return block

    def places(self, row: int) -> dict[str, tuple[int, int]]:
        """Each member's offset and size."""
        pairs = self.column("places")[row].tolist()
        with about(self.shard), parsing("index"):
            return {
                name: (within(offset, 0), within(size, 1, self.filesize - offset))
                for name, (offset, size) in zip(self._members, pairs, strict=True)
            }
