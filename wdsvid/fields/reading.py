"""`Reading`: the one step that turns a sample's lazy fields into tensors."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from wdsvid.errors import Error
from wdsvid.fields.base import Field, Frames, Kind, Read
from wdsvid.fields.pixels import Clip, Footage, SecondView
from wdsvid.fields.plan import ReadPlan
from wdsvid.media.read.decode import Decoder
from wdsvid.view.geometry import Geometry
from wdsvid.view.video import Video, as_drawn, with_geometry


class Reading:
    """Fields are read as far as the view's first warp, and their kinds then apply the warps."""

    def __init__(
        self, video: Video, fields: Mapping[str, Field | Video], tone_map: bool, channels_last: bool
    ) -> None:
        if not len(video):
            raise Error("its view has no frames to decode. Check the stage that chose them.")
        self.video, self.frames = video, frames_of(video)
        drawn = as_drawn(video)
        own, self._warps = _unwarped(drawn), drawn.view.geometry.warps
        self.plan = ReadPlan(own, tone_map, channels_last)
        self._reads: dict[str, tuple[Read, Geometry]] = {}
        self._independent: set[str] = set()
        for name, value in fields.items():
            if isinstance(value, Field):
                self._reads[name] = value.plan(own, self.plan), drawn.view.geometry
                continue
            footage = Footage(Clip if name == "video" else SecondView)
            its = drawn if value is video else as_drawn(value)
            read = footage.plan(own if value is video else _unwarped(its), self.plan)
            self._reads[name] = read, its.view.geometry
            if not follows(value, video):
                self._independent.add(name)

    @property
    def applied(self) -> Geometry:
        """What is really done to the sample's own pixels."""
        return replace(self.plan.applied, warps=self._warps)

    def read(self, threads: int, footage_decoder: Decoder | None) -> dict[str, tuple[Any, Kind]]:
        self.plan.decode(threads, footage_decoder)
        done = {}
        for name, (read, geometry) in self._reads.items():
            values, kind = read()
            values = as_tensor(values)
            if geometry.warps:
                values = kind.moved(
                    values, geometry.warps_alone, (geometry.x.size, geometry.y.size)
                )
            kind = Kind() if name in self._independent else kind
            done[name] = (
                kind.in_clips(values, self.frames) if len(self.frames) > 1 else values,
                kind,
            )
        return done


def frames_of(video: Video) -> Frames:
    view = video.view
    return (view.clips, view.clip_length) if view.clips else (len(video),)


def follows(value: Any, video: Video) -> bool:
    """Whether it is a view of the same frame numbers, and so goes where `video` goes."""
    if value is video or not isinstance(value, Video) or value.view.is_detached:
        return value is video
    return np.array_equal(value.view.frames, video.view.frames)


def as_tensor(value: Any) -> Any:
    """Turn an array of numbers into a tensor, and leave anything else alone."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return torch.from_numpy(np.require(value, requirements=("C", "W")))
    return value


def _unwarped(video: Video) -> Video:
    geometry = video.view.geometry
    return with_geometry(video, geometry.unwarped) if geometry.warps else video
