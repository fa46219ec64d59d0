"""From a video or image to an MP4 and its tables. `Video` and packing both come through here."""

import tempfile
from array import array
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Literal

import numpy as np
from av.video.reformatter import ColorRange

from wdsvid.errors import Error, about
from wdsvid.media.ingest import webp
from wdsvid.media.ingest.container import open_input
from wdsvid.media.ingest.dependencies import is_length_prefixed
from wdsvid.media.ingest.patching import Patcher
from wdsvid.media.ingest.playback import DamagedError, Play, play, play_with_alpha
from wdsvid.media.ingest.rewrite import Survey, needs_ffv1, rewrite, survey
from wdsvid.media.ingest.rewrite_audio import add_audio, layout_to_keep, new_codec, with_layout
from wdsvid.media.ingest.scan import STORABLE_CODECS, describe_codec, list_packets, scan_video
from wdsvid.media.ingest.scan_audio import scan_audio
from wdsvid.media.ingest.selection import USUAL, Choice, leaves_a_choice
from wdsvid.media.ingest.stills import as_still
from wdsvid.media.muxing import interleave, writing_mp4
from wdsvid.media.read.packets import NotAddressable
from wdsvid.media.read.planes import is_transparent
from wdsvid.media.streams import AudioStream, Media, Picture, VideoCodec, all_rows
from wdsvid.storage.ranges import Bytes, TemporaryBytes

_TIMED_FORMATS = ("matroska", "mov", "flv")  # They store a true time for every packet.

Treatment = Literal["kept", "remuxed", "lossless", "patched"]


@dataclass(frozen=True)
class Ingested:
    media: Media
    treatment: Treatment
    sound_became: str | None = None  # "flac" or "pcm", unless it was copied.
    had_a_choice: bool = False  # Of streams, which no option settled.


def ingest(
    data: Bytes,
    name: str,
    scratch: Path | None = None,
    fault_tol: float = 0,
    choice: Choice = USUAL,
) -> Ingested:
    """Decode `data` from start to end, rewriting it first if it is not an ordinary MP4.

    A still JPEG, PNG or WebP becomes one frame. The rewritten file is an unnamed temporary one,
    in the folder `scratch`.
    """
    with about(name):
        if webp.is_animated(data.read(0, min(data.size, webp.HEAD_BYTES))):
            data = webp.as_movie(data, scratch)
        elif still := as_still(data, scratch):
            media = replace(scan(name, still.movie, still.picture), is_image=True)
            return Ingested(media, "kept" if still.is_copied else "lossless")
        try:
            return _ingest(data, name, scratch, choice, None)
        except DamagedError:
            if not fault_tol:
                raise
        with open_input(data, choice) as opened:
            patcher = Patcher(opened, fault_tol)
        done = _ingest(data, name, scratch, choice, patcher.play)
        media = replace(done.media, video=replace(done.media.video, patched=patcher.patched))
        return replace(done, media=media, treatment="patched")


def ingest_sound(data: Bytes, name: str, scratch: Path | None = None) -> AudioStream | None:
    """Rewrite a file's sound as an MP4 in which it starts at time 0. None if it has none."""
    if not data.size:
        return None
    with about(name), tempfile.TemporaryFile(dir=scratch) as file:
        with open_input(data, sound_only=True) as opened:
            if opened.audio is None or next(opened.packets(opened.audio), None) is None:
                return None
        with open_input(data, sound_only=True) as opened:
            source = opened.audio
            assert source
            layout = layout_to_keep(source)
            start = max(source.start_time or 0, 0) * Fraction(source.time_base or 1)
            with writing_mp4(file, None, source.codec_context.sample_rate) as container:
                interleave(container, [add_audio(opened, source, start, [], container)])
        stored = TemporaryBytes(file)
        with open_input(stored, sound_only=True) as opened:
            return with_layout(scan_audio(opened, stored, Fraction(0)), layout)


