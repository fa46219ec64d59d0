"""One call's part in making a layer: taking it up, making the runs that it lacks, finishing it."""

import hashlib
import json
import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any, Protocol

from wdsvid.errors import Error, UsageError, counted, one_line
from wdsvid.packing.layers.folder import Journal, LayerFolder
from wdsvid.packing.layers.runs import RECEIPT_PREFIX, Run, RunReceipt, file_name
from wdsvid.packing.locks import Locks
from wdsvid.packing.output import STATE_FOLDER, explaining_failures
from wdsvid.packing.tasks import task_share
from wdsvid.packing.terminal import progress_bar
from wdsvid.shards.catalog import Catalog, each
from wdsvid.shards.format.blocks import INDEX_SUFFIX, BlockReader
from wdsvid.shards.layers.index import CoverIndex, LayerRow, write_cover_index
from wdsvid.shards.layers.manifest import LAYER_MANIFEST, Cover, LayerManifest
from wdsvid.shards.layers.members import CLIP_SHAPES
from wdsvid.storage.locations import split
from wdsvid.storage.ranges import MemoryBytes

_log = logging.getLogger("wdsvid")

REPLACE = "To replace it, give overwrite=True (or --overwrite); or choose another name."
_MOST_SHOWN = 5


@dataclass
class LayerSummary:
    """What a call did. It prints as a few sentences."""

    location: str
    samples: int = 0  # That the layer covers, once it is finished.
    written: int = 0  # By this call.
    continued: int = 0  # That a call which was stopped had written.
    is_finished: bool = True  # Not if other tasks are still at work.
    skipped: list[str] = field(default_factory=list)
    unmatched: list[str] = field(default_factory=list)  # Rows that name no sample.

    def __str__(self) -> str:
        state = (
            f"The layer covers {counted(self.samples, 'sample')}."
            if self.is_finished
            else "The last task to end will finish the layer."
        )
        lines = [f"Wrote {counted(self.written, 'sample')} to {self.location}. {state}"]
        return "\n  ".join(map(one_line, lines + self.remarks()))

    def remarks(self) -> list[str]:
        groups = {"matched no sample": ("row", self.unmatched), "skipped": ("sample", self.skipped)}
        return [
            f"{counted(len(its), noun)} {what}: {'; '.join(its[:_MOST_SHOWN])}"
            + "; ..." * (len(its) > _MOST_SHOWN)
            for what, (noun, its) in groups.items()
            if its
        ] + [
            f"It keeps {counted(self.continued, 'sample')} from a call that was stopped. If those "
            "are outdated, change `version`, or remove the layer."
        ] * bool(self.continued)


def report(summary: LayerSummary, quiet: bool) -> LayerSummary:
    if not quiet:
        print(summary)
    for remark in summary.remarks() if quiet else ():
        _log.warning("wdsvid: %s: %s", summary.location, one_line(remark))
    return summary


class Maker(Protocol):
    def runs(self, covers: Sequence[Cover | None], rows_of: Callable[[int], Any]) -> list[Run]:
        """What the layer lacks. `rows_of` gives its rows for a shard's number."""

    def make(
        self, runs: list[Run], scratch: Path, advance: Callable[[int], None]
    ) -> list[RunReceipt]:
        """Call `write_run` for each."""


