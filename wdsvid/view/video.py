"""`Video`: a lazy, immutable view of some frames of a video."""

import operator
import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any, BinaryIO, overload

import numpy as np
from numpy.typing import NDArray

from wdsvid.display import Displayable
from wdsvid.errors import UsageError, about, check_integer, counted
from wdsvid.media.ingest.files import ingest, ingest_sound
from wdsvid.media.ingest.patching import check_tolerance
from wdsvid.media.read.audio import read_stretches
from wdsvid.media.read.decode import take
from wdsvid.media.read.render import Canvas, render, render_each
from wdsvid.media.streams import Media
from wdsvid.storage.locations import is_url
from wdsvid.storage.ranges import Bytes, MemoryBytes, local_bytes
from wdsvid.storage.store import Store
from wdsvid.view.geometry import Geometry
from wdsvid.view.placement import place
from wdsvid.view.view import View
from wdsvid.view.warping import warp_pictures

Source = str | os.PathLike[str] | bytes | BinaryIO
Selection = slice | Sequence[int] | NDArray[Any]


class Video(Displayable):
    """A video's displayed frames, numbered as a start-to-end decode shows them.

    `video[i]` decodes one frame, as upright uint8 RGB of (H, W, 3), from the keyframe before it. To
    read many frames, use `frames` or iterate over the video, which decodes each once. A slice or a
    list of numbers gives a lazy view, which is itself a `Video`.

    Opening a file decodes it once, to learn its frames, and rewrites it to a temporary MP4 if
    packing would. Videos from a `Dataset` carry that knowledge with them, and open at once.

    Args:
        source: The video, as a path, a URL, bytes or a binary file.
        audio: A file, in any of those forms, whose sound replaces the video's own.
        fault_tol: How many damaged frames may be patched with a neighbour: a count, a fraction
            below 1, or -1 for any number. More are an error.
        tone_map: Whether HDR is tone-mapped to SDR. False gives the coded values, in 8 bits.

    Examples:
        >>> video = wdsvid.Video("videos/walk_0.mp4")
        >>> len(video), video.fps, video[5].shape
        (72, 24.0, (216, 384, 3))
        >>> video[10:20:3].frame_indices
        array([10, 13, 16, 19])
    """

    __slots__ = ("media", "view")

    media: Media
    view: View

    def __init__(
        self,
        source: Source,
        *,
        audio: Source | None = None,
        fault_tol: float = 0,
        tone_map: bool = True,
    ) -> None:
        self.media = replace(_open(source, audio, fault_tol), tone_map=tone_map)
        self.view = View.whole(self.media)

    @classmethod
    def of(cls, media: Media, view: View | None = None) -> "Video":
        """For wdsvid's own use, as are `media` and `view`. By default it shows everything."""
        video = object.__new__(cls)
        video.media, video.view = media, view or View.whole(media)
        return video

    def __len__(self) -> int:
        return len(self.view.frames)

    @property
    def width(self) -> int:
        """The width of the frames that this view gives, in pixels."""
        return self.view.geometry.width

    @property
    def height(self) -> int:
        """The height of the frames that this view gives, in pixels."""
        return self.view.geometry.height

    @property
    def pixel_aspect(self) -> Fraction:
        """The width of one pixel over its height. `Resize` makes it 1."""
        return self.view.geometry.pixel_aspect

    @property
    def fps(self) -> float:
        """The average frame rate of the whole source, whichever frames this view holds."""
        stream = self.media.video
        return float(len(stream.frames) / stream.duration)

    @property
    def has_audio(self) -> bool:
        """Whether the video has sound."""
        return self.media.audio is not None

    @property
    def frame_indices(self) -> NDArray[np.int64]:
        """Each frame's number in the source."""
        return self.view.frames.copy()

    @property
    def patched(self) -> NDArray[np.bool_]:
        """Whether each frame was damaged, and is a copy of a neighbour. See `fault_tol`."""
        return np.isin(self.view.frames, self.media.video.patched)

    @property
    def times(self) -> NDArray[np.float64]:
        """Each frame's time, in seconds after this view's first frame."""
        if not len(self):
            return np.zeros(0)
        ticks = self._ticks(self.view.frames)
        time_base = self.media.video.time_base
        return np.asarray((ticks - ticks[0]) * time_base.numerator / time_base.denominator)

    @overload
    def __getitem__(self, selection: int) -> NDArray[np.uint8]: ...

    @overload
    def __getitem__(self, selection: Selection) -> "Video": ...

    def __getitem__(self, selection: int | Selection) -> "NDArray[np.uint8] | Video":
        """Decode one frame, as (H, W, 3); or, given a slice or a list, return a view."""
        if hasattr(selection, "__index__") and not getattr(selection, "ndim", 0):
            frame: NDArray[np.uint8] = self.frames([operator.index(selection)])[0]
            return frame
        if isinstance(selection, tuple):  # video[5, 10] looks like a frame and a row.
            raise TypeError("choose frames by a slice or a list of whole numbers, not a tuple.")
        return self._select(selection)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[NDArray[np.uint8]]:
        if len(self):
            view = as_drawn(self)
            with about(self.media.name):
                for position, frame in enumerate(render_each(self.media.rgb, view._canvas())):
                    geometry = view.view.geometry.select(np.array([position]))
                    yield _warped(frame[None], geometry)[0]

    def frames(self, indices: Selection | None = None) -> NDArray[np.uint8]:
        """Decode several frames in one pass.

        Args:
            indices: A slice, or a list of positions in this view, in any order and with any
                repeats. By default it is all of them.

        Returns:
            The frames, as upright uint8 RGB of (T, H, W, 3).

        Examples:
            >>> dataset[0]["video"].frames([5, 2, 2]).shape
            (3, 216, 384, 3)
        """
        view = self if indices is None else self._select(indices)
        if not len(view):
            return np.zeros((0, self.height, self.width, 3), np.uint8)
        view = as_drawn(view)
        with about(self.media.name):
            stream, canvas = self.media.rgb, view._canvas()
            out = np.zeros((len(view), *canvas.frame_shape), np.uint8)
            render(stream, canvas, out)
        return _warped(out, view.view.geometry)

    def detached(self) -> "Video":
        """Make a view that stages leave alone when it stands in a sample beside `video`.

        Returns:
            A `Video` of the same frames, which later sampling and geometry do not move.
        """
        return Video.of(self.media, replace(self.view, is_detached=True))

    def audio(self, sample_rate: int | None = 16000, mono: bool = True) -> NDArray[np.float32]:
        """Decode the sound, unbroken from this view's earliest frame to the end of its latest.

        Args:
            sample_rate: The rate to resample to, in hertz. None keeps the file's own.
            mono: Whether to mix the channels down to one. That is FFmpeg's downmix, or the average
                of more than 8 channels.

        Returns:
            The sound, as float32 (channels, samples), with silence where the track has none.

        Raises:
            Error: If the video has no sound at all.

        Examples:
            >>> dataset[0]["video"][:24].audio(sample_rate=16000).shape
            (1, 16000)
        """
        rate = self._rate(sample_rate)
        ends = np.sort(self.view.frames)[[0, -1]] if len(self) else self.view.frames
        outermost = Video.of(self.media, replace(self.view, frames=ends))
        ranges = sound_ranges(outermost, rate) or [(0, 0)]
        return self._sound([(ranges[0][0], ranges[-1][1])], rate, mono)[0]

    def audio_chunks(
        self, sample_rate: int | None = 16000, mono: bool = True
    ) -> list[NDArray[np.float32]]:
        """Decode each frame's own sound.

        A frame that is shown from t0 until t1 owns the samples from ceil(t0 * rate) up to ceil(t1 *
        rate), so the chunks of neighbouring frames join exactly.

        Args:
            sample_rate: The rate to resample to, in hertz. None keeps the file's own.
            mono: Whether to mix the channels down to one.

        Returns:
            A list with float32 (channels, samples) for each frame.
        """
        rate = self._rate(sample_rate)
        return self._sound(sound_ranges(self, rate), rate, mono)

    def _rate(self, sample_rate: int | None) -> int:
        rate = self.media.sound.codec.sample_rate if sample_rate is None else sample_rate
        check_integer("sample_rate", rate)
        return rate

    def _sound(
        self, ranges: list[tuple[int, int]], rate: int, mono: bool
    ) -> list[NDArray[np.float32]]:
        sound = self.media.sound
        with about(self.media.name):
            return read_stretches(sound, ranges, rate, mono)

    def __repr__(self) -> str:
        return f"<Video {self.media.name}: {len(self)} frames, {self.width}x{self.height}>"

    def _ticks(self, indices: NDArray[np.int64]) -> NDArray[np.int64]:
        distinct, positions = np.unique(indices, return_inverse=True)
        with about(self.media.name):
            ticks: NDArray[np.int64] = take(self.media.video.frames, distinct)["time"][positions]
        return ticks

    def _canvas(self) -> Canvas:
        picture, tone_map = self.media.video.picture, self.media.tone_map
        return Canvas(
            picture,
            self.view.frames,
            place(self.view.geometry, picture, len(self)),
            layout="packed",
            tone_map=tone_map,
        )

    def _select(self, selection: Selection) -> "Video":
        positions = positions_in(len(self), selection, self.media.name)
        return Video.of(self.media, self.view.select(positions))


