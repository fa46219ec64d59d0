"""`add_layer`: new captions, labels, scores, tracks and arrays, from a table or from records."""

import hashlib
import pickle
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, Literal
from unicodedata import normalize

import numpy as np

from wdsvid.errors import Error, UsageError, about, check_choice, counted
from wdsvid.packing.layers.changes import changes_of, follows_frames
from wdsvid.packing.layers.folder import LayerFolder
from wdsvid.packing.layers.runs import Made, Run, RunReceipt, write_run
from wdsvid.packing.layers.writing import REPLACE, LayerJob, LayerSummary, report
from wdsvid.redaction import redacted
from wdsvid.shards.dataset import Dataset, subset_of
from wdsvid.shards.format.index import Index
from wdsvid.shards.format.rows import shared_key
from wdsvid.shards.format.sample import make_key
from wdsvid.shards.layers.manifest import Cover
from wdsvid.shards.layers.members import write_changes
from wdsvid.shards.subset import Subset
from wdsvid.sources.layer_rows import Naming, namings
from wdsvid.sources.names import cleaned
from wdsvid.sources.parsing.text import check_encoding
from wdsvid.storage.locations import Location, Locations
from wdsvid.storage.ranges import chunks

_ID = re.compile(r"(?:^|[\W_]|^q|^u)(?i:id|idx|index)$|[a-z]I[dD]$")