@dataclass(frozen=True)
class LayerJob:
    folder: LayerFolder
    catalog: Catalog
    recipe: dict[str, Any]  # As JSON holds it.
    overwrite: bool
    quiet: bool
    task: tuple[int, int] = (0, 1)

    def run(self, maker: Maker) -> LayerSummary:
        folder, (task, tasks) = self.folder, self.task
        folder.check_is_no_dataset()
        with explaining_failures(folder.location), Locks(folder) as locks:
            with locks.setting_up():
                try:
                    kept, runs = self._take_up(maker, locks)
                finally:
                    folder.tidy()
            if runs is None:
                return LayerSummary(folder.location, sum(one.nsamples for one in kept.covers))
            locks.hold_shards(numbers := task_share(range(len(runs)), task, tasks))
            share = [runs[number] for number in numbers]
            receipts = self._receipts(share)
            lacking = [run for run, receipt in zip(share, receipts, strict=True) if not receipt]
            total, left = (sum(len(run.rows) for run in some) for some in (share, lacking))
            made = []
            if lacking:
                with (
                    folder.scratch(f"task-{task}") as scratch,
                    progress_bar(split(folder.location)[1], total, self.quiet) as advance,
                ):
                    advance(total - left)
                    made = maker.make(lacking, scratch, advance)
        with folder.settling():
            summary = self._finish(kept, runs)
            folder.tidy()
        summary.continued = total - left
        summary.written = sum(len(receipt.rows) for receipt in made)
        summary.skipped = summary.skipped or [one for receipt in made for one in receipt.skipped]
        return summary

    def _take_up(self, maker: Maker, locks: Locks) -> tuple[LayerManifest, list[Run] | None]:
        """The layer to add to, and the runs; None if there is nothing to do."""
        folder, journal = self.folder, self.folder.journal()
        if journal and journal.recipe and not self.overwrite and any(folder.received_tars()):
            self._check_recipe(journal.recipe, "an unfinished layer")
            if journal.overwrites and folder.has(LAYER_MANIFEST):
                raise UsageError(
                    f"{folder.location}: it was being replaced, and that was stopped. To go on, "
                    "give overwrite=True (or --overwrite) again."
                )
        if journal and (journal.recipe != self.recipe or self.overwrite > journal.overwrites):
            journal = None
        overwrites, replaced = self.overwrite, None
        kept, covers = (
            LayerManifest(self.recipe),
            list[Cover | None]([None] * len(self.catalog.shards)),
        )
        if overwrites:
            with suppress(Error):
                replaced = folder.manifest()
        elif manifest := folder.manifest():
            self._check_recipe(manifest.recipe, "a layer")
            kept, covers = (
                manifest,
                manifest.covers_of(self.catalog.shards, folder.location, self.catalog.store),
            )
            now = {split(one.location)[1] for one in self.catalog.shards if one.foreign}
            digests, replaced = {one.sha256 for one in self.catalog.shards}, manifest
            valid = (
                one for one in kept.covers if one.base_sha256 in digests or one.base_url not in now
            )
            kept = replace(kept, covers=[*valid])
        runs = maker.runs(covers, lambda number: self._rows_of(covers[number]))
        if not (runs or kept.covers):
            raise Error(f"{folder.location}: there is no sample to make a layer for.")
        if not (runs or folder.journal()):
            return kept, None
        if not journal:
            locks.hold_plan(alone=True)
            folder.begin(Journal(self.recipe, overwrites), replaced.files if replaced else ())
        locks.hold_plan(alone=False)
        return kept, runs

    def _check_recipe(self, earlier: dict[str, Any], what: str) -> None:
        for name in {**self.recipe, **earlier}:
            if (old := earlier.get(name)) != (new := self.recipe.get(name)):
                raise UsageError(
                    f"{self.folder.location}: {what} already exists there, whose "
                    f"{_difference(name, old, new)}. {REPLACE}"
                )

    def _rows_of(self, cover: Cover | None) -> dict[int, LayerRow]:
        return CoverIndex(self.folder.location, cover, self.folder.store).rows() if cover else {}

    def _receipts(self, runs: Sequence[Run]) -> list[RunReceipt | None]:
        def load(run: Run) -> RunReceipt | None:
            receipt = RunReceipt.load(self.folder, run.receipt_name)
            return receipt if receipt and receipt.is_whole(self.folder) else None

        return list(each(load, runs, self.folder.is_remote))

    def _finish(self, kept: LayerManifest, runs: list[Run]) -> LayerSummary:
        folder, (task, tasks) = self.folder, self.task
        waiting = LayerSummary(folder.location, is_finished=False)
        if (journal := folder.journal()) is None and (manifest := folder.manifest()):
            return LayerSummary(folder.location, sum(one.nsamples for one in manifest.covers))
        if journal is None or journal.recipe != self.recipe:
            raise Error(f"{folder.location}: another process has taken it over. Try again.")
        # Every task must report: one that came after the end would begin all over again.
        marks = [task_mark(n, tasks) for n in range(tasks)] if tasks > 1 else []
        if marks:
            folder.put(f"{STATE_FOLDER}/{marks[task]}", b"done")
        if not {*marks, *(run.receipt_name for run in runs)} <= set(folder.state_files()):
            return waiting

        by_shard: defaultdict[int, list[Run]] = defaultdict(list)
        for run in runs:
            by_shard[run.number].append(run)
        covers, indexes = {one.base_sha256: one for one in kept.covers}, {}
        shapes, skipped = set[str](), list[str]()
        for its in by_shard.values():
            receipts = [*filter(None, self._receipts(its))]
            if len(receipts) < len(its):
                return waiting
            skipped += [one for receipt in receipts for one in receipt.skipped]
            shapes |= {row.facts.get(CLIP_SHAPES, "{}") for one in receipts for row in one.rows}
            if any(receipt.tar for receipt in receipts):
                sha256 = its[0].shard.sha256
                covers[sha256], index = self._cover(its[0], covers.get(sha256), receipts)
                indexes[covers[sha256].index] = index
        folder.note(journal, [*indexes, *folder.received_tars()])
        if not covers:
            folder.end(journal, journal.on_record)
            raise Error(f"{folder.location}: every sample failed. The first was {skipped[0]}")
        manifest = _manifest(kept, [*covers.values()], shapes)
        for name, index in indexes.items():
            folder.put(name, index)
        folder.put(LAYER_MANIFEST, manifest.as_bytes())
        folder.end(journal, manifest.files)
        total = sum(one.nsamples for one in manifest.covers)
        return LayerSummary(folder.location, total, skipped=skipped)

    def _cover(
        self, run: Run, earlier: Cover | None, receipts: list[RunReceipt]
    ) -> tuple[Cover, bytes]:
        shard, rows = run.shard, [*self._rows_of(earlier).values()]
        tars = [*earlier.tars] if earlier else []
        for receipt in receipts:
            rows += [
                one._replace(placed=one.placed._replace(tar=len(tars))) for one in receipt.rows
            ]
            tars += filter(None, [receipt.tar])
        index = write_cover_index(rows, shard.sha256, shard.count)
        cover = Cover(
            base_url=split(shard.location)[1],
            base_sha256=shard.sha256,
            nsamples=len(rows),
            index=file_name(shard, "", hashlib.sha256(index).hexdigest(), INDEX_SUFFIX),
            index_crc=BlockReader(MemoryBytes(index), "index").crc,
            tars=tars,
            inputs=input_crcs(self.catalog, run.number),
            retired=[*earlier.retired, earlier.index] if earlier else [],
        )
        return cover, index


