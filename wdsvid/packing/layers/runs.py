"""A run of one base shard's samples: its tar, and the receipt that vouches for it."""

import hashlib
from collections.abc import Iterable
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from wdsvid.packing.output import STATE_FOLDER, Output
from wdsvid.shards.format.blocks import pack_value, unpack_value
from wdsvid.shards.format.manifest import Shard
from wdsvid.shards.format.tar_writer import TarWriter
from wdsvid.shards.layers.index import LayerRow, Placed
from wdsvid.shards.layers.manifest import LayerFile
from wdsvid.shards.layers.members import Changes, LayerSample, write_changes
from wdsvid.storage.locations import split
from wdsvid.storage.ranges import crc_of

RECEIPT_PREFIX = "run-"


@dataclass(frozen=True)
class Run:
    number: int  # Of the base shard.
    shard: Shard
    rows: list[int]
    made_from: Any  # Whatever else decides its bytes, besides the layer's recipe.

    @property
    def receipt_name(self) -> str:
        identity = pack_value([self.shard.sha256, self.rows, self.made_from])
        return f"{RECEIPT_PREFIX}{hashlib.sha256(identity).hexdigest()[:24]}.mp"


class Made(NamedTuple):
    """What a layer is to say of a sample, whose video has `frames` of `size`."""

    row: int
    key: str
    source: str
    changes: Changes
    frames: int
    size: tuple[int, int]
    more_facts: dict[str, Any]


@dataclass
class RunReceipt:
    """It is written before its tar, so that no tar is ever off the record."""

    tar: LayerFile | None = None
    rows: list[LayerRow] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    @classmethod
    def load(cls, output: Output, name: str) -> Self | None:
        try:
            tar, rows, skipped = unpack_value(output.read(f"{STATE_FOLDER}/{name}") or b"")
            placed = [LayerRow(row, Placed(*its), facts) for row, its, facts in rows]
            return cls(tar and LayerFile(*tar), placed, skipped)
        except (TypeError, ValueError):
            return None

    def is_whole(self, output: Output) -> bool:
        return not self.tar or output.size_of(self.tar.url) == self.tar.filesize


def file_name(shard: Shard, middle: str, sha256: str, suffix: str) -> str:
    """Named by its content, a new file never takes the place of another that is in use."""
    return f"{split(shard.location)[1].removesuffix('.tar')}{middle}-{sha256[:12]}{suffix}"


def write_run(output: Output, scratch: Path, run: Run, samples: Iterable[Made | str]) -> RunReceipt:
    """The samples come in the order of their rows. A text says why one was skipped."""
    receipt = RunReceipt()
    with output.draft(scratch) as file:
        tar = TarWriter(file)
        for made in samples:
            if isinstance(made, str):
                receipt.skipped.append(made)
                continue
            members = write_changes(made.key, made.source, made.changes)
            places = {one: tar.add(f"{made.key}.{one}", data) for one, data in members.items()}
            crc = crc_of(members["json"])
            facts = LayerSample(made.key, made.key, members, crc).facts(made.frames, made.size)
            placed = Placed(made.key, 0, places, crc)
            receipt.rows.append(LayerRow(made.row, placed, facts | made.more_facts))
        if receipt.rows:
            size, sha256 = tar.finish()
            name = file_name(run.shard, f"-{run.rows[0]:06d}", sha256, ".tar")
            receipt.tar = LayerFile(name, size, sha256)
        content = [receipt.tar and astuple(receipt.tar), receipt.rows, receipt.skipped]
        output.write(f"{STATE_FOLDER}/{run.receipt_name}", pack_value(content), scratch)
        if receipt.tar:
            output.publish(file, receipt.tar.url)
    return receipt
