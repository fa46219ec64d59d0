"""Giving further clips keys of their own."""

from dataclasses import dataclass, replace

import numpy as np

from wdsvid.errors import UsageError
from wdsvid.samples.moving import selected
from wdsvid.shards.format.sample import Sample
from wdsvid.stages.base import IN_CLIPS, BuiltIn, Keys
from wdsvid.view.video import Video, each_clip


@dataclass(frozen=True)
class SplitClips(BuiltIn):
    """Keep the first of two clips as `video`, with all its fields, and the second as pixels alone.

    Args:
        name: The second clip's key. Its frame numbers are `NAME_frame_indices`. It keeps the
            geometry that it has here.
    """

    name: str = "reference"

    phase = "lazy"
    edits_view = True

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or self.name in ("", "video"):
            raise UsageError(f'name is {self.name!r}; give a new key, such as "reference".')

    def _follows(self, is_decoded: bool) -> dict[str, str]:
        return {IN_CLIPS: "SampleClip(clips=2)"}

    @property
    def adds(self) -> Keys:
        return self.name, f"{self.name}_frame_indices"

    def _keys_after(self, keys: set[str]) -> set[str]:
        return super()._keys_after(keys) - {IN_CLIPS}

    def apply(self, sample: Sample) -> Sample:
        video: Video = sample["video"]
        if video.view.clips != 2:
            raise UsageError(f"SplitClips takes 2 clips, not {video.view.clips}. Give clips=2.")
        first, second = each_clip(video)
        second = Video.of(video.media, replace(second.view, clips=None)).detached()
        sample = selected(sample, np.arange(len(first)), video.view.rate)
        return sample | dict(zip(self.adds, (second, second.frame_indices), strict=True))