def add_layer(
    dataset: Dataset | Locations,
    name: Location,
    records: Location | Iterable[Mapping[str, Any]],
    *,
    on: Literal["source", "key"] = "source",
    encoding: str | None = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> LayerSummary:
    """Add captions, labels, scores, tracks or arrays to a packed dataset, as a layer.

    The dataset's own files never change, and the layer is used only where a `Dataset` names it. The
    same call again adds only what is missing. The columns of a record become these:

    - `source`, or a manifest's column of paths, names the samples that the record is for: all that
      have this source, or one span if the record has a start and an end.
    - `caption`, `label` and `tracks` replace the sample's. In a table, the caption may have a
      manifest's other names too, such as `text`.
    - An array or a tensor becomes an array field. Under `fields`, one can be given
      `"per": "frame"`. A layer takes no videos, images or arrays with a rate.
    - Anything else becomes a value of `meta`, which conditions read from the indexes alone.

    A blank cell, null or NaN changes nothing. A record that cannot be read, or two that disagree
    about a sample, stop the call before it writes anything.

    Args:
        dataset: A `Dataset`, or anything that one is made from.
        name: The layer's name, of letters, digits, `_` and `-`. It then lies in the dataset's
            folder `layers`. A path or URL in place of a name keeps it elsewhere.
        records: A CSV, TSV, JSON, JSON Lines or Parquet file, or an iterable of dicts.
        on: The column by which a record names its samples: "source", or "key" for one sample.
            Tracks for a span, or for a video that was re-encoded, must be given by key.
        encoding: The encoding of a text file, such as "cp1251". By default it is recognised.
        overwrite: Whether to replace a layer of this name, once the new one is whole.
        quiet: Whether to print no progress and no summary.

    Returns:
        A summary, with the layer's `location`, the number of `samples` that it covers, the number
        `written` by this call, and as `unmatched` a list of the records that named no sample.

    Examples:
        >>> scores = [{"source": f"walk_{n}.mp4", "score": 3 * n} for n in range(4)]
        >>> wdsvid.add_layer("shards", "scores", scores, quiet=True).samples
        4
        >>> len(wdsvid.Dataset("shards", layers=["scores"], where="meta.score > 5"))
        2
    """
    check_choice("on", on, ("source", "key"))
    check_encoding(encoding)
    subset = subset_of(dataset if isinstance(dataset, Dataset) else Dataset(dataset))
    folder = LayerFolder.of(name, subset.catalog)
    with tempfile.TemporaryFile() as spool:
        adder = _Adder(folder, subset, on, spool)
        unmatched = adder.match(namings(records, on, encoding))
        job = LayerJob(folder, subset.catalog, {"maker": "add_layer"}, overwrite, quiet)
        summary = job.run(adder)
    summary.unmatched = unmatched
    return report(summary, quiet)


class _Adder:
    """Records wait in a private temporary file, as they may hold large arrays."""

    def __init__(self, folder: LayerFolder, subset: Subset, on: str, spool: IO[bytes]) -> None:
        self._folder, self._subset, self._on, self._spool = folder, subset, on, spool
        self._matched: list[dict[int, tuple[int, str]]] = []  # Each shard's rows: offset, digest.
        self._column = lru_cache(maxsize=8)(lambda index, name: index.column(name))

    def match(self, given: Iterable[Naming]) -> list[str]:
        """Check every record before anything is written. Return those that name no sample."""
        offsets: dict[tuple[str, str], list[int]] = {}  # By name, and by the key of any span.
        for naming in given:
            name = self._usual(naming.name)
            part = make_key(name, naming.span) if naming.span and self._on == "source" else ""
            offsets.setdefault((name, part), []).append(self._spool.tell())
            pickle.dump(naming, self._spool, pickle.HIGHEST_PROTOCOL)
        used, example = set[int](), ""
        for index, mask in self._subset.masked_indexes():
            self._matched.append({})
            names, keys = index.column(self._on), index.column("key")
            for rows in _videos(index) if self._on == "source" else np.arange(index.count)[:, None]:
                name, example = self._usual(names[rows[0]]), example or names[rows[0]]
                found = offsets.get((name, keys[rows[0]])) or offsets.get((name, ""), [])
                for row, its in self._divided(index, rows, found) if mask[rows].any() else ():
                    if mask[row] and its:
                        used.update(its)
                        self._matched[-1][int(row)] = (
                            its[0],
                            self._digest(index, row, keys[row], its),
                        )
        left = sorted({one for its in offsets.values() for one in its} - used)
        unmatched = [redacted(f"{one.place} ({one.name})") for one in map(self._load, left)]
        if not used:
            first = f" The first is {unmatched[0]}." if unmatched else ""
            raise Error(
                f"none of {counted(len(left), 'record')} names a sample by its {self._on}.{first} "
                f"Write names as the dataset has them, such as {example!r}."
            )
        return unmatched

    def _divided(
        self, index: Index, rows: Any, found: list[int]
    ) -> Iterable[tuple[int, list[int]]]:
        """Which of a video's records are for each of its rows: by an id, or else by their order."""
        metas = [self._load(one).said.details.meta for one in found] if len(rows) > 1 else []
        for name in filter(_ID.search, metas[0] if metas else ()):
            if (ids := self._column(index, f"meta.{name}")) and len({ids[n] for n in rows}) > 1:
                by_id: dict[str, list[int]] = {}
                for offset, meta in zip(found, metas, strict=True):
                    by_id.setdefault(str(meta.get(name)), []).append(offset)
                return [(row, by_id.get(str(ids[row]), [])) for row in rows]
        is_one_each = len(found) == len(rows)
        return [(row, [found[n]] if is_one_each else found) for n, row in enumerate(rows)]

    def _usual(self, name: str) -> str:
        """File systems and keyboards compose accents differently."""
        return normalize("NFC", redacted(cleaned(name))) if name.strip() else ""

    def _load(self, offset: int) -> Naming:
        self._spool.seek(offset)
        naming: Naming = pickle.load(self._spool)
        return naming

    def _digest(self, index: Index, row: int, key: str, offsets: list[int]) -> str:
        digests = {}
        for naming in map(self._load, offsets):
            made, digest = self._made(index, row, naming, ""), hashlib.sha256()
            for data in write_changes(key, made.source, made.changes).values():
                for chunk in chunks(data):
                    digest.update(chunk)
            digests[digest.hexdigest()[:16]] = naming.place
            if len(digests) > 1:
                raise Error(
                    f"{' and '.join(digests.values())} give {naming.name} different values. Keep "
                    "one, or name single samples by their keys."
                )
        return next(iter(digests))

    def _made(self, index: Index, row: int, naming: Naming, digest: str) -> Made:
        key, source = index.column("key")[row], index.column("source")[row]
        frames, width, height = (
            int(index.column(one)[row]) for one in ("frames", "width", "height")
        )
        with about(naming.place):
            if self._on == "source" and follows_frames(naming.said):
                _check_is_as_given(index, row)
            changes = changes_of(naming.said, frames, (width, height))
        return Made(row, key, source, changes, frames, (width, height), {"digest": digest})

    def runs(self, covers: Sequence[Cover | None], rows_of: Callable[[int], Any]) -> list[Run]:
        runs = []
        for number, matched in enumerate(self._matched):
            kept, shard = rows_of(number), self._subset.catalog.shards[number]
            for row in np.flatnonzero(self._subset.mask(number)).tolist() if kept else ():
                offset, digest = matched.get(row, (None, None))
                if row in kept and digest != kept[row].facts.get("digest"):
                    place = "these records" if offset is None else self._load(offset).place
                    raise UsageError(
                        f"{self._folder.location}: a layer already exists there, with other values "
                        f"than {place}. {REPLACE}"
                    )
            if rows := [row for row in matched if row not in kept]:
                runs.append(Run(number, shard, rows, [matched[row][1] for row in rows]))
        return runs

    def make(
        self, runs: list[Run], scratch: Path, advance: Callable[[int], None]
    ) -> list[RunReceipt]:
        receipts = []
        for run in runs:
            receipts.append(write_run(self._folder, scratch, run, self._samples(run)))
            advance(len(run.rows))
        return receipts

    def _samples(self, run: Run) -> Iterator[Made]:
        index = self._subset.catalog.index(run.number)
        for row in run.rows:
            offset, digest = self._matched[run.number][row]
            yield self._made(index, row, self._load(offset), digest)


def _videos(index: Index) -> list[Any]:
    """For each video or span, the numbers of its rows."""
    return np.split(np.arange(index.count), np.flatnonzero(index.column("row") == 0)[1:])


def _check_is_as_given(index: Index, row: int) -> None:
    """Frames and pixels of the source file are no longer those of such a sample."""
    is_span = shared_key(index.column("key")[row]) != make_key(index.column("source")[row])
    if is_span or index.column("transcode")[row] != "null":
        raise Error(
            "the sample was cut or re-encoded, so what is given for its source file's frames may "
            'not fit. Give it in the sample\'s own frames and pixels, with on="key".'
        )
