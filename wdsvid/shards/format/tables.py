"""The `frames.mp` member: a sample's streams, with their frame and packet tables."""

import json
from dataclasses import asdict, fields
from fractions import Fraction
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from wdsvid.errors import Error
from wdsvid.media.streams import (
    AUDIO_PACKET_ROW,
    AUDIO_SEEK_STEP,
    FRAME_ROW,
    LARGEST_SIDE,
    VIDEO_PACKET_ROW,
    AudioCodec,
    AudioStream,
    Media,
    Picture,
    VideoCodec,
    VideoStream,
    all_rows,
    clock,
)
from wdsvid.shards.format.blocks import RESTORE, BlockReader, BlockWriter, parsing, within
from wdsvid.storage.ranges import Bytes

MEDIA_MEMBER = "mp4"
MOST_CLOCK_FRAMES = 10_000_000
_FLOW = ("flow_x", "flow_y")
_BLOCK_ROWS, _LARGEST_BLOCK_ROWS = 256, 65536
_LARGEST = {"sample_rate": 1 << 20, "color_range": 2}  # Other codes fit a byte.
_WIDEST_PIXEL = 16
_LONGEST_FRAME = 24 * 3600  # Seconds.

Codec = TypeVar("Codec", VideoCodec, AudioCodec)


def write_tables(
    writer: BlockWriter, media: Media, checksums: dict[str, int], input_id: str, **more: Any
) -> Bytes:
    """`more` goes into the directory as it is."""
    videos = {"rgb": media.video} if media.has_rgb else {}
    streams: dict[str, Any] = {
        name: write_video(writer, video, MEDIA_MEMBER)
        for name, video in (videos | dict(zip(_FLOW, media.flow, strict=False))).items()
    }
    directory: dict[str, Any] = {"checksums": checksums, "input_id": input_id, "streams": streams}
    directory |= {"listed_frames": media.listed_frames, "transcode": json.dumps(media.transcode)}
    directory |= more | ({"is_image": True} if media.is_image else {})
    if not streams:
        seconds = media.video.time_base.as_integer_ratio()
        directory["clock"] = {"frames": len(media.video.frames), "frame_seconds": seconds}
    if audio := media.audio:
        streams["audio"] = {
            "member": MEDIA_MEMBER,
            "codec": asdict(audio.codec),
            "time_base": (1, audio.codec.sample_rate),
            "visible": audio.visible,
            "priming": audio.priming,
            "offset": audio.seek[0],
            "seek": audio.seek,
            "packets": writer.add_table(all_rows(audio.packets), AUDIO_SEEK_STEP),
        }
    return writer.finish(directory)


def write_video(writer: BlockWriter, video: VideoStream, member: str) -> dict[str, Any]:
    """Add the stream's tables, and return its entry for the directory."""
    return {
        "member": member,
        "codec": _described(video.codec),
        "time_base": video.time_base.as_integer_ratio(),
        "visible": video.visible,
        "width": video.picture.width,
        "height": video.picture.height,
        "display_matrix": video.picture.display_matrix,
        "pixel_aspect": video.picture.pixel_aspect.as_integer_ratio(),
        "from_images": video.picture.from_images,
        "patched": video.patched,
        "frames": writer.add_table(all_rows(video.frames), _BLOCK_ROWS),
        "packets": writer.add_table(all_rows(video.packets), _BLOCK_ROWS),
        **({"had_alpha": True} if video.picture.had_alpha else {}),
    }


def _described(codec: VideoCodec) -> dict[str, Any]:
    return {name: value for name, value in asdict(codec).items() if value is not False}


def read_media(reader: BlockReader, members: dict[str, Bytes], name: str) -> Media:
    with parsing(reader.what):
        streams = reader.directory["streams"]
        names = ["rgb"] * ("rgb" in streams) + [*_FLOW] * (_FLOW[0] in streams)
        videos = [read_video(reader, streams[one], members) for one in names]
        if not videos:
            timing = reader.directory["clock"]
            frames = within(timing["frames"], 1, MOST_CLOCK_FRAMES)
            videos = [clock(frames, _ratio(timing["frame_seconds"]))]
        listed_frames = within(reader.directory["listed_frames"], 0, 2**32 - 1)
        transcode = json.loads(reader.directory["transcode"])
        audio = _audio(reader, streams["audio"], members) if "audio" in streams else None
        within(int(videos[0].duration), 0, _LONGEST_FRAME * len(videos[0].frames))
    flow = tuple(videos[-2:]) if _FLOW[0] in names else ()
    facts = "rgb" in names, transcode, listed_frames
    return Media(
        name, videos[0], audio, flow, *facts, is_image=bool(reader.directory.get("is_image"))
    )


