"""Which samples each pipeline can use. This reads every index once, in the training process."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from wdsvid.loading.buckets import Bucket, best_buckets
from wdsvid.shards.conditions import Condition
from wdsvid.shards.index import Index
from wdsvid.shards.subset import Mask, Subset
from wdsvid.stages.base import Transform


def select(
    subset: Subset, pipelines: Sequence[Sequence[Transform]], buckets: Sequence[Bucket]
) -> tuple[list[Subset], Counter[str]]:
    """Return each pipeline's samples, and how many each condition left out of them all."""
    texts = [
        [text for stage in one if (text := getattr(stage, "condition", None))] for one in pipelines
    ]
    for bucket, its_texts in zip(buckets, texts, strict=False):
        its_texts.append(f"frames >= {bucket.frames}")
    conditions = {text: Condition(text) for its_texts in texts for text in its_texts}
    left_out: Counter[str] = Counter()
    if not conditions:
        return [subset], left_out
    # A sample that no bucket takes is explained by the least demanding one.
    easiest = min(range(len(buckets)), key=lambda number: buckets[number].frames, default=0)

    def choose(index: Index, present: Mask) -> Sequence[Mask]:
        holds = {text: one.holds(index.column, index.count) for text, one in conditions.items()}
        allowed = np.array([np.all([present, *(holds[t] for t in its)], axis=0) for its in texts])
        unexplained = present & ~allowed.any(axis=0)
        for text in texts[easiest]:
            left_out[text] += int(np.count_nonzero(unexplained & ~holds[text]))
            unexplained &= holds[text]
        return list(best_buckets(buckets, index.column, allowed) if buckets else allowed)

    return subset.divide(choose, len(pipelines)), +left_out
