"""Which samples each pipeline can use. This reads every index once, in the training process."""

import logging
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from wdsvid.annotations.coverage import coverage_text, people_in
from wdsvid.errors import Error, UnavailableError
from wdsvid.loading.order.buckets import Bucket, best_buckets
from wdsvid.loading.recorded import is_as_recorded
from wdsvid.shards.catalog import Catalog, each
from wdsvid.shards.conditions import Condition
from wdsvid.shards.joined import JoinedIndex
from wdsvid.shards.subset import Mask, Subset
from wdsvid.stages.base import Transform
from wdsvid.stages.sampling import SampleClip
from wdsvid.stages.steering import Needs, Timing

_log = logging.getLogger("wdsvid")

_MANY_READS = 1000


def select(
    subset: Subset,
    pipelines: Sequence[Sequence[Transform]],
    buckets: Sequence[Bucket],
    version: int,
) -> tuple[list[Subset], Counter[str]]:
    """Return each pipeline's samples, and how many each reason left out of them all."""
    texts = [
        [text for stage in one if (text := _condition_of(stage, version))] for one in pipelines
    ]
    for bucket, its_texts in zip(buckets, texts, strict=False):
        its_texts += filter(None, [f"frames >= {bucket.frames}", bucket.where])
    conditions = {text: Condition(text) for its_texts in texts for text in its_texts}
    left_out: Counter[str] = Counter()
    if not conditions:
        return [subset], left_out
    # A sample that no bucket takes is explained by the least demanding one that is meant for it.
    by_demand = sorted(range(len(buckets)), key=lambda number: buckets[number].frames) or [0]
    explainers = [(number, buckets[number].where) for number in by_demand if buckets]
    explainers.append((by_demand[0], None))
    needs = [Needs.of(one) if version > 1 else Needs() for one in pipelines]
    examiner = _Examiner(subset.catalog)
    takes_clips = np.array([bucket.frames > 1 for bucket in buckets], bool)

    def choose(index: JoinedIndex, present: Mask) -> Sequence[Mask]:
        holds = {text: one.holds(index.column, index.count) for text, one in conditions.items()}
        allowed = np.array([np.all([present, *(holds[t] for t in its)], axis=0) for its in texts])
        examiner.narrow(allowed, needs, index)
        unused = present & ~allowed.any(axis=0)
        for lane, where in explainers:
            if not unused.any():
                break
            unexplained = unused & holds[where] if where else unused
            unused = unused & ~unexplained
            for text in texts[lane]:
                left_out[f"not meeting `{text}`"] += int(
                    np.count_nonzero(unexplained & ~holds[text])
                )
                unexplained = unexplained & holds[text]
            left_out[needs[lane].lack] += int(np.count_nonzero(unexplained))
        if buckets and subset.catalog.layers:
            is_usable = allowed.any(axis=0)
            allowed &= np.array([*map(partial(is_as_recorded, index), pipelines, buckets)])
            left_out["computed in another bucket"] += int((is_usable & ~allowed.any(axis=0)).sum())
        if buckets and version > 1:
            allowed[~takes_clips] &= ~allowed[takes_clips].any(axis=0)
        return list(best_buckets(buckets, index.column, allowed) if buckets else allowed)

    subsets = subset.divide(choose, len(pipelines))
    for condition in conditions.values():
        condition.check_names()
    return subsets, +left_out


def _condition_of(stage: Transform, version: int) -> str | None:
    if version == 1 and isinstance(stage, SampleClip):  # Its checkpoints count on this set.
        return stage._condition(0)
    return getattr(stage, "condition", None)


class _Examiner:
    """Finds the samples in which no draw would work. What an index lacks, it reads from them."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._reads = catalog, 0
        self._sample = lru_cache(maxsize=32)(lambda n, row: catalog.read(n, row, catalog.open(n)))

    def narrow(self, allowed: Mask, needs: Sequence[Needs], index: JoinedIndex) -> None:
        """`allowed` has a row for each of `needs`."""
        if not any(one.asks_of_people or one.asks_of_times for one in needs):
            return
        frames, fps = index.column("frames").astype(np.int64), index.column("fps")
        is_indexed = index.indexes[0].has("coverage")
        jitter = index.column("time_jitter") if is_indexed else np.full(index.count, np.inf)
        doubtful = allowed & np.array([one.doubts(frames, fps, jitter) for one in needs])
        rows = np.flatnonzero(doubtful.any(axis=0)).tolist()
        has_people = any(one.asks_of_people for one in needs)
        texts = index.column("coverage") if is_indexed and has_people else None
        facts = zip(*(one[rows].tolist() for one in (frames, fps, jitter, doubtful.T)), strict=True)

        def examine(doubt: tuple[int, tuple[Any, ...]]) -> None:
            row, (its_frames, its_fps, its_jitter, asked) = doubt
            read = partial(self._sample, *index.locate(row))
            try:
                text = (
                    texts[row] if texts else coverage_text(read()["tracks"]) if has_people else "[]"
                )
                people, timing = people_in(text), Timing(its_frames, its_fps, its_jitter, read)
                for lane, one in enumerate(needs):
                    if asked[lane] and not one.is_met(people, timing):
                        allowed[lane, row] = False
            except UnavailableError:
                raise
            except Error:
                pass  # It is damaged, which is reported when its turn comes.

        self._note_reads(0 if is_indexed else len(rows), index)
        doubts = list(zip(rows, facts, strict=True))
        for _ in each(examine, doubts, self._catalog.is_remote and not is_indexed):
            pass

    def _note_reads(self, reads: int, index: JoinedIndex) -> None:
        if self._reads < _MANY_READS <= self._reads + reads:
            _log.warning(
                "wdsvid is reading samples to learn which the pipeline can use, as the index of %s "
                "is from an earlier version. `wdsvid index` makes that unnecessary.",
                index.indexes[0].shard,
            )
        self._reads += reads
