"""Running other libraries' transforms on a decoded sample."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from wdsvid.errors import UsageError
from wdsvid.samples.kinds import clip_among, members_of, put
from wdsvid.samples.randomness import rng
from wdsvid.samples.seeded_torch import SeededTorch
from wdsvid.samples.torchvision_v2 import is_v2, moves_pixels, transformed
from wdsvid.shards.format.sample import Sample
from wdsvid.stages.base import Keys, Stage


@dataclass(frozen=True)
class Apply(Stage):
    """Run another library's transform, after `Decode`.

    The transform's random numbers come from the sample's seed. Torch's own stream, which your model
    uses, is left alone.

    A torchvision v2 transform gets pixels, masks, boxes and keypoints together, as `tv_tensors`.
    Fields of RGB pixels are tinted with the video, while depth and the like are only moved. Flow,
    `transform` and a track's own keypoints follow the matrix that was applied, so with them a
    transform that is not affine is refused.

    Any other function gets the clip's pixels and returns them. It must leave them where they are if
    anything else in the sample belongs to the picture. A change of size, and the flips and crops of
    torchvision's v1, are then refused.

    Args:
        transform: A transform of torchvision's v2, or a function of the clip's pixels.

    Examples:
        >>> negative = stages.Apply(lambda pixels: 255 - pixels)
        >>> pipeline = stages.Compose([stages.SampleClip(4), stages.Decode(), negative])
        >>> pipeline(dataset[0])["video"].shape
        torch.Size([4, 3, 216, 384])
    """

    transform: Callable[[Any], Any]

    phase = "decoded"

    def __post_init__(self) -> None:
        if isinstance(self.transform, type) or not callable(self.transform):
            raise UsageError(f"give Apply a function or a transform, not {self.transform!r}.")

    @property
    def adds(self) -> Keys:
        return ()

    def apply(self, sample: Sample) -> Sample:
        members = [one for one in members_of(sample) if one.kind.is_spatial]
        if not (clip := clip_among(members)):
            raise UsageError("Apply needs the `video` that Decode gives. Put it before a Select.")
        pixels, kind = clip
        with SeededTorch(int(rng(sample, "Apply").integers(2**63))):
            if is_v2(self.transform):
                return transformed(sample, members, self.transform)
            result = self.transform(pixels)
        others = [".".join(one.path) for one in members if one.values is not pixels]
        is_same = torch.is_tensor(result) and _outline(result, kind) == _outline(*clip)
        if others and (not is_same or moves_pixels(self.transform)):
            raise UsageError(
                f"the function of Apply moves the clip's pixels or frames, and {', '.join(others)} "
                "cannot follow. Use a v2 transform or stages.functional, or Select without them."
            )
        put(sample, next(one.path for one in members if one.values is pixels), result)
        return sample


def _outline(pixels: torch.Tensor, kind: Any) -> tuple[int, ...]:
    """Its shape, but for the channels."""
    shape = list(pixels.shape)
    if len(shape) >= -kind.channel_axis:
        del shape[kind.channel_axis]
    return tuple(shape)
