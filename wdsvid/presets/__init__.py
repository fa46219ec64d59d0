"""Ready-made pipelines, with the parameter names and outputs of the loaders that they replace.

Each returns a `stages.Compose`: a short list of public stages, which you can print and edit. Every
sample also gets `__key__` and `frame_indices`, the clip's frame numbers in its source.
"""

from wdsvid.presets._clips import audio_visual, frame_pairs
from wdsvid.presets._identity import identity
from wdsvid.presets._recognition import recognition
from wdsvid.presets._segmentation import segmentation

__all__ = ["audio_visual", "frame_pairs", "identity", "recognition", "segmentation"]
