"""Pipeline stages: small picklable callables from sample to sample.

A pipeline is a list of them. Before `Decode`, the sample's `video` is a lazy view, and stages only
choose its frames and where its pixels land. `Decode` then reads everything at once, and after it a
sample is a plain dict of tensors.

In shapes, T counts a clip's frames, C its channels, and H and W are its height and width. In
examples, `dataset` is a `wdsvid.Dataset` of the shards that `wdsvid demo` makes.
"""

from wdsvid.stages import functional
from wdsvid.stages.apply import Apply
from wdsvid.stages.audio import AddAudio, AddAudioWindow
from wdsvid.stages.base import Stage
from wdsvid.stages.captions import DropCaption, PickCaption, PrefixCaption
from wdsvid.stages.compose import Compose
from wdsvid.stages.decode import Decode
from wdsvid.stages.faces import CropFaces, PickReferences
from wdsvid.stages.following import TrackCrop
from wdsvid.stages.geometry import (
    CenterCrop,
    MultiScaleCrop,
    RandomCrop,
    RandomFlip,
    RandomResizedCrop,
    Resize,
    SubjectCrop,
)
from wdsvid.stages.groups import SampleFrames, SampleGroups, SampleWindow
from wdsvid.stages.labels import EncodeLabel
from wdsvid.stages.load import Load
from wdsvid.stages.motion import AddFlow, AddRgbDiff
from wdsvid.stages.parse import Parse
from wdsvid.stages.patched import MarkPatched
from wdsvid.stages.people import PickObjects, PickTrack
from wdsvid.stages.sampling import SampleClip
from wdsvid.stages.spectrograms import LogSpectrogram, MelSpectrogram
from wdsvid.stages.splitting import SplitClips
from wdsvid.stages.tensors import Normalize, Select, StackFrames, ToDevice

__all__ = [
    "AddAudio",
    "AddAudioWindow",
    "AddFlow",
    "AddRgbDiff",
    "Apply",
    "CenterCrop",
    "Compose",
    "CropFaces",
    "Decode",
    "DropCaption",
    "EncodeLabel",
    "Load",
    "LogSpectrogram",
    "MarkPatched",
    "MelSpectrogram",
    "MultiScaleCrop",
    "Normalize",
    "Parse",
    "PickCaption",
    "PickObjects",
    "PickReferences",
    "PickTrack",
    "PrefixCaption",
    "RandomCrop",
    "RandomFlip",
    "RandomResizedCrop",
    "Resize",
    "SampleClip",
    "SampleFrames",
    "SampleGroups",
    "SampleWindow",
    "Select",
    "SplitClips",
    "StackFrames",
    "Stage",
    "SubjectCrop",
    "ToDevice",
    "TrackCrop",
    "functional",
]


def __dir__() -> list[str]:
    return __all__  # Not the modules, which are no part of the public interface.