def _ingest(
    data: Bytes, name: str, scratch: Path | None, choice: Choice, patched_play: Play | None
) -> Ingested:
    player = patched_play or play
    with open_input(data, choice, glance=True) as opened:
        new_sound, has_others = new_codec(opened.audio), opened.has_other_streams
        # Other readers of a stored file must find the same streams, so it holds no others.
        can_keep = opened.is_mp4 and not (new_sound or has_others)
        is_open = leaves_a_choice(opened.container, choice)
        codec = opened.video.codec_context.codec.canonical_name
        may_hide_alpha = opened.has_alpha_beside and codec in ("vp8", "vp9")
        is_framed = is_length_prefixed(describe_codec(opened.video.codec_context))
        is_framed &= any(name in opened.container.format.name for name in _TIMED_FORMATS)
    if may_hide_alpha and not patched_play and _shows_alpha(data, choice):
        player = play_with_alpha
    can_copy = codec in STORABLE_CODECS and player is play
    if can_copy and can_keep:
        with open_input(data, choice) as opened:
            first = next(play(opened.video.codec_context, opened.packets(opened.video)))
            picture = opened.picture(first)
        with suppress(NotAddressable):
            return Ingested(scan(name, data, picture), "kept")

    def rewritten(seen: Survey, *, copy: bool) -> Ingested:
        media = _rewritten(name, data, seen, scratch, copy=copy)
        return Ingested(media, "remuxed" if copy else "lossless", new_sound, is_open)

    if can_copy and is_framed:  # One decode will do, if the copy proves to be as assumed.
        with suppress(NotAddressable, Error):  # Only the original can be blamed for damage.
            with open_input(data, choice) as opened:
                seen = survey(opened, player, decode=False)
            return rewritten(seen, copy=True)

    with open_input(data, choice) as opened:
        seen = survey(opened, player)
    if can_copy or (codec == "ffv1" and needs_ffv1(seen) and player is play):
        with suppress(NotAddressable, Error):  # The original is sound, so encoding may work.
            return rewritten(seen, copy=True)
    try:
        return rewritten(seen, copy=False)
    except NotAddressable:
        raise Error("it cannot be stored without loss. Convert it to MP4 first.") from None


def _shows_alpha(data: Bytes, choice: Choice) -> bool:
    """Browsers declare transparency in opaque recordings too, which are better copied."""
    with open_input(data, choice) as opened:
        frames = play_with_alpha(opened.video.codec_context, opened.packets(opened.video))
        return any(map(is_transparent, frames))


def scan(name: str, data: Bytes, picture: Picture, digests: "array[int] | None" = None) -> Media:
    with open_input(data) as opened:
        listed, has_sound = list_packets(opened, data), opened.audio is not None
    video = scan_video(listed, data, picture, digests)
    if not has_sound:
        return Media(name, video, None)
    with open_input(data, sound_only=True, glance=True) as opened:
        return Media(name, video, scan_audio(opened, data, video.visible[0] * video.time_base))


def _rewritten(name: str, data: Bytes, seen: Survey, scratch: Path | None, *, copy: bool) -> Media:
    with tempfile.TemporaryFile(dir=scratch) as file:
        rewrite(data, seen, file, copy=copy)
        stored = TemporaryBytes(file)
    media = scan(name, stored, seen.picture, seen.digests if copy and seen.digests else None)
    packets = all_rows(media.video.frames)["packet"]
    if len(packets) != len(seen.shown):
        raise NotAddressable
    # Where all that a decoder is given is equal, so are the frames.
    if not seen.digests and not (
        _essence(media.video.codec) == _essence(seen.codec)
        and np.array_equal(all_rows(media.video.packets)["crc"], seen.crcs)
        and np.array_equal(packets, seen.shown)
    ):
        raise NotAddressable
    # A demuxer can only guess how long the last of several reordered frames lasts.
    start = media.video.visible[0]
    end = start + round(int(seen.times[-1]) * seen.time_base / media.video.time_base)
    audio = with_layout(media.audio, seen.layout)
    return replace(media, video=replace(media.video, visible=(start, end)), audio=audio)


def _essence(codec: VideoCodec) -> VideoCodec:
    # MP4 cannot leave the range unsaid, and one that is unsaid is taken as limited.
    color_range = codec.color_range or ColorRange.MPEG
    return replace(codec, reorder_depth=0, color_range=color_range, crops_left=False)
