"""Writing pictures and sound as an ordinary MP4."""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from itertools import pairwise
from pathlib import Path
from typing import IO

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from wdsvid.media.streams import BT601

REPEATABLE_X264 = "cpu-independent=1"  # Otherwise its bytes can depend on uninitialised memory.
_TIME_BASE = Fraction(1, 90000)


def write_mp4(
    out: Path | IO[bytes],
    frames: Iterable[NDArray[np.uint8]],
    size: tuple[int, int],
    timing: int | Sequence[float],
    sound: NDArray[np.float32] | None = None,
    sample_rate: int = 16000,
) -> None:
    """Encode (H, W, 3) RGB frames of even `size` as H.264, and mono `sound` as AAC.

    `timing` is the frame rate, or the seconds at which each frame appears and then the last goes.
    """
    is_steady = isinstance(timing, int)
    times = None if isinstance(timing, int) else [round(time / _TIME_BASE) for time in timing]
    durations = {a: b - a for a, b in pairwise(times or ())}
    target = str(out) if isinstance(out, Path) else out
    with av.open(target, "w", format="mp4", container_options={"fflags": "+bitexact"}) as file:
        rate = timing if isinstance(timing, int) else 25
        options = {"crf": "18", "preset": "veryfast"} | ({} if is_steady else {"bf": "0"})
        options["x264-params"] = REPEATABLE_X264
        video = file.add_stream("libx264", rate, options=options)
        video.codec_context.width, video.codec_context.height = size
        video.codec_context.thread_count = 1
        video.codec_context.time_base = time_base = Fraction(1, rate) if is_steady else _TIME_BASE
        video.codec_context.colorspace = BT601  # Or a browser guesses it from the size.
        if sound is not None:
            audio = file.add_stream("aac", sample_rate, layout="mono")
            samples = av.AudioFrame.from_ndarray(sound[None], format="fltp", layout="mono")
            samples.sample_rate, samples.pts = sample_rate, 0
            file.mux(audio.encode(samples) + audio.encode(None))

        def encode(frame: av.VideoFrame | None) -> None:
            for packet in video.encode(frame):
                packet.duration = durations.get(packet.pts or 0, 1)
                file.mux(packet)

        reformatter = VideoReformatter()
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame = reformatter.reformat(frame, format="yuv420p", threads=1)
            frame.pts, frame.time_base = times[number] if times else number, time_base
            encode(frame)
        encode(None)
