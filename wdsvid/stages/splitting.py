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
    """Keep the first of two clips as `video`, and give the second a key of its own.

    It comes between a `SampleClip` with `clips=2` and `Decode`. The first clip keeps all its fields
    and sound, and the second is pixels alone. Later geometry does not move the second, so put that
    first.

    Args:
        name: The second clip's key. Its frame numbers are added as `NAME_frame_indices`.

    Examples:
        >>> two = stages.SampleClip(8, clips=2, overlap=False)
        >>> clip = stages.Compose([two, stages.SplitClips(), stages.Decode()])(dataset[0])
        >>> clip["reference"].shape, clip["reference_frame_indices"].shape
        (torch.Size([8, 3, 216, 384]), torch.Size([8]))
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