def _difference(name: str, old: Any, new: Any) -> str:
    """Of two lists in a recipe, only the first bucket or stage that differs is shown."""
    if name == "input layers":
        return "input layers were others, or were made in another way"
    if not (isinstance(old, list) and isinstance(new, list)):
        return f"{name} was {json.dumps(old)} and is now {json.dumps(new)}"
    if name == "buckets":
        old, new = ([*map(_bucket_in_words, its)] for its in (old, new))
    while isinstance(old, list) and isinstance(new, list):
        old, new = next(((a, b) for a, b in zip_longest(old, new) if a != b), (None, None))
    return f"{name} had {old or 'no more'} where this call has {new or 'no more'}"


def _bucket_in_words(bucket: list[Any]) -> str:
    named = zip(("height", "width", "frames", "where"), bucket, strict=False)
    return f"Bucket({', '.join(f'{name}={one!r}' for name, one in named if one is not None)})"


def task_mark(task: int, tasks: int) -> str:
    return f"{RECEIPT_PREFIX}task-{task}-of-{tasks}"


def input_crcs(catalog: Catalog, number: int) -> list[int | None]:
    covers = (layer.covers[number] for layer in catalog.layers)
    return [one[1].index_crc if one else None for one in covers]


def _manifest(kept: LayerManifest, covers: list[Cover], shapes: set[str]) -> LayerManifest:
    names = [name for text in shapes for name, one in json.loads(text).items() if one]
    buckets = {tuple(bucket[:3]) for bucket in kept.recipe.get("buckets", ())}
    return LayerManifest(
        kept.recipe,
        sorted(covers, key=lambda one: (one.base_url, one.base_sha256)),
        sorted({*kept.clip_fields, *names}),
        [*map(list, sorted(buckets))],
    )
