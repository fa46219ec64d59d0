"""Several clips in one sample. Stages treat them as one long clip, which is stacked at the end."""

from wdsvid.errors import UsageError
from wdsvid.samples.batches import CLIPS, REFERENCES_PICKED
from wdsvid.shards.format.sample import Sample
from wdsvid.view.video import Video

_BY_FRAME = ("video", "frame_indices", "boxes", "masks", "flow", "rgbdiff", "patched")
# Once a sample has one of these keys, its frames cannot be chosen again.
AFTER_SAMPLING = {
    REFERENCES_PICKED: "PickReferences",
    CLIPS: "SampleGroups or SampleClip(clips=...)",
}


def clips_of(sample: Sample) -> list[Video]:
    video, clips = sample["video"], sample.get(CLIPS) or 1
    length, rest = divmod(len(video), clips)
    if rest:
        raise UsageError(f"{len(video)} frames do not make {clips} clips. Sample last.")
    return [video[start : start + length] for start in range(0, len(video), length)]


def stack_clips(sample: Sample) -> None:
    """Give each tensor that has a row for every frame a leading dimension of clips."""
    if clips := sample.get(CLIPS):
        sample |= {k: sample[k].unflatten(0, (clips, -1)) for k in _BY_FRAME if k in sample}


def join_clips(sample: Sample) -> None:
    if sample.get(CLIPS):
        sample |= {key: sample[key].flatten(0, 1) for key in _BY_FRAME if key in sample}
