"""Building the frame table of an MP4's video stream."""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from wdsvid.errors import Error
from wdsvid.media.ingest.container import Input
from wdsvid.media.ingest.dependencies import Dependencies, is_length_prefixed
from wdsvid.media.ingest.playback import digest, play
from wdsvid.media.read.decode import decode_frames, open_decoder
from wdsvid.media.read.packets import NotAddressable, locate, read_packets
from wdsvid.media.streams import (
    CONTINUED,
    DISPOSABLE,
    FRAME_ROW,
    VIDEO_PACKET_ROW,
    Picture,
    VideoCodec,
    VideoStream,
    rows_from,
)
from wdsvid.media.timing import as_tick, display_times
from wdsvid.storage.ranges import Bytes

# Codecs that MP4 holds and that a bare decoder reads from their extradata alone.
STORABLE_CODECS = {"h264", "hevc", "av1", "vp9", "mpeg4", "mpeg2video", "mjpeg"}
# These are too, but lossless H.264 is smaller and quicker wherever it can hold their frames.
_LOSSLESS_CODECS = {"ffv1", "png"}


@dataclass(frozen=True)
class Listing:
    """What the demuxer and the packets' headers say. It outlives the demuxer's larger index."""

    codec: VideoCodec
    time_base: Fraction
    packets: NDArray[Any]
    stamps: "array[int]"
    durations: "array[int]"
    is_keyframe: NDArray[np.bool_]
    is_closed: NDArray[np.bool_]
    is_disposable: NDArray[np.bool_]
    hidden: set[int]  # By an edit list.


def list_packets(opened: Input, data: Bytes) -> Listing:
    codec = describe_codec(opened.video.codec_context)
    if codec.name not in STORABLE_CODECS | _LOSSLESS_CODECS:
        raise NotAddressable
    dependencies, hidden = Dependencies(codec), set()
    rows, stamps, durations, is_keyframe = array("q"), array("q"), array("q"), bytearray()
    for number, packet in enumerate(opened.packets(opened.video)):
        if packet.has_sidedata("new_extradata"):
            raise NotAddressable
        rows.extend((*locate(packet, data), 0))
        stamps.append(as_tick(packet.pts))
        durations.append(packet.duration or 0)
        is_keyframe.append(packet.is_keyframe)
        if packet.is_discard:
            hidden.add(number)
        dependencies.add(bytes(packet))
    return Listing(
        codec=codec,
        time_base=Fraction(opened.video.time_base or 1),
        packets=rows_from(rows, VIDEO_PACKET_ROW),
        stamps=stamps,
        durations=durations,
        is_keyframe=np.array(is_keyframe, bool),
        is_closed=np.array(dependencies.closed, bool),
        is_disposable=dependencies.disposable,
        hidden=hidden,
    )


def scan_video(
    listed: Listing, data: Bytes, picture: Picture, expected: "array[int] | None" = None
) -> VideoStream:
    """Decode the whole stream from its packets as training will, and tabulate it.

    `expected` holds the digests that the frames must have, if the file is a copy of another.
    """
    codec, packets, is_keyframe = listed.codec, listed.packets, listed.is_keyframe

    def flagged_packets() -> Iterator["av.Packet[Any]"]:
        for number, packet in enumerate(read_packets(data, packets)):
            packet.is_keyframe = bool(is_keyframe[number])
            yield packet

    all_closed = listed.is_closed[1:][is_keyframe[1:]].all()
    compares_all = expected is not None or not all_closed
    rough = not compares_all and is_length_prefixed(codec)
    decoder = open_decoder(codec, picture, rough=rough)
    shown, digests = array("I"), array("I")
    for frame in play(decoder, flagged_packets()):
        if frame.pts is None:
            raise NotAddressable
        if not shown and frame.width > picture.width and not codec.crops_left:
            cropping = replace(listed, codec=replace(codec, crops_left=True))
            return scan_video(cropping, data, picture, expected)
        if frame.pts in listed.hidden:
            continue
        digests.append(digest(frame) if compares_all or is_keyframe[frame.pts] else 0)
        shown.append(frame.pts)
    if not shown:
        raise Error("its edit list hides every frame. Export the video again.")
    has_frame = np.zeros(len(packets), bool)
    has_frame[np.asarray(shown)] = True
    if has_frame.sum() < len(shown) or expected not in (None, digests):
        raise NotAddressable

    has_frame[list(listed.hidden)] = True
    continued = np.append(~has_frame[1:], False)
    disposable = listed.is_disposable & has_frame & ~continued
    packets["flags"] = DISPOSABLE * disposable + CONTINUED * continued

    frames = np.zeros(len(shown), FRAME_ROW)
    frames["packet"] = shown
    last_duration = listed.durations[shown[-1]]
    times = display_times(np.asarray(listed.stamps)[frames["packet"]], last_duration or 1)
    frames["time"] = times
    last_duration = last_duration or int(times[-1] - times[-2] if len(times) > 1 else 1)
    stream = VideoStream(
        data=data,
        codec=replace(codec, reorder_depth=decoder.reorder_depth),
        picture=picture,
        time_base=listed.time_base,
        visible=(int(times[0]), int(times[-1]) + last_duration),
        frames=frames,
        packets=packets,
    )
    _prove_entries(stream, frames, is_keyframe, listed.is_closed, digests, rough)
    return stream


def describe_codec(context: av.VideoCodecContext) -> VideoCodec:
    return VideoCodec(
        name=context.codec.canonical_name,
        extradata=context.extradata or b"",
        reorder_depth=context.reorder_depth,
        color_matrix=context.colorspace,
        color_range=context.color_range,
        color_primaries=context.color_primaries,
        color_transfer=context.color_trc,
    )


def _prove_entries(
    stream: VideoStream,
    frames: NDArray[Any],
    is_keyframe: NDArray[np.bool_],
    closed: NDArray[np.bool_],
    digests: "array[int]",
    rough: bool,
) -> None:
    """Fill in each frame's entry: the nearest keyframe from which a fresh decoder gets it right.

    A keyframe flag is only a claim. For a closed GOP the first frame settles it; otherwise every
    frame up to the next entry is compared. Frames with no such keyframe keep packet 0.
    """
    end = len(frames)
    for index in map(int, np.flatnonzero(is_keyframe[frames["packet"]])[::-1]):
        number = int(frames["packet"][index])
        if number == 0 or frames["packet"][index:end].min() < number:
            continue
        frames["entry"][index:end] = number
        trial = np.arange(index, index + 1 if closed[number] else end)
        try:
            # As roughly as before, because a keyframe's second field is no keyframe itself.
            decoded = decode_frames(stream, trial, rough=rough)
            proven = all(digest(frame) == digests[i] for i, frame in decoded)
        except Error:
            proven = False
        if proven:
            end = index
        else:
            frames["entry"][index:end] = 0
