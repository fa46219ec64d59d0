"""Ready-made pipelines. Each is a short list of public stages."""

from wdsvid.presets._clips import audio_visual, frame_pairs
from wdsvid.presets._identity import identity
from wdsvid.presets._recognition import recognition
from wdsvid.presets._segmentation import segmentation

__all__ = ["audio_visual", "frame_pairs", "identity", "recognition", "segmentation"]
