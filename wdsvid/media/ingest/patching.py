"""Playing a damaged video, with a sound neighbour in place of each damaged frame."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import suppress
from math import isfinite
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from wdsvid.errors import Error, UsageError
from wdsvid.media.ingest.container import GET_AGAIN, Input
from wdsvid.media.ingest.dependencies import Dependencies
from wdsvid.media.ingest.playback import report_damage
from wdsvid.media.ingest.scan import describe_codec


def check_tolerance(fault_tol: object) -> None:
    if (
        isinstance(fault_tol, bool)
        or not isinstance(fault_tol, int | float)
        or not isfinite(fault_tol)
    ):
        raise UsageError(
            f"fault_tol is {fault_tol!r}; give a count of frames, a fraction below 1, "
            "or -1 for any."
        )


def is_tolerated(patched: int, frames: int, fault_tol: float) -> bool:
    return fault_tol < 0 or patched <= (fault_tol * frames if fault_tol < 1 else fault_tol)


class Patcher:
    """A frame counts as damaged if it fails to decode, or may be predicted from one that does."""

    def __init__(self, opened: Input, fault_tol: float) -> None:
        dependencies = Dependencies(describe_codec(opened.video.codec_context))
        stamps: list[int] = []
        keyframes: list[int] = []
        hidden: set[int] = set()

        def noted_packets() -> Iterator["av.Packet[Any]"]:
            for number, packet in enumerate(opened.packets(opened.video)):
                stamps.append(number if packet.pts is None else packet.pts)
                dependencies.add(bytes(packet))
                if packet.is_keyframe:
                    keyframes.append(number)
                if packet.is_discard:
                    hidden.add(number)
                yield packet

        failed: set[int] = set()
        shown = [f.pts or 0 for f in _decode(opened.video.codec_context, noted_packets(), failed)]
        spoilt = _spoilt(failed, stamps, keyframes, dependencies.disposable) - hidden
        # Each displayed frame's packet, and whether it is sound.
        numbers = sorted({*shown, *spoilt}, key=stamps.__getitem__)
        self._slots = [(number, number not in spoilt) for number in numbers]
        self.patched = tuple(i for i, (_, is_sound) in enumerate(self._slots) if not is_sound)

        sound = [number for number in shown if number not in spoilt]
        if not sound or sound != [number for number, is_sound in self._slots if is_sound]:
            raise Error(f"it is damaged, and no frames can be placed to patch it with. {GET_AGAIN}")
        if not is_tolerated(len(self.patched), len(numbers), fault_tol):
            raise Error(
                f"{len(self.patched)} of its {len(numbers)} frames are damaged, from frame "
                f"{self.patched[0]}, which is more than a fault_tol of {fault_tol:g} allows. "
                "Copy or download the file again, or raise the tolerance."
            )

    def play(
        self, decoder: av.VideoCodecContext, packets: Iterable["av.Packet[Any]"]
    ) -> Iterator[av.VideoFrame]:
        """As `playback.play`. The last sound frame stands in; at the start, the first one."""
        wanted = {number for number, is_sound in self._slots if is_sound}
        frames = (frame for frame in _decode(decoder, packets, set()) if frame.pts in wanted)
        frame, is_used = next(frames), False
        for number, is_sound in self._slots:
            if is_sound and is_used:
                frame = next(frames)
            is_used |= is_sound
            frame.pts = number
            yield frame
        next(frames, None)  # Read to the end: the caller may be noting every packet.


def _decode(
    decoder: av.VideoCodecContext, packets: Iterable["av.Packet[Any]"], failed: set[int]
) -> Iterator[av.VideoFrame]:
    report_damage(decoder)

    def frames() -> Iterator[av.VideoFrame]:
        for number, packet in enumerate(packets):
            packet.pts, packet.dts = number, None
            try:
                yield from decoder.decode(packet)
            except av.FFmpegError:
                failed.add(number)
        with suppress(av.FFmpegError):
            yield from decoder.decode(None)

    for frame in frames():
        if frame.is_corrupt:
            failed.add(frame.pts or 0)
        yield frame


def _spoilt(
    failed: set[int], stamps: list[int], keyframes: list[int], disposable: NDArray[np.bool_]
) -> set[int]:
    """Damage spreads to the next keyframe, and to the frames that lead into that one."""
    spoilt = set()
    for number in failed:
        following = bisect_right(keyframes, number)
        if keyframes and not following:  # A capture that begins in the middle of a GOP.
            continue
        spoilt.add(number)
        if not disposable[number]:
            stop, beyond = [*keyframes[following : following + 2], len(stamps), len(stamps)][:2]
            spoilt.update(range(number, stop))
            spoilt.update(n for n in range(stop, beyond) if stamps[n] < stamps[stop])
    return spoilt