def _warped(frames: NDArray[np.uint8], geometry: Geometry) -> NDArray[np.uint8]:
    for warp in geometry.warps:
        frames = np.moveaxis(warp_pictures(np.moveaxis(frames, 3, 1), warp), 1, 3)
    return frames


def with_geometry(video: Video, geometry: Geometry) -> Video:
    view = video.view
    return Video.of(
        video.media, View(view.frames, geometry, view.clips, view.rate, view.is_detached)
    )


def as_drawn(video: Video) -> Video:
    geometry = video.view.geometry
    return with_geometry(video, geometry.scaled_first()) if geometry.warps else video


def each_clip(video: Video) -> list[Video]:
    length = video.view.clip_length
    return [video[start : start + length] for start in range(0, len(video), length)]


def start_times(video: Video) -> list[Fraction]:
    """When each frame appears, in seconds after the source's first."""
    stream = video.media.video
    ticks = video._ticks(video.view.frames) - stream.visible[0]
    return [tick * stream.time_base for tick in ticks.tolist()]


def sound_ranges(view: Video, rate: int) -> list[tuple[int, int]]:
    """The samples, at `rate`, that each frame is shown during."""
    if not len(view):
        return []
    video, frames = view.media.video, (view.view.frames[:, None] + np.arange(2)).ravel()
    ticks = view._ticks(np.minimum(frames, len(video.frames) - 1))
    ticks[frames == len(video.frames)] = video.visible[1]
    top, bottom = (video.time_base * rate).as_integer_ratio()
    ends = [-((video.visible[0] - tick) * top // bottom) for tick in ticks.tolist()]
    return list(zip(ends[::2], ends[1::2], strict=True))


def positions_in(count: int, selection: Selection, name: str) -> NDArray[np.int64]:
    """Check a choice among `count` frames, in which negatives count from the end."""
    if isinstance(selection, slice):
        return np.arange(*selection.indices(count))
    positions = np.asarray(selection)
    if positions.ndim != 1 or (positions.size and positions.dtype.kind not in "iu"):
        raise TypeError(f"{name}: choose frames by a list of whole numbers, not {selection!r}.")
    outside = positions[(positions < -count) | (positions >= count)]
    if outside.size:
        raise IndexError(f"{name}: there is no frame {outside[0]} among {count} frames.")
    return positions.astype(np.int64) % max(count, 1)


def _open(source: Source, audio: Source | None, fault_tol: float) -> Media:
    check_tolerance(fault_tol)
    media = ingest(*_access(source, "video"), fault_tol=fault_tol).media
    if patched := media.video.patched:
        warnings.warn(
            f"{media.name}: {counted(len(patched), 'damaged frame')} patched, from frame "
            f"{patched[0]}. `Video.patched` marks them.",
            stacklevel=3,
        )
    return media if audio is None else replace(media, audio=ingest_sound(*_access(audio, "sound")))


def _access(source: Source, what: str) -> tuple[Bytes, str]:
    if isinstance(source, str) and is_url(source):
        return MemoryBytes(Store().read(source)), source
    if isinstance(source, str | os.PathLike):
        return local_bytes(os.fspath(source)), os.fspath(source)
    if isinstance(source, bytes | bytearray | memoryview):
        return MemoryBytes(bytes(source)), f"{what} given as bytes"
    if not hasattr(source, "read") or not isinstance(source.read(0), bytes):
        raise UsageError(f"Video takes a path, bytes or a binary file, not {source!r}.")
    if getattr(source, "seekable", bool)():
        source.seek(0)
    return MemoryBytes(source.read()), str(getattr(source, "name", f"{what} given as a file"))
