"""What a loader must respect when it loads arrays that were computed from decoded clips."""

import json
from collections.abc import Iterable, Sequence

import numpy as np

from wdsvid.errors import UsageError
from wdsvid.fields.arrays import BOUND
from wdsvid.loading.order.buckets import Bucket
from wdsvid.shards.format.facts import for_each_text
from wdsvid.shards.joined import JoinedIndex
from wdsvid.shards.layers.layer import Layer
from wdsvid.shards.layers.members import CLIP_SHAPES
from wdsvid.shards.subset import Mask
from wdsvid.stages.base import BuiltIn, Transform
from wdsvid.stages.load import loaded_by


def check_keeps_clips(pipeline: Sequence[Transform], layers: Iterable[Layer]) -> None:
    names = sorted(name for layer in layers for name in layer.clip_fields & loaded_by(pipeline))
    for stage in pipeline if names else ():
        if isinstance(stage, BuiltIn) and stage.edits_view:
            raise UsageError(f"{names[0]!r} cannot follow {type(stage).__name__}: {BOUND}")


def recorded_buckets(
    pipeline: Sequence[Transform], layers: Iterable[Layer], global_batch_size: int
) -> list[Bucket]:
    """Those of the layers whose clips the pipeline loads."""
    manifests = (one for layer in layers for one in layer.manifests.values())
    wanted = (one for one in manifests if loaded_by(pipeline).intersection(one.clip_fields))
    return [
        Bucket(height=height, width=width, frames=frames, global_batch_size=global_batch_size)
        for height, width, frames in sorted({tuple(its) for one in wanted for its in one.buckets})
    ]


def is_as_recorded(index: JoinedIndex, pipeline: Sequence[Transform], bucket: Bucket) -> Mask:
    """Whether each sample's loaded arrays, if they are of a clip, were computed in this bucket."""
    names = loaded_by(pipeline)
    if not names:
        return np.ones(index.count, bool)
    texts, allowed = index.column(CLIP_SHAPES), (None, [bucket.height, bucket.width, bucket.frames])
    return for_each_text(
        lambda text: all(json.loads(text).get(one) in allowed for one in names), texts, bool
    )