def read_video(
    reader: BlockReader, entry: dict[str, Any], members: dict[str, Bytes]
) -> VideoStream:
    width, height = (within(entry[side], 1, LARGEST_SIDE) for side in ("width", "height"))
    matrix = tuple(within(entry["display_matrix"][i]) for i in range(9))
    pixel_aspect = _ratio(entry["pixel_aspect"])
    if not 1 / _WIDEST_PIXEL <= pixel_aspect <= _WIDEST_PIXEL:
        raise Error(
            f"its pixels are said to be {pixel_aspect} times as wide as high. Correct that."
        )
    return VideoStream(
        data=members[entry["member"]],
        codec=_codec(VideoCodec, entry["codec"]),
        picture=Picture(
            width,
            height,
            matrix,
            pixel_aspect,
            bool(entry["from_images"]),
            bool(entry.get("had_alpha")),
        ),
        time_base=_ratio(entry["time_base"]),
        visible=_range(entry["visible"]),
        frames=StoredTable(reader, entry["frames"], FRAME_ROW),
        packets=StoredTable(reader, entry["packets"], VIDEO_PACKET_ROW),
        patched=tuple(map(within, entry["patched"])),
    )


def _audio(reader: BlockReader, entry: dict[str, Any], members: dict[str, Bytes]) -> AudioStream:
    return AudioStream(
        data=members[entry["member"]],
        codec=_codec(AudioCodec, entry["codec"]),
        priming=entry["priming"],
        visible=_range(entry["visible"]),
        seek=tuple(map(within, entry["seek"])),
        packets=StoredTable(reader, entry["packets"], AUDIO_PACKET_ROW),
    )


def _ratio(pair: list[int]) -> Fraction:
    return Fraction(within(pair[0], 1, 2**32), within(pair[1], 1, 2**32))


def _range(pair: list[int]) -> tuple[int, int]:
    return within(pair[0]), within(pair[1], pair[0] + 1)


def _codec(kind: type[Codec], values: dict[str, Any]) -> Codec:
    values = {"crops_left": False} | values
    for field in fields(kind):
        if type(values[field.name]) is not field.type:
            raise TypeError(f"{field.name} is {values[field.name]!r}")
        if field.type is int:
            within(values[field.name], field.name == "sample_rate", _LARGEST.get(field.name, 255))
    return kind(*(values[field.name] for field in fields(kind)))


class StoredTable:
    """A table that fetches only the blocks that a slice touches."""

    def __init__(self, reader: BlockReader, entry: dict[str, int], dtype: np.dtype[Any]) -> None:
        self._reader, self._dtype = reader, dtype
        self._step = within(entry["block_rows"], 1, _LARGEST_BLOCK_ROWS)
        self._first = within(entry["first_block"], 0)
        self._count = within(entry["rows"], 1, (len(reader) - self._first) * self._step)
        self._latest: tuple[int, NDArray[Any]] = 0, np.zeros(0, dtype)  # With its first row.

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, rows: slice, /) -> NDArray[Any]:
        start, stop, _ = rows.indices(self._count)
        first, held = self._latest
        if first <= start < stop == rows.stop <= first + len(held):
            return held[start - first : stop - first]
        blocks = range(start // self._step, (stop - 1) // self._step + 1)
        self._reader.prefetch([self._first + n for n in blocks])
        pieces = [self._reader.rows(self._first + n, self._dtype) for n in blocks]
        if (
            start >= stop
            or rows.stop > stop
            or sum(map(len, pieces)) < stop - blocks[0] * self._step
        ):
            raise Error(f"its {self._reader.what} refers to a row that it lacks. {RESTORE}")
        if len(pieces) > 1:
            return np.concatenate(pieces)[start % self._step :][: stop - start]
        pieces[0].flags.writeable = False
        self._latest = blocks[0] * self._step, pieces[0][: self._step]
        return pieces[0][start % self._step :][: stop - start]
