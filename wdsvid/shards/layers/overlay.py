"""Laying layers over a base's index and over its samples. A later one shadows an earlier one."""

import json
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import cache, lru_cache
from itertools import chain
from typing import Any, cast

import numpy as np

from wdsvid.annotations.tracks import Tracks
from wdsvid.errors import about
from wdsvid.media.streams import Media, VideoStream
from wdsvid.shards.format.facts import FIELD_KINDS
from wdsvid.shards.format.field_lookup import LazyFields
from wdsvid.shards.format.index import Index, too_large
from wdsvid.shards.format.sample import Sample
from wdsvid.shards.format.stored_fields import StoredField
from wdsvid.shards.layers.index import CoverIndex, in_layer
from wdsvid.shards.layers.members import CLIP_SHAPES, INHERITED, LayerSample, values_of
from wdsvid.view.geometry import Geometry
from wdsvid.view.video import Video
from wdsvid.view.view import View


class LayeredIndex(Index):
    def __init__(self, base: Index, layers: Sequence[CoverIndex]) -> None:
        vars(self).update(vars(base))
        self.base, self._layers = base, layers

    def column(self, name: str) -> Any:
        if name in (FIELD_KINDS, CLIP_SHAPES):
            return self._merged(name)
        if not (changed := self._changed(name)):
            return self.base.column(name)
        if None in changed.values():
            with about(self.shard):
                raise too_large(name)
        below = None if len(changed) == self.count else self.base.column(name)
        values = [None] * self.count if below is None else list(below)
        for row, value in changed.items():
            values[row] = value
        return np.array(values, bool) if name == "has_caption" else values

    def meta_rows(self) -> list[dict[str, Any]]:
        rows = self.base.meta_rows()
        names = {one.removeprefix(INHERITED) for layer in self._layers for one in layer.names}
        for name in (one for one in sorted(names) if one.startswith("meta.")):
            for row, value in self._changed(name).items():
                rows[row][name.removeprefix("meta.")] = value
        return rows

    def _changed(self, name: str) -> dict[int, Any]:
        stack = (layer.pairs(one) for one in (INHERITED + name, name) for layer in self._layers)
        return dict(chain.from_iterable(stack))

    def _merged(self, name: str) -> list[str]:
        texts = list(self.base.column(name)) if name == FIELD_KINDS else ["{}"] * self.count
        for layer in self._layers:
            for row, text in layer.pairs(name):
                texts[row] = _joined(texts[row], text)
        return texts


@lru_cache(maxsize=1024)
def _joined(below: str, above: str) -> str:
    return json.dumps(json.loads(below) | json.loads(above))


def stand_in(base: Sample) -> dict[str, Any]:
    """What `overlaid` needs of a base's sample, until its video or its tracks are read."""
    video = base["video"]
    return {name: base[name] for name in ("source", "span", "caption", "label", "meta")} | {
        "fields": base["fields"].kinds,
        "frames": len(video),
        "size": [video.width, video.height],
        "pixel_aspect": video.pixel_aspect.as_integer_ratio(),
    }


def overlaid(
    key: str, name: str, read_base: Callable[[], Sample], layers: Sequence[LayerSample]
) -> Sample:
    """`name` is the base sample's in messages."""
    copy = next((layer.base for layer in layers if layer.base), None)
    sample = _from_stand_in(key, name, copy, cache(read_base)) if copy else dict(read_base())
    video: Video = sample["video"]
    values = values_of(layers)
    sample |= {**values, "meta": sample["meta"] | values["meta"]}
    if tracked := [layer for layer in layers if layer.has_tracks]:
        size = video.width, video.height
        sample["tracks"] = _LaterTracks(lambda: tracked[-1].tracks(len(video), size))
    if above := {name: layer for layer in layers for name in layer.field_names}:
        sample["fields"] = LayeredFields(sample["fields"], above, video.media)
    return sample


def _from_stand_in(key: str, name: str, copy: dict[str, Any], base: Callable[[], Sample]) -> Sample:
    width, height = copy["size"]
    geometry = Geometry.whole(width, height, Fraction(*copy["pixel_aspect"]))
    media = cast(Media, _Later(lambda: base()["video"].media, name=name))
    fields = _Later(lambda: base()["fields"], kinds=copy["fields"])
    return {
        "__key__": key,
        "source": copy["source"],
        "span": copy["span"],
        "video": Video.of(media, View(np.arange(copy["frames"]), geometry, is_whole=True)),
        "tracks": _LaterTracks(lambda: base()["tracks"]),
        **{name: copy[name] for name in ("caption", "label", "meta")},
        "fields": LayeredFields(fields, {}, media),
    }


class _Later:
    """Stands for a value that is read when any attribute but the `known` is wanted."""

    def __init__(self, read: Callable[[], Any], **known: Any) -> None:
        vars(self).update(known, _read=cache(read))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._read(), name)

    def __reduce__(self) -> tuple[Any, ...]:
        return _as_it_is, (self._read(),)


class _LaterTracks(_Later, Tracks):
    pass


def _as_it_is(value: Any) -> Any:
    return value


class LayeredFields(LazyFields):
    """As `Fields`, with those of layers."""

    def __init__(self, below: Any, above: Mapping[str, LayerSample], media: Media) -> None:
        super().__init__(below.kinds | dict.fromkeys(above, "array"))
        self._below, self._above, self._media = below, above, media

    @property
    def _sample_name(self) -> str:
        return self._media.name

    def _stored(self, name: str) -> StoredField:
        if name not in self._above:
            return cast(StoredField, self._below.get(name))
        return self._above[name].field(name, self._timeline)

    def check(self) -> None:
        self._below.check()
        for layer in set(self._above.values()):
            with in_layer(layer.subject):
                layer.field_members(self._timeline).check()

    @property
    def _timeline(self) -> VideoStream:
        return cast(VideoStream, _Later(lambda: self._media.video))
